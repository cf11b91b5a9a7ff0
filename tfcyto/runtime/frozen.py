"""Running a frozen encoder through the feature cache, for studies, `embed` and `predict` alike."""

import hashlib
import json
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from tfcyto.data.feature_cache import CachedFeatures, FeatureCache
from tfcyto.data.shards import Rows
from tfcyto.iterables import in_batches
from tfcyto.runtime import backend
from tfcyto.runtime.model import PREDICTION_BATCH, PureModel

INCIDENTAL = ("seed", "shared_object_id", "build_config")


class FrozenEncoder:
    """`model` gives a vector for each preprocessed image. Its weights are read once, as they are now."""

    def __init__(self, model: keras.Model, xla: bool) -> None:
        self.width: int = model.output_shape[-1]
        self.key = encoder_key(model, xla)
        self._pure = PureModel(model, xla)
        self._weights = backend.to_device(self._pure.read())
        self._cache = FeatureCache(self.key, self.width)

    def close(self) -> None:
        """Let its features be pruned. The end of the process does so too."""
        self._cache.close()

    def features(self, images: Rows) -> CachedFeatures:
        """From the cache, which first gets those that it lacks."""
        return self._cache.load(images, lambda rows: self.encode(images, rows))

    def encode(self, images: Rows, rows: np.ndarray) -> Iterator[np.ndarray]:
        """Past the cache. An image's place in its batch can change the last digit of its features."""
        return self._pure.predict(
            self._weights, (images[batch] for batch in in_batches(rows, PREDICTION_BATCH))
        )


def encoder_key(model: keras.Model, xla: bool) -> str:
    """The same for a study's encoder and its saved models'. Any other layer, connection or weight changes it."""
    layers = _what_computes(model.get_config()["layers"])
    digest = hashlib.sha256(json.dumps([keras.backend.backend(), xla, layers], sort_keys=True).encode())
    for weight in model.weights:
        digest.update(weight.numpy().tobytes())
    return digest.hexdigest()[:20]


def _what_computes(config: Any) -> Any:
    """A Keras config without the parts that differ from one process to the next, or after saving."""
    if isinstance(config, dict) and config.get("class_name") == "__tuple__":
        return _what_computes(config["config"]["value"])
    if isinstance(config, dict):
        return {name: _what_computes(value) for name, value in config.items() if name not in INCIDENTAL}
    return list(map(_what_computes, config)) if isinstance(config, list | tuple) else config
