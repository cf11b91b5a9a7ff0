"""`tfcyto predict` on images: the table of predictions, a row for each patient, and scores if there are labels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from tfcyto.data.cache import ImageCache
from tfcyto.errors import UserError
from tfcyto.files import atomic, require_new
from tfcyto.inference.checkpoint import Checkpoint
from tfcyto.inference.inputs import InputOptions, load_inputs
from tfcyto.inference.patients import decide_patients
from tfcyto.inference.predictor import Batch, Predictor
from tfcyto.inference.scores import rows_to_score, score_predictions
from tfcyto.progress import note, warn
from tfcyto.tables import write_safe_csv
from tfcyto.wording import count


@dataclass(frozen=True, kw_only=True)
class ClassificationResult:
    images: pd.DataFrame  # path, prediction, p_<class>; then label, group and in_training where they apply
    groups: pd.DataFrame | None  # group, prediction, p_<class>, images, aggregate, threshold and more
    scores: pd.DataFrame | None  # level, metric, value, low, high, n
    remark: str  # how to read the scores
    files: list[Path]


def classify_images(
    predictor: Predictor,
    paths: Sequence[Path],
    out: Path,
    options: InputOptions,
    score: str = "all",
    patient_threshold: float | None = None,
) -> ClassificationResult:
    """`score`: `all` labelled images, refusing if the model was trained on any; the `unseen` ones; or `none`."""
    checkpoint = Checkpoint(_output_files(out)[0], predictor.ensemble)
    predictor.rules.require_image_threshold()
    if patient_threshold is not None and (predictor.positive is None or not 0 <= patient_threshold <= 1):
        raise UserError("--patient-threshold needs a model with a positive class, and a value from 0 to 1.")
    with ImageCache() as cache:
        inputs, batch = load_inputs(paths, predictor, cache, options)
        inputs["scored"] = rows_to_score(inputs, predictor.classes, score)
        probabilities = np.concatenate(list(_predict(predictor, inputs, batch, checkpoint)))
    images = inputs[["path"]].assign(
        prediction=np.array(predictor.classes)[predictor.decide(batch, probabilities)]
    )
    images[[f"p_{name}" for name in predictor.classes]] = probabilities
    for name in ("label", "group"):
        if (inputs[name] != "").any():
            images[name] = inputs[name]
    if seen := int(inputs["seen"].sum()):
        images["in_training"] = inputs["seen"]
        warn(
            f"The model was trained on {count(seen, 'image')} here, or on their patients, and will "
            "look better on those than on new ones. The column in_training marks them."
        )
    groups, rule, scores, remark = None, "", None, ""
    if "group" in images:
        groups, rule = decide_patients(predictor, images, inputs, patient_threshold)
    if inputs["scored"].any():
        scores, remark = score_predictions(predictor, images, groups, inputs)

    files = []
    for file, table in zip(_output_files(out), (images, groups, scores), strict=True):
        if table is not None:
            write_safe_csv(table, file)
            files.append(file)
    checkpoint.remove()
    if (threshold := predictor.rules.image_threshold()) is not None:
        note(f"A new image is called {predictor.positive} from a probability of {threshold:.4g} up.")
    if rule:
        note(rule)
    return ClassificationResult(images=images, groups=groups, scores=scores, remark=remark, files=files)


def _predict(
    predictor: Predictor, inputs: pd.DataFrame, batch: Batch, checkpoint: Checkpoint
) -> Iterator[np.ndarray]:
    for rows, chunk in predictor.in_chunks(batch):
        models = [[str(member.path) for member in sum(each.members, ())] for each in chunk.selections]
        file = checkpoint.file([list(inputs["content"].iloc[rows]), models], ".npy")
        if not file.is_file():
            probabilities = predictor.predict(chunk)
            with atomic(file) as partial:
                np.save(partial, probabilities)
        yield np.load(file)


def _output_files(out: Path) -> list[Path]:
    """For the images, the groups and the scores. None of them may exist yet."""
    if out.is_dir() or not out.suffix:
        out = out / "predictions.csv"
    if out.suffix.lower() != ".csv":
        raise UserError(f"--out is {out}. Expected a .csv file, or a folder to write predictions.csv in.")
    files = [out.with_stem(out.stem + ending) for ending in ("", "_groups", "_scores")]
    for file in files:
        require_new(file)
    return files
