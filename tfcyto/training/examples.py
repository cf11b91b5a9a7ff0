"""What a fit learns from. An example is whatever has one label: an image, its features, or a bag of either."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from tfcyto.config.schema import Augment
from tfcyto.data.shards import Rows
from tfcyto.iterables import in_batches
from tfcyto.models.bag_pooling import BagPooling
from tfcyto.runtime.model import PREDICTION_BATCH, PureModel, Weights
from tfcyto.training.augment import augment_on_host, warp_on_host
from tfcyto.training.stain import restain_on_host


class Examples(Protocol):
    def training_inputs(
        self, indices: np.ndarray, transforms: np.ndarray, stains: np.ndarray, seed: list[int]
    ) -> Any:
        """A step's inputs: one or more arrays, of the same shape at every step. `seed` is the step's own."""

    def logits(self, model: PureModel, weights: Weights, indices: np.ndarray) -> Iterable[np.ndarray]:
        """A row for each example, in as many parts as suit."""


@dataclass(frozen=True)
class SingleExamples:
    """Each example is one row: of cached images, or of the features that a frozen encoder gave for them."""

    rows: Rows
    augment: Augment = field(default_factory=Augment)  # what is done here, and not in the step

    def training_inputs(
        self, indices: np.ndarray, transforms: np.ndarray, stains: np.ndarray, seed: list[int]
    ) -> np.ndarray:
        inputs = warp_on_host(self.rows[indices], transforms) if self.augment.active else self.rows[indices]
        return restain_on_host(inputs, stains) if self.augment.stain else inputs

    def logits(self, model: PureModel, weights: Weights, indices: np.ndarray) -> Iterable[np.ndarray]:
        return model.predict(weights, (self.rows[batch] for batch in in_batches(indices, PREDICTION_BATCH)))


@dataclass(frozen=True, kw_only=True)
class Bags:
    """Each example is a bag of rows. A step learns from a draw of each bag, and scoring reads all of it."""

    rows: Rows
    members: Sequence[np.ndarray]  # each bag's rows
    pooling: BagPooling
    draw_size: int
    augment: Augment
    prediction_batch: int = PREDICTION_BATCH

    def training_inputs(
        self, indices: np.ndarray, transforms: np.ndarray, stains: np.ndarray, seed: list[int]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The drawn rows, bag after bag, and their mask.

        A small bag is filled up with its own images, masked out, so that batch norm sees no blank padding.
        """
        draw_rng, augment_rng = np.random.default_rng(seed).spawn(2)
        bags = [self.members[index] for index in indices]
        draws = [draw_rng.choice(bag, min(len(bag), self.draw_size), replace=False) for bag in bags]
        inputs = self.rows[np.concatenate([np.resize(draw, self.draw_size) for draw in draws])]
        inputs = augment_on_host(inputs, self.augment, augment_rng)
        return inputs, np.array([np.arange(self.draw_size) < len(draw) for draw in draws], np.float32)

    def logits(self, model: PureModel, weights: Weights, indices: np.ndarray) -> Iterable[np.ndarray]:
        return (self.pooling.logits(outputs)[None] for outputs in self.outputs(model, weights, indices))

    def outputs(self, model: PureModel, weights: Weights, indices: np.ndarray) -> list[np.ndarray]:
        """What the network gives for each image of each bag."""
        bags, size = [self.members[index] for index in indices], self.prediction_batch
        batches = (self.rows[batch] for batch in in_batches(np.concatenate(bags), size))
        outputs = np.concatenate(list(model.predict(weights, batches, size)))
        return np.split(outputs, np.cumsum(list(map(len, bags)))[:-1])
