"""Pictures of a whole slide with its tiles marked, such as what was kept and what was dropped."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from tfcyto.files import atomic
from tfcyto.ingest.tiling.quality import TileStatus
from tfcyto.ingest.tiling.slide_pass import SlidePass

# Okabe and Ito's colours, which stay distinct with colour blindness.
COLOURS = {
    TileStatus.KEPT: (0, 158, 115),
    TileStatus.CROWDED: (0, 114, 178),
    TileStatus.BLURRED: (213, 94, 0),
}
CAPTION_HEIGHT = 36
SMALL_TILE = 12  # pixels of the thumbnail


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


def write_overview(run: SlidePass, path: Path) -> None:
    from_top = np.lexsort(run.corners.T)
    shown = from_top[run.statuses[from_top] != TileStatus.EMPTY]
    palette = np.array([COLOURS.get(each, (0, 0, 0)) for each in TileStatus])
    small = run.reader.extent * run.survey.thumbnail_scale < SMALL_TILE
    painted = paint_tiles(run, run.corners[shown], palette[run.statuses[shown]], 0.6 if small else 0.3)
    page = Image.new("RGB", (max(painted.width, 760), painted.height + CAPTION_HEIGHT), "white")
    page.paste(painted, (0, CAPTION_HEIGHT))
    counts, draw = run.counts(), ImageDraw.Draw(page)
    legend = [
        (COLOURS[TileStatus.KEPT], f"kept {counts['kept']:,}"),
        (COLOURS[TileStatus.CROWDED], f"of them crowded {counts['crowded']:,}"),
        (COLOURS[TileStatus.BLURRED], f"blurred {counts['blurred']:,}"),
        ((255, 255, 255), f"empty {counts['empty']:,}"),
    ]
    left, font = 10.0, ImageFont.load_default(16)
    for colour, text in legend:
        draw.rectangle((left, 10, left + 16, 26), colour, "grey")
        draw.text((left + 22, 9), text, "black", font)
        left += draw.textlength(text, font) + 46
    save_picture(page, path)


def save_picture(page: Image.Image, path: Path) -> None:
    with atomic(path) as partial:
        page.save(partial, quality=88, subsampling=0, compress_level=1)
