"""Turning a Keras model, or any function of TensorFlow operations, into an ONNX graph."""

import logging
from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf
import tf2onnx

from tfcyto.onnx_graph.messages import OPSET

Shape = tuple[int | None, ...]  # None is a side that may have any length


def to_onnx(function: Callable[..., Any], inputs: Mapping[str, Shape]) -> Any:
    """An `onnx.ModelProto`. `function` takes the float32 `inputs` in order, and gives its outputs by name."""
    logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)
    signature = [tf.TensorSpec(shape, tf.float32, name=name) for name, shape in inputs.items()]
    traced = tf.function(function, input_signature=signature, autograph=False)
    return tf2onnx.convert.from_function(traced, signature, opset=OPSET)[0]
