"""Pictures of a slide: the whole of it with its tiles marked, or one spot at several scales."""

from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from tfcyto.ingest.encoding import save_picture
from tfcyto.ingest.tiling.quality import TileStatus
from tfcyto.ingest.tiling.readers.formats import BadSlideError
from tfcyto.ingest.tiling.readers.slide import open_slide
from tfcyto.ingest.tiling.scale import MAX_ENLARGEMENT, MPP_AT_1X, MeasuredSlide, Tiling, same_scale
from tfcyto.ingest.tiling.slide_pass import SlidePass
from tfcyto.ingest.tiling.survey import Survey
from tfcyto.ingest.tiling.tile_reader import TileReader

# Okabe and Ito's colours, which stay distinct with colour blindness.
COLOURS = {
    TileStatus.KEPT: (0, 158, 115),
    TileStatus.CROWDED: (0, 114, 178),
    TileStatus.BLURRED: (213, 94, 0),
}
# Most crops are full of their own cell, so crowding is not shown.
CELL_COLOURS = COLOURS | dict.fromkeys([TileStatus.KEPT, TileStatus.CROWDED], (0, 230, 120))
CAPTION_HEIGHT = 36
SMALL_TILE = 12  # pixels of the thumbnail
RING_MICRONS = 8
SMALL_RING = 4  # pixels of the thumbnail
PREVIEW_MPPS = (0.25, 0.5, 1.0, 2.0, 4.0)


def paint_tiles(
    run: SlidePass, corners: np.ndarray, colours: np.ndarray, opacity: np.ndarray | float
) -> Image.Image:
    """The slide's thumbnail with a tint over each tile. Later tiles lie on top, and none is too small to see."""
    thumbnail, starts = run.survey.thumbnail, run.survey.on_thumbnail(corners)
    side = run.reader.extent * run.survey.thumbnail_scale
    gap = int(side >= SMALL_TILE)
    boxes = np.hstack([starts, starts + max(side, 3)]).round().astype(int) + np.array([gap, gap, -gap, -gap])
    tint = np.zeros((*thumbnail.shape[:2], 4), np.uint8)
    paints = np.column_stack([colours, np.broadcast_to(255 * opacity, len(colours))])
    for (x0, y0, x1, y1), paint in zip(boxes.clip(min=0), paints, strict=True):
        tint[y0:y1, x0:x1] = paint
    painted, over = Image.fromarray(thumbnail), Image.fromarray(tint)
    painted.paste(over, mask=over)
    return painted


def ring_cells(run: SlidePass, corners: np.ndarray, colours: np.ndarray) -> Image.Image:
    """The slide's thumbnail with a ring round the centre of each crop, or a dot where a ring has no room."""
    painted, survey = run.survey.thumbnail.copy(), run.survey
    radius = max(round(RING_MICRONS / run.reader.slide_mpp * survey.thumbnail_scale), 1)
    centres = survey.on_thumbnail(corners + run.reader.extent // 2).round().astype(int)
    for centre, colour in zip(centres.tolist(), colours.tolist(), strict=True):
        if radius < SMALL_RING:
            cv2.circle(painted, centre, radius, colour, cv2.FILLED)
        else:  # edged in black, to show on any stain
            cv2.circle(painted, centre, radius, (0, 0, 0), 3, cv2.LINE_AA)
            cv2.circle(painted, centre, radius, colour, 2 if radius > 2 * SMALL_RING else 1, cv2.LINE_AA)
    return Image.fromarray(painted)


def write_overview(run: SlidePass, path: Path) -> None:
    from_top = np.lexsort(run.corners.T)
    shown = from_top[run.statuses[from_top] != TileStatus.EMPTY]
    palette, counts = CELL_COLOURS if run.are_cells else COLOURS, run.counts()
    colours = np.array([palette.get(each, (0, 0, 0)) for each in TileStatus])[run.statuses[shown]]
    blurred = (palette[TileStatus.BLURRED], f"blurred {counts['blurred']:,}")
    if run.are_cells:
        painted = ring_cells(run, run.corners[shown], colours)
        legend = [(palette[TileStatus.KEPT], f"cells kept {counts['kept']:,}"), blurred]
    else:
        small = run.reader.extent * run.survey.thumbnail_scale < SMALL_TILE
        painted = paint_tiles(run, run.corners[shown], colours, 0.6 if small else 0.3)
        legend = [
            (palette[TileStatus.KEPT], f"kept {counts['kept']:,}"),
            (palette[TileStatus.CROWDED], f"of them crowded {counts['crowded']:,}"),
            blurred,
            ((255, 255, 255), f"empty {counts['empty']:,}"),
        ]
    page = Image.new("RGB", (max(painted.width, 760), painted.height + CAPTION_HEIGHT), "white")
    page.paste(painted, (0, CAPTION_HEIGHT))
    draw = ImageDraw.Draw(page)
    left, font = 10.0, ImageFont.load_default(16)
    for colour, text in legend:
        draw.rectangle((left, 10, left + 16, 26), colour, "grey")
        draw.text((left + 22, 9), text, "black", font)
        left += draw.textlength(text, font) + 46
    save_picture(page, path)


def draw_preview(slide: MeasuredSlide, tiling: Tiling, workers: int | None) -> Image.Image:
    """One tile at each scale that the slide has the detail for, all centred on the same cells."""
    scales = sorted([tiling.mpp, *(each for each in PREVIEW_MPPS if not same_scale(each, tiling.mpp))])
    panels = []
    with open_slide(slide.path) as opened:
        survey = Survey(TileReader(opened, slide.mpp, Tiling(max(slide.mpp, 0.5))), workers)
        x, y = _busy_spot(survey)
        for mpp in (each for each in scales if slide.mpp <= each * MAX_ENLARGEMENT):
            try:
                reader = TileReader(opened, slide.mpp, Tiling(mpp, tiling.size))
            except BadSlideError:
                continue  # the slide has no level near this scale
            pixels, _ = reader.read(x - reader.extent // 2, y - reader.extent // 2, survey.stained_below)
            caption = f"--mpp {mpp:g}  ({MPP_AT_1X / mpp:.3g}x, {mpp * tiling.size:.0f} microns)"
            panels.append((caption, pixels))
    pitch = max(tiling.size, 256) + 12
    page = Image.new("RGB", (pitch * max(len(panels), 1) + 12, tiling.size + CAPTION_HEIGHT + 12), "white")
    for position, (caption, pixels) in enumerate(panels):
        ImageDraw.Draw(page).text((12 + position * pitch, 9), caption, "black", ImageFont.load_default(15))
        page.paste(Image.fromarray(pixels), (12 + position * pitch, CAPTION_HEIGHT))
    return page


def _busy_spot(survey: Survey) -> tuple[int, int]:
    """The darkest point of the thumbnail in the area that has most stain, in level-0 pixels."""
    stain = np.clip(survey.stained_below - survey.thumbnail.min(axis=2), 0, 60).astype(np.float32)
    score = stain * cv2.blur(stain, (101, 101), borderType=cv2.BORDER_CONSTANT)
    spot = cv2.minMaxLoc(score)[3] if score.any() else (score.shape[1] / 2, score.shape[0] / 2)
    x, y = survey.origin + np.add(spot, 0.5) / survey.thumbnail_scale
    return int(x), int(y)
