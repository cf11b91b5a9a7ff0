"""ResNet (He et al.), and ResNet-50r, whose first convolution is 5 × 5."""

from functools import partial

import numpy as np

from tfcyto.models.layers import Builder, Maps, Vectors
from tfcyto.models.registry import ModelInfo, register

STAGES = ("layer1", "layer2", "layer3", "layer4")


def resnet(depths: tuple[int, ...], bottleneck: bool, first_kernel: int, net: Builder, x: Maps) -> Vectors:
    x = net.activate(net.batch_norm(net.conv(x, "conv1", 64, first_kernel, 2), "bn1"), "act1")
    net.adapters["conv1/kernel"] = _shrink_kernel
    x = net.end_stage(net.max_pool(x, "maxpool", 3), "stem")
    for level, (stage, depth) in enumerate(zip(STAGES, depths, strict=True)):
        for index in range(depth):
            stride = 2 if level and not index else 1
            x = _block(net, x, f"{stage}.{index}", 64 << level, stride, bottleneck)
        x = net.end_stage(x, stage)
    return net.global_pool(net.explain_here(x))


def _block(net: Builder, inputs: Maps, name: str, width: int, stride: int, bottleneck: bool) -> Maps:
    convolutions = (
        [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
        if bottleneck
        else [(width, 3, stride), (width, 3, 1)]
    )
    x = inputs
    for number, (filters, kernel, step) in enumerate(convolutions, 1):
        x = net.batch_norm(net.conv(x, f"{name}.conv{number}", filters, kernel, step), f"{name}.bn{number}")
        if number < len(convolutions):
            x = net.activate(x, f"{name}.act{number}")
    if stride > 1 or inputs.shape[-1] != x.shape[-1]:
        inputs = net.conv(inputs, f"{name}.downsample.0", x.shape[-1], 1, stride)
        inputs = net.batch_norm(inputs, f"{name}.downsample.1")
    return net.activate(net.apply("Add", [inputs, x], f"{name}.add"), name)


def _shrink_kernel(kernel: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """7 × 7 to 5 × 5. The outer ring is added to its neighbours, so smooth areas respond as before."""
    if (kernel.shape[:2], shape[:2]) != ((7, 7), (5, 5)):
        return kernel
    starts = [0, 2, 3, 4, 5]
    return np.add.reduceat(np.add.reduceat(kernel, starts, axis=0), starts, axis=1)


for name, summary, depths, first_kernel, parameters in (
    ("resnet18", "ResNet-18", (2, 2, 2, 2), 7, 11_176_512),
    ("resnet50", "ResNet-50", (3, 4, 6, 3), 7, 23_508_032),
    ("resnet50r", "ResNet-50, 5 × 5 first layer", (3, 4, 6, 3), 5, 23_503_424),
):
    register(
        ModelInfo(
            name=name,
            summary=summary,
            build=partial(resnet, depths, name != "resnet18", first_kernel),
            parameters=parameters,
            stages=("stem", *STAGES),
            licence="Apache-2.0",
            hub_id=f"timm/{name.removesuffix('r')}.a1_in1k",
            spare_tensors=("fc.",),
        )
    )
