"""What passes between the process that owns a study and whichever runs a fit. Free of Keras."""

import functools
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from tfcyto.config.schema import Arm, Preprocessing
from tfcyto.data.cache import CachedImages
from tfcyto.data.feature_files import FeatureRows
from tfcyto.data.splits import Split
from tfcyto.folder.record import FitKey
from tfcyto.training.epochs import steps_per_epoch

CHECKPOINT = "checkpoint.npz"


@dataclass(frozen=True)
class StudyData:
    """What all of a study's fits share."""

    pixels: dict[Preprocessing, CachedImages]
    labels: np.ndarray  # each example's class, as a position in `classes`
    pixel_hashes: list[str]  # of each file
    classes: list[str]
    positive: str | None
    bags: list[np.ndarray] | None = None  # each example's files. None: each example is one image
    features: FeatureRows | None = None  # feature files, in place of `pixels`
    weight_hashes: dict[str, str] = field(default_factory=dict)  # of each arm's starting weights

    @functools.cached_property
    def members(self) -> list[np.ndarray] | None:
        """Each bag's images, as rows of `pixels` or of `features`."""
        return list(map(self.features.rows_of, self.bags)) if self.features and self.bags else self.bags

    def images_of(self, examples: np.ndarray) -> np.ndarray:
        return _joined(self.members, examples)

    def hashes_of(self, examples: np.ndarray) -> list[str]:
        return [self.pixel_hashes[file] for file in _joined(self.bags, examples)]


def _joined(bags: list[np.ndarray] | None, examples: np.ndarray) -> np.ndarray:
    return np.concatenate([bags[each] for each in examples]) if bags and len(examples) else examples


@dataclass(frozen=True)
class Task:
    key: FitKey
    arm: Arm
    split: Split
    seed: int
    folder: Path
    keep_model: bool
    card: dict[str, Any] = field(default_factory=dict)  # what the model's card says of the study
    detector: bytes | None = field(default=None, repr=False)  # the file that a model of cells carries

    @property
    def seeds(self) -> list[int]:
        """All arms share them."""
        return [self.seed, self.key.repeat, self.key.fold]

    @property
    def steps(self) -> int:
        return self.arm.train.epochs * steps_per_epoch(len(self.split.train), self.arm.train.batch_size)


@dataclass(frozen=True)
class Outcome:
    """A fit that has ended. It counts once the study's own process has committed it."""

    history: list[dict[str, float]]
    kept_epoch: int
    precision: str
    seconds: float
    error: str = ""
    test: np.ndarray | None = None  # probabilities, a row for each of the split's examples
    validation: np.ndarray | None = None
    evidence: np.ndarray | None = None  # with bags: `BagPooling.evidence`, for the images of the test part
    staged_model: Path | None = None
    gabor_filters: tuple[np.ndarray, np.ndarray] | None = None
