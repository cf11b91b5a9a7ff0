"""Grad-CAM (Selvaraju et al. 2017) for any Keras model: which layer to explain, and its maps."""

import functools
import math
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import keras
from keras import layers, ops

from tfcyto.errors import NoMapError, UserError
from tfcyto.models.layers import GRADCAM_LAYER, LEAST_MAP_SIDE
from tfcyto.runtime import backend
from tfcyto.wording import did_you_mean

HALF_PRECISION_ERROR = 0.02  # in a probability
# These only move or thin out a map, so the layer before them says the same more sharply.
_PASSIVE = (layers.MaxPooling2D, layers.AveragePooling2D, layers.ZeroPadding2D, layers.Dropout, keras.Model)
_AFTER_THE_SCORES = (keras.Model, layers.Identity, layers.Flatten, layers.Reshape, layers.Lambda)
_PLUMBING = (".pad", ".repeat", ".resample")


class GradCam:
    def __init__(self, model: keras.Model, image_shape: tuple[int, ...]) -> None:
        self.model = model
        self._shapes = _output_shapes(model, image_shape)
        self.classes = max(2, math.prod(self._shapes.pop(model)[1:]))
        self._grids: dict[keras.Layer, tuple[int, ...]] = {}
        grid: tuple[int, ...] = ()
        for layer, shape in self._shapes.items():
            if len(shape) == 4 and (grid or layer.weights):
                grid = self._grids[layer] = shape[1:3]
            elif len(shape) == 3 and grid and shape[1] >= math.prod(grid) > 1:
                self._grids[layer] = grid  # a transformer's tokens lie on the grid of its patches

    def layer_names(self) -> list[str]:
        return [
            layer.name
            for layer, grid in self._grids.items()
            if min(grid) > 1 and not layer.name.endswith(_PLUMBING)
        ]

    def find_layer(self, wanted: str | keras.Layer | None) -> keras.Layer:
        by_name = {layer.name: layer for layer in self._grids}
        if wanted is not None:
            name = wanted if isinstance(wanted, str) else wanted.name
            if name not in (choices := self.layer_names()):
                raise UserError(
                    f"The network has no layer '{name}' with a map to show. {did_you_mean(name, choices)} "
                    "For a model from a study, `tfcyto gradcam --list-layers` lists the layers that have one."
                )
            # Two nested backbones may each have a layer of this name.
            return wanted if wanted in self._grids else by_name[name]
        if GRADCAM_LAYER in by_name:
            marked = list(self._grids)[: list(self._grids).index(by_name[GRADCAM_LAYER]) + 1]
            candidates = [layer for layer in marked if isinstance(layer, layers.Identity)]
        else:
            candidates = self._unmarked_candidates()
        if not candidates:
            raise NoMapError(
                "Grad-CAM cannot explain this network. It needs a layer, such as a convolution, whose output "
                "has rows and columns like the image, and this network has none."
            )
        # With small images the last map is too coarse to point at anything, so take an earlier one.
        fine = [layer for layer in candidates if min(self._grids[layer]) >= LEAST_MAP_SIDE]
        return (fine or candidates)[-1]

    def maps(self, layer: keras.Layer, images: Any, classes: Any) -> Any:
        """Raw maps on the layer's grid. Where a class is -1, the model's own answer is explained."""
        shape, grid = (images.shape[0], *self._shapes[layer][1:]), self._grids[layer]

        def evidence(nudge: Any) -> tuple[Any, Any]:
            with _watched(layer, nudge) as seen:
                logits = self._logits(images)
            wanted = ops.cast(ops.where(classes < 0, ops.argmax(logits, axis=1), classes), "int32")
            return ops.sum(logits * ops.one_hot(wanted, logits.shape[1], dtype="float32")), seen[0]

        def on_grid(values: Any) -> Any:
            # A transformer's class and register tokens come before its patches.
            values = values[:, -math.prod(grid) :] if len(shape) == 3 else values
            return ops.reshape(ops.cast(values, "float32"), (-1, *grid, shape[-1]))

        gradients, activations = backend.gradient_and_extras(evidence, ops.zeros(shape, "float32"))
        importance = ops.mean(on_grid(gradients), axis=(1, 2), keepdims=True)
        return ops.relu(ops.sum(importance * on_grid(activations), axis=-1))

    def _unmarked_candidates(self) -> list[keras.Layer]:
        order = list(self._grids)
        attention = [at for at, layer in enumerate(order) if isinstance(layer, layers.MultiHeadAttention)]
        # A transformer's last patch tokens get no gradient, so take those that enter its last attention.
        before = (
            order[: attention[-1]] if attention else [each for each in order if len(self._shapes[each]) == 4]
        )
        return [layer for layer in before if min(self._grids[layer]) > 1 and not isinstance(layer, _PASSIVE)]

    def _logits(self, images: Any) -> Any:
        """The scores before a last softmax or sigmoid, whose gradient vanishes when the model is sure."""
        last = [layer for layer in self._shapes if not _passes_through(layer)][-1]
        activation = getattr(last, "activation", None)
        with ExitStack() as stack:
            if isinstance(last, layers.Softmax):
                stack.enter_context(_replaced(last, "call", lambda inputs, **_: inputs))
            elif activation in (keras.activations.softmax, keras.activations.sigmoid):
                stack.enter_context(_replaced(last, "activation", keras.activations.linear))
            seen = stack.enter_context(_watched(last))
            seen.append(self.model(images, training=False))
        scores, outputs = (ops.reshape(ops.cast(each, "float32"), (images.shape[0], -1)) for each in seen)
        logits = _for_each_class(outputs, activation is keras.activations.sigmoid)
        # A function of `keras.ops` after the last layer cannot be switched off, but its values give it away.
        functions = (ops.sigmoid, ops.softmax) if outputs.shape[1] > 1 else (ops.sigmoid,)
        for function in functions if scores.shape == outputs.shape else ():
            was_applied = ops.max(ops.abs(function(scores) - outputs)) < HALF_PRECISION_ERROR
            logits = ops.where(was_applied, _for_each_class(scores, function is ops.sigmoid), logits)
        return logits


