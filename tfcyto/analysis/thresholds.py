"""A decision threshold that reaches a target sensitivity on new patients, on average.

The threshold that just reaches the target on the patients at hand falls short on new ones. So, as in
conformal risk control, one more patient is imagined, all of whose images are missed.
"""

import math

import numpy as np
import pandas as pd

from tfcyto.errors import UserError, count
from tfcyto.folder.study_folder import StudyFolder

ROUNDING = 1e-9


def positives_needed(target: float) -> int:
    """With fewer, even a threshold that misses none of them is expected to fall short of the target."""
    return max(2, math.ceil(target / (1 - target) - ROUNDING))


def require_enough_positives(positive_groups: int, target: float, where: str) -> None:
    """`where` names the patients that would set the threshold: 'the validation part of repeat 1, fold 2'."""
    if positive_groups < (needed := positives_needed(target)):
        raise UserError(
            f"train.target_sensitivity: {target:g} needs at least {needed} positive patients to set a "
            f"threshold on, and {where} has {count(positive_groups, 'positive patient')}. "
            "Raise split.validation, lower the target, or leave it unset."
        )


def threshold_for_sensitivity(
    scores: np.ndarray, is_positive: np.ndarray, groups: np.ndarray, target: float
) -> float:
    """The highest threshold (positive from there up) that reaches `target` both by image and by patient."""
    is_positive = np.asarray(is_positive, bool)
    scores = np.asarray(scores, float)[is_positive]
    patient, names = pd.factorize(np.asarray(groups)[is_positive])
    require_enough_positives(len(names), target, "the data")
    order = np.argsort(scores)
    weights = 1 / np.bincount(patient)[patient[order]]
    patients_missed = (np.cumsum(weights) - weights + 1) / (len(names) + 1)
    images_missed = np.arange(len(scores)) / len(scores)
    allowed = np.maximum(patients_missed, images_missed) <= 1 - target + ROUNDING
    return float(scores[order][allowed][-1])


def deployed_threshold(folder: StudyFolder, arm: str, train_set: str = "") -> float | None:
    """From every out-of-fold prediction of the arm. None if it has no target, or no prediction yet.

    In an external study these are the held-out images of `train_set`, or of every training set.
    """
    target, positive = folder.record.arms[arm].train.target_sensitivity, folder.record.positive
    if target is None or positive is None:
        return None
    table = folder.predictions(arm=arm)
    if "train_set" in table:
        table = table[
            (table["train_set"] == table["test_set"]) & table["train_set"].eq(train_set or table["train_set"])
        ]
    if table.empty:
        return None
    is_positive = (table["label"] == positive).to_numpy()
    require_enough_positives(table["group"][is_positive].nunique(), target, f"what {folder.path} has tested")
    return threshold_for_sensitivity(
        table[f"p_{positive}"].to_numpy(), is_positive, table["group"].to_numpy(), target
    )
