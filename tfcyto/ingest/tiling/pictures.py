"""Pictures of a slide for people: what was kept and dropped, and one spot at several scales."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from tfcyto.files import atomic
from tfcyto.ingest.tiling.grid import Grid, Tiling
from tfcyto.ingest.tiling.quality import Verdict
from tfcyto.ingest.tiling.scale import MAX_ENLARGEMENT, MPP_AT_1X, MeasuredSlide, same_scale
from tfcyto.ingest.tiling.scan import Scan, read_sharpest, scanning
from tfcyto.ingest.tiling.slides import DamagedSlideError

# Okabe and Ito's colours, which stay distinct with colour blindness.
COLOURS = {Verdict.KEPT: (0, 158, 115), Verdict.CROWDED: (0, 114, 178), Verdict.BLURRED: (213, 94, 0)}
PREVIEW_MPPS = (0.25, 0.5, 1.0, 2.0, 4.0)
CAPTION_HEIGHT = 36


def paint_tiles(
    scan: Scan, corners: np.ndarray, colours: np.ndarray, opacity: np.ndarray | float
) -> Image.Image:
    """The slide's thumbnail with a tint over each tile. Later tiles lie on top, and none is too small to see."""
    thumbnail, scale = scan.survey.thumbnail, scan.survey.thumbnail_scale
    starts = (corners - scan.grid.slide.bounds[:2]) * scale
    ends = starts + max(scan.grid.extent * scale, 3)
    gap = int(scan.grid.extent * scale >= 12)
    tint = np.zeros((*thumbnail.shape[:2], 4), np.uint8)
    paints = np.column_stack([colours, np.broadcast_to(255 * opacity, len(colours))])
    for (x0, y0, x1, y1), paint in zip(np.hstack([starts, ends]).round().astype(int), paints, strict=True):
        tint[y0 + gap : y1 - gap, x0 + gap : x1 - gap] = paint
    painted, over = Image.fromarray(thumbnail), Image.fromarray(tint)
    painted.paste(over, mask=over)
    return painted


def write_overview(scan: Scan, path: Path) -> None:
    rows, columns = np.nonzero(scan.verdicts)
    palette = np.array([COLOURS.get(each, (0, 0, 0)) for each in Verdict])
    corners = np.column_stack([scan.grid.xs[columns], scan.grid.ys[rows]])
    small = scan.grid.extent * scan.survey.thumbnail_scale < 12
    painted = paint_tiles(scan, corners, palette[scan.verdicts[rows, columns]], 0.6 if small else 0.3)
    page = Image.new("RGB", (max(painted.width, 760), painted.height + CAPTION_HEIGHT), "white")
    page.paste(painted, (0, CAPTION_HEIGHT))
    counts, draw = scan.counts(), ImageDraw.Draw(page)
    legend = [
        (COLOURS[Verdict.KEPT], f"kept {counts['kept']:,}"),
        (COLOURS[Verdict.CROWDED], f"of them crowded {counts['crowded']:,}"),
        (COLOURS[Verdict.BLURRED], f"blurred {counts['blurred']:,}"),
        ((255, 255, 255), f"empty {counts['empty']:,}"),
    ]
    left, font = 10.0, ImageFont.load_default(16)
    for colour, text in legend:
        draw.rectangle((left, 10, left + 16, 26), colour, "grey")
        draw.text((left + 22, 9), text, "black", font)
        left += draw.textlength(text, font) + 46
    _save(page, path)


def write_preview(slide: MeasuredSlide, tiling: Tiling, path: Path, workers: int | None) -> None:
    """One tile at each scale that the slide has the detail for, all centred on the same cells."""
    scales = sorted([tiling.mpp, *(each for each in PREVIEW_MPPS if not same_scale(each, tiling.mpp))])
    panels = []
    with scanning(slide, Tiling(max(slide.mpp, 0.5)), workers) as scan:
        x, y = _busy_spot(scan)
        for mpp in (each for each in scales if slide.mpp <= each * MAX_ENLARGEMENT):
            try:
                grid = Grid(scan.grid.slide, slide.mpp, Tiling(mpp, tiling.size))
            except DamagedSlideError:
                continue  # the slide has no level near this scale
            half = grid.extent // 2
            pixels, _ = read_sharpest(grid, x - half, y - half, scan.survey.stained_below)
            panels.append(
                (f"--mpp {mpp:g}  ({MPP_AT_1X / mpp:.3g}x, {mpp * tiling.size:.0f} microns)", pixels)
            )
    _save(_side_by_side(panels, tiling.size), path)


def _busy_spot(scan: Scan) -> tuple[int, int]:
    """The darkest point of the thumbnail in the area that has most stain, in level-0 pixels."""
    stain = np.clip(scan.survey.stained_below - scan.survey.thumbnail.min(axis=2), 0, 60).astype(np.float32)
    score = stain * cv2.blur(stain, (101, 101), borderType=cv2.BORDER_CONSTANT)
    spot = cv2.minMaxLoc(score)[3] if score.any() else (score.shape[1] / 2, score.shape[0] / 2)
    x, y = np.add(scan.grid.slide.bounds[:2], np.add(spot, 0.5) / scan.survey.thumbnail_scale)
    return int(x), int(y)


def _side_by_side(panels: Sequence[tuple[str, np.ndarray]], size: int) -> Image.Image:
    pitch = max(size, 256) + 12
    page = Image.new("RGB", (pitch * max(len(panels), 1) + 12, size + CAPTION_HEIGHT + 12), "white")
    for position, (caption, pixels) in enumerate(panels):
        ImageDraw.Draw(page).text((12 + position * pitch, 9), caption, "black", ImageFont.load_default(15))
        page.paste(Image.fromarray(pixels), (12 + position * pitch, CAPTION_HEIGHT))
    return page


def _save(page: Image.Image, path: Path) -> None:
    with atomic(path) as partial:
        page.save(partial, quality=88, subsampling=0, compress_level=1)
