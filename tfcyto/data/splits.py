"""Stratified, grouped, repeated splits. Repeat r is the same however many repeats follow it.

scikit-learn's StratifiedGroupKFold shuffles only ties, and so gives unequal groups one partition for every
seed. Here groups are dealt at random within their stratum, and a deal is kept if it is balanced and new.
"""

import itertools
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from numpy.random import Generator

from tfcyto.errors import UserError
from tfcyto.wording import count, some_of

# A part is balanced when each class's images in it are within this share of what it should get.
TOLERANCE = 0.2
DRAWS = 60
DRAWS_WHEN_SCARCE = 1000

Column = Sequence[object] | np.ndarray  # a value for each image


@dataclass(frozen=True)
class Split:
    """Positions in the data set. Repeats and folds count from 1."""

    repeat: int
    fold: int
    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray


class Groups:
    """The data set as splitting sees it: images of each class in each group."""

    def __init__(self, labels: Column, groups: Column) -> None:
        label_of, self.classes = pd.factorize(np.asarray(labels), sort=True)
        self.group_of, names = pd.factorize(np.asarray(groups))
        self.counts = np.zeros((len(names), len(self.classes)), np.int64)
        np.add.at(self.counts, (self.group_of, label_of), 1)

    def images_in(self, chosen: np.ndarray) -> np.ndarray:
        return np.flatnonzero(chosen[self.group_of])

    def refuse(self, what: str, advice: str) -> UserError:
        lines = [
            f"  {name}: {count(int((images > 0).sum()), 'patient')}"
            for name, images in zip(self.classes, self.counts.T, strict=True)
        ]
        return UserError(
            f"{what} There {'is' if len(self.counts) == 1 else 'are'} {count(len(self.counts), 'patient')}:\n"
            + "\n".join(lines)
            + f"\nPatients who must stay together, because of copied images or data.group, count as one.\n{advice}"
        )

    def require_two_of_each_class(self) -> None:
        if ((self.counts > 0).sum(axis=0) < 2).any():
            raise self.refuse(
                "The data cannot be split: each class needs two patients, one to train on and one to test on.",
                "Add patients, or merge or leave out the rare class with data.classes.",
            )

    def split(self, repeat: int, fold: int, test: np.ndarray, validation: float, seed: int) -> Split:
        """Test on these groups, and take `validation` of the other images in whole groups, if that can be."""
        rng = np.random.default_rng([seed, repeat, fold, 1])
        held, draw = np.zeros(len(test), bool), partial(_draw_part, self.counts[~test], validation)
        if validation > 0 and (drawn := _best_draw(draw, rng, DRAWS)) is not None:
            held[~test] = drawn
        return Split(repeat, fold, self.images_in(~test & ~held), self.images_in(held), self.images_in(test))


def kfold_splits(
    labels: Column, groups: Column, *, folds: int, repeats: int, validation: float, seed: int
) -> list[Split]:
    """`validation` is a share of each fold's training part."""
    data = Groups(labels, groups)
    data.require_two_of_each_class()
    if len(data.counts) < folds:
        raise data.refuse(f"{folds} folds need at least {folds} patients.", "Lower split.folds.")
    partitions = _new_partitions(partial(_draw_folds, data.counts, folds), repeats, seed)
    splits = [
        data.split(repeat, fold + 1, fold_of == fold, validation, seed)
        for repeat, fold_of in enumerate(partitions, 1)
        for fold in range(folds)
    ]
    if not splits:
        raise data.refuse(
            f"The patients cannot be divided into {folds} folds so that every training part has every class.",
            "Change split.folds, or merge rare classes with data.classes.",
        )
    return splits


def holdout_splits(
    labels: Column, groups: Column, *, test: float, repeats: int, validation: float, seed: int
) -> list[Split]:
    """`test` and `validation` are shares of the whole, so 0.1 and 0.1 give 80:10:10."""
    data = Groups(labels, groups)
    data.require_two_of_each_class()
    parts = _new_partitions(partial(_draw_part, data.counts, test), repeats, seed)
    share = min(validation / (1 - test), 0.5)
    splits = [data.split(repeat, 1, part, share, seed) for repeat, part in enumerate(parts, 1)]
    if not splits:
        raise data.refuse(
            "The patients cannot be divided so that both the training part and the test part have every class.",
            "Use `tfcyto kfold`, or merge rare classes with data.classes.",
        )
    return splits


