"""EfficientNet-B0 (Tan and Le)."""

from tfcyto.models.layers import Builder, Maps, Vectors
from tfcyto.models.mobile_blocks import Block, stem_and_stages
from tfcyto.models.registry import ModelInfo, register

STEM_FILTERS = 32
# Blocks, kernel size, stride, expansion and filters.
STAGES = (
    (1, 3, 1, 1, 16),
    (2, 3, 2, 6, 24),
    (2, 5, 2, 6, 40),
    (3, 3, 2, 6, 80),
    (3, 5, 1, 6, 112),
    (4, 5, 2, 6, 192),
    (1, 3, 1, 6, 320),
)


def efficientnet_b0(net: Builder, x: Maps) -> Vectors:
    stages, inputs = [], STEM_FILTERS
    for depth, kernel, stride, expansion, filters in STAGES:
        first = Block(kernel, stride, expansion * inputs, filters, "silu", inputs // 4)
        later = Block(kernel, 1, expansion * filters, filters, "silu", filters // 4)
        stages.append([first, *(depth - 1) * [later]])
        inputs = filters
    x, _ = stem_and_stages(net, x, STEM_FILTERS, "silu", stages, gate_activations=("silu", "sigmoid"))
    x = net.activate(net.batch_norm(net.conv(x, "conv_head", 1280), "bn2"), "act2", "silu")
    return net.global_pool(net.explain_here(x))


register(
    ModelInfo(
        name="efficientnet_b0",
        summary="EfficientNet-B0",
        build=efficientnet_b0,
        parameters=4_007_548,
        stages=("stem", *(f"stage{number + 1}" for number in range(len(STAGES)))),
        licence="Apache-2.0",
        hub_id="timm/efficientnet_b0.ra_in1k",
        spare_tensors=("classifier.",),
    )
)
