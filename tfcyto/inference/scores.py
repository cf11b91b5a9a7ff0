"""Scoring predictions against labels, but never on images or patients that the model was trained on."""

import numpy as np
import pandas as pd

from tfcyto.analysis.intervals import Estimate, estimate
from tfcyto.analysis.predictions import ArmPredictions, Predictions, predictions_by_fit
from tfcyto.analysis.scoring import mean_score
from tfcyto.config.metrics import METRICS
from tfcyto.data.draws import CAUTION, draws_of
from tfcyto.errors import UserError
from tfcyto.inference.predictor import Predictor
from tfcyto.progress import note, warn
from tfcyto.wording import count, some_of

SCORING = ("all", "unseen", "none")
SHOWN = ("auc", "accuracy", "balanced_accuracy", "sensitivity", "specificity", "f1", "mcc")


def or_their_patients(predictor: Predictor) -> str:
    return "" if predictor.noun == "patient" else ", or on their patients"


def rows_to_score(table: pd.DataFrame, predictor: Predictor, score: str) -> np.ndarray:
    """`table` has a row for each image, or for each bag."""
    classes, noun = predictor.classes, predictor.noun
    if score not in SCORING:
        raise UserError(f"`score` is '{score}', but it must be one of: {some_of(SCORING)}.")
    if score == "none" or (table["given_label"] == "").all():
        return np.zeros(len(table), bool)
    scored, seen = (table["label"] != "").to_numpy(), table["seen"].to_numpy()
    if not scored.all():
        labels = table["given_label"][~scored].replace("", "no label").value_counts()
        warn(
            f"{count(int((~scored).sum()), noun)} will not be scored, because the label or folder is not one of "
            f"the model's classes ({some_of(classes)}): {some_of(f'{name} ({n:,})' for name, n in labels.items())}."
        )
    if score == "all" and (leaked := scored & seen).any():
        raise UserError(
            f"The model was trained on {leaked.sum():,} of these {count(int(scored.sum()), f'labelled {noun}')}"
            f"{or_their_patients(predictor)} ({some_of(table['path'][leaked], 3)}). Metrics that include them "
            "would be too optimistic. Add one of these options:\n"
            f"  --score unseen   predict every {noun}, and score only the others\n"
            "  --score none     predict without scoring"
            + "\n  --new-patients   if equal ids here and in the study are different people"
            * bool((table["group"][leaked] != "").any())
        )
    # One image that the model knows gives its whole patient away.
    return scored & ~seen & ~table["group"].isin(set(table["group"][seen]) - {""}).to_numpy()


def score_predictions(
    predictor: Predictor, images: pd.DataFrame, groups: pd.DataFrame | None, inputs: pd.DataFrame
) -> tuple[pd.DataFrame | None, str]:
    """Of the very decisions in `images` and `groups`. Also says how to read the scores."""
    images, inputs = images[inputs["scored"]], inputs[inputs["scored"]]
    folds, selections = pd.factorize(inputs["selection"])
    by_fold = len(selections) > 1 and all(
        each.held_out and len(sum(each.members, ())) == 1 for each in selections
    )
    # Without a patient an image stands alone, together with its exact copies.
    group = inputs["group"].mask(inputs["group"] == "", "\0" + inputs["content"])
    images = images.assign(group=group, fold=folds * by_fold)
    own = "bag" if predictor.noun == "patient" else predictor.noun
    levels, owners = {own: images}, sorted(set(inputs["inherited"]) - {""})
    if groups is not None and "label" in groups and len(patients := groups[groups["label"] != ""]):
        levels["group"] = patients.assign(fold=patients["group"].map(images.groupby("group")["fold"].first()))
    if owners or (predictor.has_bags and "group" in levels and images["group"].is_unique):
        del levels[own]
    if owners:
        note(
            f"There are no metrics by image, because images have only the label of their {' or '.join(owners)}."
            + " For metrics by patient, name the column of patients with --group." * (not levels)
        )
    if not levels:
        return None, ""
    scores, draws = [], draws_of(inputs)
    for level, rows in levels.items():
        fits = _fits(predictor, rows)
        for metric in draws.fair_metrics(METRICS):
            found = estimate(ArmPredictions(fits), metric) if not by_fold and metric in SHOWN else Estimate()
            scores.append([level, metric, mean_score(fits, metric), found.low, found.high, len(rows)])
    if by_fold:
        remark = "Each value is the mean over the folds. The study's report has the confidence intervals."
    elif "group" in levels or predictor.has_bags:
        remark = "The brackets show 95% confidence intervals over patients."
    else:
        remark = (
            "The brackets show 95% confidence intervals, which assume that each image is from a different "
            "patient. If that is not so, name the column of patients with --group."
        )
    table = pd.DataFrame(scores, columns=["level", "metric", "value", "low", "high", "n"])
    if draws.caution:
        table[CAUTION], remark = draws.caution, " ".join([remark, *draws.facts()])
    return table, remark


def scores_as_text(scores: pd.DataFrame) -> pd.DataFrame:
    """The main metrics, with a column for each level."""
    columns, shown = {}, [name for name in SHOWN if name in set(scores["metric"])]
    for level, rows in scores.set_index("metric").groupby("level", sort=False):
        values = rows.loc[shown, ["value", "low", "high"]].to_numpy(float)
        heading = f"By {'patient' if level == 'group' else level} ({rows['n'].iloc[0]:,})"
        columns[heading] = [str(Estimate(*each)).removesuffix(" (no interval)") for each in values]
    return pd.DataFrame(columns, [METRICS[name] for name in shown]).rename_axis("Metric")


def _fits(predictor: Predictor, rows: pd.DataFrame) -> list[Predictions]:
    if "probability" in rows and rows["probability"].notna().all():
        chance = rows["probability"]
        rows = rows.assign(
            **{f"p_{c}": chance if c == predictor.positive else 1 - chance for c in predictor.classes}
        )
    return predictions_by_fit(rows, predictor.scheme)