def site_splits(
    labels: Column,
    groups: Column,
    sites: Column,
    names: Sequence[str],
    *,
    repeats: int,
    validation: float,
    seed: int,
) -> list[Split]:
    """Fold n tests on the nth of `names`. A group that is tested is not trained on, even at another site."""
    labels, sites, splits = np.asarray(labels), np.asarray(sites), []
    group_of = pd.factorize(np.asarray(groups))[0]
    for fold, name in enumerate(names, 1):
        test = np.flatnonzero(sites == name)
        rest = np.flatnonzero(~np.isin(group_of, group_of[test]))
        if missing := sorted(set(labels) - set(labels[rest])):
            raise UserError(
                f"'{name}' cannot be held out, because no other patient is left to learn {some_of(map(repr, missing))} "
                "from. Each class must occur at two sites or more, in patients who share no id or image."
            )
        others = Groups(labels[rest], group_of[rest])
        for repeat in range(1, repeats + 1):
            own = others.split(repeat, fold, np.zeros(len(others.counts), bool), validation, seed)
            splits.append(Split(repeat, fold, rest[own.train], rest[own.validation], test))
    return sorted(splits, key=lambda split: split.repeat)


def distinct_partitions(splits: Sequence[Split]) -> int:
    """How many of the repeats test on their own division of the images."""
    tests: dict[int, set[bytes]] = {}
    for split in splits:
        tests.setdefault(split.repeat, set()).add(split.test.tobytes())
    return len({frozenset(parts) for parts in tests.values()})


Draw = tuple[float, np.ndarray] | None  # how unbalanced, and each group's part; None if it lacks a class
Drawer = Callable[[Generator], Draw]


def _new_partitions(draw: Drawer, repeats: int, seed: int) -> list[np.ndarray]:
    """A new partition for each repeat. When no new one can be found, the ones found are used again in turn."""
    found: dict[bytes, np.ndarray] = {}
    for repeat in range(1, repeats + 1):
        rng = np.random.default_rng([seed, repeat])
        part = _best_draw(draw, rng, DRAWS, found)
        if part is None and (part := _best_draw(draw, rng, DRAWS_WHEN_SCARCE, found)) is None:
            break
        found[part.tobytes()] = part
    return list(itertools.islice(itertools.cycle(found.values()), repeats))


def _best_draw(draw: Drawer, rng: Generator, draws: int, taken: Container[bytes] = ()) -> np.ndarray | None:
    """The first draw within the tolerance, or else the best balanced."""
    least, best = np.inf, None
    for _ in range(draws):
        drawn = draw(rng)
        if drawn is not None and drawn[0] < least and drawn[1].tobytes() not in taken:
            least, best = drawn
            if least <= TOLERANCE:
                break
    return best


def _strata(counts: np.ndarray) -> np.ndarray:
    """Each group's stratum is its rarest class, 0 being the class that fewest groups have."""
    present = counts > 0
    return present[:, np.argsort(present.sum(axis=0), kind="stable")].argmax(axis=1)


def _draw_folds(counts: np.ndarray, folds: int, rng: Generator) -> Draw:
    order = np.lexsort((rng.random(len(counts)), _strata(counts)))
    fold_of = np.empty(len(counts), np.int64)
    fold_of[order] = np.arange(len(counts)) % folds
    tested = np.stack([np.bincount(fold_of, images, folds) for images in counts.T], axis=1)
    total = counts.sum(axis=0)
    if (tested == total).any():
        return None
    # A class that a fold lacks leaves its AUC undefined, which is worse than any imbalance.
    imbalance = np.abs(tested * folds / total - 1).max() + folds * (tested == 0).sum()
    # Folds are numbered as they first appear, so that a renumbered partition does not pass for a new one.
    return float(imbalance), pd.factorize(fold_of)[0]


def _draw_part(counts: np.ndarray, share: float, rng: Generator) -> Draw:
    """Whole groups with about `share` of each class. Both they and the rest have every class."""
    total, strata = counts.sum(axis=0), _strata(counts)
    chosen = np.zeros(len(counts), bool)
    for stratum, label in enumerate(np.argsort((counts > 0).sum(axis=0), kind="stable")):
        members = rng.permutation(np.flatnonzero(strata == stratum))
        taken = int(share * len(members) + rng.random())
        chosen[members[: max(taken, int(not counts[chosen, label].any()))]] = True
    held = counts[chosen].sum(axis=0)
    if (held == 0).any() or (held == total).any() or held.sum() > max(0.5, 1.5 * share) * total.sum():
        return None
    return float(np.abs(held / (share * total) - 1).max()), chosen
