"""A sheet of images, each beside its Grad-CAM overlay."""

from collections.abc import Iterable
from pathlib import Path

import pandas as pd
from matplotlib.font_manager import findfont
from PIL import Image, ImageDraw, ImageFont, ImageOps

from tfcyto.config.schema import ValueRange
from tfcyto.data.images import read_picture
from tfcyto.report.overlay import colour_bar

PANEL, CAPTION, GAP, BAR = 160, 50, 12, 24
COLUMNS, IMAGES_PER_SHEET = 4, 48


def contact_sheet(
    index: pd.DataFrame, files: Iterable[Path], out: Path, value_range: ValueRange | None
) -> Image.Image:
    width, height = 2 * PANEL + GAP, PANEL + CAPTION
    size = (min(len(index), COLUMNS) * width + GAP, -(-len(index) // COLUMNS) * height + GAP + BAR)
    sheet = Image.new("RGB", size, "white")
    draw, font = ImageDraw.Draw(sheet), ImageFont.truetype(findfont("DejaVu Sans"), 12)
    for at, (row, file) in enumerate(zip(index.to_dict("records"), files, strict=True)):
        left, top = GAP + at % COLUMNS * width, GAP + at // COLUMNS * height
        with Image.open(out / row["overlay"]) as explained:
            for side, picture in enumerate((Image.fromarray(read_picture(file, value_range)), explained)):
                panel = ImageOps.pad(picture, (PANEL - 2, PANEL), color="white")
                sheet.paste(panel, (left + side * PANEL, top))
        verdict = f"{'EMPTY map' if row['empty'] else 'Map'} for {row['class']}, p = {row['probability']:.2f}"
        lines = [row["path"], verdict, f"Label: {row['label']}" if row["label"] else ""]
        for line, text in enumerate(lines):
            text = " ".join(text.split())[-100:]
            while font.getlength(text) > 2 * PANEL:
                text = f"…{text[2:]}"
            colour = "#b00020" if line == 1 and row["empty"] else "black"
            draw.text((left, top + PANEL + 1 + 14 * line), text, fill=colour, font=font)
    sheet.paste(Image.fromarray(colour_bar()), (GAP + 40, size[1] - BAR))
    draw.text((GAP, size[1] - BAR - 1), "none", fill="black", font=font)
    draw.text((GAP + 206, size[1] - BAR - 1), "the map's peak", fill="black", font=font)
    return sheet
