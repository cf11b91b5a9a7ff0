"""What an exported file computes, in TensorFlow operations: each model's network, and then their vote."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import onnx
import tensorflow as tf
from keras import ops

from tfcyto.inference.engine import encoder_and_head
from tfcyto.inference.ensemble import EVIDENCE, PROBABILITIES
from tfcyto.inference.predictor import Predictor
from tfcyto.models.blueprint import Blueprint
from tfcyto.models.saved import load_model
from tfcyto.runtime.frozen import encoder_key
from tfcyto.runtime.onnx.tracing import to_onnx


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
        features = {key: encoder(inputs) for key, encoder in encoders.items()}
        return _vote(predictor, [rest(features[key] if key else inputs) for key, rest in networks])

    signature = [tf.TensorSpec((None, *predictor.card.input_shape), tf.float32, name=input_name)]
    module, models = tf.Module(), [*encoders.values(), *(rest for _, rest in networks)]
    module.serve = tf.function(serve, input_signature=signature, autograph=False)
    module.weights = [variable.value for model in models for variable in model.variables]
    return module


def traced_whole(predictor: Predictor, input_name: str) -> onnx.ModelProto:
    return to_onnx(
        serving_module(predictor, input_name).serve, {input_name: (None, *predictor.card.input_shape)}
    )


def traced_vote(predictor: Predictor) -> onnx.ModelProto:
    """A graph that takes each model's output."""
    shapes = {f"outputs_{at}": (None, each.card.output_width) for at, each in enumerate(predictor.members)}
    return to_onnx(lambda *outputs: _vote(predictor, outputs), shapes)


def _vote(predictor: Predictor, outputs: Sequence[Any]) -> dict[str, Any]:
    """From what each model's network gives."""
    votes = defaultdict(list)
    for own, share, member in zip(outputs, predictor.shares, predictor.members, strict=True):
        logits = own
        if pooling := member.card.pooling:
            logits = pooling.pool(own[None], ops.ones_like(own[None, :, 0]), ops)[0]
            votes[EVIDENCE].append(share * pooling.evidence(own, ops))
        if calibration := member.card.rules.calibration:
            logits = calibration.scale * logits + tf.constant(calibration.shifts, tf.float32)
        votes[PROBABILITIES].append(share * tf.nn.softmax(logits))
    return {name: tf.add_n(each) for name, each in votes.items()}
