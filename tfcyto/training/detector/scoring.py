"""How well a detector finds the marked nuclei, and the threshold that suits it."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from tfcyto.analysis.intervals import ALPHA, LEAST_GROUPS, Estimate, wilson_interval
from tfcyto.ingest.nuclei.detector import Detector
from tfcyto.ingest.nuclei.matching import MATCH_MICRONS, match_points
from tfcyto.training.detector.fields import Field

HIT, MISS, FALSE_FIND = "hit", "miss", "false find"
THRESHOLDS = np.arange(10, 91, 2) / 100
# A missed cell is lost, while a false find is only one more crop to classify. So this much F1 is given for recall.
F1_FOR_RECALL = 0.005
MOST_LABELS = 12  # that get a recall of their own


def outcomes(detector: Detector, fields: Sequence[Field]) -> pd.DataFrame:
    """A row for each marked nucleus and each false find: `field`, `x`, `y`, `label` and `outcome`."""
    tables = []
    for number, field in enumerate(fields):
        found = detector.find(field.pixels)[:, :2]
        is_hit, is_false = _judge(field, found, detector.mpp)
        marks = pd.DataFrame(field.points, columns=["x", "y"])
        marks = marks.assign(label=field.labels, outcome=np.where(is_hit, HIT, MISS))[
            field.holds(field.points)
        ]
        false = pd.DataFrame(found[is_false], columns=["x", "y"]).assign(label="", outcome=FALSE_FIND)
        tables += [marks.assign(field=number), false.assign(field=number)]
    return pd.concat(tables, ignore_index=True)


def choose_threshold(detector: Detector, fields: Sequence[Field]) -> float:
    """The lowest threshold whose F1 is nearly the best."""
    hits, errors = np.zeros((2, len(THRESHOLDS)))
    for field in fields:
        found, is_own = detector.find(field.pixels, THRESHOLDS[0]), field.holds(field.points)
        for index, threshold in enumerate(THRESHOLDS):
            is_hit, is_false = _judge(field, found[found[:, 2] >= threshold, :2], detector.mpp)
            hits[index] += np.sum(is_hit & is_own)
            errors[index] += np.sum(~is_hit & is_own) + is_false.sum()
    f1 = 2 * hits / np.maximum(2 * hits + errors, 1)
    return float(THRESHOLDS[np.argmax(f1 >= f1.max() - F1_FOR_RECALL)])


def estimates(judged: pd.DataFrame, groups: Sequence[str]) -> dict[str, Estimate]:
    """By the measure's name. `groups` has the patient or slide of each field."""
    group = np.asarray(groups)[judged["field"]]
    hit, miss, false = ((judged["outcome"] == each).astype(int) for each in (HIT, MISS, FALSE_FIND))
    ratios = {
        "precision": (hit, hit + false),
        "recall": (hit, hit + miss),
        "F1": (2 * hit, 2 * hit + miss + false),
    }
    labels = judged["label"][false == 0].value_counts().index
    for label in sorted(filter(None, labels[:MOST_LABELS])) if len(labels) > 1 else ():
        has_label = judged["label"] == label
        ratios[f"recall of {label}"] = (hit * has_label, (hit + miss) * has_label)
    return {
        name: ratio_estimate(*(each.groupby(group).sum().to_numpy() for each in ratio))
        for name, ratio in ratios.items()
    }


def ratio_estimate(parts: np.ndarray, wholes: np.ndarray) -> Estimate:
    """A pooled share, from its two counts in each group, with a 95% interval for new groups.

    It is Wilson's interval, for the number of nuclei that would give the variance of a jackknife over groups.
    """
    parts, wholes = parts[wholes > 0], wholes[wholes > 0]
    if not (groups := len(wholes)):
        return Estimate()
    share = float(parts.sum() / wholes.sum())
    if groups < LEAST_GROUPS:
        return Estimate(share, groups=groups)
    variance = (groups - 1) * np.var((parts.sum() - parts) / (wholes.sum() - wholes))
    # Where all groups are perfect, the next could still fail as a whole.
    trials = (
        wholes.sum() / max(1, variance * wholes.sum() / (share * (1 - share))) if 0 < share < 1 else groups
    )
    low, high = wilson_interval(share, stdtrit(groups - 1, 1 - ALPHA / 2) ** 2 / trials)
    return Estimate(share, low, high, groups=groups)


def _judge(field: Field, found: np.ndarray, mpp: float) -> tuple[np.ndarray, np.ndarray]:
    """Whether each of the field's points was found, and whether each find is a false one in the marked part."""
    matched, hit = match_points(found, field.points, MATCH_MICRONS / mpp)
    is_unmatched = ~np.isin(np.arange(len(found)), matched)
    return np.isin(np.arange(len(field.points)), hit), is_unmatched & field.holds(found)
