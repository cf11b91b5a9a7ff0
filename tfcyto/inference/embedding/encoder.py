"""The network that `--model` names, as a frozen encoder."""

import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tfcyto.arguments import PathLike, as_path
from tfcyto.config.schema import OWN_MODEL, Arm, ModelSettings, Preprocessing
from tfcyto.config.study_file import read_study_file, ready_studies
from tfcyto.device import start_keras, unused_gpu_warning
from tfcyto.errors import UserError
from tfcyto.files import require_exists
from tfcyto.inference.loading import read_in_parts
from tfcyto.models.card import ModelCard, has_card, read_card
from tfcyto.models.layers import VECTOR_LAYER
from tfcyto.models.registry import all_models, check_model, describe
from tfcyto.progress import warn
from tfcyto.runtime.frozen import FrozenEncoder, encoder_key
from tfcyto.runtime.onnx.network import open_in_onnx
from tfcyto.runtime.pretrained import pretrained_encoder

BAG_STUDY = "slide_labels.yaml"
SIZES = (16, 2048)
OPTION_OF_SETTING = {"model.name": "--model", "model.weights": "--weights", "data.image_size": "--size"}


@dataclass(frozen=True, kw_only=True)
class EncoderChoice:
    name: str  # for the feature files, so it holds no folder
    settings: ModelSettings
    preprocessing: Preprocessing
    saved: Path | None = None  # a study's saved model
    card: ModelCard | None = None

    def load(self) -> FrozenEncoder:
        if self.saved and self.card:
            return _in_onnx(self.saved, self.card) or _in_keras(self.saved)
        with _in_option_names():
            return pretrained_encoder(self.settings, self.preprocessing.image_size)


def _in_onnx(saved: Path, card: ModelCard) -> FrozenEncoder | None:
    parts = read_in_parts(saved, card, always=True)
    if not (parts and (encoder := parts[0]) and (network := open_in_onnx(encoder))):
        return None
    return FrozenEncoder(network, encoder_key(encoder))


def _in_keras(saved: Path) -> FrozenEncoder:
    if unused := unused_gpu_warning(start_keras()):
        warn(unused)
    import keras

    from tfcyto.models.saved import load_model

    whole = load_model(saved).model
    return FrozenEncoder.of(keras.Model(whole.input, whole.get_layer(VECTOR_LAYER).output))


def choose_encoder(model: PathLike | None, weights: PathLike | None, size: int | None) -> EncoderChoice:
    """What is not given is as in the ready study for bags."""
    if size is not None and not SIZES[0] <= size <= SIZES[1]:
        raise UserError(f"--size is {size}. Expected {SIZES[0]} to {SIZES[1]:,} pixels.")
    usual = _ready_arm()
    name = usual.model.name if model is None else os.fspath(model)
    file = None if weights is None else as_path(weights)
    if file:
        require_exists(file, "Check --weights.")
    if (path := as_path(name)).suffix == ".keras":
        if file:
            raise UserError(f"{path} has its own weights. Leave out --weights.")
        require_exists(path)
        if _is_from_a_study(path):
            return _saved_encoder(path, size)
        name, file = OWN_MODEL, path
    elif name not in all_models() and (example := next(path.rglob("*.keras"), None)):
        raise UserError(
            f"--model is the folder {path}. Name one of the saved models in it, such as {example}."
        )
    changes = {"name": name, "weights": str(file or "pretrained")}
    settings = ModelSettings.model_validate(usual.model.model_dump() | changes)
    with _in_option_names():
        info = describe(settings)
        if not (file or info.hub_id or info.keras_weights or "/" in name):
            raise UserError(
                f"{info.name} has no pretrained weights. Give --weights, or choose another --model."
            )
        size = size or info.nearest_size(usual.data.image_size)
        check_model(settings, size)
    return EncoderChoice(
        name=f"{settings.name} ({file.name})" if file else settings.name,
        settings=settings,
        preprocessing=usual.data.model_copy(update={"image_size": size}),
    )


def _ready_arm() -> Arm:
    (arm,) = read_study_file(ready_studies()[BAG_STUDY]).resolve().arms.values()
    return arm


def _is_from_a_study(path: Path) -> bool:
    """A damaged file is reported when it is loaded."""
    return zipfile.is_zipfile(path) and has_card(path)


def _saved_encoder(path: Path, size: int | None) -> EncoderChoice:
    card = read_card(path)
    if card.feature_width:
        raise UserError(
            f"{path} was trained on feature files, so it cannot read images. Choose another --model."
        )
    if size not in (None, own := card.preprocessing.image_size):
        raise UserError(f"--size is {size}, but {path} takes images of {own} px. Leave out --size.")
    if card.model.freeze != "backbone":
        warn(
            f"{path} has learnt from the labels of its study's patients. Do not test on those patients with these "
            "features, because the results would be too good."
        )
    return EncoderChoice(
        name=f"{card.model.name} ({path.name})",
        settings=card.model,
        preprocessing=card.preprocessing,
        saved=path,
        card=card,
    )


@contextmanager
def _in_option_names() -> Iterator[None]:
    """The checks of a network speak of a study file, which this command does not have."""
    try:
        yield
    except UserError as error:
        text = str(error)
        for setting, option in OPTION_OF_SETTING.items():
            text = text.replace(setting, option)
        raise UserError(text) from None
