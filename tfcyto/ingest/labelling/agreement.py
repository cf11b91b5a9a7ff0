"""From several raters' answers to one label, and how well the raters agree."""

import itertools
from collections.abc import Mapping, Sequence

import pandas as pd
from sklearn.metrics import cohen_kappa_score

from tfcyto.ingest.labelling.packets import UNCLASSIFIABLE

DISAGREE = "raters disagree"


def settle(answers: Mapping[str, str], panel: Sequence[str], decider: str | None) -> tuple[str, str]:
    """One image's label and the reason for it. An empty answer is a missing one."""
    # A deciding rater who saw everything stays out of it, unless that would leave one rater alone.
    others = [rater for rater in panel if rater != decider]
    voters = others if len(others) >= 2 else panel
    given = {answers[rater] for rater in voters} - {""}
    if len(given) > 1:
        if not (decider and answers.get(decider)):
            return "", DISAGREE
        label, why = answers[decider], f"decided by {decider}"
    elif silent := [rater for rater in voters if not answers[rater]]:
        return "", f"no answer from {' and '.join(silent)}"
    else:
        label, why = given.pop(), "raters agree" if len(voters) > 1 else "one rater"
    return ("", UNCLASSIFIABLE) if label == UNCLASSIFIABLE else (label, why)


def agreement(answers: pd.DataFrame) -> pd.DataFrame:
    """For each pair of columns, over the images that both answered. Kappa is NaN if there was one answer."""
    rows = []
    for first, second in itertools.combinations(answers.columns, 2):
        both = answers.loc[(answers[first] != "") & (answers[second] != "")]
        a, b = both[first], both[second]
        kappa = cohen_kappa_score(a, b) if len({*a, *b}) > 1 else float("nan")
        rows.append((first, second, len(both), (a == b).mean(), kappa))
    return pd.DataFrame(rows, columns=["rater_a", "rater_b", "images", "agreement", "kappa"])
