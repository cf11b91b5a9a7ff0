"""A picture of a detector's hits, misses and false finds."""

from collections.abc import Sequence

import cv2
import pandas as pd
from PIL import Image, ImageDraw, ImageFont

from tfcyto.training.detector.fields import Field
from tfcyto.training.detector.scoring import FALSE_FIND, HIT, MISS

HEADINGS = {HIT: "Marked, and found", MISS: "Marked, but missed", FALSE_FIND: "Found, but not marked"}
EARLIER_HEADING = "Found by the earlier detector, but not marked"
COLUMNS, ROWS = 12, 3
SIDE, ZOOM = 48, 2  # each crop's side in the detector's pixels, and how much it is enlarged
GAP, HEADING, RING = 4, 34, 20


def draw_gallery(judged: pd.DataFrame, earlier: pd.DataFrame | None, fields: Sequence[Field]) -> Image.Image:
    """A random sample of each outcome, with a ring round the place."""
    sections = {heading: judged[judged["outcome"] == outcome] for outcome, heading in HEADINGS.items()}
    if earlier is not None:
        sections[EARLIER_HEADING] = earlier[earlier["outcome"] == FALSE_FIND]
    shown = SIDE * ZOOM
    pitch = shown + GAP
    page = Image.new("RGB", (COLUMNS * pitch + GAP, len(sections) * (HEADING + ROWS * pitch)), "white")
    draw, top = ImageDraw.Draw(page), 0
    for heading, rows in sections.items():
        sample = rows.sample(min(len(rows), COLUMNS * ROWS), random_state=0)
        text = f"{heading}: {len(rows):,}" + (
            f", of which {len(sample)} are shown" if len(sample) < len(rows) else ""
        )
        draw.text((GAP, top + 9), text, "black", ImageFont.load_default(16))
        top += HEADING
        for position, (number, x, y) in enumerate(sample[["field", "x", "y"]].itertuples(index=False)):
            crop = cv2.getRectSubPix(fields[number].pixels, (SIDE, SIDE), (x - 0.5, y - 0.5))
            picture = Image.fromarray(crop).resize((shown, shown), Image.Resampling.BICUBIC)
            ImageDraw.Draw(picture).circle((shown / 2, shown / 2), RING, outline="yellow")
            page.paste(picture, (GAP + position % COLUMNS * pitch, top + position // COLUMNS * pitch))
        top += -(-len(sample) // COLUMNS) * pitch
    return page.crop((0, 0, page.width, top))
