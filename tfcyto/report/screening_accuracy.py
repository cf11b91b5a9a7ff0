"""How a work list compares with the slides' own labels."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from tfcyto.analysis.intervals import estimate_from_table
from tfcyto.config.metrics import METRICS
from tfcyto.report.table import Table
from tfcyto.spelling import spelling_key
from tfcyto.wording import count

SHOWN_METRICS = ("sensitivity", "specificity", "accuracy", "auc")


@dataclass(frozen=True)
class Accuracy:
    table: Table
    notes: list[str]


def slide_accuracy(worklist: pd.DataFrame, positive: pd.Series, patients: pd.Series) -> Accuracy:
    """`positive` is missing for a slide with no label. Intervals count a patient's slides as one."""
    unlabelled, no_score = positive.isna(), worklist["score"].isna()
    trained_on = worklist["trained_on"].astype(bool) & ~unlabelled
    unscored = no_score & ~unlabelled & ~trained_on
    used = ~(unlabelled | trained_on | unscored)
    slides = worklist[used]
    predictions = pd.DataFrame(
        {
            "path": slides["slide"],
            "group": patients[used].map(spelling_key),
            "label": np.where(positive[used].astype(bool), "yes", "no"),
            "prediction": slides["result"].map({"suspicious": "yes", "negative": "no"}).fillna(""),
            "p_no": 1 - slides["score"],
            "p_yes": slides["score"],
        }
    )
    found = {name: estimate_from_table(predictions, ["no", "yes"], "yes", name) for name in SHOWN_METRICS}
    shown = pd.DataFrame(
        [(METRICS[name], str(each), each.reason if used.any() else "") for name, each in found.items()],
        columns=["Metric", "Value (95% interval over patients)", "Note"],
    )
    exact = pd.DataFrame(
        [(name, each.value, each.low, each.high, len(slides)) for name, each in found.items()],
        columns=["metric", "value", "low", "high", "slides"],
    )
    positives = int(positive[used].sum())
    caption = f"Accuracy by slide, on {positives:,} positive and {len(slides) - positives:,} negative slides"
    left_out = {
        "that the model was trained on": trained_on,
        f"inadequate or failed, {int(positive[unscored].sum()):,} of them positive": unscored,
        "with no label": unlabelled,
    }
    notes = [
        f"Left out of these figures: {count(int(these.sum()), 'slide')} {why}."
        for why, these in left_out.items()
        if these.any()
    ]
    return Accuracy(Table("metrics", caption, shown, exact), notes)
