"""ResNet (He et al.), and ResNet-50r, whose first convolution is 5 × 5."""

from functools import partial
from typing import TYPE_CHECKING

from tfcyto.models.registry import ModelInfo, Tensor, register

if TYPE_CHECKING:
    import numpy as np

    from tfcyto.models.layers import Builder


STAGES = ("layer1", "layer2", "layer3", "layer4")


def resnet(depths: tuple[int, ...], bottleneck: bool, first_kernel: int, net: "Builder", x: Tensor) -> Tensor:
    x = net.activate(net.batch_norm(net.conv(x, "conv1", 64, first_kernel, 2), "bn1"), "act1")
    net.adapters["conv1/kernel"] = _shrink_kernel
    x = net.end_stage(net.max_pool(x, "maxpool", 3), "stem")
    for level, (stage, depth) in enumerate(zip(STAGES, depths, strict=True)):
        for index in range(depth):
            stride = 2 if level and not index else 1
            x = _block(net, x, f"{stage}.{index}", 64 << level, stride, bottleneck)
        x = net.end_stage(x, stage)
    return net.global_pool(net.explain_here(x))


def _block(net: "Builder", inputs: Tensor, name: str, width: int, stride: int, bottleneck: bool) -> Tensor:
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


def _shrink_kernel(kernel: "np.ndarray", shape: tuple[int, ...]) -> "np.ndarray":
    """7 × 7 to 5 × 5. The outer ring is added to its neighbours, so smooth areas respond as before."""
    if (kernel.shape[:2], shape[:2]) != ((7, 7), (5, 5)):
        return kernel
    import numpy as np

    starts = [0, 2, 3, 4, 5]
    return np.add.reduceat(np.add.reduceat(kernel, starts, axis=0), starts, axis=1)


for name, summary, build, parameters, checkpoint in (
    ("resnet18", "ResNet-18", partial(resnet, (2, 2, 2, 2), False, 7), 11_176_512, "resnet18"),
    ("resnet50", "ResNet-50", partial(resnet, (3, 4, 6, 3), True, 7), 23_508_032, "resnet50"),
    (
        "resnet50r",
        "ResNet-50, 5 × 5 first layer",
        partial(resnet, (3, 4, 6, 3), True, 5),
        23_503_424,
        "resnet50",
    ),
):
    register(
        ModelInfo(
            name=name,
            summary=summary,
            build=build,
            parameters=parameters,
            stages=("stem", *STAGES),
            licence="Apache-2.0",
            hub_id=f"timm/{checkpoint}.a1_in1k",
            spare_tensors=("fc.",),
        )
    )
