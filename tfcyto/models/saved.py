"""Saved models: ordinary .keras archives with the card in them, and for cells a detector."""

import hashlib
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import keras

from tfcyto.errors import UserError
from tfcyto.files import atomic
from tfcyto.models.card import CARD_FILE, DETECTOR_FILE, ModelCard, read_card
from tfcyto.models.encoder import GivenFeatures
from tfcyto.models.network import Network
from tfcyto.models.safe_loading import load_keras_file, read_config
from tfcyto.wording import first_line


@dataclass(frozen=True)
class SavedModel:
    path: Path
    card: ModelCard
    model: keras.Model  # preprocessed float32 RGB images from 0 to 255, or features, → logits


def save_model(network: Network, card: ModelCard, path: Path, detector: bytes | None = None) -> None:
    if inherited := network.encoder.training_hashes:
        # A model that began as another study's has seen that study's images too.
        card = card.model_copy(update={"training_hashes": sorted(inherited.union(card.training_hashes))})
    if isinstance(network.encoder, GivenFeatures):
        card = card.for_features(network.encoder.width)
    with atomic(path) as partial:
        keras.saving.save_model(network.portable_model(), partial)
        with zipfile.ZipFile(partial, "a") as archive:
            archive.writestr(CARD_FILE, card.model_dump_json())
            if detector:
                archive.writestr(DETECTOR_FILE, detector)


def load_model(path: Path) -> SavedModel:
    path = Path(path)
    card = read_card(path)
    with _damage_reported(path):
        model = load_keras_file(path)
        if (model.input_shape, model.output_shape) != ((None, *card.input_shape), (None, card.output_width)):
            raise ValueError("its network does not match its image size and classes")
    return SavedModel(path, card, model)


def architecture_of(path: Path) -> str:
    """Equal for two saved models that differ in their weights only."""
    with _damage_reported(path):
        config = read_config(path)
    # These are memory addresses in the process that saved it.
    return hashlib.sha256(re.sub(rb'"shared_object_id": \d+', b"", config)).hexdigest()


def load_weights(model: keras.Model, path: Path) -> None:
    """Quicker than `load_model`, where `model` is of the file's architecture."""
    with _damage_reported(path):
        model.load_weights(path.absolute())


@contextmanager
def _damage_reported(path: Path) -> Iterator[None]:
    if path.suffix != ".keras":
        raise UserError(f"{path}: Keras opens a saved model only if its name ends in .keras. Rename it.")
    try:
        yield
    except Exception as error:  # Keras, h5py and zipfile each have their own
        raise UserError(
            f"{path} cannot be loaded safely: it is damaged, or holds layers that tfcyto did not put "
            f"there ({first_line(error)}). Copy it again from where it was made."
        ) from None
