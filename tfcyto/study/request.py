"""What a user asks for, and the checks on it that need no data. This imports quickly."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tfcyto.config.schema import DataSettings
from tfcyto.config.study_file import Study, StudyFile, read_study_file
from tfcyto.errors import UserError
from tfcyto.models.registry import check_model

Command = Literal["kfold", "train", "external"]


@dataclass(frozen=True, kw_only=True)
class StudyRequest:
    command: Command
    file: StudyFile
    out: Path
    final: bool  # train only the model to deploy
    final_arm: str | None


def make_request(
    command: Command,
    config: str | Path | None,
    *,
    data: str | Path | None = None,
    out: str | Path | None = None,
    overrides: Sequence[str] = (),
    final: bool = False,
    arm: str | None = None,
) -> StudyRequest:
    file = read_study_file(config, overrides, data)
    study = file.resolve()
    for name, each in study.arms.items():
        try:
            check_model(each.model, each.data.image_size)
        except UserError as error:
            raise UserError(f"{file.origin}, arm '{name}': {error}") from None
    _check_datasets(command, study, file.origin)
    if arm is not None and not final:
        raise UserError("--arm chooses which arm --final trains. Add --final, or leave --arm out.")
    folder = Path(out or Path("runs", file.name))
    return StudyRequest(command=command, file=file, out=folder, final=final, final_arm=arm)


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
