"""Printing how well raters agree."""

import pandas as pd

from tfcyto.analysis.intervals import LEAST_GROUPS, Estimate
from tfcyto.console import say, show_table

MEASURES = {"agreement": "equal answers", "kappa": "Cohen's kappa", "weighted_kappa": "weighted kappa"}


def show_agreement(agreement: pd.DataFrame, who_said_what: pd.DataFrame) -> None:
    if agreement.empty:
        return
    for (first, second), table in who_said_what.groupby(["rater_a", "rater_b"], sort=False):
        counts = table.drop(columns=["rater_a", "rater_b"])
        answers = counts["rater_a said"]
        title = f"Who said what: {first} in the rows, {second} in the columns"
        show_table(["", *answers], counts.itertuples(index=False), title)

    graded = agreement[agreement["grades"] != ""]
    measures = [name for name in MEASURES if name != "weighted_kappa" or len(graded)]
    rows = [
        [f"{pair['rater_a']}, {pair['rater_b']}", pair["classes"], pair["images"]]
        + [_with_interval(pair, name) for name in measures]
        for pair in agreement.to_dict("records")
    ]
    show_table(["raters", "classes", "images", *(MEASURES[name] for name in measures)], rows)
    for sentence in _methods(agreement, graded):
        say(sentence)
    say()


def _with_interval(pair: dict, measure: str) -> str:
    if measure == "weighted_kappa" and not pair["grades"]:
        return ""
    return str(Estimate(pair[measure], pair[f"{measure}_low"], pair[f"{measure}_high"]))


def _methods(agreement: pd.DataFrame, graded: pd.DataFrame) -> list[str]:
    unit = agreement["unit"].iloc[0]
    if unit == "path":
        sentences = [
            "The 95% intervals treat the images as independent, because the table names no patients or slides. "
            "They are too narrow if several images come from one patient."
        ]
    else:
        sentences = [f"The 95% intervals allow for images with the same '{unit}' being alike."]
    if agreement["units"].min() < LEAST_GROUPS:
        needed = "images" if unit == "path" else f"different values of '{unit}'"
        sentences.append(f"An interval needs at least {LEAST_GROUPS} {needed}.")
    sentences += [
        f"Weighted kappa has quadratic weights, for grades in this order: {order}. It leaves out other answers."
        for order in graded["grades"].unique()
    ]
    return sentences
