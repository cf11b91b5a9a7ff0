"""Running saved models. The folds of a study differ only in weights, so they share one network and trace."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import ops

from tfcyto.data.overlay import LEAST_MAP_SIDE
from tfcyto.device import start_keras
from tfcyto.errors import UserError, did_you_mean
from tfcyto.models.layers import GRADCAM_LAYER, PATCH_LAYER
from tfcyto.models.saved import architecture_of, load_model, load_weights
from tfcyto.runtime import backend

Weights = list[Any]

# Given one image alone, TensorFlow's oneDNN convolutions take a path that is some 300 times slower.
FEWEST_IMAGES, MOST_IMAGES = 2, 32
BATCH_PIXELS = MOST_IMAGES * 224**2
# Beyond this, an ensemble's further weights are read from disk each time that they are needed.
KEPT_BYTES = 2 * 1024**3


class Engine:
    """One architecture, called with its weights as an argument."""

    def __init__(self, model: keras.Model) -> None:
        self.model = model
        self.batch_size = int(np.clip(BATCH_PIXELS // model.input_shape[1] ** 2, FEWEST_IMAGES, MOST_IMAGES))
        self._logits = backend.compiled(self._with_weights(model), start_keras().uses_xla)
        self._explainer = functools.cache(self._make_explainer)
        self._traced_size = 0
        self._patches = next((layer for layer in model.layers if layer.name == PATCH_LAYER), None)

    def present_weights(self) -> Weights:
        return [ops.convert_to_tensor(variable.numpy()) for variable in self.model.weights]

    def logits(self, weights: Weights, images: np.ndarray) -> np.ndarray:
        # Each new batch size costs a trace, so there are two at most: the first asked for, and the full one.
        if len(images) > self._traced_size:
            first_size = int(np.clip(len(images), FEWEST_IMAGES, self.batch_size))
            self._traced_size = self.batch_size if self._traced_size else first_size
        size = self._traced_size
        return _in_batches(self._logits, weights, [images], size, size).astype(np.float64)

    def gradcam(
        self, weights: Weights, images: np.ndarray, classes: np.ndarray, layer: str | None
    ) -> np.ndarray:
        """Raw maps, on the layer's own grid."""
        explain = self._explainer(self.find_layer(layer))
        size = max(FEWEST_IMAGES, self.batch_size // 2)
        return _in_batches(explain, weights, [images, classes], size, FEWEST_IMAGES)

    def layers_with_maps(self) -> list[str]:
        layers = (
            layer
            for layer in self.model.layers[1:]
            if not layer.name.endswith((".pad", ".repeat", ".resample"))
        )
        return [layer.name for layer in layers if self._side(layer) > 1]

    def find_layer(self, name: str | None) -> str:
        if name is not None and name not in (choices := self.layers_with_maps()):
            raise UserError(
                f"The network has no layer '{name}' with a map to show. {did_you_mean(name, choices)} "
                "`tfcyto gradcam --list-layers` lists them all."
            )
        if name is None and self._side(self.model.get_layer(GRADCAM_LAYER)) < LEAST_MAP_SIDE:
            # With small images the last map is too coarse to point at anything, so take an earlier stage.
            stages = [layer for layer in self.model.layers if isinstance(layer, keras.layers.Identity)]
            return next(
                (each.name for each in stages[::-1] if self._side(each) >= LEAST_MAP_SIDE), GRADCAM_LAYER
            )
        return name or GRADCAM_LAYER

    def _side(self, layer: keras.Layer) -> int:
        """The side of the grid that the layer's output covers, or 0 if it covers none."""
        shape = layer.output.shape
        if self._patches is None or layer is self._patches:
            return shape[1] if len(shape) == 4 else 0
        side = self._patches.output.shape[1]
        return side if len(shape) == 3 and shape[1] >= side**2 else 0

    def _make_explainer(self, name: str) -> Callable[..., Any]:
        model, layer = self.model, self.model.get_layer(name)
        side = self._side(layer)
        before = keras.Model(model.input, layer.output)
        try:
            after = keras.Model([layer.output], model.output)
        except ValueError:  # a skip connection passes the layer by, so the rest needs the images too
            after = keras.Model([layer.output, model.input], model.output)

        def on_grid(values: Any) -> Any:
            # A transformer's class and register tokens come before its patches.
            values = values[:, -(side**2) :] if len(values.shape) == 3 else values
            return ops.reshape(values, (-1, side, side, values.shape[-1]))

        def maps(images: Any, classes: Any) -> Any:
            def evidence(activations: Any) -> tuple[Any, None]:
                logits = after([activations, images] if len(after.inputs) == 2 else [activations])
                # What all the logits share has no effect on any probability, and training leaves it random.
                logits = logits - ops.mean(logits, axis=1, keepdims=True)
                return ops.sum(logits * ops.one_hot(ops.cast(classes, "int32"), logits.shape[1])), None

            activations = before(images)
            gradients, _ = backend.gradient_and_extras(evidence, activations)
            importance = ops.mean(on_grid(gradients), axis=(1, 2), keepdims=True)
            return ops.relu(ops.sum(importance * on_grid(activations), axis=-1))

        # TensorFlow would take longer to trace this than to run it; JAX is slow unless it is compiled.
        explain = self._with_weights(maps)
        return backend.compiled(explain, True) if backend.IS_JAX else explain

    def _with_weights(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(weights: Weights, *arguments: Any) -> Any:
            with keras.StatelessScope(list(zip(self.model.weights, weights, strict=True))):
                return function(*arguments)

        return call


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


def _in_batches(
    function: Callable[..., Any], weights: Weights, arrays: list[np.ndarray], most: int, least: int
) -> np.ndarray:
    """Call `function` on `most` rows at a time, repeating rows to make up `least`."""
    results = []
    for start in range(0, len(arrays[0]), most):
        rows = np.arange(start, min(start + most, len(arrays[0])))
        padded = np.resize(rows, max(len(rows), least))
        tensors = [ops.convert_to_tensor(array[padded].astype(np.float32)) for array in arrays]
        results.append(ops.convert_to_numpy(function(weights, *tensors))[: len(rows)])
    return np.concatenate(results)
