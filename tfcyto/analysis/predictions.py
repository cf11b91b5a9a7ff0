"""Predictions as the statistics see them: arrays for each fit, and an arm's fits together."""

import functools
import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from tfcyto.analysis.classes import ClassScheme
from tfcyto.analysis.pooling import UNKNOWN

FIXED_FROM_SHARE = 0.8
SETS = ["train_set", "test_set"]
Sets = tuple[str, ...]  # the values of SETS, or nothing outside an external study


def by_sets(table: pd.DataFrame) -> Iterator[tuple[Sets, pd.DataFrame]]:
    return iter(table.groupby(SETS, sort=False) if "test_set" in table else [((), table)])


def set_columns(sets: Sets) -> dict[str, str]:
    return dict(zip(SETS, sets, strict=False))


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


@dataclass(frozen=True, kw_only=True, eq=False)
class Predictions:
    """One model's answers for some cases, which are images, patients or slides. Classes are given by index."""

    labels: np.ndarray
    probabilities: np.ndarray  # cases × classes
    predicted: np.ndarray  # UNKNOWN where no decision could be made
    images: np.ndarray  # a number for each case, in rising order
    groups: np.ndarray
    blocks: np.ndarray  # what is independent: a group, or groups that share a copy of an image
    positive: int | None = None
    grades: tuple[int, ...] | None = None  # the classes, mildest first, if they have an order
    repeat: int = 1
    fold: int = 1
    validation: "Predictions | None" = None  # the same model's, on its validation part
    cache: dict[str, Any] = field(default_factory=dict, init=False, repr=False)  # of scores and influences

    @property
    def classes(self) -> int:
        return self.probabilities.shape[1]

    @functools.cached_property
    def part(self) -> bytes:
        """A fingerprint that is the same for two fits that were tested on the same images in the same groups."""
        return digest(self.images, self.groups)

    def take(self, rows: np.ndarray) -> Self:
        arrays = ("labels", "probabilities", "predicted", "images", "groups", "blocks")
        return replace(self, **{name: getattr(self, name)[rows] for name in arrays})

    def labelled(self) -> Self:
        return self.take(self.labels != UNKNOWN)

    def as_binary(self, labels: np.ndarray, chance: np.ndarray, predicted: np.ndarray) -> Self:
        """The same cases with a yes-or-no question, where `chance` is the probability of yes."""
        return replace(
            self,
            labels=labels.astype(int),
            probabilities=np.column_stack([1 - chance, chance]),
            predicted=predicted,
            positive=1,
            grades=None,
        )

    def one_against_rest(self, index: int) -> Self:
        predicted = np.where(self.predicted == UNKNOWN, UNKNOWN, self.predicted == index)
        return self.as_binary(self.labels == index, self.probabilities[:, index], predicted)


@dataclass(frozen=True)
class ArmPredictions:
    """The predictions of each of an arm's fits on its test part, and what is known of how it was tested."""

    fits: list[Predictions]
    test_share: float = 1.0  # of the cohort's images, in one test part
    folds: int = 1  # in a whole repeat
    cohort: bytes = b""  # equal for arms whose test parts were drawn from the same images and groups
    grouped: bool = True
    split_groups: int = 0  # groups that a test part holds only some images of

    @property
    def fixed(self) -> bool:
        """Whether every fit was tested on one test set, give or take a few images."""
        return self.test_share >= FIXED_FROM_SHARE

    def with_fits(self, fits: list[Predictions]) -> Self:
        return replace(self, fits=fits)

    def map(self, change: Callable[[Predictions], Predictions]) -> Self:
        """A fit that is left with no case is dropped."""
        return self.with_fits([fit for fit in map(change, self.fits) if len(fit.images)])

    def one_against_rest(self, index: int) -> Self:
        return self.map(lambda fit: fit.one_against_rest(index))

    def find(self, repeat: int, fold: int) -> Predictions | None:
        return next((fit for fit in self.fits if (fit.repeat, fit.fold) == (repeat, fold)), None)

    def held_out(self, fit: Predictions | None = None) -> list[Predictions]:
        """What may set a fit's calibration and rules: its repeat's other folds, or else its validation part.

        A fit on another data set gets its whole repeat. With no fit, it is all that sets them for new patients.
        """
        fits = [each for each in self.fits if fit is None or each.repeat == fit.repeat]
        if fit and fit in fits:
            return [each for each in fits if each is not fit] or list(filter(None, [fit.validation]))
        return fits + [each.validation for each in fits if each.validation and self.folds == 1]

    def whole_repeats(self) -> dict[int, list[Predictions]]:
        """The repeats with every fold done, less any that only copy an earlier one's predictions."""
        repeats: dict[int, list[Predictions]] = {}
        for fit in self.fits:
            repeats.setdefault(fit.repeat, []).append(fit)
        distinct: dict[frozenset[bytes], int] = {}
        for repeat, fits in repeats.items():
            if len(fits) == self.folds:
                answers = frozenset(digest(fit.images, fit.probabilities) for fit in fits)
                distinct.setdefault(answers, repeat)
        return {repeat: repeats[repeat] for repeat in distinct.values()}


def mean_size(fits: list[Predictions]) -> float:
    return float(np.mean([len(fit.images) for fit in fits] or [0]))


def predictions_by_fit(
    table: pd.DataFrame, scheme: ClassScheme, numbering: Numbering | None = None
) -> list[Predictions]:
    """From one arm's rows, with group, label and p_<class>.

    The columns repeat, fold, path and block may be missing. Without `prediction`, the likeliest class is taken.
    """
    numbering = numbering or Numbering()
    probabilities = table[[f"p_{name}" for name in scheme.names]].to_numpy(float)
    groups = numbering(table["group"])
    everything = Predictions(
        labels=scheme.indices(table["label"]),
        probabilities=probabilities,
        predicted=scheme.indices(table["prediction"])
        if "prediction" in table
        else probabilities.argmax(axis=1),
        images=numbering(table["path"]) if "path" in table else np.arange(len(table)),
        groups=groups,
        blocks=numbering(table["block"]) if "block" in table else groups,
        positive=scheme.positive_index,
        grades=scheme.grade_indices,
    )
    keys = [table.get(name, pd.Series(1, table.index)) for name in ("repeat", "fold")]
    return [
        replace(
            everything.take(rows[np.argsort(everything.images[rows])]), repeat=int(repeat), fold=int(fold)
        )
        for (repeat, fold), rows in sorted(table.groupby(keys).indices.items())
    ]
