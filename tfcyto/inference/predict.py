"""`tfcyto predict` on images: the table of predictions, a row for each patient, and scores if there are labels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from tfcyto.data.cache import ImageCache
from tfcyto.errors import UserError, count
from tfcyto.files import require_new
from tfcyto.inference.inputs import Inputs, Reading, load_inputs
from tfcyto.inference.patients import judge_patients
from tfcyto.inference.predictor import Predictor
from tfcyto.inference.progress import Progress
from tfcyto.inference.scores import rows_to_score, score_predictions
from tfcyto.progress import track, warn
from tfcyto.tables import write_safe_csv

CHUNK_PIXELS = 512 * 224**2


@dataclass(frozen=True)
class Predictions:
    images: pd.DataFrame  # path, prediction, p_<class>; then label, group and in_training where they apply
    groups: pd.DataFrame | None  # group, prediction, p_<class>, images, aggregate, threshold and more
    scores: pd.DataFrame | None  # level, metric, value, low, high, n
    remark: str = ""  # how to read the scores
    rule: Sequence[str] = ()  # how patients were decided


def predict_images(
    predictor: Predictor,
    paths: Sequence[Path],
    reading: Reading | None = None,
    score: str = "all",
    patient_threshold: float | None = None,
    progress: Progress | None = None,
) -> Predictions:
    """`score`: `all` labelled images, refusing if the model was trained on any; the `unseen` ones; or `none`."""
    predictor.judge.require_image_threshold()
    if patient_threshold is not None and (predictor.positive is None or not 0 <= patient_threshold <= 1):
        raise UserError("--patient-threshold needs a model with a positive class, and a value from 0 to 1.")
    with ImageCache() as cache:
        inputs = load_inputs(paths, predictor, cache, reading or Reading())
        seen = np.array([route.seen for route in inputs.routes])
        scored = rows_to_score(inputs.table, seen, predictor.classes, score)
        probabilities = np.concatenate(
            [_ask(predictor, part, progress) for part in in_chunks(inputs, predictor)]
        )
    table = inputs.table[["path"]].assign(
        prediction=np.array(predictor.classes)[predictor.decisions(probabilities, inputs.routes)]
    )
    table[[f"p_{name}" for name in predictor.classes]] = probabilities
    for name in ("label", "group"):
        if (inputs.table[name] != "").any():
            table[name] = inputs.table[name]
    if seen.any():
        table["in_training"] = seen
        warn(
            f"The model was trained on {count(int(seen.sum()), 'image')} here, or on their patients, and will "
            "look better on those than on new ones. The column in_training marks them."
        )
    groups, rule = (
        judge_patients(predictor, table, inputs, scored, patient_threshold)
        if "group" in table
        else (None, [])
    )
    scores, remark = (
        score_predictions(predictor, table, groups, inputs, scored) if scored.any() else (None, "")
    )
    return Predictions(table, groups, scores, remark, rule)


def _ask(predictor: Predictor, part: Inputs, progress: Progress | None) -> np.ndarray:
    def ask() -> np.ndarray:
        return predictor.probabilities_by_route(part.routes, part.pixels)

    images = part.table["pixel_hash"].mask(part.table["pixel_hash"] == "", part.table["path"])
    models = [
        [str(member.path) for choice in route.choices for member in choice.members] for route in part.routes
    ]
    return progress.once([list(images), models], ask) if progress else ask()


def in_chunks(inputs: Inputs, predictor: Predictor) -> Iterator[Inputs]:
    """A few images at a time, so that memory does not grow with their number."""
    largest = max(member.card.preprocessing.image_size for member in predictor.members)
    size = int(np.clip(CHUNK_PIXELS // largest**2, 1, 512))
    for start in track(range(0, len(inputs.routes), size), "Predicting"):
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
        write_safe_csv(getattr(predictions, name), file)
    return list(files.values())
