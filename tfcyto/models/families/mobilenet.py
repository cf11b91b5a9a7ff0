"""MobileNetV3 (Howard et al.), large and small."""

from functools import partial
from typing import NamedTuple

from tfcyto.models.layers import Builder, Maps, Vectors
from tfcyto.models.registry import ModelInfo, register

RELU, SWISH = "relu", "hard_silu"


class Block(NamedTuple):
    kernel: int
    stride: int
    expanded: int
    filters: int
    activation: str
    squeezed: int = 0  # the width of its squeeze-and-excite part, if it has one


Stages = tuple[list[Block], ...]

LARGE = (
    [Block(3, 1, 16, 16, RELU)],
    [Block(3, 2, 64, 24, RELU), Block(3, 1, 72, 24, RELU)],
    [Block(5, 2, 72, 40, RELU, 24), *2 * [Block(5, 1, 120, 40, RELU, 32)]],
    [Block(3, 2, 240, 80, SWISH), Block(3, 1, 200, 80, SWISH), *2 * [Block(3, 1, 184, 80, SWISH)]],
    [Block(3, 1, 480, 112, SWISH, 120), Block(3, 1, 672, 112, SWISH, 168)],
    [Block(5, 2, 672, 160, SWISH, 168), *2 * [Block(5, 1, 960, 160, SWISH, 240)]],
)
SMALL = (
    [Block(3, 2, 16, 16, RELU, 8)],
    [Block(3, 2, 72, 24, RELU), Block(3, 1, 88, 24, RELU)],
    [Block(5, 2, 96, 40, SWISH, 24), *2 * [Block(5, 1, 240, 40, SWISH, 64)]],
    [Block(5, 1, 120, 48, SWISH, 32), Block(5, 1, 144, 48, SWISH, 40)],
    [Block(5, 2, 288, 96, SWISH, 72), *2 * [Block(5, 1, 576, 96, SWISH, 144)]],
)


def mobilenet(stages: Stages, head_width: int, net: Builder, x: Maps) -> Vectors:
    x, _ = _maps(stages, net, x)
    return net.dense(net.global_pool(net.explain_here(x)), "conv_head", head_width, activation=SWISH)


def mobilenet_multiscale(stages: Stages, net: Builder, x: Maps) -> Vectors:
    """The maps join at the last one's resolution, so that Grad-CAM sees all that the classifier does."""
    x, at_stride = _maps(stages, net, x)
    earlier = [
        net.apply("AveragePooling2D", at_stride[each], f"stride{each}", pool_size=32 // each, padding="same")
        for each in (8, 16)
    ]
    return net.global_pool(net.explain_here(net.apply("Concatenate", [x, *earlier], "all_scales")))


def _maps(stages: Stages, net: Builder, x: Maps) -> tuple[Maps, dict[int, Maps]]:
    """The last map, and the last stage's at each stride."""
    x = net.batch_norm(net.conv(x, "conv_stem", 16, 3, 2), "bn1")
    x = net.end_stage(net.activate(x, "act1", SWISH), "stem")
    stride, last_at_stride = 2, {}
    for stage, blocks in enumerate(stages):
        for index, block in enumerate(blocks):
            x = _inverted_residual(net, x, f"blocks.{stage}.{index}", block)
        stride *= blocks[0].stride
        x = last_at_stride[stride] = net.end_stage(x, f"stage{stage + 1}")
    last = f"blocks.{len(stages)}.0"
    x = net.batch_norm(net.conv(x, f"{last}.conv", 6 * x.shape[-1]), f"{last}.bn1")
    return net.activate(x, f"{last}.act", SWISH), last_at_stride


def _inverted_residual(net: Builder, inputs: Maps, name: str, block: Block) -> Maps:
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
        gate = net.apply("GlobalAveragePooling2D", x, f"{name}.se.pool", keepdims=True)
        gate = net.activate(
            net.conv(gate, f"{name}.se.conv_reduce", block.squeezed, bias=True), f"{name}.se.act"
        )
        gate = net.conv(gate, f"{name}.se.conv_expand", block.expanded, bias=True)
        x = net.apply("Multiply", [x, net.activate(gate, f"{name}.se.gate", "hard_sigmoid")], f"{name}.se")
    x = net.batch_norm(net.conv(x, f"{name}.{projection}", block.filters), f"{name}.{last_norm}")
    keeps_shape = block.stride == 1 and inputs.shape[-1] == block.filters
    return net.apply("Add", [inputs, x], name) if keeps_shape else x


for size, stages, head_width, parameters, tag in (
    ("large", LARGE, 1280, 4_202_032, "ra_in1k"),
    ("small", SMALL, 1024, 1_517_856, "lamb_in1k"),
):
    register(
        ModelInfo(
            name=f"mobilenetv3_{size}",
            summary=f"MobileNetV3, {size}",
            build=partial(mobilenet, stages, head_width),
            build_multiscale=partial(mobilenet_multiscale, stages),
            parameters=parameters,
            stages=("stem", *(f"stage{number + 1}" for number in range(len(stages)))),
            licence="Apache-2.0",
            hub_id=f"timm/mobilenetv3_{size}_100.{tag}",
            spare_tensors=("conv_head.", "classifier."),
        )
    )
