"""Scoring predictions against labels, but never on images or patients that the model was trained on."""

import numpy as np
import pandas as pd

from tfcyto import console
from tfcyto.analysis.evidence import Fit, Numbering, Tested, fits_of
from tfcyto.analysis.intervals import Estimate, estimate
from tfcyto.analysis.scoring import METRICS
from tfcyto.errors import UserError, count, some_of
from tfcyto.inference.inputs import Inputs
from tfcyto.inference.predictor import Predictor
from tfcyto.progress import warn

SCORING = ("all", "unseen", "none")
SHOWN = ("auc", "accuracy", "balanced_accuracy", "sensitivity", "specificity", "f1", "mcc")


def rows_to_score(table: pd.DataFrame, seen: np.ndarray, classes: list[str], score: str) -> np.ndarray:
    if score not in SCORING:
        raise UserError(f"score is '{score}'. Expected one of {some_of(SCORING)}.")
    if score == "none" or (table["given_label"] == "").all():
        return np.zeros(len(table), bool)
    scored = (table["label"] != "").to_numpy()
    if not scored.all():
        labels = table["given_label"][~scored].replace("", "no label").value_counts()
        warn(
            f"{count(int((~scored).sum()), 'image')} will not be scored, having a label or folder that is none of "
            f"the classes ({some_of(classes)}): {some_of(f'{name} ({n:,})' for name, n in labels.items())}."
        )
    if score == "all" and (leaked := scored & seen).any():
        raise UserError(
            f"The model was trained on {leaked.sum():,} of these {count(int(scored.sum()), 'labelled image')}, or "
            f"on their patients ({some_of(table['path'][leaked], 3)}). Scores that include them would be too "
            "good. Add one of:\n"
            "  --score unseen   predict every image, and score only the others\n"
            "  --score none     predict without scoring"
            + "\n  --new-patients   if equal ids here and in the study are different people"
            * bool((table["group"][leaked] != "").any())
        )
    # One image that the model knows gives its whole patient away.
    return scored & ~seen & ~table["group"].isin(set(table["group"][seen]) - {""}).to_numpy()


def score_predictions(
    predictor: Predictor, table: pd.DataFrame, groups: pd.DataFrame | None, inputs: Inputs, scored: np.ndarray
) -> tuple[pd.DataFrame, str]:
    """Of the very decisions in `table` and `groups`."""
    known, routes = inputs.table[scored], [inputs.routes[row] for row in np.flatnonzero(scored)]
    by_fold = all(route.held_out for route in routes) and len(predictor.sources) == 1
    by_fold = by_fold and len(set(routes)) > 1 and all(len(route.choices[0].members) == 1 for route in routes)
    # Without a patient an image stands alone, together with its exact copies.
    alone = "\0" + known["pixel_hash"].mask(known["pixel_hash"] == "", known["path"])
    images = table[scored].assign(
        group=known["group"].mask(known["group"] == "", alone),
        fold=pd.factorize(pd.Series(routes))[0] * by_fold,
    )
    levels = {"image": images}
    if groups is not None and "label" in groups and len(patients := groups[groups["label"] != ""]):
        levels["group"] = patients.assign(fold=patients["group"].map(images.groupby("group")["fold"].first()))
    scores = []
    for level, rows in levels.items():
        fits = _fits(predictor, rows)
        for metric in METRICS:
            found = estimate(Tested(fits), metric) if not by_fold and metric in SHOWN else Estimate()
            value = pd.Series([fit.score(metric) for fit in fits]).mean()
            scores.append([level, metric, value, found.low, found.high, len(rows)])
    if by_fold:
        remark = "Each figure is the mean over folds, as in the study's report, which has the intervals."
    elif "group" in levels:
        remark = "In brackets: the 95% interval over patients."
    else:
        remark = (
            "In brackets: the 95% interval, if each image is from a different patient. If not, give --group."
        )
    return pd.DataFrame(scores, columns=["level", "metric", "value", "low", "high", "n"]), remark


def _fits(predictor: Predictor, rows: pd.DataFrame) -> list[Fit]:
    if "probability" in rows and rows["probability"].notna().all():
        chance = rows["probability"]
        rows = rows.assign(
            **{f"p_{c}": chance if c == predictor.positive else 1 - chance for c in predictor.classes}
        )
    return fits_of(rows, predictor.classes, predictor.positive, Numbering(), predictor.judge.grades)


def print_scores(scores: pd.DataFrame, remark: str) -> None:
    sizes = scores.groupby("level", sort=False)["n"].first()
    scores = scores.set_index(["level", "metric"])

    def cell(level: str, metric: str) -> str:
        value, low, high = scores.loc[(level, metric), ["value", "low", "high"]]
        return str(Estimate(value, low, high)).removesuffix(" (no interval)")

    header = ["Metric", *(f"By {level} ({size:,})" for level, size in sizes.items())]
    console.show_table(
        header, [[METRICS[name], *(cell(level, name) for level in sizes.index)] for name in SHOWN]
    )
    console.say(remark)
