"""The predictor: an ensemble, the provenance of its models, and the rules that turn scores into decisions.

Every caller makes a `Batch`, which says which models may answer for each image, and gives it to `predict`,
`predict_bags` or `gradcam`.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from tfcyto.arguments import PathLike, as_paths
from tfcyto.data.bags import bag_noun
from tfcyto.data.images import is_nearly_blank, pixel_hash
from tfcyto.data.labels import class_finder
from tfcyto.data.patient_ids import is_no_patient
from tfcyto.errors import UserError
from tfcyto.inference.bags import members_in_order
from tfcyto.inference.batch import Batch, ImageLike, as_arrays, preprocessor
from tfcyto.inference.ensemble import (
    BagAnswer,
    Ensemble,
    Outputs,
    Pixels,
    share_engines,
)
from tfcyto.inference.provenance import Identity, Provenance, slide_in
from tfcyto.inference.rules import DecisionRules
from tfcyto.inference.sources import ModelSource, Names, open_sources
from tfcyto.inference.unfamiliar import mark_unfamiliar
from tfcyto.iterables import positions
from tfcyto.notebook import Displayable, Overview
from tfcyto.parallel import in_parallel
from tfcyto.progress import Progress, reporting, track, warn
from tfcyto.wording import count, some_of

# A study's result is path-like.
ModelLike: TypeAlias = "PathLike | Sequence[PathLike] | Predictor"

CHUNK_IMAGES, CHUNK_FEATURES = 256, 4096
CHUNK_PIXELS = CHUNK_IMAGES * 224**2


class Predictor(Displayable):
    """One or more trained models, ready to use. `load_predictor` makes it.

    The first source gives the order of the classes, and the rules.
    """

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
        self._options: dict[str, Any] = {
            "ensemble": ensemble,
            "tta": tta,
            "threshold": threshold,
            "target_sensitivity": target_sensitivity,
            "aggregate": aggregate,
        }
        self.members = [member for source in sources for member in source.members]
        # Each member's part in the mean: a source has one vote, however many folds it has.
        self.shares = [1 / len(sources) / len(each.members) for each in sources for _ in each.members]
        self.ensemble = Ensemble(self.members, method=ensemble, tta=tta)
        self.provenance = Provenance(sources)
        self.card, self.scheme = first.card, first.scheme
        self.classes, self.positive = self.scheme.names, self.scheme.positive
        self.has_bags = self.card.pooling is not None
        self.checks_familiarity = all(member.card.familiarity for member in self.members)
        # What the model gives one answer for: an image, or a slide, scan, patient or other bag.
        self.noun = bag_noun(self.card.bag_column or "bag") if self.has_bags else "image"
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
        if any(member.card.chosen_images for member in self.members):
            warn(
                "This model learnt from images that were chosen for labelling, and are not a fair sample. Its "
                "probabilities and thresholds were set on them. On other images, a class that is rarer there gets "
                "probabilities that are too high. Check the model on images that were labelled at random."
            )
        if not self.rules.same_scores and threshold is None and self.card.threshold is not None:
            warn(
                "The model's threshold is not used, because an ensemble or --tta changes the scores. "
                f"Each {self.noun} gets its most likely class. To use a threshold, give --threshold."
            )

    def overview(self) -> Overview:
        models, positive = (
            count(len(self.members), "model"),
            f" Positive: {self.positive}." * bool(self.positive),
        )
        return Overview(
            headline=f"{models}, to classify {self.noun}s as: {some_of(self.classes, 10)}.{positive}",
            table=pd.DataFrame(
                [
                    (each.path, each.card.model.name, each.card.preprocessing.image_size)
                    for each in self.members
                ],
                columns=["file", "network", "image size"],
            ),
        )

    def with_options(self, **options: Any) -> "Predictor":
        """The same models, which are not loaded again."""
        if self._options | options == self._options:
            return self
        other = Predictor(self.sources, **self._options | options)
        share_engines([self.ensemble, other.ensemble])
        return other

    def probabilities(
        self, images: ImageLike | Sequence[ImageLike], groups: str | Sequence[str] | None = None
    ) -> np.ndarray:
        """Gives each image's probability of each class.

        Args:
            images: Image files, or arrays as `read_image` gives them. One image may stand in place of a list.
            groups: Each image's patient, or one patient for all. A patient from the study is judged only by
                the models that were not trained on that patient.

        Returns:
            An array with a row for each image, and a column for each of `classes`.
        """
        if self.has_bags:
            raise UserError(
                f"This model judges a whole {self.noun}, and gives no probability for one image. Give one "
                f"{self.noun}'s images to `predict_bag`, or use `tfcyto.predict`."
            )
        return np.concatenate(
            [self.predict(chunk) for _, chunk in self.in_chunks(self.batch(images, groups))]
        )

    def predict_bag(self, images: ImageLike | Sequence[ImageLike], group: str | None = None) -> BagAnswer:
        """Judges one slide, scan or patient, with a model that was trained on bags.

        Args:
            images: All its images, as files or as arrays from `read_image`.
            group: Its patient. A patient from the study is judged only by the models that were not trained on
                that patient.

        Returns:
            An answer with the bag's `probabilities`, and the `evidence` of each image. Both are in the order of
            `classes`.
        """
        if not self.has_bags:
            raise UserError(
                "This model was trained on single images. Use `probabilities` or `tfcyto.predict`."
            )
        batch = self.batch(images, group)
        whole = replace(batch, selections=[self.provenance.join(batch.selections)] * len(batch.selections))
        (answer,) = self.predict_bags(whole, [np.arange(len(batch.selections))])
        return answer

    def require_images(self, purpose: str) -> None:
        if self.card.feature_width:
            raise UserError(
                f"{purpose} needs a model that takes images, but {self.members[0].path} was trained on feature "
                "files. Give it feature files (.h5) with `tfcyto predict`."
            )

    def batch(
        self, given: ImageLike | Sequence[ImageLike], groups: str | Sequence[str] | None = None
    ) -> Batch:
        self.require_images("Predicting from images")
        images = as_arrays(given)
        patients = [groups or ""] * len(images) if isinstance(groups, str | None) else list(map(str, groups))
        if len(patients) != len(images):
            raise UserError(
                f"`groups` has {count(len(patients), 'patient')} for {count(len(images), 'image')}. "
                "Give one for each image."
            )
        identities = [
            Identity(pixel_hash(each, self.value_range), is_nearly_blank(each, self.value_range), group=id_)
            for each, id_ in zip(images, patients, strict=True)
        ]
        return Batch(preprocessor(images), self.provenance.select_by_patient(identities, patients))

    def cached_batch(
        self,
        facts: pd.DataFrame,
        pixels: Pixels,
        patients: Sequence[str],
        *,
        new_patients: bool,
        exact_ids: bool,
        bags: Sequence[str] | None = None,
    ) -> Batch:
        """`facts` are as from `ImagesSeenOnce.load`. With `new_patients`, only a known image ties a patient to a study.

        All the images of one of `bags` get the same models.
        """
        slide_of, identities, people = functools.cache(slide_in), [], []
        for image, patient, bag in zip(facts.itertuples(), patients, bags or [""] * len(facts), strict=True):
            # A folder of tiles names no patient, but the record that `tile` left in it does.
            slide = None if patient else slide_of(image.file.parent)
            if slide and not is_no_patient(slide.patient, exact=exact_ids):
                patient = slide.patient
            fingerprint, group = slide.fingerprint if slide else "", "" if new_patients else patient or bag
            identities.append(Identity(image.pixel_hash, image.blank, image.file, group, slide=fingerprint))
            people.append(patient or fingerprint)
        selections = self.provenance.select_by_patient(identities, people, exact_ids)
        # In the order of their content, so that the order of the input decides nothing.
        for rows in members_in_order(pd.Series(bags), facts["pixel_hash"]) if bags else ():
            whole = self.provenance.join(selections[row] for row in rows)
            for row in rows:
                selections[row] = whole
        return Batch(pixels, selections, cached=True)

    def in_chunks(self, batch: Batch, task: str = "Predicting") -> Iterator[tuple[np.ndarray, Batch]]:
        """A few rows and their images at a time, so that memory does not grow with their number.

        The next images are read while the caller works on these.
        """
        largest = max(each.image_size for each in self.ensemble.preprocessings)
        size, total = int(np.clip(CHUNK_PIXELS // largest**2, 1, CHUNK_IMAGES)), len(batch.selections)
        size = CHUNK_FEATURES if self.card.feature_width else size
        parts = np.split(np.arange(total), range(size, total, size))
        with closing(in_parallel(lambda rows: batch.take(rows).read_now(), parts, 1)) as chunks:
            yield from zip(track(parts, task), chunks, strict=True)

    def predict(self, batch: Batch) -> np.ndarray:
        """Probabilities: images × classes."""
        return self.ensemble.probabilities(self.outputs(batch), batch.voters)

    def unfamiliar(self, batch: Batch, task: str | None = None) -> np.ndarray | None:
        """True for each image that is unlike the training data. None if the model cannot tell.

        With `task`, a batch of any size is taken in chunks, under a progress bar of that name.
        """
        if not self.checks_familiarity:
            return None
        chunks = (chunk for _, chunk in self.in_chunks(batch, task)) if task else [batch]
        return np.concatenate([mark_unfamiliar(chunk.pixels, chunk.voters) for chunk in chunks])

    def outputs(self, batch: Batch) -> Outputs:
        return self.ensemble.outputs(batch.pixels, batch.voters, batch.cached)

    def predict_bags(
        self,
        batch: Batch,
        bags: Sequence[np.ndarray],
        ask: Callable[[np.ndarray, Batch], Outputs] | None = None,
        task: str = "Predicting",
    ) -> Iterator[BagAnswer]:
        """`bags` are each bag's rows, which share a selection. Of a large bag, only its outputs are held.

        `ask(rows, chunk)` stands in for `outputs(chunk)`.
        """
        order, sizes = np.concatenate(bags), list(map(len, bags))
        bag_of, ends, parts = np.repeat(np.arange(len(bags)), sizes), np.cumsum(sizes), []
        for places, chunk in self.in_chunks(batch.take(order), task):
            outputs = ask(order[places], chunk) if ask else self.outputs(chunk)
            for bag, own in positions(bag_of[places]).items():
                voters = chunk.selections[own[0]].members
                parts.append({member: outputs[member][own] for member in sum(voters, ())})
                if places[own[-1]] + 1 == ends[bag]:
                    yield self.ensemble.pool(parts, voters)
                    parts = []

    def gradcam(self, batch: Batch, classes: np.ndarray, layer: str | None = None) -> list[np.ndarray]:
        """A raw map for each image and its class."""
        return self.ensemble.gradcam(batch.pixels, batch.voters, classes, layer)


def load_predictor(
    sources: ModelLike,
    arm: Names = None,
    ensemble: str | None = None,
    tta: bool = False,
    train_set: Names = None,
    threshold: float | None = None,
    target_sensitivity: float | None = None,
    aggregate: str | None = None,
    *,
    progress: Progress = False,
) -> Predictor:
    """Loads trained models once, so that you can use them many times.

    Args:
        sources: A saved model, a study folder or a study's result. A list of them makes an ensemble. A
            `Predictor` keeps its options, except those that you give here.
        arm: Which arm of a study that has several. Give one name for all the studies, or a name for each. With
            one study, several names make an ensemble of those arms.
        ensemble: How several models are combined: `"mean"` (the default) or `"minmax"`.
        tta: Average over 8 flips and quarter turns of each image.
        train_set: Which training set of an external study. It is given in the same way as `arm`.
        threshold: An image or a slide is called positive from this score up.
        target_sensitivity: Use the thresholds that are expected to reach this sensitivity, such as 0.95.
        aggregate: How a patient's images become one score, such as `"max"`. The default is the study's.
        progress: `True` prints what is happening. A function is called with each `Event`.

    Returns:
        A `Predictor`, which you can give as the model to `predict`, `gradcam` and the other functions. It has
        `classes` and `positive`. Its method `probabilities(images, groups=None)` takes image files or arrays,
        and optionally their patients. It gives a row for each image and a column for each class. For a model that was
        trained on bags, `predict_bag(images, group=None)` gives one bag's `probabilities` and each image's
        `evidence`.

    Example:
        >>> import tfcyto
        >>> from pathlib import Path
        >>> predictor = tfcyto.load_predictor("runs/tiny")
        >>> predictor.classes
        ['abnormal', 'normal']
        >>> predictor.probabilities(sorted(Path("graded/slices").glob("*.png"))[:3]).shape
        (3, 2)
    """
    asked = {
        "ensemble": ensemble,
        "tta": tta or None,
        "threshold": threshold,
        "target_sensitivity": target_sensitivity,
        "aggregate": aggregate,
    }
    options: dict[str, Any] = {name: value for name, value in asked.items() if value is not None}
    with reporting(progress):
        if not isinstance(sources, Predictor):
            return Predictor(open_sources(as_paths(sources), arm, train_set), **options)
        if arm or train_set:
            raise UserError(
                "A Predictor already has its models. Give `arm` and `train_set` to load_predictor."
            )
        return sources.with_options(**options)
