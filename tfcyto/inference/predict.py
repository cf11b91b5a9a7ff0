"""`tfcyto predict` on images: the table of predictions, a row for each patient, and scores if there are labels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from tfcyto import console
from tfcyto.analysis.metrics import aggregate_probabilities
from tfcyto.data.cache import ImageCache
from tfcyto.errors import UserError, count
from tfcyto.files import require_new
from tfcyto.inference.inputs import Inputs, Reading, load_inputs
from tfcyto.inference.predictor import Predictor, Route
from tfcyto.inference.scores import rows_to_score, score_predictions
from tfcyto.tables import write_csv

CHUNK_PIXELS = 512 * 224**2


@dataclass(frozen=True)
class Predictions:
    images: pd.DataFrame  # path, prediction, p_<class>; then label, group and in_training where they apply
    groups: pd.DataFrame | None  # group, prediction, p_<class>, images
    scores: pd.DataFrame | None  # level, metric, value, low, high, n
    remark: str = ""  # how to read the scores


def predict_images(
    predictor: Predictor, paths: Sequence[Path], reading: Reading | None = None, score: str = "all"
) -> Predictions:
    """`score`: `all` labelled images, refusing if the model was trained on any; the `unseen` ones; or `none`."""
    with ImageCache() as cache:
        inputs = load_inputs(paths, predictor, cache, reading or Reading())
        seen = np.array([route.seen for route in inputs.routes])
        scored = rows_to_score(inputs.table, seen, predictor.classes, score)
        probabilities = np.concatenate(
            [
                predictor.probabilities_by_route(part.routes, part.pixels)
                for part in in_chunks(inputs, predictor)
            ]
        )
    table = pd.concat([inputs.table[["path"]], _answers(predictor, probabilities, inputs.routes)], axis=1)
    for name in ("label", "group"):
        if (inputs.table[name] != "").any():
            table[name] = inputs.table[name]
    if seen.any():
        table["in_training"] = seen
        console.warn(
            f"The model was trained on {count(int(seen.sum()), 'image')} here, or on their patients, and will "
            "look better on those than on new ones. The column in_training marks them."
        )
    groups = _by_group(predictor, probabilities, inputs) if "group" in table else None
    if not scored.any():
        return Predictions(table, groups, None)
    return Predictions(table, groups, *score_predictions(predictor, table, inputs, np.flatnonzero(scored)))


def in_chunks(inputs: Inputs, predictor: Predictor) -> Iterator[Inputs]:
    """A few images at a time, so that memory does not grow with their number."""
    largest = max(member.card.preprocessing.image_size for member in predictor.members)
    size = int(np.clip(CHUNK_PIXELS // largest**2, 1, 512))
    for start in console.track(range(0, len(inputs.routes), size), "Predicting"):
        yield inputs.part(start, start + size)


def output_files(out: Path) -> dict[str, Path]:
    """Where each of the tables in `Predictions` goes. None of them may exist yet."""
    if out.is_dir() or not out.suffix:
        out = out / "predictions.csv"
    if out.suffix.lower() != ".csv":
        raise UserError(f"--out is {out}. Expected a .csv file, or a folder to write predictions.csv in.")
    files = {"images": out} | {name: out.with_stem(f"{out.stem}_{name}") for name in ("groups", "scores")}
    for file in files.values():
        require_new(file)
    return files


def write_predictions(predictions: Predictions, out: Path) -> list[Path]:
    files = {name: file for name, file in output_files(out).items() if getattr(predictions, name) is not None}
    for name, file in files.items():
        write_csv(getattr(predictions, name), file)
    return list(files.values())


def _answers(predictor: Predictor, probabilities: np.ndarray, routes: Sequence[Route]) -> pd.DataFrame:
    table = pd.DataFrame(probabilities, columns=[f"p_{name}" for name in predictor.classes])
    table.insert(0, "prediction", np.array(predictor.classes)[predictor.decisions(probabilities, routes)])
    return table


def _by_group(predictor: Predictor, probabilities: np.ndarray, inputs: Inputs) -> pd.DataFrame:
    rows = np.flatnonzero(inputs.table["group"] != "")
    if unknown := len(inputs.table) - len(rows):
        console.note(
            f"No patient is given for {count(unknown, 'image')}; the table of groups leaves them out."
        )
    names, first, numbers, sizes = np.unique(inputs.table["group"].to_numpy(str)[rows], True, True, True)
    positive = predictor.classes.index(predictor.positive) if predictor.positive else None
    means = aggregate_probabilities(probabilities[rows], numbers, positive, predictor.card.aggregate)
    table = _answers(predictor, means, [inputs.routes[row] for row in rows[first]])
    table.insert(0, "group", names)
    return table.assign(images=sizes)
