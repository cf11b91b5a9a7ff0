"""`tfcyto gradcam`'s folder: an overlay and a raw map for each image, contact sheets and an index."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from tfcyto.data.cache import ImageCache
from tfcyto.data.images import read_picture
from tfcyto.errors import UserError
from tfcyto.files import atomic, require_new
from tfcyto.inference.inputs import InputOptions, load_inputs
from tfcyto.inference.predictor import Batch, Predictor, load_predictor
from tfcyto.inference.sources import Names
from tfcyto.progress import warn
from tfcyto.report.contact_sheet import IMAGES_PER_SHEET, contact_sheet
from tfcyto.report.overlay import is_empty, overlay
from tfcyto.spelling import spelling_key
from tfcyto.tables import write_safe_csv
from tfcyto.wording import count, did_you_mean

INDEX = "gradcam.csv"


def gradcam(
    models: Sequence[Path],
    inputs: Sequence[Path],
    out: Path,
    *,
    arm: Names = None,
    train_set: Names = None,
    class_name: str | None = None,
    layer: str | None = None,
    **input_options: Any,
) -> pd.DataFrame:
    """Explain `class_name`, or each image's predicted class. Returns the index, a row for each image."""
    predictor = load_predictor(models, arm, train_set=train_set)
    require_new(out)
    classes = {spelling_key(name): at for at, name in enumerate(predictor.classes)}
    wanted = classes.get(spelling_key(class_name or ""))
    if class_name is not None and wanted is None:
        raise UserError(
            f"--class '{class_name}' is not a class of the model. {did_you_mean(class_name, predictor.classes)}"
        )
    with ImageCache() as cache:
        table, batch = load_inputs(inputs, predictor, cache, InputOptions(**input_options))
        table["name"] = _file_names(table["file"])
        index = pd.DataFrame(
            row
            for rows, chunk in predictor.in_chunks(batch)
            for row in _explain(predictor, table.iloc[rows], chunk, out, wanted, layer)
        )
    write_safe_csv(index, out / INDEX)
    pages = range(0, len(index), IMAGES_PER_SHEET)
    for page, start in enumerate(pages, 1):
        rows = slice(start, start + IMAGES_PER_SHEET)
        name = "contact_sheet.png" if page == 1 else f"contact_sheet_{page:0{len(str(len(pages)))}}.png"
        _save(contact_sheet(index[rows], table["file"][rows], out, predictor.value_range), out / name)
    if empty := int(index["empty"].sum()):
        warn(
            f"{count(empty, 'map')} of {len(index):,} came out empty: at this layer, nothing in the image speaks "
            f"for the class. {INDEX} and the contact sheet mark them."
        )
    return index


def list_layers(models: Sequence[Path], *, arm: Names = None, train_set: Names = None) -> list[str]:
    """The layers that `gradcam` can look at."""
    ensemble = load_predictor(models, arm, train_set=train_set).ensemble
    engine, _ = ensemble.engines.open(ensemble.members[0].path)
    return engine.layers_with_maps()


def _explain(
    predictor: Predictor, table: pd.DataFrame, batch: Batch, out: Path, wanted: int | None, layer: str | None
) -> Iterator[dict]:
    probabilities = predictor.predict(batch)
    predicted = predictor.rules.decide_images(probabilities, batch.selections)
    explained = predicted if wanted is None else np.full_like(predicted, wanted)
    maps = predictor.gradcam(batch, explained, layer)
    for at, row in enumerate(table.itertuples()):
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
            "in_training": row.seen,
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


def _save(picture: Image.Image, path: Path) -> None:
    with atomic(path) as partial:
        picture.save(partial, compress_level=3)
