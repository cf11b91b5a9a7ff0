"""`tfcyto predict`: images are classified, and whole slides are screened."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tfcyto.errors import UserError
from tfcyto.inference.classify import ClassificationResult, classify_images
from tfcyto.inference.inputs import InputOptions
from tfcyto.inference.predictor import load_predictor
from tfcyto.inference.screening import ScreeningResult, screen_slides
from tfcyto.inference.sources import Names
from tfcyto.ingest.tiling.slides import holds_slides
from tfcyto.wording import some_of


def predict(
    models: Sequence[Path],
    inputs: Sequence[Path],
    out: Path,
    *,
    arm: Names = None,
    train_set: Names = None,
    ensemble: str = "mean",
    tta: bool = False,
    threshold: float | None = None,
    patient_threshold: float | None = None,
    target_sensitivity: float | None = None,
    aggregate: str | None = None,
    score: str = "all",
    label: str | None = None,
    group: str | None = None,
    new_patients: bool = False,
    exact_ids: bool = False,
    any_scale: bool = False,
    **slide_options: Any,
) -> ClassificationResult | ScreeningResult:
    """`slide_options` are those of `screen_slides`. One that is None or False keeps its default."""
    predictor = load_predictor(
        models, arm, ensemble, tta, train_set, threshold, target_sensitivity, aggregate
    )
    given = {name: value for name, value in slide_options.items() if value is not None and value is not False}
    others = [each for each in inputs if not holds_slides(each)]
    if len(others) == len(inputs):
        if given:
            flags = (f"--{name.removesuffix('_table').replace('_', '-')}" for name in given)
            raise UserError(f"{some_of(flags)}: only for whole slides, and none is given.")
        options = InputOptions(
            label=label, group=group, new_patients=new_patients, exact_ids=exact_ids, any_scale=any_scale
        )
        return classify_images(predictor, inputs, out, options, score, patient_threshold)
    if others := [each for each in others if each.exists()]:
        raise UserError(f"Slides are screened apart from images. Leave out {some_of(others)}.")
    if label or group or any_scale:
        raise UserError("--label, --group and --any-scale are for images. For slides, give a --slides table.")
    if patient_threshold is not None:
        raise UserError("--patient-threshold is for images. For slides, give --threshold.")
    if out.suffix.lower() == ".csv":
        raise UserError(f"--out is {out}, but screening writes several files. Give a new folder's name.")
    return screen_slides(predictor, inputs, out, new_patients=new_patients, exact_ids=exact_ids, **given)
