"""The networks by name, and whether a study's settings suit one. Nothing here imports Keras."""

import functools
import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from tfcyto.config.schema import ModelSettings
from tfcyto.errors import UserError
from tfcyto.models import families
from tfcyto.wording import did_you_mean

if TYPE_CHECKING:
    from tfcyto.models.layers import Builder, Maps, Vectors

# From normalised images to one vector an image. Layers take the names of timm's modules.
Build = Callable[["Builder", "Maps"], "Vectors"]

# The family member that takes its shape from a checkpoint, and so serves every hub name.
ANY_VIT = "vit"


class NotDownloadedError(UserError):
    """A file is not on this computer yet, and this run may not fetch it."""


@dataclass(frozen=True)
class ModelInfo:
    name: str
    summary: str
    build: Build
    parameters: int  # without the last, classifying layer
    stages: tuple[str, ...]
    licence: str  # of the pretrained weights
    hub_id: str | None = None
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    # Prefixes of the checkpoint's tensors that may go unused, such as its ImageNet classifier.
    spare_tensors: tuple[str, ...] = ()
    smallest_size: int = 32
    patch_size: int | None = None  # transformers only
    takes_gabor: bool = True
    classic_head_parameters: int = 0
    build_classic: Build | None = None  # ends in the dense layers that the network was published with
    build_multiscale: Build | None = None  # gives features from earlier maps too
    # For a network whose shape is read from its checkpoint: gives the full description.
    from_checkpoint: Callable[["ModelInfo", ModelSettings], "ModelInfo"] | None = None

    def variant_for(self, settings: ModelSettings) -> Build:
        """The one place where settings choose which features an encoder gives."""
        if settings.head == "classic" and self.build_classic:
            return self.build_classic
        # Untuned, the last layers suit ImageNet's objects, and the earlier maps still show texture.
        if settings.freeze == "backbone" and self.build_multiscale:
            return self.build_multiscale
        return self.build

    def nearest_size(self, size: int) -> int:
        step = self.patch_size or 1
        return max(self.smallest_size, (size + step // 2) // step * step)


_MODELS: dict[str, ModelInfo] = {}


def register(info: ModelInfo) -> None:
    _MODELS[info.name] = info


def all_models() -> dict[str, ModelInfo]:
    _import_families()
    return dict(sorted(_MODELS.items()))


def model_info(name: str) -> ModelInfo:
    models = all_models()
    if "/" in name:
        return models[ANY_VIT]
    if name not in models:
        raise UserError(
            f"model.name is '{name}', which is not a network that tfcyto has. "
            f"{did_you_mean(name, models)} `tfcyto models` lists them."
        )
    return models[name]


def describe(settings: ModelSettings) -> ModelInfo:
    """Like `model_info`, but a ViT given by hub name or file is read, which may download it."""
    info = model_info(settings.name)
    return info.from_checkpoint(info, settings) if info.from_checkpoint else info


def local_weights(settings: ModelSettings) -> Path | None:
    if settings.weights in ("pretrained", "none"):
        return None
    path = Path(settings.weights).expanduser()
    if not path.is_file():
        raise UserError(
            f"model.weights is '{settings.weights}', but there is no such file. "
            "Expected pretrained, none, or the path of a .safetensors file."
        )
    return path


def parameter_count(settings: ModelSettings) -> int:
    info = describe(settings)
    return info.parameters + (info.classic_head_parameters if settings.head == "classic" else 0)


def check_model(settings: ModelSettings, image_size: int) -> None:
    try:
        info = describe(settings)
    except NotDownloadedError:
        return  # a dry run says so, and the study itself checks once it has the checkpoint
    has_weights = bool(local_weights(settings) or (settings.weights == "pretrained" and info.hub_id))
    _check_size(info, image_size)
    if settings.gabor and info.patch_size:
        raise UserError(
            f"model.gabor replaces the first convolution of a CNN, and {info.name} is a transformer. "
            "Set model.gabor to false, or choose a CNN."
        )
    if settings.gabor and not info.takes_gabor:
        raise UserError(
            f"model.gabor is true, but tfcyto cannot replace the first layer of {info.name}. Set model.gabor "
            "to false, or choose another CNN, such as resnet18."
        )
    if settings.head == "classic" and not info.build_classic:
        raise UserError(
            f"model.head is 'classic', VGG's three dense layers, which {info.name} does not have. "
            "Set model.head to pooled."
        )
    if settings.freeze == "none":
        return
    choices = ("none", "backbone", *info.stages)
    if settings.freeze not in choices:
        raise UserError(
            f"model.freeze is '{settings.freeze}', which is not a stage of {info.name}. "
            + did_you_mean(settings.freeze, choices)
        )
    if settings.gabor:
        raise UserError(
            f"model.freeze is '{settings.freeze}', which would stop the Gabor layer from learning. "
            "Set model.freeze to none, or model.gabor to false."
        )
    if not has_weights:
        raise UserError(
            f"model.freeze is '{settings.freeze}', but {info.name} starts from random weights here, "
            "and they would stay random. Set model.freeze to none, or use a pretrained network."
        )


def _check_size(info: ModelInfo, size: int) -> None:
    if (nearest := info.nearest_size(size)) != size:
        rule = f"a multiple of {info.patch_size} px, and " if info.patch_size else ""
        raise UserError(
            f"data.image_size is {size}, but {info.name} needs {rule}at least {info.smallest_size} px. "
            f"The nearest size that works is {nearest}."
        )


@functools.cache
def _import_families() -> None:
    for family in pkgutil.iter_modules(families.__path__):
        importlib.import_module(f"{families.__name__}.{family.name}")
