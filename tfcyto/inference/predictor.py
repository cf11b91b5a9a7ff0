"""The predictor: an ensemble, the provenance of its models, and the rules that turn scores into decisions.

Every caller makes a `Batch`, which says which models may answer for each image, and gives it to `predict`
or `gradcam`.
"""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from tfcyto.config.schema import Preprocessing
from tfcyto.data.cache import CachedImages
from tfcyto.data.images import is_nearly_blank, pixel_hash, preprocess
from tfcyto.data.labels import class_finder
from tfcyto.data.patient_ids import is_no_patient
from tfcyto.errors import UserError
from tfcyto.inference.ensemble import Ensemble, Pixels
from tfcyto.inference.provenance import Identity, Provenance, Selection, slide_in
from tfcyto.inference.rules import DecisionRules
from tfcyto.inference.sources import ModelSource, Names, open_sources
from tfcyto.progress import track, warn

CHUNK_IMAGES = 512
CHUNK_PIXELS = CHUNK_IMAGES * 224**2


@dataclass(frozen=True)
class Batch:
    """Images, and the models that may answer for each."""

    pixels: Pixels
    selections: Sequence[Selection]

    @classmethod
    def of(cls, images: Sequence[np.ndarray], selection: Selection) -> "Batch":
        return cls(preprocessor(images), [selection] * len(images))

    def take(self, rows: np.ndarray) -> "Batch":
        return Batch(lambda form, at: self.pixels(form, rows[at]), [self.selections[row] for row in rows])


def preprocessor(images: Sequence[np.ndarray]) -> Pixels:
    prepared = functools.cache(lambda form, row: preprocess(images[row], form))
    return lambda form, rows: np.stack([prepared(form, row) for row in rows])


class Predictor:
    """The first source gives the order of the classes, and the rules."""

    def __init__(
        self,
        sources: Sequence[ModelSource],
        *,
        ensemble: str = "mean",
        tta: bool = False,
        threshold: float | None = None,
        target_sensitivity: float | None = None,
        aggregate: str | None = None,
    ) -> None:
        first, self.sources = sources[0], sources
        self.members = [member for source in sources for member in source.members]
        self.ensemble = Ensemble(self.members, method=ensemble, tta=tta)
        self.provenance = Provenance(sources)
        self.card, self.scheme = first.card, first.scheme
        self.classes, self.positive = self.scheme.names, self.scheme.positive
        self.class_of = class_finder(
            self.classes, first.data.classes if first.data else self.card.merged_labels
        )
        # 16-bit images are recognised and shown in the first range that a model has.
        self.value_range = next(
            filter(None, (each.value_range for each in self.ensemble.preprocessings)), None
        )
        if self.positive is None and (ensemble == "minmax" or threshold is not None):
            raise UserError(
                f"--ensemble minmax and --threshold need a positive class, and {self.members[0].path} was "
                "trained without data.positive."
            )
        self.rules = DecisionRules(
            source=first,
            same_scores=len(sources) == 1 and ensemble == "mean" and not tta,
            given_threshold=threshold,
            given_target=target_sensitivity,
            given_aggregate=aggregate,
        )
        if not self.rules.same_scores and threshold is None and self.card.threshold is not None:
            warn(
                "The model's own threshold was set for other scores than an ensemble or --tta gives, so an image "
                "gets the likeliest class. Give --threshold to set one."
            )

    def probabilities(self, images: Sequence[np.ndarray], groups: Sequence[str] | None = None) -> np.ndarray:
        """Images × classes, for images as `read_image` gives them. `groups` are their patients, if known."""
        return self.predict(self.batch(images, groups))

    def batch(self, images: Sequence[np.ndarray], groups: Sequence[str] | None = None) -> Batch:
        for image in images:
            is_rgb = image.shape[2:] == (3,) and image.dtype in (np.uint8, np.uint16)
            if not (is_rgb or (image.ndim == 2 and image.dtype == np.uint16)):
                raise UserError(
                    "Expected height × width × 3 uint8 images, or 16-bit images as `read_image` gives them, and "
                    f"got {image.shape} {image.dtype}."
                )
        patients = [""] * len(images) if groups is None else groups
        identities = [
            Identity(pixel_hash(each, self.value_range), is_nearly_blank(each, self.value_range), group=id_)
            for each, id_ in zip(images, patients, strict=True)
        ]
        return Batch(preprocessor(images), self.provenance.select_by_patient(identities, patients))

    def cached_batch(
        self,
        facts: pd.DataFrame,
        pixels: Mapping[Preprocessing, CachedImages],
        patients: Sequence[str],
        *,
        new_patients: bool,
        exact_ids: bool,
    ) -> Batch:
        """From what `ImageCache.load` gives. With `new_patients`, only a known image ties a patient to a study."""
        slide_of, identities, people = functools.cache(slide_in), [], []
        for image, patient in zip(facts.itertuples(), patients, strict=True):
            # A folder of tiles names no patient, but the record that `tile` left in it does.
            slide = None if patient else slide_of(image.file.parent)
            if slide and not is_no_patient(slide.patient, exact=exact_ids):
                patient = slide.patient
            fingerprint, group = slide.fingerprint if slide else "", "" if new_patients else patient
            identities.append(Identity(image.pixel_hash, image.blank, image.file, group, slide=fingerprint))
            people.append(patient or fingerprint)
        selections = self.provenance.select_by_patient(identities, people, exact_ids)
        return Batch(lambda form, rows: pixels[form][rows], selections)

    def in_chunks(self, batch: Batch, task: str = "Predicting") -> Iterator[tuple[np.ndarray, Batch]]:
        """A few rows and their images at a time, so that memory does not grow with their number."""
        largest = max(each.image_size for each in self.ensemble.preprocessings)
        size, total = int(np.clip(CHUNK_PIXELS // largest**2, 1, CHUNK_IMAGES)), len(batch.selections)
        for rows in track(np.split(np.arange(total), range(size, total, size)), task):
            yield rows, batch.take(rows)

    def predict(self, batch: Batch) -> np.ndarray:
        """Probabilities: images × classes."""
        return self.ensemble.probabilities(batch.pixels, [each.members for each in batch.selections])

    def gradcam(self, batch: Batch, classes: np.ndarray, layer: str | None = None) -> list[np.ndarray]:
        """A raw map for each image and its class."""
        return self.ensemble.gradcam(
            batch.pixels, [each.members for each in batch.selections], classes, layer
        )


def load_predictor(
    sources: Sequence[Path],
    arm: Names = None,
    ensemble: str = "mean",
    tta: bool = False,
    train_set: Names = None,
    threshold: float | None = None,
    target_sensitivity: float | None = None,
    aggregate: str | None = None,
) -> Predictor:
    """`sources` are saved models and study folders. `tta` averages over the 8 flips and quarter turns.

    `arm` and `train_set` are one name for every study, or a name for each. With one study, several
    names make an ensemble of those arms or training sets.
    """
    return Predictor(
        open_sources([Path(source) for source in sources], arm, train_set),
        ensemble=ensemble,
        tta=tta,
        threshold=threshold,
        target_sensitivity=target_sensitivity,
        aggregate=aggregate,
    )
