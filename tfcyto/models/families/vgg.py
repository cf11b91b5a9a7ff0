"""VGG16 (Simonyan and Zisserman), with a pooled head or its three dense layers."""

from tfcyto.models.layers import Builder, Maps, Vectors
from tfcyto.models.registry import ModelInfo, register

# Filters, and the number of convolutions.
BLOCKS = {"block1": (64, 2), "block2": (128, 2), "block3": (256, 3), "block4": (512, 3), "block5": (512, 3)}
CLASSIC_GRID = 7


def vgg16(net: Builder, x: Maps) -> Vectors:
    return net.global_pool(_convolutions(net, x))


def _convolutions(net: Builder, x: Maps) -> Maps:
    index = 0  # timm numbers convolutions, ReLUs and pools in one sequence
    for block, (filters, convolutions) in BLOCKS.items():
        for _ in range(convolutions):
            x = net.conv(x, f"features.{index}", filters, 3, bias=True)
            x = net.activate(x, f"features.{index + 1}")
            index += 2
        x = net.end_stage(x, block)
        x = net.max_pool(net.explain_here(x) if block == "block5" else x, f"features.{index}")
        index += 1
    return x


def vgg16_classic(net: Builder, x: Maps) -> Vectors:
    x = _convolutions(net, x)
    if (side := x.shape[1]) != CLASSIC_GRID:
        # The dense layers' weights are for a 7 × 7 grid. These two layers resample any grid to it, by area.
        x = net.apply("UpSampling2D", x, "pre_logits.repeat", size=CLASSIC_GRID)
        x = net.apply("AveragePooling2D", x, "pre_logits.resample", pool_size=side)
    x = net.dense(net.apply("Flatten", x, "pre_logits.flatten"), "pre_logits.fc1", 4096, activation="relu")
    return net.dense(net.dropout(x, "pre_logits.dropout"), "pre_logits.fc2", 4096, activation="relu")


register(
    ModelInfo(
        name="vgg16",
        summary="VGG16",
        build=vgg16,
        build_classic=vgg16_classic,
        parameters=14_714_688,
        classic_head_parameters=119_545_856,
        stages=tuple(BLOCKS),
        licence="BSD-3-Clause",
        hub_id="timm/vgg16.tv_in1k",
        spare_tensors=("pre_logits.", "head."),
    )
)
