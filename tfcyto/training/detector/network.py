"""The detector's network in Keras, and its weights by the names that a detector's file gives them."""

import keras
import numpy as np
from keras import ops

from tfcyto.ingest.nuclei.architecture import LAST_LAYER, NORM_EPSILON, PIXEL_MEAN, PIXEL_STD, nucleus_logits
from tfcyto.models.convert import keras_layout, tensor_name
from tfcyto.models.layers import Builder, Maps, constant, normal

# The layers at a stride of 2 take half of a step's time, and ImageNet's edges and colours serve as they are.
LAST_FROZEN_LAYER = "blocks.1.0.bn2"
FIRST_LOGIT = -4.0  # few pixels are a nucleus's centre


class KerasLayers:
    def __init__(self) -> None:
        self.builder = Builder("float32")

    def conv(
        self,
        x: Maps,
        name: str,
        filters: int,
        kernel: int = 1,
        stride: int = 1,
        *,
        norm: str | None = None,
        activation: str | None = None,
        depthwise: bool = False,
    ) -> Maps:
        x = self.builder.conv(x, name, filters, kernel, stride, bias=not norm, depthwise=depthwise)
        if norm:
            x = self.builder.batch_norm(x, norm, epsilon=NORM_EPSILON)
        return self.builder.activate(x, f"{name}.act", activation) if activation else x

    def add(self, first: Maps, second: Maps, name: str) -> Maps:
        return self.builder.apply("Add", [first, second], name)

    def enlarge(self, x: Maps, name: str) -> Maps:
        return self.builder.apply("UpSampling2D", x, name)

    def unfold(self, x: Maps, name: str) -> Maps:
        _, height, width, channels = x.shape
        squares = ops.transpose(ops.reshape(x, (-1, height, width, 2, channels // 2)), (0, 1, 3, 2, 4))
        return ops.reshape(squares, (-1, 2 * height, 2 * width, channels // 4))


def build_network(side: int, start: dict[str, np.ndarray], seed: int) -> keras.Model:
    """It takes square RGB images from 0 to 255. Layers that `start` has no weights for begin at random."""
    net = KerasLayers()
    builder, images = net.builder, keras.Input((side, side, 3), dtype="float32")
    scale, offset = 1 / np.array(PIXEL_STD), -np.divide(PIXEL_MEAN, PIXEL_STD)
    x = builder.apply("Rescaling", images, "normalize", scale=[[scale.tolist()]], offset=offset.tolist())
    model = keras.Model(images, nucleus_logits(net, x))
    builder.starts |= {f"{LAST_LAYER}/kernel": normal(0.01), f"{LAST_LAYER}/bias": constant(FIRST_LOGIT)}
    for layer in builder.layers:
        for variable in layer.weights:
            if (tensor := start.get(tensor_name(layer, variable))) is not None:
                value = keras_layout(tensor, tuple(variable.shape)) if variable.name == "kernel" else tensor
                builder.pretrained[f"{layer.name}/{variable.name}"] = value
    builder.reset(seed)
    for layer in builder.layers[: builder.layers.index(model.get_layer(LAST_FROZEN_LAYER)) + 1]:
        layer.trainable = False
    return model


def named_weights(model: keras.Model) -> dict[str, np.ndarray]:
    """With timm's names and layout, which is also ONNX's."""
    weights = {}
    for layer in model.layers:
        axes = (2, 3, 0, 1) if isinstance(layer, keras.layers.DepthwiseConv2D) else (3, 2, 0, 1)
        for variable in layer.weights:
            value = variable.numpy().transpose(axes) if variable.name == "kernel" else variable.numpy()
            weights[tensor_name(layer, variable)] = np.ascontiguousarray(value)
    return weights
