"""Running a frozen encoder through the feature cache, for studies, `embed` and `predict` alike."""

import functools
import hashlib
import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Self

import numpy as np

from tfcyto.data.feature_cache import CachedFeatures, FeatureCache
from tfcyto.data.shards import Rows
from tfcyto.device import backend_name, has_gpu
from tfcyto.models.blueprint import Blueprint
from tfcyto.runtime.onnx.network import OnnxNetwork, open_in_onnx

if TYPE_CHECKING:
    import keras

    from tfcyto.runtime.model import KerasNetwork


class FrozenEncoder:
    """`network` gives a vector for each preprocessed image. Its features are cached under `key`."""

    def __init__(self, network: "OnnxNetwork | KerasNetwork", key: str) -> None:
        self._network, self.key, self.width = network, key, network.width
        self._cache = FeatureCache(key, self.width)

    @classmethod
    def of(cls, model: "keras.Model") -> Self:
        """The model's weights are read once, as they are now."""
        from tfcyto.runtime.model import KerasNetwork

        blueprint = Blueprint.of(model)
        return cls(open_in_onnx(blueprint) or KerasNetwork(model), encoder_key(blueprint))

    def close(self) -> None:
        """Let its features be pruned. The end of the process does so too."""
        self._cache.close()

    def features(self, images: Rows) -> CachedFeatures:
        """From the cache, which first gets those that it lacks."""
        return self._cache.load(images, functools.partial(self.encode, images))

    def features_once(self, images: np.ndarray) -> np.ndarray:
        """For images that will not come again. The cache gives those that it has, and gets no more."""
        return self._cache.read_or_encode(images, functools.partial(self.encode, images))

    def encode(self, images: Rows, rows: np.ndarray) -> Iterator[np.ndarray]:
        """Past the cache. An image's place in its batch can change the last digit of its features."""
        return self._network.outputs(images, rows)


def encoder_key(encoder: Blueprint) -> str:
    """The same for a study's encoder and its saved models'. Any other layer, connection or weight changes it.

    ONNX Runtime and Keras share a key on a CPU, since they differ in rounding only.
    """
    uses_xla = has_gpu() or backend_name() == "jax"
    digest = hashlib.sha256(json.dumps([backend_name(), uses_xla, encoder.layers], sort_keys=True).encode())
    for weights in encoder.weights.values():
        for weight in weights:
            digest.update(np.ascontiguousarray(weight).data)
    return digest.hexdigest()[:20]
