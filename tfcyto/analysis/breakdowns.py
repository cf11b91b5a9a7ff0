"""Results broken down: by the values of a manifest column, and by training and test set."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tfcyto.analysis.comparison import Evaluation
from tfcyto.analysis.cross_fitting import GROUP, IMAGE
from tfcyto.analysis.intervals import Estimate, estimate, unpaired_difference
from tfcyto.analysis.predictions import ArmPredictions, mean_size
from tfcyto.analysis.sources import Results
from tfcyto.config.metrics import LOWER_IS_BETTER
from tfcyto.data.grades import known_order
from tfcyto.data.labels import natural_order
from tfcyto.errors import UserError
from tfcyto.folder.study_folder import StudyFolder
from tfcyto.spelling import unify_spellings

MOST_SUBGROUPS = 50
NOT_GIVEN = "(not given)"


def subgroups(evaluation: Evaluation, column: str) -> dict[tuple, ArmPredictions]:
    """By value, arm and size. A patient is in every subgroup that one of their images is in.

    The size is the number of images or, in a bag study, of the cases that are scored.
    """
    values = unify_spellings(evaluation.results.columns[column].fillna("")).replace("", NOT_GIVEN)
    if values.nunique() > MOST_SUBGROUPS:
        raise UserError(
            f"--by: the column '{column}' has {values.nunique():,} different values, and the limit is "
            f"{MOST_SUBGROUPS}. Add a column that puts them into a few ranges, such as age groups."
        )
    names = known_order(list(values.unique())) or sorted(values.unique(), key=natural_order)
    value_of = np.zeros(values.index.max() + 1, int)
    value_of[values.index] = pd.Index(names).get_indexer(values)

    found, has_bags = {}, any(unit.is_bag for unit in evaluation.results.units)
    for index, value in enumerate(names):
        for name, arm in evaluation.cross_fitted.items():
            rows = arm.predictions if evaluation.level == GROUP else arm.at(IMAGE)
            if (part := _only(rows, "images", value_of == index)).fits:
                size = _distinct(part, "images")
                if evaluation.level == GROUP:
                    groups = np.concatenate([fit.groups for fit in part.fits])
                    chosen = np.bincount(groups, minlength=len(evaluation.results.numbering.number_of)) > 0
                    part = _only(evaluation.arms[name], "groups", chosen)
                    size = _distinct(part, "groups") if has_bags else size
                found[value, name, size] = part
    return found


def _distinct(arm: ArmPredictions, numbers: str) -> int:
    return len(set().union(*(np.unique(getattr(fit, numbers)).tolist() for fit in arm.fits)))


def _only(arm: ArmPredictions, numbers: str, chosen: np.ndarray) -> ArmPredictions:
    return arm.map(lambda fit: fit.take(chosen[getattr(fit, numbers)]))


@dataclass(frozen=True)
class Cell:
    """One arm, trained on one data set and tested on one: its own held-out part, or the whole of another."""

    arm: str
    train_set: str
    test_set: str
    score: Estimate
    drop: Estimate | None  # how much worse than on its own held-out part; None for that part itself
    precision: dict[str, Estimate]
    recall: dict[str, Estimate]
    tested: int  # images or patients, in one run
    shared: int  # images left out of the test


def matrix_cells(folder: StudyFolder, results: Results) -> Iterator[Cell]:
    """On the metric and level that the study chose. Fits that have not ended leave their cells undefined."""
    record, shared = folder.record, _shared_images(folder)
    metric, level = record.settings.compare.metric, results.planned_level

    def tested(arm: str, *sets: str) -> ArmPredictions:
        return results.arms[sets][arm].at(level) if sets in results.arms else ArmPredictions([])

    for arm, train_set, test_set in itertools.product(results.factors, record.train_sets, record.datasets):
        own, here = tested(arm, train_set, train_set), tested(arm, train_set, test_set)
        worse, better = (own, here) if metric in LOWER_IS_BETTER else (here, own)
        alone = {name: here.one_against_rest(index) for index, name in enumerate(record.classes)}
        yield Cell(
            arm,
            train_set,
            test_set,
            score=estimate(here, metric),
            drop=None if test_set == train_set else unpaired_difference(worse, better, metric),
            precision={name: estimate(each, "ppv") for name, each in alone.items()},
            recall={name: estimate(each, "sensitivity") for name, each in alone.items()},
            tested=round(mean_size(here.fits)),
            shared=shared.get((train_set, test_set), 0),
        )


def _shared_images(folder: StudyFolder) -> dict[tuple[str, str], int]:
    """By training and test set: how many images were left out of the test."""
    splits = folder.splits()
    shared = splits[splits["role"] == "shared"].drop_duplicates(["train_set", "path"])
    test_sets = shared["path"].map(folder.examples.set_index("path")["dataset"])
    return shared.groupby(["train_set", test_sets]).size().to_dict()
