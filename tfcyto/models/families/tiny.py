"""A small CNN that needs no download, for the demo, for tests and for trying out a study file."""

from tfcyto.models.layers import Builder, Maps, Vectors
from tfcyto.models.registry import ModelInfo, register

# Filters, kernel size and stride.
STAGES = {"stem": (16, 3, 2), "stage1": (32, 3, 2), "stage2": (64, 3, 2), "stage3": (96, 1, 1)}


def tiny(net: Builder, x: Maps) -> Vectors:
    for stage, (filters, kernel, stride) in STAGES.items():
        x = net.conv(x, f"{stage}.conv", filters, kernel, stride)
        # The statistics must keep up with a fit of a few dozen steps.
        x = net.batch_norm(x, f"{stage}.bn", momentum=0.75)
        x = net.end_stage(net.activate(x, f"{stage}.relu"), stage)
    return net.global_pool(net.explain_here(x))


register(
    ModelInfo(
        name="tiny",
        summary="Four convolutions, always from a random start",
        build=tiny,
        parameters=30_032,
        stages=tuple(STAGES),
        licence="no weights",
        smallest_size=16,
    )
)
