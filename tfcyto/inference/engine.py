"""Running saved models. The folds of a study differ only in weights, so they share one network and trace."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np

from tfcyto.device import start_keras
from tfcyto.models.saved import architecture_of, load_model, load_weights
from tfcyto.runtime import backend
from tfcyto.runtime.gradcam import GradCam
from tfcyto.runtime.model import PREDICTION_BATCH, SMALLEST_BATCH, PureModel, Weights, call_padded, in_batches

BATCH_PIXELS = PREDICTION_BATCH * 224**2
# Beyond this, an ensemble's further weights are read from disk each time that they are needed.
KEPT_BYTES = 2 * 1024**3


class Engine:
    """One architecture, called with its weights as an argument."""

    def __init__(self, model: keras.Model) -> None:
        self.model, self._pure = model, PureModel(model, start_keras().uses_xla)
        self.batch_size = int(
            np.clip(BATCH_PIXELS // model.input_shape[1] ** 2, SMALLEST_BATCH, PREDICTION_BATCH)
        )
        self._explainer = functools.cache(self._make_explainer)
        self._traced_size = 0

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
        explain = functools.partial(self._explainer(self._gradcam.find_layer(layer)), weights)
        size = max(SMALLEST_BATCH, self.batch_size // 2)
        batches = zip(in_batches(images, size), in_batches(classes.astype(np.int32), size), strict=True)
        return np.concatenate(list(call_padded(explain, batches, SMALLEST_BATCH)))

    def layers_with_maps(self) -> list[str]:
        return self._gradcam.layer_names()

    def find_layer(self, name: str | None) -> str:
        return self._gradcam.find_layer(name).name

    @functools.cached_property
    def _gradcam(self) -> GradCam:
        return GradCam(self.model, self.model.input_shape[1:])

    def _make_explainer(self, layer: keras.Layer) -> Callable[..., Any]:
        def explain(weights: Weights, batch: tuple[Any, Any]) -> Any:
            with self._pure.holding(weights):
                return self._gradcam.maps(layer, keras.ops.cast(batch[0], "float32"), batch[1])

        return backend.compiled_for_few_calls(explain)


class Engines:
    """Opens saved models as they are needed."""

    def __init__(self) -> None:
        self._by_architecture: dict[str, Engine] = {}
        self._opened: dict[Path, tuple[Engine, Weights]] = {}
        self._kept_bytes = 0

    def open(self, path: Path) -> tuple[Engine, Weights]:
        if path in self._opened:
            return self._opened[path]
        architecture = architecture_of(path)
        if engine := self._by_architecture.get(architecture):
            load_weights(engine.model, path)
        else:
            engine = self._by_architecture[architecture] = Engine(load_model(path).model)
        opened = engine, engine.present_weights()
        if self._kept_bytes < KEPT_BYTES:
            self._opened[path] = opened
            self._kept_bytes += path.stat().st_size
        return opened
