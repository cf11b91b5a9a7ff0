"""Planning and running studies. `kfold`, `train` and `external` are the commands of those names.

The study file is checked before the slow imports, so that a mistake in it is reported at once.
"""

from typing import TYPE_CHECKING

from tfcyto.arguments import PathLike, TableLike
from tfcyto.config.study_file import Overrides, StudyLike
from tfcyto.models.weights import without_downloads
from tfcyto.progress import Progress, reporting, warn
from tfcyto.study.request import Command, StudyRequest

if TYPE_CHECKING:
    from tfcyto.study.preview import DryRun
    from tfcyto.study.result import StudyResult


def kfold(
    config: StudyLike | None = None,
    *,
    data: "TableLike | None" = None,
    out: PathLike | None = None,
    overrides: Overrides | None = None,
    workers: int | None = None,
    ray: str | None = None,
    progress: Progress = False,
) -> "StudyResult":
    """Runs a repeated k-fold study, split by patient, like the command `tfcyto kfold`.

    If the study is interrupted, the same call continues it. If it has finished, no fit is trained again.

    Args:
        config: The study: a study file, the name of a ready study such as `"quick.yaml"`, or a dict with the
            same content as a study file. Paths in a dict start from the current folder.
        data: A table of images, a folder of class folders, or a DataFrame. It replaces `data.path`. Paths in a
            DataFrame start from the current folder.
        out: The study's folder. The default is `runs/` and the study file's name, or `runs/study` for a dict.
        overrides: Settings to change, as `{"train.epochs": 10}` or `["train.epochs=10"]`.
        workers: Run this many fits at the same time. The default suits the cores and the memory.
        ray: The address of a Ray cluster to run the fits on.
        progress: `True` prints what is happening. A function is called with each `Event`.

    Returns:
        A `StudyResult`. Its `predictions`, `patients` and `metrics` are DataFrames. It also has the `comparison`
        of the arms, the `verdict`, the path of the `report`, and the fits that `failed`. You can give it to
        `predict` or `compare` in place of the study's folder.

    Example:
        >>> import pandas as pd, tfcyto
        >>> tiles = pd.read_csv("tiles/manifest.csv").assign(path=lambda rows: "tiles/" + rows["path"])
        >>> study = {"model": {"name": "tiny"}, "data": {"image_size": 32}, "train": {"epochs": 2}}
        >>> result = tfcyto.kfold(study, data=tiles, overrides={"split.folds": 2, "split.repeats": 1})
        >>> list(result.predictions)
        ['arm', 'repeat', 'fold', 'path', 'group', 'label', 'prediction', 'p_abnormal', 'p_normal']
    """
    with reporting(progress):
        return _run(StudyRequest("kfold", config, data=data, out=out, overrides=overrides), workers, ray)


def train(
    config: StudyLike | None = None,
    final: bool = False,
    arm: str | None = None,
    *,
    data: "TableLike | None" = None,
    out: PathLike | None = None,
    overrides: Overrides | None = None,
    workers: int | None = None,
    ray: str | None = None,
    progress: Progress = False,
) -> "StudyResult":
    """Runs a study on a hold-out or given split, or trains a final model, like the command `tfcyto train`.

    The split is the table's column `split` if it has one. Otherwise 80% of the patients are for training, 10% for
    validation and 10% for testing.

    Args:
        config: A study file, the name of a ready study, or a dict, as for `kfold`.
        final: Train only the final model, on all the patients. If `out` holds a finished study, the model takes
            its calibration and thresholds from that study.
        arm: With `final`, train only this arm.
        data: A table of images, a folder of class folders, or a DataFrame. It replaces `data.path`.
        out: The study's folder. The default is `runs/` and the study file's name, or `runs/study` for a dict.
        overrides: Settings to change, as `{"train.epochs": 10}` or `["train.epochs=10"]`.
        workers: Run this many fits at the same time. The default suits the cores and the memory.
        ray: The address of a Ray cluster to run the fits on.
        progress: `True` prints what is happening. A function is called with each `Event`.

    Returns:
        A `StudyResult`, as for `kfold`. Its `models` are the paths of the saved models.

    Example:
        >>> import tfcyto
        >>> study = {"model": {"name": "tiny"}, "data": {"image_size": 32}, "train": {"epochs": 2}}
        >>> [model.as_posix() for model in tfcyto.train(study, final=True, data="tiles").models]
        ['runs/study/fits/tiny/final/model.keras']
    """
    with reporting(progress):
        request = StudyRequest("train", config, data=data, out=out, overrides=overrides, final=final, arm=arm)
        return _run(request, workers, ray)