def _for_each_class(logits: Any, is_multi_label: bool) -> Any:
    if logits.shape[1] == 1:
        return ops.concatenate([-logits, logits], axis=1)
    # What a softmax's logits share has no effect on any probability, and training leaves it random.
    return logits if is_multi_label else logits - ops.mean(logits, axis=1, keepdims=True)


def _passes_through(layer: keras.Layer) -> bool:
    is_cast = isinstance(layer, layers.Activation) and layer.activation is keras.activations.linear
    return is_cast or isinstance(layer, _AFTER_THE_SCORES)


def _output_shapes(model: keras.Model, image_shape: tuple[int, ...]) -> dict[keras.Layer, tuple[int, ...]]:
    """Of the layers that run once and give one tensor, in the order that they finish."""
    calls: list[tuple[keras.Layer, Any]] = []

    def record(layer: keras.Layer, output: Any) -> Any:
        calls.append((layer, getattr(output, "shape", None)))
        return output

    with ExitStack() as stack:
        for layer in dict.fromkeys(_all_layers(model)):
            stack.enter_context(_hooked(layer, functools.partial(record, layer)))
        backend.trace(lambda images: record(model, model(images, training=False)), (2, *image_shape))
    if calls[-1][1] is None:
        raise NoMapError("Grad-CAM needs a network with one output, but this network has several.")
    times = Counter(layer for layer, _ in calls)
    return {layer: tuple(shape) for layer, shape in calls if shape is not None and times[layer] == 1}


def _all_layers(model: keras.Model) -> Iterator[keras.Layer]:
    for layer in model.layers:
        yield layer
        if isinstance(layer, keras.Model):
            yield from _all_layers(layer)


@contextmanager
def _watched(layer: keras.Layer, nudge: Any = None) -> Iterator[list[Any]]:
    """Yields a list that receives the layer's output. `nudge` is added to what the next layers get."""
    seen = []

    def tap(output: Any) -> Any:
        seen.append(output)
        return output if nudge is None else output + ops.cast(nudge, output.dtype)

    with _hooked(layer, tap):
        yield seen


def _hooked(layer: keras.Layer, hook: Callable[[Any], Any]) -> AbstractContextManager[None]:
    """Pass the layer's output through `hook`. Keras offers no other way into a nested or subclassed model."""
    call = layer.call
    return _replaced(layer, "call", lambda *arguments, **options: hook(call(*arguments, **options)))


@contextmanager
def _replaced(layer: keras.Layer, name: str, value: object) -> Iterator[None]:
    own = vars(layer)
    before = {name: own[name]} if name in own else {}
    own[name] = value
    try:
        yield
    finally:
        del own[name]
        own.update(before)
