"""The detector's network, described once. Keras builds it for training, and ONNX for finding nuclei.

It is MobileNetV3-large down to a stride of 16, under a small feature pyramid. The squeeze-and-excite parts
are left out: they average over the whole input, so an answer would depend on how a slide is cut into regions.
"""

from typing import Protocol, TypeVar

Maps = TypeVar("Maps")

ENCODER = "mobilenetv3_large"  # whose ImageNet weights a new detector starts from
RELU, SWISH = "relu", "hard_silu"
DEEPEST_STRIDE = 16  # an input's sides are multiples of this
MAP_STRIDE = 2  # input pixels for each pixel of the map of nuclei
NORM_EPSILON = 1e-5
# ImageNet's, for pixels from 0 to 255.
PIXEL_MEAN, PIXEL_STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)
LAST_LAYER = "head.logits"
MAPS = 2

# Each block's kernel, expanded width, output width and activation. A stage's first block halves the resolution.
STAGES = (
    [(3, 64, 24, RELU), (3, 72, 24, RELU)],
    [(5, 72, 40, RELU), (5, 120, 40, RELU), (5, 120, 40, RELU)],
    [(3, 240, 80, SWISH), (3, 200, 80, SWISH), (3, 184, 80, SWISH), (3, 184, 80, SWISH)],
)
PYRAMID_WIDTHS = (64, 32)  # at strides of 8 and 4
REFINING_BLOCK = (3, 48, 32, RELU)


class Layers(Protocol[Maps]):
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
        """A convolution, then the batch normalisation called `norm` or else a bias, then the activation."""

    def add(self, first: Maps, second: Maps, name: str) -> Maps: ...

    def enlarge(self, x: Maps, name: str) -> Maps:
        """Twice the resolution, by repeating each pixel."""

    def unfold(self, x: Maps, name: str) -> Maps:
        """Twice the resolution, by laying the four quarters of each pixel's channels out as a square."""


def nucleus_logits(net: Layers[Maps], x: Maps) -> Maps:
    """From normalised images to two maps: one peaks at each nucleus, and one says how rare its kind is.

    The encoder's layers have timm's names.
    """
    x = net.conv(x, "conv_stem", 16, 3, 2, norm="bn1", activation=SWISH)
    y = net.conv(x, "blocks.0.0.conv_dw", 16, 3, norm="blocks.0.0.bn1", activation=RELU, depthwise=True)
    x = net.add(x, net.conv(y, "blocks.0.0.conv_pw", 16, norm="blocks.0.0.bn2"), "blocks.0.0")
    stage_ends = []
    for stage, blocks in enumerate(STAGES, 1):
        for index, block in enumerate(blocks):
            name = f"blocks.{stage}.{index}"
            y = _inverted_block(net, x, name, 1 if index else 2, *block)
            x = net.add(x, y, name) if index else y
        stage_ends.append(x)
    for level, (finer, width) in enumerate(zip(reversed(stage_ends[:-1]), PYRAMID_WIDTHS, strict=True)):
        x = _merge(net, x, finer, f"head.{level}", width)
    x = net.add(x, _inverted_block(net, x, "head.refine", 1, *REFINING_BLOCK), "head.refine")
    return net.unfold(net.conv(x, LAST_LAYER, 4 * MAPS, 3), "head.map")


def _inverted_block(
    net: Layers[Maps], x: Maps, name: str, stride: int, kernel: int, wide: int, narrow: int, activation: str
) -> Maps:
    x = net.conv(x, f"{name}.conv_pw", wide, norm=f"{name}.bn1", activation=activation)
    x = net.conv(
        x, f"{name}.conv_dw", wide, kernel, stride, norm=f"{name}.bn2", activation=activation, depthwise=True
    )
    return net.conv(x, f"{name}.conv_pwl", narrow, norm=f"{name}.bn3")


def _merge(net: Layers[Maps], coarse: Maps, fine: Maps, name: str, width: int) -> Maps:
    coarse = net.conv(coarse, f"{name}.coarse", width, norm=f"{name}.coarse_bn")
    fine = net.conv(fine, f"{name}.fine", width, norm=f"{name}.fine_bn")
    x = net.add(net.enlarge(coarse, f"{name}.enlarge"), fine, f"{name}.sum")
    x = net.conv(x, f"{name}.conv_dw", width, 3, norm=f"{name}.bn1", activation=RELU, depthwise=True)
    return net.conv(x, f"{name}.conv_pw", width, norm=f"{name}.bn2", activation=RELU)
