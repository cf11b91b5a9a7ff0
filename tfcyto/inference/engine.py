"""Running saved models in Keras. The folds of a study differ only in weights, so they share a network and trace."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np

from tfcyto.device import start_keras
from tfcyto.iterables import in_batches
from tfcyto.models.bag_pooling import BagPooling
from tfcyto.models.layers import VECTOR_LAYER
from tfcyto.models.saved import architecture_of, load_model, load_weights
from tfcyto.runtime import backend
from tfcyto.runtime.gradcam import GradCam
from tfcyto.runtime.model import PREDICTION_BATCH, SMALLEST_BATCH, PureModel, Weights, call_padded

BATCH_PIXELS = PREDICTION_BATCH * 224**2
FEATURE_BATCH = 512
BATCHES_WORTH_A_TRACE = 8


class Engine:
    """One architecture, called with its weights as an argument."""

    def __init__(self, model: keras.Model, pooling: BagPooling | None = None) -> None:
        self.model, self._pooling = model, pooling
        image_batch = np.clip(BATCH_PIXELS // model.input_shape[1] ** 2, SMALLEST_BATCH, PREDICTION_BATCH)
        self.batch_size = FEATURE_BATCH if len(model.input_shape) == 2 else int(image_batch)
        self._explainer = functools.cache(self._make_explainer)
        self._traced_size, self._explains_many = 0, False

    @functools.cached_property
    def _pure(self) -> PureModel:
        return PureModel(self.model, start_keras().uses_xla)

    def present_weights(self) -> Weights:
        return backend.to_device(self._pure.read())

    def logits(self, weights: Weights, images: np.ndarray) -> np.ndarray:
        # Each new batch size costs a trace, so there are two at most: the first asked for, and the full one.
        if len(images) > self._traced_size:
            first_size = int(np.clip(len(images), SMALLEST_BATCH, self.batch_size))
            self._traced_size = self.batch_size if self._traced_size else first_size
        size = self._traced_size
        return np.concatenate(
            list(self._pure.predict(weights, in_batches(images, size), size)), dtype=np.float64
        )

    def gradcam(
        self, weights: Weights, images: np.ndarray, classes: np.ndarray, layer: str | None
    ) -> np.ndarray:
        """Raw maps, on the layer's own grid."""
        size = max(SMALLEST_BATCH, self.batch_size // 2)
        self._explains_many |= len(images) >= BATCHES_WORTH_A_TRACE * size
        explain = functools.partial(
            self._explainer(self._gradcam.find_layer(layer), self._explains_many), weights
        )
        batches = zip(in_batches(images, size), in_batches(classes.astype(np.int32), size), strict=True)
        return np.concatenate(
            list(call_padded(explain, batches, size if self._explains_many else SMALLEST_BATCH))
        )

    def layers_with_maps(self) -> list[str]:
        return self._gradcam.layer_names()

    def find_layer(self, name: str | None) -> str:
        return self._gradcam.find_layer(name).name

    @functools.cached_property
    def _gradcam(self) -> GradCam:
        model = _with_image_logits(self.model, self._pooling) if self._pooling else self.model
        return GradCam(model, model.input_shape[1:])

    def _make_explainer(self, layer: keras.Layer, for_many: bool) -> Callable[..., Any]:
        def explain(weights: Weights, batch: tuple[Any, Any]) -> Any:
            with self._pure.holding(weights):
                return self._gradcam.maps(layer, keras.ops.cast(batch[0], "float32"), batch[1])

        return (
            backend.compiled(explain, self._pure.xla) if for_many else backend.compiled_for_few_calls(explain)
        )


def _with_image_logits(model: keras.Model, pooling: BagPooling) -> keras.Model:
    """A bag model's logits for each image alone, which are what its evidence is made of."""
    methods = len(pooling.methods)
    logits = keras.ops.reshape(model.output[:, : methods * pooling.classes], (-1, methods, pooling.classes))
    return keras.Model(model.input, keras.ops.mean(logits, axis=1))


def encoder_and_head(model: keras.Model) -> tuple[keras.Model, keras.Model] | None:
    """They share the model's layers. None for a model of format 1, which does not mark its encoder's end."""
    if not (marked := [layer for layer in model.layers if layer.name == VECTOR_LAYER]):
        return None
    features = marked[0].output
    return keras.Model(model.input, features), keras.Model(features, model.output)


class KerasEngines:
    """Beyond `most_bytes`, further models' weights are read from disk each time that they are needed."""

    def __init__(self, most_bytes: int) -> None:
        self._by_architecture: dict[str, Engine] = {}
        self._opened: dict[Path, tuple[Engine, Weights]] = {}
        self._free_bytes = most_bytes
        self._parts: dict[Engine, tuple[keras.Model, Engine]] = {}

    def open(self, path: Path) -> tuple[Engine, Weights]:
        if path in self._opened:
            return self._opened[path]
        engine = self._load(path)
        opened = engine, engine.present_weights()
        if self._free_bytes > 0:
            self._opened[path] = opened
            self._free_bytes -= path.stat().st_size
        return opened

    def logits(self, path: Path, inputs: np.ndarray) -> np.ndarray:
        engine, weights = self.open(path)
        return engine.logits(weights, inputs)

    def split(self, path: Path) -> tuple[keras.Model, Engine] | None:
        """The encoder, and the head's engine. Until the next call, they hold the file's weights."""
        whole = self._load(path)
        if whole not in self._parts and (parts := encoder_and_head(whole.model)):
            self._parts[whole] = parts[0], Engine(parts[1])
        return self._parts.get(whole)

    def _load(self, path: Path) -> Engine:
        """The engine of the file's architecture. Until the next call, its model holds the file's weights."""
        architecture = architecture_of(path)
        if engine := self._by_architecture.get(architecture):
            load_weights(engine.model, path)
        else:
            saved = load_model(path)
            engine = self._by_architecture[architecture] = Engine(saved.model, saved.card.pooling)
        return engine
