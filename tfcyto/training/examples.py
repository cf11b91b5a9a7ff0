"""What a fit learns from. An example is whatever has one label: an image, its features, or a bag of either."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from tfcyto.runtime.model import PureModel, Weights, in_batches
from tfcyto.training.augment import warp_on_host


class Examples(Protocol):
    def training_inputs(self, indices: np.ndarray, transforms: np.ndarray, seed: list[int]) -> Any:
        """A step's inputs: one or more arrays, of the same shape at every step. `seed` is the step's own."""

    def logits(self, model: PureModel, weights: Weights, indices: np.ndarray) -> Iterable[np.ndarray]:
        """A row for each example, in as many parts as suit."""


class Rows(Protocol):
    def __getitem__(self, indices: np.ndarray, /) -> np.ndarray: ...


@dataclass(frozen=True)
class SingleExamples:
    """Each example is one row: of cached images, or of the features that a frozen encoder gave for them."""

    rows: Rows
    warp: bool = False  # whether images are augmented here, and not in the step

    def training_inputs(self, indices: np.ndarray, transforms: np.ndarray, seed: list[int]) -> np.ndarray:
        return warp_on_host(self.rows[indices], transforms) if self.warp else self.rows[indices]

    def logits(self, model: PureModel, weights: Weights, indices: np.ndarray) -> Iterable[np.ndarray]:
        return model.predict(weights, (self.rows[batch] for batch in in_batches(indices)))
