"""What a study folder stores about the study and about each fit. docs/files.md is the reference."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from tfcyto.config.aggregates import AUTO, MEAN
from tfcyto.config.schema import Arm, DataSettings, Settings, ValueRange

FORMAT = 2

# holdout: drawn anew for each repeat. given: the manifest's split, the same for all. final: no test part.
# sites: each value of a column is the test part in turn.
Design = Literal["kfold", "sites", "holdout", "given", "external", "final"]


class Stored(BaseModel):
    model_config = ConfigDict(frozen=True)


class DatasetRecord(Stored):
    source: str  # the table or folder, as an absolute path
    root: str  # what its images' paths are relative to
    grouped_by: str | None  # None: the user declared that images are independent
    bag_column: str | None = None  # what forms its bags, if the study has bags
    test_only: bool = False
    given_split: bool = False  # its test part is the manifest's, and so the same in every repeat


class StudyStart(Stored):
    """One time that the study was started or resumed."""

    started: str
    device: str
    machine: str
    versions: dict[str, str]


class StudyRecord(Stored):
    format: int = FORMAT
    design: Design
    classes: list[str]
    positive: str | None
    fingerprint: str  # of every image's path, pixels, label and group
    datasets: dict[str, DatasetRecord]  # one, named "", unless the design is external
    settings: Settings  # with every default filled in; `arms` rule over its model and train
    arms: dict[str, Arm]
    sites: list[str] = []  # with split.hold_out: the value that each fold tests on
    weights: dict[str, str] = {}  # each arm's starting weights, as the hash of their file
    feature_width: int | None = None  # set if the study learns from feature files, and has no images
    calibrated: bool = True  # a study begun in format 1 is not, so that all its fits stay comparable
    notes: list[str] = []  # what the user was told about the data and its splits
    runs: list[StudyStart] = []
    defaults: dict[str, Any] = {}  # of the release that began the study; they rule when it resumes

    @property
    def grouped(self) -> bool:
        return all(dataset.grouped_by for dataset in self.datasets.values())

    @property
    def has_bags(self) -> bool:
        return any(dataset.bag_column for dataset in self.datasets.values())

    @property
    def probability_columns(self) -> list[str]:
        return [f"p_{name}" for name in self.classes]

    @property
    def value_range(self) -> ValueRange | None:
        """All arms share it."""
        return next(iter(self.arms.values())).data.value_range

    @property
    def train_sets(self) -> list[str]:
        return [name for name, dataset in self.datasets.items() if not dataset.test_only]

    @property
    def folds(self) -> int:
        return self.settings.split.folds if self.design == "kfold" else len(self.sites) or 1

    @property
    def planned_fits(self) -> int:
        repeats = 0 if self.design == "final" else self.settings.split.repeats
        return len(self.arms) * len(self.train_sets) * repeats * self.folds

    def data_of(self, dataset: str) -> DataSettings:
        return self.settings.datasets.get(dataset) or self.settings.data


def from_format_1(stored: dict[str, Any]) -> None:
    """Format 1 wrote its default, the mean, as if the study file had named it."""
    settings = stored["settings"]
    for data in (
        settings["data"],
        *settings["datasets"].values(),
        stored.get("defaults", {}).get("data", {}),
    ):
        if data.get("aggregate") == MEAN:
            data["aggregate"] = AUTO
    stored |= {"format": FORMAT, "calibrated": False}


class FitKey(Stored):
    """Repeats and folds count from 1. The model to deploy is repeat 0, fold 0."""

    arm: str
    repeat: int
    fold: int
    train_set: str = ""

    @property
    def is_final(self) -> bool:
        return self.repeat == 0

    def __str__(self) -> str:
        where = "final model" if self.is_final else f"repeat {self.repeat}, fold {self.fold}"
        return ", ".join(filter(None, [self.arm, self.train_set and f"on {self.train_set}", where]))


class FitResult(FitKey):
    """Scores are those of the epoch whose weights were kept. Epochs count from 1."""

    status: Literal["done", "failed"]
    error: str = ""
    epochs: int = 0
    best_epoch: int | None = None  # the one kept: the lowest validation loss with early stopping, or the last
    threshold: float | None = None  # for images, with a target sensitivity
    train_loss: float | None = None  # as it ran: on augmented batches, while the weights changed
    train_accuracy: float | None = None
    validation_loss: float | None = None
    validation_accuracy: float | None = None
    best_validation_accuracy: float | None = None
    best_validation_epoch: int | None = None
    seconds: float = 0.0
    seconds_per_epoch: float | None = None
    precision: str = "float32"

    @property
    def key(self) -> FitKey:
        return FitKey(arm=self.arm, repeat=self.repeat, fold=self.fold, train_set=self.train_set)
