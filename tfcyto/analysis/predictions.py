"""Predictions as the statistics see them: arrays for each fit, and an arm's fits together."""

import functools
import hashlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from tfcyto.analysis.classes import ClassScheme
from tfcyto.analysis.pooling import UNKNOWN
from tfcyto.analysis.units import Unit, study_unit
from tfcyto.folder.study_folder import StudyFolder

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

    def as_patients(self) -> Self:
        """Cases that are one for each patient, known by the patient and no longer by an image or a bag."""
        ordered = self.take(np.argsort(self.groups))
        return replace(
            ordered, images=ordered.groups, validation=self.validation and self.validation.as_patients()
        )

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
    unit: Unit = field(default_factory=Unit)
    by_site: bool = False  # each fold tests on one site, which may play no part in that fold's rules

    @classmethod
    def from_fits(cls, fits: list[Predictions], grouped: bool, external: bool) -> Self:
        """With the design as far as the fits show it. `external` fits were trained on another data set."""
        images, where = np.unique(np.concatenate([fit.images for fit in fits]), return_index=True)
        groups = np.concatenate([fit.groups for fit in fits])[where]
        folds = max(Counter(fit.repeat for fit in fits).values())
        tested = cls(fits, folds=folds, cohort=digest(images, groups), grouped=grouped)
        if external:
            return tested
        # If a test part holds only some of a group's images, the rest were there to train on.
        sizes = np.bincount(groups)
        held = (np.bincount(fit.groups, minlength=len(sizes)) for fit in fits)
        split = functools.reduce(np.logical_or, ((each > 0) & (each < sizes) for each in held))
        # Images that were never tested are unknown here, which overstates the share and widens intervals.
        return replace(tested, test_share=mean_size(fits) / len(images), split_groups=int(split.sum()))

    @property
    def fixed(self) -> bool:
        """Whether every fit was tested on one test set, give or take a few images."""
        return self.test_share >= FIXED_FROM_SHARE

    @property
    def independent_noun(self) -> str:
        """What the intervals are over."""
        return "patient" if self.grouped else self.unit.noun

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

        A held-out site gets only the validation part, because the other folds' models were trained on that site.
        A fit on another data set gets its whole repeat. With no fit, it is all that sets them for new patients.
        """
        fits = [each for each in self.fits if fit is None or each.repeat == fit.repeat]
        if fit and fit in fits:
            others = [each for each in fits if each is not fit and not self.by_site]
            return others or list(filter(None, [fit.validation]))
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
    predicted = scheme.indices(table["prediction"]) if "prediction" in table else probabilities.argmax(axis=1)
    groups = numbering(table["group"])
    cases = Predictions(
        labels=scheme.indices(table["label"]),
        probabilities=probabilities,
        predicted=predicted,
        images=numbering(table["path"]) if "path" in table else np.arange(len(table)),
        groups=groups,
        blocks=numbering(table["block"]) if "block" in table else groups,
        positive=scheme.positive_index,
        grades=scheme.grade_indices,
    )
    keys = [table.get(name, pd.Series(1, table.index)) for name in ("repeat", "fold")]
    return [
        replace(cases.take(rows[np.argsort(cases.images[rows])]), repeat=int(repeat), fold=int(fold))
        for (repeat, fold), rows in sorted(table.groupby(keys).indices.items())
    ]


class StudyFits:
    """A study folder's predictions, read as each arm's fits."""

    def __init__(
        self, folder: StudyFolder, scheme: ClassScheme | None = None, numbering: Numbering | None = None
    ) -> None:
        self.folder, self.scheme = folder, scheme or ClassScheme.of_study(folder.record)
        self._numbering = numbering or Numbering()
        self._unit = functools.cache(functools.partial(study_unit, folder))
        paths = self._numbering(folder.examples["path"])
        self._block_of = np.zeros(paths.max() + 1, np.int32)
        self._block_of[paths] = pd.factorize(folder.examples["block"])[0]

    def read(self, table: pd.DataFrame) -> list[Predictions]:
        fits = predictions_by_fit(table, self.scheme, self._numbering) if len(table) else []
        return [replace(fit, blocks=self._block_of[fit.images]) for fit in fits]

    def of_arm(self, arm: str, repeat: int | None = None) -> dict[Sets, ArmPredictions]:
        record, images, found = self.folder.record, self.folder.examples, {}
        held = self.folder.predictions(validation=True, arm=arm, repeat=repeat)
        for sets, table in by_sets(self.folder.predictions(arm=arm, repeat=repeat)):
            train_set, test_set = sets or ("", "")
            parts = self.read(held[held["train_set"] == train_set] if sets else held)
            validation = {(fit.repeat, fit.fold): fit for fit in parts}
            fits = [
                replace(fit, validation=validation.get((fit.repeat, fit.fold))) for fit in self.read(table)
            ]
            dataset = record.datasets[test_set]
            size = (images["dataset"] == test_set).sum() if sets else len(images)
            fixed = not fits or record.design == "given" or dataset.given_split or train_set != test_set
            share = 1.0 if fixed else mean_size(fits) / size
            grouped, unit = dataset.grouped_by is not None, self._unit(test_set)
            found[sets] = ArmPredictions(
                fits, share, record.folds, grouped=grouped, unit=unit, by_site=bool(record.sites)
            )
        return found
