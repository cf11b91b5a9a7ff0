"""How an external study's models do on their own data set and on each other one."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from tfcyto.analysis.intervals import Estimate, estimate, unpaired_difference
from tfcyto.analysis.predictions import ArmPredictions, mean_size
from tfcyto.analysis.sources import Results
from tfcyto.config.metrics import LOWER_IS_BETTER
from tfcyto.folder.study_folder import StudyFolder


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


def matrix_cells(folder: StudyFolder, results: Results, shared: dict[tuple[str, str], int]) -> Iterator[Cell]:
    """On the metric and level that the study chose. Fits that have not ended leave their cells undefined."""
    record = folder.record
    metric, level = record.settings.compare.metric, record.settings.compare.level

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


def shared_images(folder: StudyFolder) -> dict[tuple[str, str], int]:
    """By training and test set: how many images were left out of the test."""
    splits = folder.splits()
    shared = splits[splits["role"] == "shared"].drop_duplicates(["train_set", "path"])
    test_sets = shared["path"].map(folder.images.set_index("path")["dataset"])
    return shared.groupby(["train_set", test_sets]).size().to_dict()
