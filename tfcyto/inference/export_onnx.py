"""A predictor as one ONNX graph: each model's network, and then their vote.

TensorFlow is started only for what has to be traced: a bag's pooling, or a network that only Keras can run.
"""

import functools

import onnx

from tfcyto.device import require_tensorflow
from tfcyto.inference.ensemble import PROBABILITIES
from tfcyto.inference.loading import read_in_parts
from tfcyto.inference.predictor import Predictor
from tfcyto.onnx_graph.graph import Graph, UnsupportedError, Value
from tfcyto.runtime.frozen import encoder_key
from tfcyto.runtime.onnx.translating import add_layers


def onnx_model(predictor: Predictor, input_name: str) -> onnx.ModelProto:
    graph, inputs = Graph(), Value(input_name, shape=predictor.card.input_shape)
    try:
        outputs = _add_networks(graph, predictor, inputs)
    except UnsupportedError:
        require_tensorflow("Exporting this network")
        from tfcyto.inference.export_tracing import traced_whole

        return traced_whole(predictor, input_name)
    if not predictor.has_bags:
        model = onnx.load_from_string(
            graph.finish(inputs, {PROBABILITIES: _add_vote(graph, predictor, outputs)})
        )
        model.graph.output[0].type.tensor_type.shape.dim[1].dim_value = len(predictor.classes)
        return model

    require_tensorflow("Exporting a model of bags")
    from tfcyto.inference.export_tracing import traced_vote

    named = {f"model.{number}": each for number, each in enumerate(outputs)}
    networks, vote = onnx.load_from_string(graph.finish(inputs, named)), traced_vote(predictor)
    vote.ir_version = networks.ir_version
    joints = list(zip(named, (each.name for each in vote.graph.input), strict=True))
    return onnx.compose.merge_models(networks, vote, joints, name="tfcyto", doc_string="")


def _add_networks(graph: Graph, predictor: Predictor, inputs: Value) -> list[Value]:
    """Each model's output. Equal frozen encoders are stored once."""
    features: dict[str, Value] = {}
    outputs = []
    for member in predictor.members:
        if not (parts := read_in_parts(member.path, member.card)):
            raise UnsupportedError(f"only Keras can open {member.path}")
        encoder, rest = parts
        if encoder and (key := encoder_key(encoder)) not in features:
            features[key] = add_layers(graph, encoder, inputs)
        outputs.append(add_layers(graph, rest, features[key] if encoder else inputs))
    return outputs


def _add_vote(graph: Graph, predictor: Predictor, outputs: list[Value]) -> Value:
    votes = []
    for logits, share, member in zip(outputs, predictor.shares, predictor.members, strict=True):
        if calibration := member.card.rules.calibration:
            scaled = graph.elementwise("Mul", logits, calibration.scale)
            logits = graph.elementwise("Add", scaled, calibration.shifts)
        votes.append(graph.add("Mul", graph.add("Softmax", logits), share))
    return functools.reduce(functools.partial(graph.add, "Add"), votes)
