"""What a user asks for, and the checks on it that need no data. This imports quickly."""

from pathlib import Path
from typing import Literal, get_args

from tfcyto.arguments import PathLike, TableLike, as_path
from tfcyto.config.schema import DataSettings
from tfcyto.config.study_file import Overrides, Study, StudyLike, read_study_file
from tfcyto.errors import UserError
from tfcyto.models.registry import check_model
from tfcyto.wording import did_you_mean

Command = Literal["kfold", "train", "external"]


class StudyRequest:
    """With `final`, only the model to deploy is trained: that of `arm`, or of every arm."""

    def __init__(
        self,
        command: Command,
        config: StudyLike | None,
        *,
        data: "TableLike | None" = None,
        out: PathLike | None = None,
        overrides: Overrides | None = None,
        final: bool = False,
        arm: str | None = None,
    ) -> None:
        if command not in (commands := get_args(Command)):
            raise UserError(
                f"The first argument names the command to plan. {did_you_mean(str(command), commands)}"
            )
        if final and command != "train":
            raise UserError("Only the command `train` makes a final model.")
        self.command, self.final, self.final_arm = command, final, arm
        self.file = read_study_file(config, overrides, data)
        self.out = as_path(out or Path("runs", self.file.name))
        study = self.file.resolve()
        for name, each in study.arms.items():
            try:
                check_model(each.model, each.data.image_size)
            except UserError as error:
                raise UserError(f"{self.file.origin}, arm '{name}': {error}") from None
        _check_datasets(command, study, self.file.origin)
        _check_bag_settings(study, self.file.origin)
        if arm is not None and not final:
            raise UserError("--arm chooses which arm --final trains. Add --final, or leave --arm out.")


def datasets_of(study: Study) -> dict[str, DataSettings]:
    return dict(study.settings.datasets) or {"": study.settings.data}


def _check_datasets(command: Command, study: Study, origin: str) -> None:
    datasets = study.settings.datasets
    if command != "external" and datasets:
        raise UserError(f"{origin} names several data sets. Run it with `tfcyto external`.")
    if command == "external" and (len(datasets) < 2 or all(each.test_only for each in datasets.values())):
        raise UserError(
            f"{origin}: `tfcyto external` needs two or more data sets under `datasets`, and at least one of them "
            "must not be `test_only`. The ready study generalization_ct.yaml is an example."
        )
    if command == "external" and study.settings.split.hold_out:
        raise UserError(
            f"{origin}: split.hold_out is for one table that holds all the sites, and `tfcyto external` has several. "
            "Remove split.hold_out, or put the sites in one table and run `tfcyto kfold`."
        )
    for name, settings in datasets_of(study).items():
        if "/" in name or (datasets and not name):
            raise UserError(
                f"{origin}: '{name}' cannot be the name of a data set. Use a name without a slash."
            )
        if settings.path is None:
            advice = f"datasets.{name}.path" if name else "data.path, or give --data"
            raise UserError(f"{origin} does not say where the images are. Set {advice}.")


def _check_bag_settings(study: Study, origin: str) -> None:
    datasets = datasets_of(study).values()
    if any(_is_on(each.bag) for each in datasets):
        return
    is_set = {
        "model.pooling": any(arm.model.pooling != "auto" for arm in study.arms.values()),
        "train.bag_size": any(arm.train.bag_size for arm in study.arms.values()),
        "data.image_label": any(_is_on(each.image_label) for each in datasets),
    }
    if unused := next(filter(is_set.get, is_set), None):
        raise UserError(
            f"{origin}: {unused} applies only to a study of bags, which learns from one diagnosis for each slide or "
            f"patient. Set data.bag to the column of slides or patients, or remove {unused}."
        )


def _is_on(column: str | None) -> bool:
    return (column or "none").strip().lower() != "none"
