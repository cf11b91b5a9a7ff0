"""What passes between the process that owns a study and whichever runs a fit. Free of Keras."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from tfcyto.config.schema import Arm, Preprocessing
from tfcyto.data.cache import CachedImages
from tfcyto.data.splits import Split
from tfcyto.folder.record import FitKey
from tfcyto.training.epochs import steps_per_epoch

CHECKPOINT = "checkpoint.npz"


@dataclass(frozen=True)
class StudyData:
    """What all of a study's fits share."""

    pixels: dict[Preprocessing, CachedImages]
    labels: np.ndarray  # each example's class, as a position in `classes`
    pixel_hashes: list[str]
    classes: list[str]
    positive: str | None
    bags: list[np.ndarray] | None = None  # each example's images. None: each example is one image

    def images_of(self, examples: np.ndarray) -> np.ndarray:
        return examples if self.bags is None else np.concatenate([self.bags[each] for each in examples])

    weight_hashes: dict[str, str] = field(default_factory=dict)  # of each arm's starting weights


@dataclass(frozen=True)
class Task:
    key: FitKey
    arm: Arm
    split: Split
    seed: int
    folder: Path
    keep_model: bool
    card: dict[str, Any] = field(
        default_factory=dict
    )  # what the model's card says of the study and its images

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
    test: np.ndarray | None = None  # probabilities, a row for each of the split's images
    validation: np.ndarray | None = None
    evidence: np.ndarray | None = None  # with bags: `BagPooling.evidence`, for the images of the test part
    staged_model: Path | None = None
    gabor_filters: tuple[np.ndarray, np.ndarray] | None = None
