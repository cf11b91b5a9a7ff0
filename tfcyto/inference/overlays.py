"""`tfcyto gradcam`'s folder: an overlay and a raw map for each image, contact sheets and an index."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.font_manager import findfont
from PIL import Image, ImageDraw, ImageFont, ImageOps

from tfcyto.config.schema import ValueRange
from tfcyto.data.cache import ImageCache
from tfcyto.data.images import read_picture
from tfcyto.data.overlay import colour_bar
from tfcyto.errors import UserError, count, did_you_mean
from tfcyto.files import atomic, require_new
from tfcyto.inference.gradcam import is_empty, overlay
from tfcyto.inference.inputs import Inputs, Reading, load_inputs
from tfcyto.inference.predict import in_chunks
from tfcyto.inference.predictor import Predictor
from tfcyto.progress import warn
from tfcyto.tables import spelling_key, write_safe_csv

INDEX = "gradcam.csv"
PANEL, CAPTION, GAP, BAR = 160, 50, 12, 24
COLUMNS, ROWS = 4, 12


def write_overlays(
    predictor: Predictor,
    paths: Sequence[Path],
    out: Path,
    class_name: str | None = None,
    layer: str | None = None,
    reading: Reading | None = None,
) -> pd.DataFrame:
    """Explain `class_name`, or each image's predicted class. Returns the index, a row for each image."""
    require_new(out)
    classes = [spelling_key(name) for name in predictor.classes]
    if class_name is not None and spelling_key(class_name) not in classes:
        raise UserError(
            f"--class '{class_name}' is not a class of the model. {did_you_mean(class_name, predictor.classes)}"
        )
    wanted = None if class_name is None else classes.index(spelling_key(class_name))
    with ImageCache() as cache:
        inputs = load_inputs(paths, predictor, cache, reading or Reading())
        inputs.table["name"] = _file_names(inputs.table["file"])
        index = pd.DataFrame(
            row
            for part in in_chunks(inputs, predictor)
            for row in _explain(predictor, part, out, wanted, layer)
        )
    write_safe_csv(index, out / INDEX)
    pages = range(0, len(index), COLUMNS * ROWS)
    for page, start in enumerate(pages, 1):
        rows = slice(start, start + COLUMNS * ROWS)
        name = "contact_sheet.png" if page == 1 else f"contact_sheet_{page:0{len(str(len(pages)))}}.png"
        _save(_contact_sheet(index[rows], inputs.table["file"][rows], out, predictor.value_range), out / name)
    if empty := int(index["empty"].sum()):
        warn(
            f"{count(empty, 'map')} of {len(index):,} came out empty: at this layer, nothing in the image speaks "
            f"for the class. {INDEX} and the contact sheet mark them."
        )
    return index


def _explain(
    predictor: Predictor, part: Inputs, out: Path, wanted: int | None, layer: str | None
) -> Iterator[dict]:
    probabilities = predictor.probabilities_by_route(part.routes, part.pixels)
    predicted = predictor.decisions(probabilities, part.routes)
    explained = predicted if wanted is None else np.full_like(predicted, wanted)
    maps = predictor.gradcam_by_route(part.routes, part.pixels, explained, layer)
    for at, row in enumerate(part.table.itertuples()):
        files = {"overlay": f"overlays/{row.name}.png", "map": f"maps/{row.name}.npy"}
        picture = read_picture(row.file, predictor.value_range)
        _save(Image.fromarray(overlay(picture, maps[at])), out / files["overlay"])
        with atomic(out / files["map"]) as partial:
            np.save(partial, maps[at])
        yield {
            "path": row.path,
            "label": row.label,
            "prediction": predictor.classes[predicted[at]],
            "class": predictor.classes[explained[at]],
            "probability": probabilities[at, explained[at]],
            "empty": is_empty(maps[at]),
            "in_training": part.routes[at].seen,
            **files,
        }


def _file_names(files: Iterable[Path]) -> list[str]:
    """Each image's own name, numbered where several share one."""
    taken: set[str] = set()
    last_number: Counter[str] = Counter()
    names = []
    for file in files:
        name = stem = file.stem.encode()[:200].decode(errors="ignore")
        while spelling_key(name) in taken:
            last_number[spelling_key(stem)] += 1
            name = f"{stem}-{last_number[spelling_key(stem)] + 1}"
        taken.add(spelling_key(name))
        names.append(name)
    return names


def _contact_sheet(
    index: pd.DataFrame, files: Iterable[Path], out: Path, value_range: ValueRange | None
) -> Image.Image:
    width, height = 2 * PANEL + GAP, PANEL + CAPTION
    size = (min(len(index), COLUMNS) * width + GAP, -(-len(index) // COLUMNS) * height + GAP + BAR)
    sheet = Image.new("RGB", size, "white")
    draw, font = ImageDraw.Draw(sheet), ImageFont.truetype(findfont("DejaVu Sans"), 12)
    for at, (row, file) in enumerate(zip(index.to_dict("records"), files, strict=True)):
        left, top = GAP + at % COLUMNS * width, GAP + at // COLUMNS * height
        for side, source in enumerate((file, out / row["overlay"])):
            with (
                Image.open(source) if side else Image.fromarray(read_picture(source, value_range)) as picture
            ):
                sheet.paste(
                    ImageOps.pad(picture, (PANEL - 2, PANEL), color="white"), (left + side * PANEL, top)
                )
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


def _save(picture: Image.Image, path: Path) -> None:
    with atomic(path) as partial:
        picture.save(partial, compress_level=3)
