"""A short description of each image's colours and textures.

It comes from the first layers of one small, fixed network, and not from the trained model. A trained model's last
layers learn to ignore stain and scanner, which are just what has to be noticed here.
"""

import functools
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from tfcyto.iterables import in_batches

# Saved models hold summaries of this network's outputs, so the file must never change.
NETWORK = Path(__file__).parent / "weights" / "early_layers.onnx"
SIDE, WIDTH = 64, 112
BATCH = 16  # so few that the maps stay in the processor's cache


def describe(inputs: np.ndarray) -> np.ndarray:
    """Inputs × at most `WIDTH` numbers. `inputs` are preprocessed images, or another tool's features."""
    if inputs.ndim == 2:
        return _folded(inputs)
    return np.concatenate([_describe_images(images) for images in in_batches(inputs, BATCH)])


def width_of(feature_width: int | None) -> int:
    """How many numbers `describe` gives for features of this width, or with None for images."""
    return min(feature_width or WIDTH, WIDTH)


def _describe_images(images: np.ndarray) -> np.ndarray:
    how = cv2.INTER_AREA if images.shape[1] > SIDE else cv2.INTER_LINEAR
    small = np.stack([cv2.resize(image, (SIDE, SIDE), interpolation=how) for image in images])
    return _session().run(None, {"images": small})[0]


@functools.cache
def _session() -> Any:
    from tfcyto.onnx_sessions import open_session

    return open_session(NETWORK.read_bytes())


def _folded(features: np.ndarray) -> np.ndarray:
    """Every feature is added into one of a few sums, which keeps a summary small whatever their number."""
    width = width_of(features.shape[1])
    padded = np.pad(features, [(0, 0), (0, -features.shape[1] % width)])
    return padded.reshape(len(features), -1, width).sum(axis=1, dtype=np.float64)
