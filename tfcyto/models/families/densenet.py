"""DenseNet-121 (Huang et al.)."""

from tfcyto.models.layers import Builder, Maps, Vectors
from tfcyto.models.registry import ModelInfo, register

DEPTHS = (6, 12, 24, 16)
GROWTH = 32


def densenet121(net: Builder, x: Maps) -> Vectors:
    x = _norm_relu(net, net.conv(x, "features.conv0", 64, 7, 2), "features.norm0")
    x = net.end_stage(net.max_pool(x, "features.pool0", 3), "stem")
    for block, depth in enumerate(DEPTHS, 1):
        for number in range(1, depth + 1):
            name = f"features.denseblock{block}.denselayer{number}"
            new = net.conv(_norm_relu(net, x, f"{name}.norm1"), f"{name}.conv1", 4 * GROWTH)
            new = net.conv(_norm_relu(net, new, f"{name}.norm2"), f"{name}.conv2", GROWTH, 3)
            x = net.apply("Concatenate", [x, new], name)
        if block < len(DEPTHS):
            name = f"features.transition{block}"
            x = _norm_relu(net, x, f"{name}.norm")
            # Pooling and a 1 × 1 convolution commute, and pooling first is a quarter of the work.
            x = net.apply("AveragePooling2D", x, f"{name}.pool", pool_size=2)
            x = net.conv(x, f"{name}.conv", x.shape[-1] // 2)
        else:
            x = _norm_relu(net, x, "features.norm5")
        x = net.end_stage(x, f"block{block}")
    return net.global_pool(net.explain_here(x))


def _norm_relu(net: Builder, x: Maps, name: str) -> Maps:
    return net.activate(net.batch_norm(x, name), f"{name}.relu")


register(
    ModelInfo(
        name="densenet121",
        summary="DenseNet-121",
        build=densenet121,
        parameters=6_953_856,
        stages=("stem", "block1", "block2", "block3", "block4"),
        licence="BSD-3-Clause",
        hub_id="timm/densenet121.tv_in1k",
        spare_tensors=("classifier.",),
    )
)
