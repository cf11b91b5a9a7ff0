"""The user's own .keras model as an encoder: what it must be like, and where its features end."""

import functools
import math
from dataclasses import replace
from pathlib import Path

import keras
from keras import activations, layers

from tfcyto.errors import UserError
from tfcyto.models.card import has_card, read_card
from tfcyto.models.graph import Call, Graph, augments, named
from tfcyto.models.layers import VECTOR_LAYER, Builder, Maps, Vectors
from tfcyto.models.registry import ModelInfo
from tfcyto.wording import count, some_of

# The shares of red, green and blue in grey, as in Pillow and OpenCV.
LUMA = (0.299, 0.587, 0.114)
FROM_A_STUDY = (
    "The starting model comes from an earlier study, which used none of these images. tfcyto cannot tell "
    "whether it used other images of the same patients. If it did, the results will be too optimistic."
)
TO_PROBABILITIES = (activations.softmax, activations.sigmoid, activations.log_softmax)
# What may stand between a classifying layer and the model's output.
AFTER_A_CLASSIFIER = (
    layers.Activation, layers.Softmax, layers.Identity, layers.Dropout, layers.BatchNormalization,
    layers.Flatten, layers.Reshape, layers.GlobalAveragePooling2D, layers.GlobalMaxPooling2D,
)  # fmt: skip


def describe_model(info: ModelInfo, model: keras.Model, path: Path) -> ModelInfo:
    """`info`, completed from the model that `path` holds."""
    while keras.saving.get_registered_name(type(model)) == "tfcyto>SAMModel":
        model = model.model
    size, is_grey = _check_input(model, path)
    graph = Graph.of(model)
    if has_card(path):
        info = replace(
            info, training_hashes=frozenset(read_card(path).training_hashes), notes=(FROM_A_STUDY,)
        )
        graph = graph.ending_at(
            next(call.result for call in graph.calls if call.operation.name == VECTOR_LAYER)
        )
        for layer in graph.layers:
            layer.trainable = True  # what the earlier study froze was a setting of that study
    else:
        classifier = _classifier_of(graph, path)
        graph = graph.ending_at(classifier.inputs[0]) if classifier else graph
        info = replace(info, notes=tuple(_notes(graph, classifier, is_grey)))
    if graph.output.ndim not in (2, 3, 4) or not any(layer.weights for layer in graph.layers):
        raise UserError(
            f"{path} gives no features to learn from. Before its classifier it needs at least one layer with "
            "weights, and then a map, a row of tokens or a vector for each image."
        )
    weights = (
        weight
        for layer in graph.layers
        if not isinstance(layer, layers.Normalization)
        for weight in layer.weights
    )
    return replace(
        info,
        build=functools.partial(_build, graph, is_grey, path),
        parameters=sum(math.prod(each.shape) for each in weights if not each.name.startswith("moving_")),
        std=tuple(1 / (255 * share) for share in LUMA) if is_grey else info.std,
        fixed_size=size,
        from_checkpoint=None,
    )


def _build(graph: Graph, is_grey: bool, path: Path, net: Builder, x: Maps) -> Vectors:
    side = x.shape[1]
    # The encoder has already multiplied each colour by its share of grey.
    x = named(keras.ops.sum(x, axis=-1, keepdims=True), "colours") if is_grey else x
    try:
        return graph.copy_into(net, x)
    except (ValueError, TypeError) as error:
        raise UserError(
            f"The model in {path} cannot be built for images of {side} px. Check that data.image_size is a size "
            f"that it takes, and that it is not quantised. Keras says: {str(error).strip()[:300]}"
        ) from None


def _check_input(model: keras.Model, path: Path) -> tuple[int | None, bool]:
    """The side of the images that it takes, if that is fixed, and whether they are grey."""
    if not isinstance(model, keras.Sequential | keras.Function) or not getattr(model, "inputs", None):
        raise UserError(
            f"{path} does not say what its input is. Expected a Sequential or Functional model that begins with "
            "keras.Input((height, width, 3)). Add that, and save it again."
        )
    if len(model.inputs) != 1 or len(model.outputs) != 1:
        raise UserError(
            f"{path} has {count(len(model.inputs), 'input')} and {count(len(model.outputs), 'output')}. "
            "Expected one input, the image, and one output. Save a model that has only those."
        )
    shape = model.inputs[0].shape[1:]
    if len(shape) != 3 or shape[2] not in (1, 3) or len(set(shape[:2]) - {None}) > 1:
        raise UserError(
            f"{path} takes inputs of shape {shape}. tfcyto gives it square images with the channels last, so "
            "build it with keras.Input((size, size, 3)), or with 1 in place of 3 for grey images."
        )
    return shape[0] or shape[1], shape[2] == 1


def _classifier_of(graph: Graph, path: Path) -> Call | None:
    """The last Dense layer, if it gives logits or probabilities; or a convolution that gives probabilities."""
    gives_probabilities = False
    for call in reversed(graph.calls):
        layer = call.operation
        activation = getattr(layer, "activation", activations.linear)
        is_function = type(layer).__name__ in ("Softmax", "LogSoftmax", "Sigmoid")  # also those of keras.ops
        if is_function or activation in TO_PROBABILITIES:
            gives_probabilities = True
        elif activation is not activations.linear:
            break
        if isinstance(layer, layers.Dense | layers.Conv2D):
            gives_logits = isinstance(layer, layers.Dense) and call.result.ndim == 2
            return call if gives_probabilities or gives_logits else None
        if not is_function and not isinstance(layer, AFTER_A_CLASSIFIER):
            break
    if gives_probabilities:
        raise UserError(
            f"{path} ends in probabilities, but tfcyto cannot find the layer that classifies, which it must "
            "replace. Save the model without its classifier, or end it with one Dense layer."
        )
    return None


def _notes(graph: Graph, classifier: Call | None, is_grey: bool) -> list[str]:
    notes = [
        "tfcyto cannot know which images your own model has already been trained on. If they include any of "
        "this study's patients, the results will be too optimistic."
    ]
    if classifier:
        notes.append(
            f"The classifying layer of your own model, '{classifier.operation.name}', is replaced by a new one "
            "for this study's classes."
        )
    if is_grey:
        notes.append("Your own model takes one channel, so the images are turned grey for it.")
    first_learner = next((at for at, layer in enumerate(graph.layers) if layer.weights), 0)
    rescaling = (layers.Rescaling, layers.Normalization, layers.BatchNormalization)
    if not any(isinstance(layer, rescaling) for layer in graph.layers[: first_learner + 1]):
        notes.append(
            "Your own model gets pixel values from 0 to 255, and does not begin with a Rescaling or "
            "Normalization layer. If it expects another range, add such a layer and save it again."
        )
    if frozen := [layer.name for layer in graph.layers if layer.weights and not layer.trainable]:
        notes.append(
            f"These layers of your own model were saved as frozen, and stay frozen: {some_of(frozen)}."
        )
    if augmenting := [layer.name for layer in graph.layers if augments(layer)]:
        notes.append(
            f"The augmentation layers of your own model are switched off ({some_of(augmenting)}). "
            "Use train.augment instead."
        )
    if any(weight.constraint for layer in graph.layers for weight in layer.weights):
        notes.append("The weight constraints in your own model are not applied during a study.")
    return notes
