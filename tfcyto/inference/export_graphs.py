"""What an exported file computes: each model's network, and then their vote."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import onnx
import tensorflow as tf
from keras import ops

from tfcyto.inference.engine import encoder_and_head
from tfcyto.inference.ensemble import EVIDENCE, PROBABILITIES
from tfcyto.inference.loading import read_in_parts
from tfcyto.inference.predictor import Predictor
from tfcyto.models.blueprint import Blueprint
from tfcyto.models.saved import load_model
from tfcyto.runtime.frozen import encoder_key
from tfcyto.runtime.onnx.graph import Graph, UnsupportedError, Value
from tfcyto.runtime.onnx.tracing import to_onnx
from tfcyto.runtime.onnx.translating import add_layers


def serving_module(predictor: Predictor, input_name: str) -> Any:
    """A tf.Module whose `serve` takes images to probabilities, or one bag to its probabilities and evidence."""
    encoders: dict[str, Any] = {}  # equal ones are stored once
    networks: list[tuple[str | None, Any]] = []
    for member in predictor.members:
        model, key = load_model(member.path).model, None
        if parts := member.card.has_frozen_encoder and encoder_and_head(model):
            encoder, model = parts
            encoders.setdefault(key := encoder_key(Blueprint.of(encoder)), encoder)
        networks.append((key, model))

    def serve(inputs: Any) -> dict[str, Any]:
        features = {None: inputs, **{key: encoder(inputs) for key, encoder in encoders.items()}}
        return _vote(predictor, [rest(features[key]) for key, rest in networks])

    signature = [tf.TensorSpec((None, *predictor.card.input_shape), tf.float32, name=input_name)]
    module, models = tf.Module(), [*encoders.values(), *(rest for _, rest in networks)]
    module.serve = tf.function(serve, input_signature=signature, autograph=False)
    module.weights = [variable.value for model in models for variable in model.variables]
    return module


def onnx_model(predictor: Predictor, input_name: str) -> onnx.ModelProto:
    """It computes what `serving_module` does. Networks are traced only if they must be, since that is slow."""
    try:
        networks = onnx.load_from_string(_translated_networks(predictor, input_name))
    except UnsupportedError:
        module = serving_module(predictor, input_name)
        return to_onnx(module.serve, {input_name: (None, *predictor.card.input_shape)})
    names = [each.name for each in networks.graph.output]
    shapes = {
        f"vote_{n}": (None, each.card.output_width) for n, each in zip(names, predictor.members, strict=True)
    }
    vote = to_onnx(lambda *outputs: _vote(predictor, outputs), shapes)
    vote.ir_version = networks.ir_version
    return onnx.compose.merge_models(networks, vote, list(zip(names, shapes, strict=True)), name="tfcyto")


def _translated_networks(predictor: Predictor, input_name: str) -> bytes:
    """A graph with an output for each model."""
    graph, outputs = Graph(), {}
    features: dict[str | None, Value] = {None: Value(input_name, shape=predictor.card.input_shape)}
    for number, member in enumerate(predictor.members):
        if not (parts := read_in_parts(member.path, member.card)):
            raise UnsupportedError(f"only Keras can open {member.path}")
        encoder, rest = parts
        key = encoder_key(encoder) if encoder else None
        if encoder and key not in features:
            features[key] = add_layers(graph, encoder, features[None])
        outputs[f"model{number}"] = add_layers(graph, rest, features[key])
    return graph.finish(features[None], outputs)


def _vote(predictor: Predictor, outputs: Sequence[Any]) -> dict[str, Any]:
    """From what each model's network gives."""
    shares = [
        1 / len(predictor.sources) / len(each.members) for each in predictor.sources for _ in each.members
    ]
    votes = defaultdict(list)
    for own, share, member in zip(outputs, shares, predictor.members, strict=True):
        logits = own
        if pooling := member.card.pooling:
            logits = pooling.pool(own[None], ops.ones_like(own[None, :, 0]), ops)[0]
            votes[EVIDENCE].append(share * pooling.evidence(own, ops))
        if calibration := member.card.rules.calibration:
            logits = calibration.scale * logits + tf.constant(calibration.shifts, tf.float32)
        votes[PROBABILITIES].append(share * tf.nn.softmax(logits))
    return {name: tf.add_n(each) for name, each in votes.items()}
