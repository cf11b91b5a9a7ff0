"""MobileNetV3 (Howard et al.), large and small."""

from functools import partial

from tfcyto.models.layers import Builder, Maps, Vectors
from tfcyto.models.mobile_blocks import Block, Stages, stem_and_stages
from tfcyto.models.registry import ModelInfo, register

RELU, SWISH = "relu", "hard_silu"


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
    x, last_at_stride = stem_and_stages(net, x, 16, SWISH, stages, gate_activations=(RELU, "hard_sigmoid"))
    last = f"blocks.{len(stages)}.0"
    x = net.batch_norm(net.conv(x, f"{last}.conv", 6 * x.shape[-1]), f"{last}.bn1")
    return net.activate(x, f"{last}.act", SWISH), last_at_stride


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
