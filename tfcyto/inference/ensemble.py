"""Probabilities and Grad-CAM maps from one or more saved models. Patients and leaks are not known here."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

import cv2
import numpy as np

from tfcyto.analysis.classes import ClassScheme
from tfcyto.analysis.pooling import minmax_ensemble
from tfcyto.config.schema import Preprocessing
from tfcyto.device import start_keras
from tfcyto.errors import UserError
from tfcyto.inference.sources import Member
from tfcyto.iterables import positions
from tfcyto.models.card import ModelCard
from tfcyto.spelling import spelling_key
from tfcyto.wording import some_of

if TYPE_CHECKING:
    from tfcyto.inference.engine import Engines

# The images at these positions, preprocessed so.
Pixels = Callable[[Preprocessing, np.ndarray], np.ndarray]
# The members that answer for one image, grouped by their source.
Voters = tuple[tuple[Member, ...], ...]


class Ensemble:
    """`method` is mean or minmax. `tta` averages over the 8 flips and quarter turns."""

    def __init__(self, members: Sequence[Member], *, method: str = "mean", tta: bool = False) -> None:
        self.members, self.method, self.tta = members, method, tta
        self.scheme = ClassScheme(members[0].card.classes, members[0].card.positive)
        self.preprocessings = [member.card.preprocessing for member in members]
        # What `tile` or `slices` made the training images with: µm per pixel, tile size and CT window.
        self.scales = list(dict.fromkeys((m.card.mpp, m.card.tile_size, m.card.window) for m in members))
        for other in members:
            if _meaning(other.card) != _meaning(members[0].card):
                described = (
                    f"{each.path} has {some_of(each.card.classes)} (positive: {each.card.positive})"
                    for each in (members[0], other)
                )
                raise UserError(
                    f"The models of an ensemble must have the same classes, but {' and '.join(described)}."
                )
        if method not in ("mean", "minmax"):
            raise UserError(f"The ensemble is '{method}'. It must be mean or minmax.")
        if method == "minmax" and len(members) < 2:
            raise UserError("--ensemble minmax needs two or more models. Give --model again for each.")

    @functools.cached_property
    def engines(self) -> "Engines":
        """Keras starts with the first answer, so that a mistake in the inputs is reported at once."""
        start_keras()
        from tfcyto.inference.engine import Engines

        return Engines()

    def probabilities(self, pixels: Pixels, voters: Sequence[Voters]) -> np.ndarray:
        """Images × classes. Each image has its own voters."""
        result = np.zeros((len(voters), len(self.scheme.names)))
        answers: dict[Member, np.ndarray] = defaultdict(result.copy)
        for member, asked in _rows_by_member(voters).items():
            answers[member][asked] = self._ask(member, pixels(member.card.preprocessing, asked))
        for sources, rows in positions(voters).items():
            by_source = [np.array([answers[member][rows] for member in members]) for members in sources]
            # Each source has one vote, however many folds it has. A lone study's folds vote themselves.
            votes = by_source[0] if len(sources) == 1 else np.array([each.mean(axis=0) for each in by_source])
            result[rows] = self._combine(votes)
        return result

    def gradcam(
        self, pixels: Pixels, voters: Sequence[Voters], classes: np.ndarray, layer: str | None = None
    ) -> list[np.ndarray]:
        """A raw map for each image and its class: the mean over its voters."""
        maps: dict[Member, dict[int, np.ndarray]] = {}
        for member, rows in _rows_by_member(voters).items():
            engine, weights = self.engines.open(member.path)
            wanted = self._columns(member)[classes[rows]]
            found = engine.gradcam(weights, pixels(member.card.preprocessing, rows), wanted, layer)
            maps[member] = dict(zip(rows, found, strict=True))
        return [
            _mean_map([_mean_map([maps[member][row] for member in members]) for members in sources])
            for row, sources in enumerate(voters)
        ]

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
        return np.array([theirs.index(spelling_key(name)) for name in self.scheme.names])

    def _combine(self, votes: np.ndarray) -> np.ndarray:
        if self.method == "mean":
            return votes.mean(axis=0)
        assert self.scheme.positive_index is not None
        return minmax_ensemble(votes, self.scheme.positive_index)


def share_engines(ensembles: Sequence[Ensemble]) -> None:
    """So that an architecture that several of them use is traced once."""
    for ensemble in ensembles:
        ensemble.engines = ensembles[0].engines


def _meaning(card: ModelCard) -> tuple[list[str], str]:
    return sorted(map(spelling_key, card.classes)), spelling_key(card.positive or "")


def _views(images: np.ndarray, every: bool) -> Iterator[np.ndarray]:
    for side in (images, images[:, :, ::-1]) if every else (images,):
        yield from (np.rot90(side, turns, axes=(1, 2)) for turns in range(4 if every else 1))


def _rows_by_member(voters: Sequence[Voters]) -> dict[Member, np.ndarray]:
    found: dict[Member, list[int]] = defaultdict(list)
    for sources, rows in positions(voters).items():
        for member in sum(sources, ()):
            found[member] += rows
    return {member: np.unique(rows) for member, rows in found.items()}


def _mean_map(maps: list[np.ndarray]) -> np.ndarray:
    side = max(len(each) for each in maps)
    return np.mean([cv2.resize(each, (side, side)) for each in maps], axis=0)
