"""Predictions as the statistics see them: for each arm, the fits and what each answered on its test part."""

import functools
import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from tfcyto.analysis.pooling import tiers_of, worst_labels
from tfcyto.analysis.scoring import Cases, score

FIXED_FROM_SHARE = 0.8


def digest(*arrays: np.ndarray) -> bytes:
    return hashlib.sha1(b"".join(array.tobytes() for array in arrays), usedforsecurity=False).digest()


class Numbering:
    """Gives each text a number, the same in every table that it sees."""

    def __init__(self) -> None:
        self.number_of: dict[str, int] = {}

    def __call__(self, texts: pd.Series) -> np.ndarray:
        codes, distinct = pd.factorize(texts)
        numbers = [self.number_of.setdefault(text, len(self.number_of)) for text in distinct.tolist()]
        return np.array(numbers, np.int32)[codes]

    def texts(self, numbers: Sequence[int] | np.ndarray) -> list[str]:
        known = list(self.number_of)
        return [known[number] for number in numbers]


@dataclass(frozen=True)
class Fit:
    """One model's answers. `images`, `groups` and `blocks` have a number for each case, in the order of images."""

    repeat: int
    fold: int
    cases: Cases
    images: np.ndarray
    groups: np.ndarray
    blocks: np.ndarray  # what is independent: a group, or groups that share a copy of an image
    validation: "Fit | None" = None
    _scores: dict[str, float] = field(default_factory=dict, init=False)

    def score(self, metric: str) -> float:
        if metric not in self._scores:
            self._scores[metric] = score(self.cases, metric)
        return self._scores[metric]

    @functools.cached_property
    def part(self) -> bytes:
        """Equal for two fits that were tested on the same images in the same groups."""
        return digest(self.images, self.groups)

    def take(self, rows: np.ndarray) -> "Fit":
        kept = {name: getattr(self, name)[rows] for name in ("images", "groups", "blocks")}
        return replace(self, cases=self.cases.take(rows), **kept)


@dataclass(frozen=True)
class Tested:
    """An arm's fits, and what is known of how it was tested."""

    fits: list[Fit]
    test_share: float = 1.0  # of the cohort's images, in one test part
    folds: int = 1  # in a whole repeat
    cohort: bytes = b""  # equal for arms whose test parts were drawn from the same images and groups
    grouped: bool = True
    split_groups: int = 0  # groups that a test part holds only some images of

    @property
    def fixed(self) -> bool:
        """Whether every fit was tested on one test set, give or take a few images."""
        return self.test_share >= FIXED_FROM_SHARE

    def having(self, fits: list[Fit]) -> "Tested":
        return replace(self, fits=fits)

    def changed(self, change: Callable[[Fit], Fit]) -> "Tested":
        return self.having([fit for fit in map(change, self.fits) if len(fit.images)])

    def one_against_rest(self, index: int) -> "Tested":
        return self.changed(lambda fit: replace(fit, cases=fit.cases.one_against_rest(index)))

    def whole_repeats(self) -> dict[int, list[Fit]]:
        """The repeats with every fold done, less any that only copy an earlier one's predictions."""
        repeats: dict[int, list[Fit]] = {}
        for fit in self.fits:
            repeats.setdefault(fit.repeat, []).append(fit)
        distinct: dict[frozenset[bytes], int] = {}
        for repeat, fits in repeats.items():
            if len(fits) == self.folds:
                answers = frozenset(digest(fit.images, fit.cases.probabilities) for fit in fits)
                distinct.setdefault(answers, repeat)
        return {repeat: repeats[repeat] for repeat in distinct.values()}


def class_indices(names: Sequence[str] | np.ndarray | pd.Series, classes: Sequence[str]) -> np.ndarray:
    """An empty name, for no label or no decision, gives -1."""
    indices = pd.Index(["", *classes]).get_indexer(names)
    if (indices < 0).any():
        raise ValueError(f"'{np.asarray(names)[indices < 0][0]}' is not one of the classes {list(classes)}")
    return indices - 1


def grade_indices(grades: Sequence[str] | None, classes: Sequence[str]) -> tuple[int, ...] | None:
    return tuple(map(list(classes).index, grades)) if grades else None


def worst_classes(
    labels: pd.Series,
    groups: np.ndarray,
    classes: Sequence[str],
    positive: str | None,
    grades: Sequence[str] | None,
) -> np.ndarray:
    """`worst_labels`, for labels that are the classes' names or empty."""
    index = None if positive is None else list(classes).index(positive)
    return worst_labels(
        class_indices(labels, classes), groups, tiers_of(len(classes), index, grade_indices(grades, classes))
    )


def cases_of(
    predictions: pd.DataFrame,
    classes: Sequence[str],
    positive: str | None,
    grades: Sequence[str] | None = None,
) -> Cases:
    """From the columns label, p_<class> and prediction. Without the last, the likeliest class is taken."""
    probabilities = predictions[[f"p_{name}" for name in classes]].to_numpy(float)
    predicted = (
        class_indices(predictions["prediction"], classes)
        if "prediction" in predictions
        else probabilities.argmax(axis=1)
    )
    index = None if positive is None else list(classes).index(positive)
    labels = class_indices(predictions["label"], classes)
    return Cases(labels, probabilities, predicted, index, grade_indices(grades, classes))


def fits_of(
    predictions: pd.DataFrame,
    classes: Sequence[str],
    positive: str | None,
    numbering: Numbering,
    grades: Sequence[str] | None = None,
) -> list[Fit]:
    """From one arm's predictions. The columns repeat, fold, path and block may be missing."""
    cases, groups = cases_of(predictions, classes, positive, grades), numbering(predictions["group"])
    keys = [predictions.get(name, pd.Series(1, predictions.index)) for name in ("repeat", "fold")]
    images = numbering(predictions["path"]) if "path" in predictions else np.arange(len(groups))
    blocks = numbering(predictions["block"]) if "block" in predictions else groups
    everything = Fit(0, 0, cases, images, groups, blocks)
    return [
        replace(everything.take(rows[np.argsort(images[rows])]), repeat=int(repeat), fold=int(fold))
        for (repeat, fold), rows in sorted(predictions.groupby(keys).indices.items())
    ]
