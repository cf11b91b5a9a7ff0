"""Opening saved models as they are needed. On a CPU they run in ONNX Runtime, and Keras is not even imported.

Keras runs them on a GPU, draws the less usual Grad-CAM maps, and takes any network that has no ONNX form.
"""

import functools
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tfcyto.device import has_gpu, start_keras
from tfcyto.models.blueprint import Blueprint, read_blueprint
from tfcyto.models.card import ModelCard
from tfcyto.models.layers import VECTOR_LAYER
from tfcyto.runtime.frozen import FrozenEncoder, encoder_key
from tfcyto.runtime.onnx.network import MAX_ONNX_BYTES, open_in_onnx
from tfcyto.runtime.onnx.pooled_maps import PooledMaps, open_pooled_maps

if TYPE_CHECKING:
    from tfcyto.inference.engine import Engine, KerasEngines
    from tfcyto.runtime.model import Weights

# Beyond this, an ensemble's further weights are read from disk each time that they are needed.
KEPT_BYTES = 2 * 1024**3


class Parts(NamedTuple):
    encoder: FrozenEncoder | None  # a frozen model's, which all equal ones share
    rest: Callable[[np.ndarray], np.ndarray]  # from its features, or else from the inputs, to the outputs


class Engines:
    def __init__(self) -> None:
        self._parts: dict[Path, Parts] = {}
        self._encoders: dict[str, FrozenEncoder] = {}
        self._pooled_maps: dict[Path, PooledMaps | None] = {}
        self._kept_bytes = 0

    def open(self, path: Path) -> "tuple[Engine, Weights]":
        """In Keras."""
        return self._keras.open(path)

    def open_in_parts(self, path: Path, card: ModelCard) -> Parts:
        if path in self._parts:
            return self._parts[path]
        parts = self._in_onnx(path, card) or self._split_in_keras(path, card)
        if not parts:
            parts = self._parts[path] = Parts(None, functools.partial(self._keras.logits, path))
        elif parts.encoder or self._kept_bytes < KEPT_BYTES:
            self._parts[path] = parts
            self._kept_bytes += 0 if parts.encoder else path.stat().st_size
        return parts

    def gradcam(
        self, path: Path, card: ModelCard, images: np.ndarray, classes: np.ndarray, layer: str | None = None
    ) -> np.ndarray:
        """Raw maps, on the layer's own grid."""
        if layer is None and (pooled_maps := self._open_pooled_maps(path, card)):
            return pooled_maps(images, classes)
        engine, weights = self.open(path)
        return engine.gradcam(weights, images, classes, layer)

    def _open_pooled_maps(self, path: Path, card: ModelCard) -> PooledMaps | None:
        if path in self._pooled_maps:
            return self._pooled_maps[path]
        whole = None if has_gpu() else read_network(path, card)
        opened = open_pooled_maps(whole, len(card.classes)) if whole else None
        if not opened or self._kept_bytes < KEPT_BYTES:
            self._pooled_maps[path] = opened
            self._kept_bytes += path.stat().st_size if opened else 0
        return opened

    @functools.cached_property
    def _keras(self) -> "KerasEngines":
        start_keras()
        from tfcyto.inference.engine import KerasEngines

        return KerasEngines(KEPT_BYTES)

    def _in_onnx(self, path: Path, card: ModelCard) -> Parts | None:
        if has_gpu() or not (parts := read_in_parts(path, card)):
            return None
        encoder, rest = parts
        if not (network := open_in_onnx(rest)) or network.width != card.output_width:
            return None
        if not encoder:
            return Parts(None, network)
        if (key := encoder_key(encoder)) not in self._encoders:
            if not (first := open_in_onnx(encoder)):
                return None
            self._keep(FrozenEncoder(first, key))
        return Parts(self._encoders[key], network)

    def _split_in_keras(self, path: Path, card: ModelCard) -> Parts | None:
        if not (card.has_frozen_encoder and (split := self._keras.split(path))):
            return None
        encoder, head = split
        if (key := encoder_key(Blueprint.of(encoder))) not in self._encoders:
            self._keep(FrozenEncoder.of(encoder))
        return Parts(self._encoders[key], functools.partial(head.logits, head.present_weights()))

    def _keep(self, encoder: FrozenEncoder) -> None:
        self._encoders[encoder.key] = encoder
        weakref.finalize(self, encoder.close)


def read_in_parts(
    path: Path, card: ModelCard, *, always: bool = False
) -> tuple[Blueprint | None, Blueprint] | None:
    """A model's encoder, and the rest. Unless it is frozen or `always` is set, the model stays whole, as the rest."""
    if not (whole := read_network(path, card)):
        return None
    return ((always or card.has_frozen_encoder) and whole.split_after(VECTOR_LAYER)) or (None, whole)


def read_network(path: Path, card: ModelCard) -> Blueprint | None:
    """None if only Keras can open the file. If it is damaged, Keras also says how."""
    if path.suffix != ".keras" or path.stat().st_size > MAX_ONNX_BYTES:
        return None
    try:
        whole = read_blueprint(path)
        return whole if whole.input_shape == card.input_shape else None
    except Exception:  # json, h5py and zipfile each have their own
        return None
