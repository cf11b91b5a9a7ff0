"""What an epoch holds: which images, in what order, and how each is changed. Planned in NumPy, from seeds."""

from dataclasses import dataclass

import numpy as np

from tfcyto.config.schema import Augment, TrainSettings
from tfcyto.training.stain import draw_stains


@dataclass(frozen=True)
class Epoch:
    indices: np.ndarray  # steps × batch
    weights: np.ndarray  # steps × batch: each image's weight in the loss
    transforms: np.ndarray  # steps × batch × 2 × 3: see `draw_transforms`
    stains: np.ndarray  # steps × batch × 3 × 5: see `draw_stains`


def steps_per_epoch(images: int, batch_size: int) -> int:
    return -(-images // batch_size)


def plan_epoch(train: np.ndarray, labels: np.ndarray, settings: TrainSettings, seed: list[int]) -> Epoch:
    """A short last batch is filled with the epoch's first images, augmented afresh.

    So every step has one shape and one trace, and batch norm sees neither padding nor a batch of one.
    """
    # Separate streams, so that arms that differ in sampling still share their augmentation, and vice versa.
    order_rng, augment_rng = np.random.default_rng(seed).spawn(2)
    shape = (steps_per_epoch(len(train), settings.batch_size), settings.batch_size)
    counts = np.bincount(labels[train], minlength=labels.max() + 1)
    balancing = len(train) / (np.count_nonzero(counts) * np.maximum(counts, 1))
    if settings.balance == "sampler":
        chance = balancing[labels[train]]
        indices = order_rng.choice(train, shape, p=chance / chance.sum())
    else:
        indices = np.resize(order_rng.permutation(train), shape)
    weights = balancing[labels[indices]] if settings.balance == "weights" else np.ones(shape)
    transforms = draw_transforms(indices.size, settings.augment, augment_rng)
    # Drawn last, so that arms that differ in stain still share their transforms.
    stains = draw_stains(indices.size, settings.augment.stain, augment_rng)
    return Epoch(
        indices, weights.astype(np.float32), transforms.reshape(*shape, 2, 3), stains.reshape(*shape, 3, -1)
    )


def draw_transforms(images: int, augment: Augment, rng: np.random.Generator) -> np.ndarray:
    """Affine maps from an output point to the input point that it shows.

    Points are (x, y) from the image's centre, as shares of its side.
    """
    angle = np.radians(augment.rotate) * rng.uniform(-1, 1, images)
    may_flip = [augment.flip in ("horizontal", "both"), augment.flip in ("vertical", "both")]
    mirror = np.where((rng.random((images, 2)) < 0.5) & may_flip, -1, 1)
    shift = augment.shift * rng.uniform(-1, 1, (images, 2))
    zoom = (1 + augment.zoom) ** rng.uniform(-1, 1, (images, 2, 1))
    cos, sin = np.cos(angle), np.sin(angle)
    turn = zoom * np.stack([cos, -sin, sin, cos], axis=1).reshape(images, 2, 2) * mirror[:, None, :]
    return np.concatenate([turn, shift[:, :, None]], axis=2).astype(np.float32)
