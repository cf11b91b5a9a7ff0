"""What a user asks for, and the checks on it that need no data. This imports quickly."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from tfcyto.config.schema import DataSettings
from tfcyto.config.study_file import Study, read_study_file
from tfcyto.errors import UserError
from tfcyto.models.registry import check_model

Command = Literal["kfold", "train", "external"]


class StudyRequest:
    """With `final`, only the model to deploy is trained: that of `arm`, or of every arm."""

    def __init__(
        self,
        command: Command,
        config: str | Path | None,
        *,
        data: str | Path | None = None,
        out: str | Path | None = None,
        overrides: Sequence[str] = (),
        final: bool = False,
        arm: str | None = None,
    ) -> None:
        self.command, self.final, self.final_arm = command, final, arm
        self.file = read_study_file(config, overrides, data)
        self.out = Path(out or Path("runs", self.file.name))
        study = self.file.resolve()
        for name, each in study.arms.items():
            try:
                check_model(each.model, each.data.image_size)
            except UserError as error:
                raise UserError(f"{self.file.origin}, arm '{name}': {error}") from None
        _check_datasets(command, study, self.file.origin)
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
            f"{origin}: `tfcyto external` needs two or more data sets under `datasets`, one of them to train "
            "on. generalization_ct.yaml shows how."
        )
    for name, settings in datasets_of(study).items():
        if "/" in name or (datasets and not name):
            raise UserError(f"{origin}: '{name}' cannot name a data set. Use a word without a slash.")
        if settings.path is None:
            advice = f"datasets.{name}.path" if name else "data.path, or give --data"
            raise UserError(f"{origin} does not say where the images are. Set {advice}.")