def external(
    config: StudyLike,
    *,
    data: "TableLike | None" = None,
    out: PathLike | None = None,
    overrides: Overrides | None = None,
    workers: int | None = None,
    ray: str | None = None,
    progress: Progress = False,
) -> "StudyResult":
    """Trains on each data set and tests on all the others, like the command `tfcyto external`.

    Args:
        config: A study file or a dict that names the data sets under `datasets`. In a dict, a data set's `path`
            may be a DataFrame.
        data: The table for each data set that has no `path` of its own.
        out: The study's folder. The default is `runs/` and the study file's name, or `runs/study` for a dict.
        overrides: Settings to change, as `{"train.epochs": 10}` or `["train.epochs=10"]`.
        workers: Run this many fits at the same time. The default suits the cores and the memory.
        ray: The address of a Ray cluster to run the fits on.
        progress: `True` prints what is happening. A function is called with each `Event`.

    Returns:
        A `StudyResult`, as for `kfold`. Its tables also have the columns `train_set` and `test_set`.

    Example:
        >>> import pandas as pd, tfcyto
        >>> tiles = pd.read_csv("tiles/manifest.csv").assign(path=lambda rows: "tiles/" + rows["path"])
        >>> is_new = tiles["patient"].isin(tiles["patient"].unique()[-2:])
        >>> datasets = {"old": {"path": tiles[~is_new]}, "new": {"path": tiles[is_new], "test_only": True}}
        >>> study = {"model": {"name": "tiny"}, "data": {"image_size": 32}, "datasets": datasets}
        >>> result = tfcyto.external(study, overrides={"train.epochs": 2, "split.repeats": 1})
        >>> sorted(set(result.predictions["test_set"]))
        ['new', 'old']
    """
    with reporting(progress):
        return _run(StudyRequest("external", config, data=data, out=out, overrides=overrides), workers, ray)


def dry_run(
    command: Command,
    config: StudyLike | None = None,
    *,
    data: "TableLike | None" = None,
    out: PathLike | None = None,
    overrides: Overrides | None = None,
    final: bool = False,
    arm: str | None = None,
    time: bool = False,
    progress: Progress = False,
) -> "DryRun":
    """Shows what a study would do, like the option `--dry-run`. It downloads nothing and writes no study.

    Args:
        command: `"kfold"`, `"train"` or `"external"`.
        config: A study file, the name of a ready study, or a dict, as for `kfold`.
        data: A table of images, a folder of class folders, or a DataFrame. It replaces `data.path`.
        out: The study's folder. If the study has begun there, only the remaining fits are costed.
        overrides: Settings to change, as `{"train.epochs": 10}` or `["train.epochs=10"]`.
        final: With `"train"`, plan only the final model.
        arm: With `final`, plan only this arm.
        time: Also estimate the training time, by training each arm for a few steps.
        progress: `True` prints what is happening. A function is called with each `Event`.

    Returns:
        A `DryRun`. The DataFrame `arms` describes each arm, and `parts` counts each class in each part of the first
        repeat. It also has the number of `fits`, the `notes` on the data, and with `time` the `seconds`.

    Example:
        >>> import tfcyto
        >>> tfcyto.dry_run("kfold", "quick.yaml", data="tiles", overrides={"split.repeats": 2}).fits
        8
    """
    with reporting(progress), without_downloads():
        request = StudyRequest(command, config, data=data, out=out, overrides=overrides, final=final, arm=arm)
        from tfcyto.study.preview import preview_study

        return preview_study(request, time)


def _run(request: StudyRequest, workers: int | None, ray: str | None) -> "StudyResult":
    from tfcyto.study.run import run_study

    result = run_study(request, workers, ray)
    if result.failed:
        warn(result.describe_failures())
    return result
