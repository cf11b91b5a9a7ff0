"""`tfcyto predict`: images are classified, and slides and photographs are screened."""

import inspect
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tfcyto.arguments import PathLike, TableLike, as_path, as_paths
from tfcyto.errors import UserError
from tfcyto.inference.classify import ClassificationResult, classify_images
from tfcyto.inference.inputs import InputOptions
from tfcyto.inference.predictor import ModelLike, load_predictor
from tfcyto.inference.sources import Names
from tfcyto.ingest.tiling.slides import holds_slides, may_hold_photographs
from tfcyto.progress import Progress, reporting
from tfcyto.wording import did_you_mean, some_of

if TYPE_CHECKING:
    from tfcyto.inference.screening import ScreeningResult

# With any of these, pictures are photographs of a slide. Without, each is one image.
FOR_PHOTOGRAPHS = ("slide_mpp", "slides_table", "by_folder")


def predict(
    models: ModelLike,
    inputs: "TableLike | Sequence[TableLike]",
    out: PathLike | None = None,
    *,
    arm: Names = None,
    train_set: Names = None,
    ensemble: str | None = None,
    tta: bool = False,
    threshold: float | None = None,
    patient_threshold: float | None = None,
    target_sensitivity: float | None = None,
    aggregate: str | None = None,
    score: str = "all",
    label: str | None = None,
    group: str | None = None,
    bag: str | None = None,
    new_patients: bool = False,
    exact_ids: bool = False,
    any_scale: bool = False,
    progress: Progress = False,
    **slide_options: Any,
) -> "ClassificationResult | ScreeningResult":
    """Classifies images or screens slides and photographs, like the command `tfcyto predict`.

    Pictures are screened as photographs from a microscope if you give `slide_mpp`, `slides_table` or `by_folder`.

    Args:
        models: A saved model, a study folder, a study's result or a `Predictor`. A list makes an ensemble.
        inputs: An image, a folder of images, a table or a DataFrame, or a list of these. Or whole slides, or a
            folder of them. The paths in a DataFrame are relative to the current folder. A model that was trained on
            feature files takes `.h5` files in place of images.
        out: A new `.csv` file, or for slides a new folder. Without it, no result is saved.
        arm: Which arm of a study that has several.
        train_set: Which training set of an external study.
        ensemble: How several models are combined: `"mean"` (the default) or `"minmax"`.
        tta: Average over 8 flips and quarter turns of each image.
        threshold: An image or a slide is called positive from this score up.
        patient_threshold: A patient is called positive from this score up.
        target_sensitivity: Use the thresholds that are expected to reach this sensitivity, such as 0.95.
        aggregate: How a patient's images become one score, such as `"max"`. The default is the study's.
        score: Which labelled images get metrics: `"all"`, `"unseen"` or `"none"`. With `"all"`, it is an error
            if the model was trained on any of them.
        label: The column of labels. The default is the study's.
        group: The column of patients, or `"none"`. The default is the study's.
        bag: For a model that was trained on bags, the column that forms them. The default is the study's.
        new_patients: Patients who have the same id as a patient in the study are other people.
        exact_ids: Patient ids such as 001 and 1 are different people.
        any_scale: Accept images with another µm per pixel or CT window than the model's.
        progress: `True` prints what is happening. A function is called with each `Event`.
        **slide_options: For slides and photographs, the other arguments of `screen_slides`.

    Returns:
        For images, a result with the DataFrames `images`, `groups` (a row for each patient) and `scores` (the
        metrics). The last two are `None` if there are no patients or no labels. With a model that was trained on
        bags, `images` has each image's evidence, and `bags` has each bag's answer. In each table, `unfamiliar` is
        true where the input is unlike the training data. If most are, `caution` says so. For whole slides, the
        result of `screen_slides`.

    Example:
        >>> import tfcyto
        >>> result = tfcyto.predict("runs/tiny", "tiles/tiles/slide-01")
        >>> list(result.images.columns)
        ['path', 'prediction', 'p_abnormal', 'p_normal', 'unfamiliar']
    """
    given = {name: value for name, value in slide_options.items() if value is not None and value is not False}
    if given:
        _check_names(given)
    with reporting(progress):
        predictor = load_predictor(
            models, arm, ensemble, tta, train_set, threshold, target_sensitivity, aggregate
        )
        paths, target = as_paths(inputs), None if out is None else as_path(out)
        others = [each for each in paths if not holds_slides(each)]
        if given.keys() & FOR_PHOTOGRAPHS:
            others = [each for each in others if not may_hold_photographs(each)]
        if len(others) == len(paths):
            if given:
                flags = (f"--{name.removesuffix('_table').replace('_', '-')}" for name in given)
                raise UserError(
                    f"No input is a whole slide, so leave out {some_of(flags)}. To screen photographs, give their "
                    "files or their folder, and their µm per pixel with --slide-mpp."
                )
            options = InputOptions(
                label=label,
                group=group,
                bag=bag,
                new_patients=new_patients,
                exact_ids=exact_ids,
                any_scale=any_scale,
            )
            return classify_images(predictor, paths, target, options, score, patient_threshold)
        if others := [each for each in others if each.exists()]:
            raise UserError(
                f"Whole slides are screened apart from images. Give {some_of(others)} to a second command."
            )
        if label or group or bag or any_scale:
            raise UserError(
                "--label, --group, --bag and --any-scale are only for images. For slides, give a table with --slides."
            )
        if patient_threshold is not None:
            raise UserError("--patient-threshold is only for images. For slides, give --threshold.")
        if target and target.suffix.lower() == ".csv":
            raise UserError(f"--out is {out}, but screening writes several files. Give a new folder's name.")
        from tfcyto.inference.screening import screen_slides

        return screen_slides(
            predictor, paths, target, new_patients=new_patients, exact_ids=exact_ids, **given
        )


def _check_names(slide_options: dict[str, Any]) -> None:
    # Screening is imported only when it is needed, so that one image gets its answer sooner.
    from tfcyto.inference.screening import screen_slides

    for name in slide_options.keys() - (for_slides := inspect.signature(screen_slides).parameters):
        choices = [*inspect.signature(predict).parameters, *for_slides]
        raise UserError(f"predict has no argument '{name}'. {did_you_mean(name, choices)}")
