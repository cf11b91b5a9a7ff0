"""The inverted residual blocks that MobileNetV3 and EfficientNet share."""

from collections.abc import Sequence
from typing import NamedTuple

from tfcyto.models.layers import Builder, Maps


class Block(NamedTuple):
    kernel: int
    stride: int
    expanded: int
    filters: int
    activation: str
    squeezed: int = 0  # the width of its squeeze-and-excite part, if it has one


Stages = Sequence[list[Block]]


def stem_and_stages(
    net: Builder, x: Maps, filters: int, activation: str, stages: Stages, *, gate_activations: tuple[str, str]
) -> tuple[Maps, dict[int, Maps]]:
    """The last map, and the last stage's at each stride. `filters` and `activation` are the stem's."""
    x = net.batch_norm(net.conv(x, "conv_stem", filters, 3, 2), "bn1")
    x = net.end_stage(net.activate(x, "act1", activation), "stem")
    stride, last_at_stride = 2, {}
    for stage, blocks in enumerate(stages):
        for index, block in enumerate(blocks):
            x = _inverted_residual(net, x, f"blocks.{stage}.{index}", block, gate_activations)
        stride *= blocks[0].stride
        x = last_at_stride[stride] = net.end_stage(x, f"stage{stage + 1}")
    return x, last_at_stride


def _inverted_residual(
    net: Builder, inputs: Maps, name: str, block: Block, gate_activations: tuple[str, str]
) -> Maps:
    x = inputs
    expands = block.expanded != x.shape[-1]
    # Where a block does not expand, timm names the layers that remain differently.
    depthwise_norm, projection, last_norm = (
        ("bn2", "conv_pwl", "bn3") if expands else ("bn1", "conv_pw", "bn2")
    )
    if expands:
        x = net.batch_norm(net.conv(x, f"{name}.conv_pw", block.expanded), f"{name}.bn1")
        x = net.activate(x, f"{name}.act1", block.activation)
    x = net.conv(x, f"{name}.conv_dw", block.expanded, block.kernel, block.stride, depthwise=True)
    x = net.activate(net.batch_norm(x, f"{name}.{depthwise_norm}"), f"{name}.act2", block.activation)
    if block.squeezed:
        x = _squeeze_and_excite(net, x, f"{name}.se", block.squeezed, *gate_activations)
    x = net.batch_norm(net.conv(x, f"{name}.{projection}", block.filters), f"{name}.{last_norm}")
    keeps_shape = block.stride == 1 and inputs.shape[-1] == block.filters
    return net.apply("Add", [inputs, x], name) if keeps_shape else x


def _squeeze_and_excite(net: Builder, x: Maps, name: str, width: int, inner: str, outer: str) -> Maps:
    gate = net.apply("GlobalAveragePooling2D", x, f"{name}.pool", keepdims=True)
    gate = net.activate(net.conv(gate, f"{name}.conv_reduce", width, bias=True), f"{name}.act", inner)
    gate = net.activate(net.conv(gate, f"{name}.conv_expand", x.shape[-1], bias=True), f"{name}.gate", outer)
    return net.apply("Multiply", [x, gate], name)
