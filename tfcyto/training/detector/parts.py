"""Sharing fields between training, the choice of a threshold, and the test."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from tfcyto.analysis.intervals import LEAST_GROUPS
from tfcyto.errors import UserError

TRAIN, VALIDATION, TEST = "train", "validation", "test"
TEST_SHARE, VALIDATION_SHARE = 0.2, 0.15
MOST_TEST_SHARE = 0.4  # which may be held out so that there are enough groups for an interval
GROUPS_FOR_ALL_PARTS = 3


def assign_parts(groups: pd.Series, has_marks: pd.Series, seen: Collection[str], seed: int) -> pd.Series:
    """Each field's part. A group stays whole, unless there are too few groups to give every part one.

    Groups that the starting detector has `seen` are tested on only if there are no others.
    """
    random, parts = np.random.default_rng(seed), pd.Series(TRAIN, groups.index)
    names = _shuffled(np.unique(groups[has_marks]), random)
    fields = _shuffled(groups.index[has_marks], random)
    if len(fields) < GROUPS_FOR_ALL_PARTS:
        raise UserError(
            "The marks lie too close together to keep some apart for a test. Mark the nuclei in a larger "
            "area, or on more slides."
        )
    names.sort(key=lambda name: name in seen)
    if len(names) > 1:
        for_interval = LEAST_GROUPS if len(names) * MOST_TEST_SHARE >= LEAST_GROUPS else 1
        unseen = sum(name not in seen for name in names)
        tested = min(max(round(TEST_SHARE * len(names)), for_interval), unseen or len(names))
        parts[groups.isin(names[:tested])] = TEST
    else:
        parts[fields[: max(1, round(TEST_SHARE * len(fields)))]] = TEST
    if len(names) >= GROUPS_FOR_ALL_PARTS:
        parts[groups.isin(names[tested:][: max(1, round(VALIDATION_SHARE * len(names)))])] = VALIDATION
    else:
        rest = [field for field in fields if parts[field] == TRAIN]
        parts[rest[1:][: max(1, round(VALIDATION_SHARE * len(fields)))]] = VALIDATION
    return parts


def _shuffled(values: np.ndarray | pd.Index, random: np.random.Generator) -> list:
    return values[random.permutation(len(values))].tolist()
