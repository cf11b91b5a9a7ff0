"""Running a frozen encoder through the feature cache, for studies, `embed` and `predict` alike."""

import hashlib
import json
from collections.abc import Iterator

import keras
import numpy as np

from tfcyto.data.feature_cache import CachedFeatures, FeatureCache
from tfcyto.data.shards import Rows
from tfcyto.runtime import backend
from tfcyto.runtime.model import PureModel, in_batches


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
        """Past the cache. Batches are always of one size, so an image's features do not depend on its company."""
        return self._pure.predict(self._weights, (images[batch] for batch in in_batches(rows)))


def encoder_key(model: keras.Model, xla: bool) -> str:
    """The same for two encoders that compute the same numbers, such as a study's and its saved models'."""
    digest = hashlib.sha256(f"{keras.backend.backend()} {xla} {model.input_shape}".encode())
    for operation in model.operations[1:]:
        config = keras.saving.serialize_keras_object(operation)["config"]
        # Initialisers carry seeds, and shared objects their addresses in memory.
        settings = {name: value for name, value in config.items() if not isinstance(value, dict)}
        digest.update(json.dumps([type(operation).__name__, settings, _policy(operation)]).encode())
    for weight in model.weights:
        digest.update(np.ascontiguousarray(weight.numpy()))
    return digest.hexdigest()[:20]


def _policy(operation: keras.Operation) -> str:
    return operation.dtype_policy.name if isinstance(operation, keras.Layer) else ""
