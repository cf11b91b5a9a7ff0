"""What a saved model says about itself. It can be read without Keras."""

import copy
import hashlib
import json
import shutil
import zipfile
import zlib
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from tfcyto.analysis.rule import Rules
from tfcyto.config.aggregates import AUTO, MEAN
from tfcyto.config.schema import Aggregate, ModelSettings, Preprocessing
from tfcyto.errors import UserError
from tfcyto.files import atomic
from tfcyto.models.bag_pooling import BagPooling
from tfcyto.models.familiarity.descriptors import width_of
from tfcyto.models.familiarity.summary import TrainingSummary

FORMAT = 2
CARD_FILE = "tfcyto.json"
DETECTOR_FILE = "detector.safetensors"
MAX_CARD_BYTES = 512 * 1024**2  # the hashes of some 19 million images
MAX_DETECTOR_BYTES = 32 * 1024**2
LOCAL_WEIGHTS = "a local file"
GIVEN_FEATURES = "features"  # as the name of a network that takes another tool's features


class TileSettings(BaseModel):
    """How `tile` cut and filtered the training images, beyond their scale and size."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    overlap: int
    min_sharpness: float
    format: Literal["png", "jpeg"]
    # cells: round the nuclei that the detector found. points: round cells that came from elsewhere, such as marks.
    locator: Literal["grid", "cells", "points"] = "grid"
    detector: str | None = None  # unless it is a grid: the SHA-256 of the model's DETECTOR_FILE


class ModelCard(BaseModel):
    """Models get shared, so a card holds no patient id and no path."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    format: int = FORMAT
    classes: list[str] = Field(min_length=2)
    positive: str | None = None
    preprocessing: Preprocessing
    model: ModelSettings
    pooling: BagPooling | None = None  # a bag model's
    bag_column: str | None = None  # what formed its bags, such as `slide` or `patient`
    # Set if the model takes this many features from another tool, and no images. `preprocessing` is then unused.
    feature_width: int | None = Field(default=None, ge=1)
    grades: list[str] | None = None  # the classes, mildest first
    merged_labels: dict[str, list[str]] | None = None  # data.classes
    chosen_images: bool = False  # its study's images were chosen for labelling by a model
    aggregate: Aggregate = AUTO
    rules: Rules = Field(default=Rules(), repr=False)
    threshold: float | None = None  # for images; unset, an image gets the likeliest class
    tiling: TileSettings | None = None
    mpp: float | None = None
    tile_size: int | None = None
    window: str | None = None
    longest_side: int | None = None  # of any of the study's images, before they were resized
    # `images.pixel_hash` of the training and validation images.
    training_hashes: list[str] = Field(default=[], repr=False)
    # The fingerprints of the slides whose diagnoses set `rules.slide`.
    threshold_slides: list[str] = Field(default=[], repr=False)
    # Unset, inputs cannot be checked for being unlike the training data.
    familiarity: TrainingSummary | None = Field(default=None, repr=False)

    @property
    def input_shape(self) -> tuple[int, ...]:
        size = self.preprocessing.image_size
        return (self.feature_width,) if self.feature_width else (size, size, 3)

    @property
    def output_width(self) -> int:
        return self.pooling.width if self.pooling else len(self.classes)

    @property
    def has_frozen_encoder(self) -> bool:
        return self.model.freeze == "backbone" and not self.feature_width

    @property
    def detector(self) -> str | None:
        """The fingerprint of the detector that the model carries, if it was trained on crops of cells."""
        return self.tiling.detector if self.tiling else None

    def for_features(self, width: int) -> Self:
        """The card of a model that takes features. It names no network, since the study used none."""
        model = ModelSettings(
            name=GIVEN_FEATURES,
            weights="none",
            freeze="backbone",
            dropout=self.model.dropout,
            pooling=self.model.pooling,
        )
        return self.model_copy(update={"feature_width": width, "model": model})

    @field_validator("model")
    @classmethod
    def _no_path(cls, model: ModelSettings) -> ModelSettings:
        is_path = model.weights not in ("pretrained", "none")
        return model.model_copy(update={"weights": LOCAL_WEIGHTS}) if is_path else model

    @field_validator("training_hashes")
    @classmethod
    def _no_order(cls, hashes: list[str]) -> list[str]:
        # The manifest's order would show which images belong together.
        return sorted(set(hashes))

    @model_validator(mode="after")
    def _positive_is_a_class(self) -> Self:
        if self.positive is not None and self.positive not in self.classes:
            raise ValueError(f"the positive class '{self.positive}' is not one of the classes")
        if self.grades and sorted(self.grades) != sorted(self.classes):
            raise ValueError("its grades are not its classes")
        if self.pooling and self.pooling.classes != len(self.classes):
            raise ValueError("its pooling is for another number of classes")
        if not self.rules.suit(len(self.classes)):
            raise ValueError("its rules are for another number of classes")
        return self


def has_card(path: Path) -> bool:
    with zipfile.ZipFile(path) as archive:
        return CARD_FILE in archive.namelist()


def read_card(path: Path) -> ModelCard:
    expected = "Expected a .keras file that `tfcyto kfold` or `tfcyto train` saved"
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.getinfo(CARD_FILE).file_size > MAX_CARD_BYTES:
                raise ValueError(f"its {CARD_FILE} is larger than {MAX_CARD_BYTES >> 20} MB")
            fields = json.loads(archive.read(CARD_FILE))
        if fields["format"] > FORMAT:
            raise UserError(
                f"{path} was saved by a newer tfcyto (format {fields['format']}; this one reads up to "
                f"{FORMAT}). Upgrade tfcyto."
            )
        # Format 1 wrote its default, the mean, as if the study file had named it.
        if fields["format"] == 1 and fields.get("aggregate") == MEAN:
            fields["aggregate"] = AUTO
        card = ModelCard.model_validate(fields)
        if card.familiarity and len(card.familiarity.mean) != width_of(card.feature_width):
            raise ValueError("its summary of the training data is for other inputs")
        return card
    except OSError as error:
        raise UserError(f"{path}: {error.strerror or error}. {expected}.") from None
    except zipfile.BadZipFile:
        raise UserError(f"{path} is not a saved model, or is damaged. {expected}.") from None
    except KeyError:
        raise UserError(
            f"{path} does not say what its classes and preprocessing are: it was not saved by tfcyto, "
            f"or was saved again by other software. {expected}."
        ) from None
    except (ValueError, TypeError, RecursionError) as error:
        reason = error.errors()[0]["msg"] if isinstance(error, ValidationError) else error
        raise UserError(f"{path} is damaged ({reason}). Copy it again from where it was made.") from None


def read_detector(path: Path) -> bytes:
    """The detector's file, from a model of cells."""
    try:
        with zipfile.ZipFile(path) as archive, archive.open(DETECTOR_FILE) as file:
            data = file.read(MAX_DETECTOR_BYTES)
    except (KeyError, zipfile.BadZipFile, zlib.error):
        data = b""
    if hashlib.sha256(data).hexdigest() != read_card(path).detector:
        raise UserError(
            f"{path} is damaged: its detector of nuclei is missing. Copy it again from where it was made."
        )
    return data


def replace_card(path: Path, card: ModelCard) -> None:
    with atomic(path) as partial, zipfile.ZipFile(path) as old, zipfile.ZipFile(partial, "w") as new:
        for entry in (each for each in old.infolist() if each.filename != CARD_FILE):
            with old.open(entry) as source, new.open(copy.copy(entry), "w") as target:
                shutil.copyfileobj(source, target)
        new.writestr(CARD_FILE, card.model_dump_json())
