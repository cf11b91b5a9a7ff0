"""A sheet of images, each beside its Grad-CAM overlay."""

from collections.abc import Iterable

import pandas as pd
from matplotlib.font_manager import findfont
from PIL import Image, ImageDraw, ImageFont, ImageOps

from tfcyto.report.overlay import colour_bar

PANEL, CAPTION, GAP, BAR = 160, 50, 12, 24
COLUMNS, IMAGES_PER_SHEET = 4, 48


def contact_sheet(index: pd.DataFrame, pairs: Iterable[tuple[Image.Image, Image.Image]]) -> Image.Image:
    """`pairs` has the image and the overlay for each row of `index`."""
    width, height = 2 * PANEL + GAP, PANEL + CAPTION
    size = (min(len(index), COLUMNS) * width + GAP, -(-len(index) // COLUMNS) * height + GAP + BAR)
    sheet = Image.new("RGB", size, "white")
    draw, font = ImageDraw.Draw(sheet), ImageFont.truetype(findfont("DejaVu Sans"), 12)
    for at, (row, pair) in enumerate(zip(index.to_dict("records"), pairs, strict=True)):
        left, top = GAP + at % COLUMNS * width, GAP + at // COLUMNS * height
        for side, picture in enumerate(pair):
            sheet.paste(ImageOps.pad(picture, (PANEL - 2, PANEL), color="white"), (left + side * PANEL, top))
        if "evidence" in row:
            value, last = f"evidence {row['evidence']:+.2f}", f"Bag: {row['bag']}"
        else:
            value, last = f"p = {row['probability']:.2f}", f"Label: {row['label']}" if row["label"] else ""
        lines = [row["path"], f"{'EMPTY map' if row['empty'] else 'Map'} for {row['class']}, {value}", last]
        for line, text in enumerate(lines):
            text = " ".join(text.split())[-100:]
            while font.getlength(text) > 2 * PANEL:
                text = f"…{text[2:]}"
            colour = "#b00020" if line == 1 and row["empty"] else "black"
            draw.text((left, top + PANEL + 1 + 14 * line), text, fill=colour, font=font)
    sheet.paste(Image.fromarray(colour_bar()), (GAP + 40, size[1] - BAR))
    draw.text((GAP, size[1] - BAR - 1), "none", fill="black", font=font)
    draw.text((GAP + 206, size[1] - BAR - 1), "strongest", fill="black", font=font)
    return sheet
