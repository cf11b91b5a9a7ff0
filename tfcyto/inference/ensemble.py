"""Probabilities and Grad-CAM maps from one or more saved models. Patients and leaks are not known here."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from tfcyto.analysis.classes import ClassScheme
from tfcyto.analysis.pooling import minmax_ensemble
from tfcyto.config.schema import Preprocessing
from tfcyto.errors import UserError
from tfcyto.inference.loading import Engines
from tfcyto.inference.sources import Member
from tfcyto.iterables import positions
from tfcyto.models.card import ModelCard
from tfcyto.runtime.frozen import FrozenEncoder
from tfcyto.spelling import spelling_key
from tfcyto.wording import some_of

# The names of what a model answers with, in an exported file.
PROBABILITIES, EVIDENCE = "probabilities", "evidence"

# The images at these positions, preprocessed so. For a model of another tool's features, those features.
Pixels = Callable[[Preprocessing, np.ndarray], np.ndarray]
# The members that answer for one image, grouped by their source.
Voters = tuple[tuple[Member, ...], ...]
# What each member's network gives: images × views × numbers, and zeros for the images that it was not asked.
Outputs = dict[Member, np.ndarray]


@dataclass(frozen=True)
class BagAnswer:
    probabilities: np.ndarray  # of each class
    evidence: np.ndarray  # images × classes: how strongly each image speaks for each class, as log-odds


class Ensemble:
    """`method` is mean or minmax. `tta` averages over the 8 flips and quarter turns."""

    def __init__(self, members: Sequence[Member], *, method: str = "mean", tta: bool = False) -> None:
        self.members, self.method, self.tta = members, method, tta
        self.engines = Engines()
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
            if _takes(other.card) != _takes(members[0].card):
                raise UserError(
                    f"The models of an ensemble must take the same kind of input, but {members[0].path} takes "
                    f"{_takes(members[0].card)} and {other.path} takes {_takes(other.card)}."
                )
        if tta and members[0].card.feature_width:
            raise UserError("--tta flips and turns images, but this model takes feature files. Leave it out.")
        if method not in ("mean", "minmax"):
            raise UserError(f"The ensemble is '{method}'. It must be mean or minmax.")
        if method == "minmax" and len(members) < 2:
            raise UserError("--ensemble minmax needs two or more models. Give --model again for each.")

    def outputs(self, pixels: Pixels, voters: Sequence[Voters], cached: bool = False) -> Outputs:
        """Each image has its own voters. With `cached`, the feature cache may have its features already."""

        @functools.cache
        def features(encoder: FrozenEncoder, form: Preprocessing) -> list[np.ndarray]:
            images = pixels(form, np.arange(len(voters)))
            return [_features(encoder, view, cached) for view in _views(images, self.tta)]

        outputs = {}
        for member, rows in rows_by_member(voters).items():
            encoder, rest = self.engines.open_in_parts(member.path, member.card)
            if encoder:
                views = iter([view[rows] for view in features(encoder, member.card.preprocessing)])
            else:
                views = _views(pixels(member.card.preprocessing, rows), self.tta)
            found = np.stack(list(map(rest, views)), axis=1)
            if not np.isfinite(found).all():
                raise UserError(f"{member.path} gives scores that are not numbers. Its weights are damaged.")
            outputs[member] = np.zeros((len(voters), *found.shape[1:]), np.float32)
            outputs[member][rows] = found
        return outputs

    def probabilities(self, outputs: Outputs, voters: Sequence[Voters]) -> np.ndarray:
        """Images × classes, from models of single images."""
        answers = {member: self._probabilities(member, logits) for member, logits in outputs.items()}
        result = np.zeros((len(voters), len(self.scheme.names)))
        for sources, rows in positions(voters).items():
            result[rows] = self._combine(_votes(sources, answers.__getitem__)[:, rows])
        return result

    def pool(self, parts: Sequence[Outputs], sources: Voters) -> BagAnswer:
        """From bag models' outputs for all the images of one bag. Each model judges the whole bag, then votes."""
        probabilities, evidence = {}, {}
        for member in sum(sources, ()):
            pooling = member.card.pooling
            assert pooling is not None
            views = np.concatenate([part[member] for part in parts]).swapaxes(0, 1)
            probabilities[member] = self._probabilities(member, np.array([list(map(pooling.logits, views))]))
            evidence[member] = np.mean(list(map(pooling.evidence, views)), axis=0)[:, self._columns(member)]
        return BagAnswer(
            self._combine(_votes(sources, probabilities.__getitem__))[0],
            _votes(sources, evidence.__getitem__).mean(axis=0),
        )

    def gradcam(
        self, pixels: Pixels, voters: Sequence[Voters], classes: np.ndarray, layer: str | None = None
    ) -> list[np.ndarray]:
        """A raw map for each image and its class: the mean over its voters."""
        maps: dict[Member, dict[int, np.ndarray]] = {}
        for member, rows in rows_by_member(voters).items():
            images, wanted = pixels(member.card.preprocessing, rows), self._columns(member)[classes[rows]]
            found = self.engines.gradcam(member.path, member.card, images, wanted, layer)
            maps[member] = dict(zip(rows, found, strict=True))
        return [
            _mean_map([_mean_map([maps[member][row] for member in members]) for members in sources])
            for row, sources in enumerate(voters)
        ]

    def _probabilities(self, member: Member, logits: np.ndarray) -> np.ndarray:
        """`logits` are images, or bags, × views × the member's classes."""
        logits = logits.astype(np.float64)
        chances = np.exp(logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True))
        if calibration := member.card.rules.calibration:
            chances = calibration(chances)
        return chances.mean(axis=1)[:, self._columns(member)]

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
    """So that an architecture that several of them use is opened once."""
    for ensemble in ensembles:
        ensemble.engines = ensembles[0].engines


def _meaning(card: ModelCard) -> tuple[list[str], str]:
    return sorted(map(spelling_key, card.classes)), spelling_key(card.positive or "")


def _takes(card: ModelCard) -> str:
    if card.feature_width:
        return f"bags of {card.feature_width:,} features for each tile"
    return "bags of images" if card.pooling else "single images"


def _votes(sources: Voters, answer: Callable[[Member], np.ndarray]) -> np.ndarray:
    """Each source has one vote, however many folds it has. A lone study's folds vote themselves."""
    by_source = [np.array([answer(member) for member in members]) for members in sources]
    return by_source[0] if len(sources) == 1 else np.array([each.mean(axis=0) for each in by_source])


def _features(encoder: FrozenEncoder, images: np.ndarray, cached: bool) -> np.ndarray:
    rows = np.arange(len(images))
    return encoder.features_once(images) if cached else np.concatenate(list(encoder.encode(images, rows)))


def _views(images: np.ndarray, every: bool) -> Iterator[np.ndarray]:
    if not every:
        return iter([images])
    sides = images, images[:, :, ::-1]
    return (np.rot90(side, turns, axes=(1, 2)) for side in sides for turns in range(4))


def rows_by_member(voters: Sequence[Voters]) -> dict[Member, np.ndarray]:
    found: dict[Member, list[int]] = defaultdict(list)
    for sources, rows in positions(voters).items():
        for member in sum(sources, ()):
            found[member] += rows
    return {member: np.unique(rows) for member, rows in found.items()}


def _mean_map(maps: list[np.ndarray]) -> np.ndarray:
    side = max(len(each) for each in maps)
    return np.mean([cv2.resize(each, (side, side)) for each in maps], axis=0)
