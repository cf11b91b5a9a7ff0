"""Grad-CAM without Keras, for the usual network whose last map is averaged and then goes through dense layers.

The gradient is then the same in every cell of the map, and only those few layers are needed to find it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfcyto.iterables import in_batches
from tfcyto.models.blueprint import Blueprint, inputs_of, kind_of
from tfcyto.models.layers import GRADCAM_LAYER, LEAST_MAP_SIDE, LOGITS_LAYER
from tfcyto.runtime.onnx.network import OnnxNetwork, open_in_onnx

IMAGES_AT_ONCE = 64
SLOPES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "linear": np.ones_like,
    "hard_silu": lambda x: np.where(np.abs(x) < 3, x / 3 + 0.5, x > 0).astype(np.float32),
}


@dataclass(frozen=True)
class PooledMaps:
    """The logits are `weights` applied to the map's mean, after the `hidden` dense layer if there is one."""

    trunk: OnnxNetwork  # from images to the map
    map_shape: tuple[int, ...]
    hidden: "tuple[np.ndarray, np.ndarray, str] | None"  # its kernel, bias and activation
    weights: np.ndarray  # features × classes

    def __call__(self, images: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """Raw maps, as `GradCam.maps` gives them."""
        parts = zip(in_batches(images, IMAGES_AT_ONCE), in_batches(classes, IMAGES_AT_ONCE), strict=True)
        return np.concatenate([self._maps(*part) for part in parts])

    def _maps(self, images: np.ndarray, classes: np.ndarray) -> np.ndarray:
        activations = self.trunk(images).reshape(-1, *self.map_shape)
        gradient = (self.weights - self.weights.mean(axis=1, keepdims=True)).T[classes]
        if self.hidden:
            kernel, bias, activation = self.hidden
            slopes = SLOPES[activation](activations.mean(axis=(1, 2)) @ kernel + bias)
            gradient = (gradient * slopes) @ kernel.T
        cells = self.map_shape[0] * self.map_shape[1]
        return np.maximum(np.einsum("nyxc,nc->nyx", activations, gradient) / cells, 0)


def open_pooled_maps(network: Blueprint, classes: int) -> PooledMaps | None:
    """None if the network is of another kind, or its last map is so coarse that an earlier one is explained."""
    if not (at_map := network.split_after(GRADCAM_LAYER)):
        return None
    trunk, after_map = at_map
    if not (at_logits := after_map.split_after(LOGITS_LAYER)):
        return None
    head, _ = at_logits
    layers, weights, map_shape = head.layers, head.weights, head.input_shape
    steps = [each for each in layers[1:] if not _changes_nothing(each)]
    if not _is_chain(layers) or len(map_shape) != 3 or min(map_shape[:2]) < LEAST_MAP_SIDE:
        return None
    hidden, scale = None, np.ones(1, np.float32)
    match [kind_of(each).removeprefix("keras.layers.") for each in steps]:
        case ["GlobalAveragePooling2D", "Dense"]:
            pass
        case ["GlobalAveragePooling2D", "BatchNormalization", "Dense"] if not steps[1]["config"]["scale"]:
            scale = (weights[steps[1]["name"]][-1] + steps[1]["config"]["epsilon"]) ** -0.5
        case ["GlobalAveragePooling2D", "Dense", "Dense"] if _has_known_slope(steps[1]["config"]):
            kernel, bias = weights[steps[1]["name"]]
            hidden = kernel, bias, steps[1]["config"]["activation"]
        case _:
            return None
    # A bag model has logits for each of its poolings, and its evidence is their mean.
    last = weights[LOGITS_LAYER][0]
    by_class = scale[:, None] * last.reshape(len(last), -1, classes).mean(axis=1)
    return PooledMaps(opened, map_shape, hidden, by_class) if (opened := open_in_onnx(trunk)) else None


def _changes_nothing(layer: dict[str, Any]) -> bool:
    is_cast = kind_of(layer) == "keras.layers.Activation" and layer["config"]["activation"] == "linear"
    return is_cast or kind_of(layer) in ("keras.layers.Identity", "keras.layers.Dropout")


def _has_known_slope(dense: dict[str, Any]) -> bool:
    return dense["use_bias"] and dense["activation"] in SLOPES


def _is_chain(layers: list[dict[str, Any]]) -> bool:
    """Whether each layer takes the output of the one before it, and nothing else."""
    sources = [[name for name, _ in inputs_of(layer)] for layer in layers[1:]]
    return sources == [[layer["name"]] for layer in layers[:-1]]
