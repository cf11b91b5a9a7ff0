"""ConvNeXt-Tiny (Liu et al.): a CNN whose blocks end like a transformer's."""

from tfcyto.models.layers import Builder, Maps, Vectors
from tfcyto.models.registry import ModelInfo, register

# Blocks, and their width.
STAGES = {"stage1": (3, 96), "stage2": (3, 192), "stage3": (9, 384), "stage4": (3, 768)}


def convnext_tiny(net: Builder, x: Maps) -> Vectors:
    from tfcyto.models import transformer as parts

    x = net.end_stage(parts.layer_norm(net, net.conv(x, "stem.0", 96, 4, 4, bias=True), "stem.1"), "stem")
    for level, (stage, (depth, width)) in enumerate(STAGES.items()):
        if level:
            x = parts.layer_norm(net, x, f"stages.{level}.downsample.0")
            x = net.conv(x, f"stages.{level}.downsample.1", width, 2, 2, bias=True)
        for index in range(depth):
            name = f"stages.{level}.blocks.{index}"
            change = net.conv(x, f"{name}.conv_dw", width, 7, bias=True, depthwise=True)
            change = parts.mlp(net, change, name, 4 * width, norm="norm")
            x = parts.residual(net, x, change, name, f"{name}.gamma")
        x = net.end_stage(x, stage)
    return parts.layer_norm(net, net.global_pool(net.explain_here(x)), "head.norm")


register(
    ModelInfo(
        name="convnext_tiny",
        summary="ConvNeXt-Tiny",
        build=convnext_tiny,
        parameters=27_820_128,
        stages=("stem", *STAGES),
        licence="Apache-2.0",
        hub_id="timm/convnext_tiny.fb_in22k",
        spare_tensors=("head.fc.",),
        takes_gabor=False,  # its first kernel is 4 × 4, which has no centre
    )
)
