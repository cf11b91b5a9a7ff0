"""The networks by name, and whether a study's settings suit one. Nothing here imports Keras."""

import functools
import importlib
import pkgutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from tfcyto.config.schema import OWN_MODEL, ModelSettings
from tfcyto.errors import UserError
from tfcyto.models import families
from tfcyto.wording import count, did_you_mean

if TYPE_CHECKING:
    from tfcyto.models.layers import Builder, Maps, Vectors

# From normalised images to one vector an image. Layers take the names of timm's modules.
Build = Callable[["Builder", "Maps"], "Vectors"]

# The family member that takes its shape from a checkpoint, and so serves every hub name.
ANY_VIT = "vit"
# Begins the name of each network of keras.applications.
APPLICATION_PREFIX = "keras:"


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
    fixed_size: int | None = None  # the only image size that it takes
    patch_size: int | None = None  # transformers only
    takes_gabor: bool = True
    classic_head_parameters: int = 0
    build_classic: Build | None = None  # ends in the dense layers that the network was published with
    build_multiscale: Build | None = None  # gives features from earlier maps too
    # For a network whose shape is read from its checkpoint: gives the full description.
    from_checkpoint: Callable[["ModelInfo", ModelSettings], "ModelInfo"] | None = None
    # For a network made by Keras, whose `build` brings its weights along: gives the file that they come from.
    keras_weights: Callable[[ModelSettings], Path | None] | None = None
    training_hashes: frozenset[str] = frozenset()  # of the images that an earlier study trained it on
    notes: tuple[str, ...] = ()  # for the user, before a study begins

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
        return self.fixed_size or max(self.smallest_size, (size + step // 2) // step * step)


_MODELS: dict[str, ModelInfo] = {}


def register(info: ModelInfo) -> None:
    _MODELS[info.name.lower()] = info


def all_models() -> dict[str, ModelInfo]:
    """All but the many of `keras_applications`."""
    _import_families()
    return {name: info for name, info in sorted(_MODELS.items()) if not name.startswith(APPLICATION_PREFIX)}


def keras_applications() -> list[str]:
    _import_families()
    return sorted(info.name for info in _MODELS.values() if info.name.startswith(APPLICATION_PREFIX))


def model_info(name: str) -> ModelInfo:
    _import_families()
    if info := _MODELS.get(ANY_VIT if "/" in name else name.lower()):
        return info
    choices = (
        keras_applications()
        if name.startswith(APPLICATION_PREFIX)
        else [*all_models(), *keras_applications()]
    )
    raise UserError(
        f"model.name is '{name}', which is not a network that tfcyto has. "
        f"{did_you_mean(name, choices)} `tfcyto models` lists them."
    )


def is_built_in(name: str) -> bool:
    """False for a network that the user's own program has registered."""
    build = model_info(name).build
    return getattr(build, "func", build).__module__.startswith(f"{families.__name__}.")


def describe(settings: ModelSettings) -> ModelInfo:
    """Like `model_info`, but a network that depends on its file is read, which may download a ViT."""
    info = model_info(settings.name)
    return info.from_checkpoint(info, settings) if info.from_checkpoint else info


def local_weights(settings: ModelSettings) -> Path | None:
    if settings.weights in ("pretrained", "none"):
        return None
    path = Path(settings.weights).expanduser()
    if not path.is_file():
        raise UserError(
            f"model.weights is '{settings.weights}', but there is no such file. "
            "Expected pretrained, none, or the path of a file of weights."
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
    file = local_weights(settings)
    if file and file.suffix == ".keras" and settings.name != OWN_MODEL:
        raise UserError(
            f"model.weights is a .keras file, which holds a whole model, but model.name is {info.name}. "
            "Set model.name to keras."
        )
    has_weights = file or (settings.weights == "pretrained" and (info.hub_id or info.keras_weights))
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
            f"model.head is 'classic', which means VGG's three dense layers. {info.name} does not have them. "
            "Set model.head to pooled."
        )
    if settings.freeze == "none":
        return
    if settings.freeze != "backbone" and not info.stages:
        raise UserError(
            f"model.freeze is '{settings.freeze}', but tfcyto knows no stages of {info.name}. Set model.freeze to "
            "none or backbone. To freeze some layers only, set their `trainable` to False in Keras, and give "
            "the saved .keras file as model.weights."
        )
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
            f"model.freeze is '{settings.freeze}', but {info.name} starts from random weights in this study, "
            "so its frozen layers would stay random. Set model.freeze to none, or use a pretrained network."
        )


def check_no_leak(settings: ModelSettings, pixel_hashes: Iterable[str]) -> list[str]:
    """Refuse a starting model that was trained on the study's images. Gives the notes about that model."""
    if settings.name != OWN_MODEL:
        return []
    info = describe(settings)
    if seen := info.training_hashes.intersection(pixel_hashes):
        raise UserError(
            f"{settings.weights} was trained on {count(len(seen), 'image')} of this study, so the results would "
            "be too optimistic. Start from a model that was trained on other patients, or "
            "leave the patients that it has seen out of this study."
        )
    return list(info.notes)


def _check_size(info: ModelInfo, size: int) -> None:
    if info.fixed_size not in (None, size):
        raise UserError(
            f"data.image_size is {size}, but your model takes images of {info.fixed_size} px. Set data.image_size "
            f"to {info.fixed_size}, or build the model with keras.Input((None, None, 3)) to allow any size."
        )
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
