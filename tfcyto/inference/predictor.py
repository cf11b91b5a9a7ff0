"""Probabilities and Grad-CAM maps from saved models, studies and ensembles of them.

Keras starts with the first answer, so that a mistake in the inputs is reported at once.
"""

import copy
import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import cv2
import numpy as np

from tfcyto.config.schema import Preprocessing, ValueRange
from tfcyto.data.images import is_nearly_blank, pixel_hash, preprocess
from tfcyto.device import start_keras
from tfcyto.errors import UserError, some_of
from tfcyto.inference.judge import Judge
from tfcyto.inference.members import Choice, Identity, Member, Models, open_models
from tfcyto.models.card import ModelCard
from tfcyto.progress import warn
from tfcyto.tables import spelling_key

if TYPE_CHECKING:
    from tfcyto.inference.engine import Engines

T = TypeVar("T")

ENSEMBLES = ("mean", "minmax")

# The images at these positions, preprocessed so.
Pixels = Callable[[Preprocessing, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Route:
    """Which saved models answer for an image: a choice from each source."""

    choices: tuple[Choice, ...]

    @property
    def seen(self) -> bool:
        return any(choice.seen for choice in self.choices)

    @property
    def held_out(self) -> bool:
        return not self.seen and any(choice.held_out for choice in self.choices)

    @property
    def familiarity(self) -> tuple[bool, bool]:
        return self.seen, self.held_out


class Predictor:
    def __init__(
        self,
        sources: Sequence[Models],
        ensemble: str = "mean",
        tta: bool = False,
        threshold: float | None = None,
        target_sensitivity: float | None = None,
        aggregate: str | None = None,
    ) -> None:
        self.sources, self.ensemble, self.tta = list(sources), ensemble, tta
        self.members = [member for source in sources for member in source.members]
        self.classes, self.positive = self.members[0].card.classes, self.members[0].card.positive
        self._check(threshold)
        self.given_threshold = threshold
        same_scores = len(sources) == 1 and ensemble == "mean" and not tta
        self.judge = Judge(sources[0], same_scores, threshold, target_sensitivity, aggregate)
        if self.judge.drops_threshold:
            warn(
                "The model's own threshold was set for other scores than an ensemble or --tta gives, so an image "
                "gets the likeliest class. Give --threshold to set one."
            )

    def with_aggregate(self, aggregate: str | None) -> "Predictor":
        other = copy.copy(self)
        other.judge = self.judge.with_aggregate(aggregate)
        return other

    @property
    def threshold(self) -> float | None:
        """For a new image. With none, it gets the likeliest class."""
        return self.judge.image_threshold(self.judge.new)

    @functools.cached_property
    def card(self) -> ModelCard:
        """The first model's card, with the threshold in force and every model's training images.

        A scale or window on which the models disagree is unset.
        """
        cards = [member.card for member in self.members]
        changes: dict[str, object] = {
            name: None
            for name in ("mpp", "tile_size", "window")
            if len({getattr(c, name) for c in cards}) > 1
        }
        hashes = sorted({each for card in cards for each in card.training_hashes})
        return cards[0].model_copy(update=changes | {"threshold": self.threshold, "training_hashes": hashes})

    @functools.cached_property
    def value_range(self) -> ValueRange | None:
        """The first model's range of 16-bit values that has one: images are recognised and shown in it."""
        return next(filter(None, (member.card.preprocessing.value_range for member in self.members)), None)

    def probabilities(self, images: Sequence[np.ndarray], groups: Sequence[str] | None = None) -> np.ndarray:
        """Images × classes, for images as `read_image` gives them. `groups` are their patients, if known."""
        return self.probabilities_by_route(self._routes_of(images, groups), preprocessor(images))

    def gradcam(
        self,
        images: Sequence[np.ndarray],
        class_index: int | Sequence[int] | np.ndarray,
        layer: str | None = None,
        groups: Sequence[str] | None = None,
    ) -> list[np.ndarray]:
        """A raw map for each image: the mean over the models that answer for it."""
        classes = np.broadcast_to(class_index, len(images))
        return self.gradcam_by_route(self._routes_of(images, groups), preprocessor(images), classes, layer)

    def route(self, image: Identity) -> Route:
        return Route(tuple(source.choose(image) for source in self.sources))

    def routes(
        self, images: Sequence[Identity], patients: Sequence[str], exact_ids: bool = False
    ) -> list[Route]:
        """One image that a study knows gives its patient's other images away."""
        for source in self.sources:
            if source.cohort:
                source.cohort.learn_spellings((image.group for image in images), exact_ids)
        routes = [self.route(image) for image in images]
        for patient, rows in _positions(patients).items():
            known = max((routes[row] for row in rows), key=lambda route: route.familiarity)
            for row in rows if patient else ():
                routes[row] = routes[row] if any(routes[row].familiarity) else known
        return routes

    def decisions(self, probabilities: np.ndarray, routes: Sequence[Route]) -> np.ndarray:
        """Each image's class, as an index."""
        decided = np.zeros(len(routes), int)
        for choice, rows in _positions(route.choices[0] for route in routes).items():
            decided[rows] = self.judge.decide_images(probabilities[rows], choice)
        return decided

    def probabilities_by_route(self, routes: Sequence[Route], pixels: Pixels) -> np.ndarray:
        answers: dict[Member, np.ndarray] = {}
        for member, asked in _rows_by_member(routes).items():
            answers[member] = np.zeros((len(routes), len(self.classes)))
            answers[member][asked] = self._ask(member, pixels(member.card.preprocessing, asked))
        result = np.zeros((len(routes), len(self.classes)))
        for route, rows in _positions(routes).items():
            votes = [np.array([answers[member][rows] for member in c.members]) for c in route.choices]
            # Each source has one vote, however many folds it has. A lone study's folds vote themselves.
            result[rows] = self._combine(
                votes[0] if len(votes) == 1 else np.array([v.mean(0) for v in votes])
            )
        return result

    def gradcam_by_route(
        self, routes: Sequence[Route], pixels: Pixels, classes: np.ndarray, layer: str | None = None
    ) -> list[np.ndarray]:
        maps: dict[Member, dict[int, np.ndarray]] = {}
        for member, rows in _rows_by_member(routes).items():
            engine, weights = self.engines.open(member.path)
            wanted = self._columns(member)[classes[rows]]
            found = engine.gradcam(weights, pixels(member.card.preprocessing, rows), wanted, layer)
            maps[member] = dict(zip(rows, found, strict=True))
        return [
            _mean_map([_mean_map([maps[member][row] for member in c.members]) for c in route.choices])
            for row, route in enumerate(routes)
        ]

    @functools.cached_property
    def engines(self) -> "Engines":
        start_keras()
        from tfcyto.inference.engine import Engines

        return Engines()

    def _routes_of(self, images: Sequence[np.ndarray], groups: Sequence[str] | None) -> list[Route]:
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
        return self.routes(identities, patients)

    def _ask(self, member: Member, images: np.ndarray) -> np.ndarray:
        engine, weights = self.engines.open(member.path)
        logits = np.array([engine.logits(weights, view) for view in _views(images, self.tta)])
        if not np.isfinite(logits).all():
            raise UserError(f"{member.path} gives scores that are not numbers. Its weights are damaged.")
        chances = np.exp(logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True))
        if calibration := member.card.rules.calibration:
            chances = calibration(chances)
        return chances.mean(axis=0)[:, self._columns(member)]

    def _columns(self, member: Member) -> np.ndarray:
        """Where each of our classes is among the member's."""
        theirs = [spelling_key(name) for name in member.card.classes]
        return np.array([theirs.index(spelling_key(name)) for name in self.classes])

    def _combine(self, votes: np.ndarray) -> np.ndarray:
        if self.ensemble == "mean":
            return votes.mean(axis=0)
        is_positive = np.array(self.classes) == self.positive
        extremes = np.where(is_positive, votes.max(axis=0), votes.min(axis=0))
        return extremes / extremes.sum(axis=1, keepdims=True)

    def _check(self, threshold: float | None) -> None:
        first = self.members[0]
        for other in self.members:
            if _meaning(other.card) != _meaning(first.card):
                described = (
                    f"{each.path} has {some_of(each.card.classes)} (positive: {each.card.positive})"
                    for each in (first, other)
                )
                raise UserError(f"An ensemble's models need the same classes, but {' and '.join(described)}.")
        if self.ensemble not in ENSEMBLES:
            raise UserError(f"The ensemble is '{self.ensemble}'. Expected mean or minmax.")
        if self.ensemble == "minmax" and len(self.members) < 2:
            raise UserError("--ensemble minmax needs two or more models. Give --model again for each.")
        if self.positive is None and (self.ensemble == "minmax" or threshold is not None):
            raise UserError(
                f"--ensemble minmax and --threshold need a positive class, and {first.path} was trained "
                "without data.positive."
            )
        if threshold is not None and not 0 <= threshold <= 1:
            raise UserError(f"--threshold is {threshold}. Expected a probability from 0 to 1.")


def load_predictor(
    sources: Sequence[Path],
    arm: str | Sequence[str] | None = None,
    ensemble: str = "mean",
    tta: bool = False,
    train_set: str | Sequence[str] | None = None,
    threshold: float | None = None,
    target_sensitivity: float | None = None,
    aggregate: str | None = None,
) -> Predictor:
    """`sources` are saved models and study folders. `tta` averages over the 8 flips and quarter turns.

    `arm` and `train_set` are one name for every study, or a name for each. With one study, several
    names make an ensemble of those arms or training sets.
    """
    paths = [Path(source) for source in sources]
    if not paths:
        raise UserError("Give --model: a saved model, or a study folder.")
    studies = [path for path in paths if path.is_dir()]
    arms, sets = ([given] if isinstance(given, str) else list(given or []) for given in (arm, train_set))
    if (arms or sets) and not studies:
        raise UserError("--arm and --train-set choose within a study folder, but --model names no folder.")
    wanted = max(len(studies), len(arms), len(sets))
    if any(len(given) not in (0, 1, wanted) for given in (studies, arms, sets)):
        raise UserError("Give --arm and --train-set once for all the study folders, or once for each.")
    picks = zip(itertools.cycle(studies), itertools.cycle(arms or [None]), itertools.cycle(sets or [None]))
    opened = [open_models(*pick) for pick in itertools.islice(picks, wanted)]
    opened += [open_models(path) for path in paths if not path.is_dir()]
    return Predictor(opened, ensemble, tta, threshold, target_sensitivity, aggregate)


def _meaning(card: ModelCard) -> tuple[list[str], str]:
    return sorted(map(spelling_key, card.classes)), spelling_key(card.positive or "")


def preprocessor(images: Sequence[np.ndarray]) -> Pixels:
    prepared = functools.cache(lambda form, row: preprocess(images[row], form))
    return lambda form, rows: np.stack([prepared(form, row) for row in rows])


def _views(images: np.ndarray, every: bool) -> Iterator[np.ndarray]:
    for side in (images, images[:, :, ::-1]) if every else (images,):
        yield from (np.rot90(side, turns, axes=(1, 2)) for turns in range(4 if every else 1))


def _positions(values: Iterable[T]) -> dict[T, list[int]]:
    found = defaultdict(list)
    for position, value in enumerate(values):
        found[value].append(position)
    return found


def _rows_by_member(routes: Sequence[Route]) -> dict[Member, np.ndarray]:
    found: dict[Member, list[int]] = defaultdict(list)
    for route, rows in _positions(routes).items():
        for choice in route.choices:
            for member in choice.members:
                found[member] += rows
    return {member: np.unique(rows) for member, rows in found.items()}


def _mean_map(maps: list[np.ndarray]) -> np.ndarray:
    side = max(len(each) for each in maps)
    return np.mean([cv2.resize(each, (side, side)) for each in maps], axis=0)
