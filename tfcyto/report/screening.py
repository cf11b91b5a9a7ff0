"""What screening writes at its end: the work list, its metrics, and a page for each slide."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from tfcyto.analysis.classes import ClassScheme
from tfcyto.analysis.intervals import estimate
from tfcyto.analysis.predictions import ArmPredictions, predictions_by_fit
from tfcyto.config.metrics import METRICS
from tfcyto.report.overlay import colour_bar
from tfcyto.report.page import Gallery, Picture, data_uri, image_uri, write_page
from tfcyto.report.screened_slide import HEAT_MAP, Method
from tfcyto.report.table import MISSING, Table, cell_text
from tfcyto.spelling import spelling_key
from tfcyto.tables import write_safe_csv
from tfcyto.wording import count

SUSPICIOUS, INADEQUATE, FAILED, NEGATIVE = "suspicious", "inadequate", "failed", "negative"
RANKED = "ranked"  # scored, with no threshold to judge it by
UNFAMILIAR = "unfamiliar"  # under the threshold, but too unlike the training data to be called negative
WORKLIST = "worklist.html"
SHOWN_METRICS = ("sensitivity", "specificity", "accuracy", "auc")
MAPS_SHOWN = 4  # of a slide's photographs
CAPTIONS = {
    "tile": "Each tile is shown beside its Grad-CAM map. x and y give its top left corner, in full-size pixels.",
    "cell": "The cell that was scored is in the middle of each picture. x and y give its centre, in full-size pixels.",
}


@dataclass(frozen=True)
class Accuracy:
    table: Table
    notes: list[str]


def slide_accuracy(worklist: pd.DataFrame, positive: pd.Series, patients: pd.Series) -> Accuracy:
    """`positive` is missing for a slide with no label. Intervals count a patient's slides as one."""
    unlabelled = positive.isna()
    trained_on = worklist["trained_on"].astype(bool) & ~unlabelled
    unscored = worklist["score"].isna() & ~unlabelled & ~trained_on
    used = ~(unlabelled | trained_on | unscored)
    slides = worklist[used]
    predictions = pd.DataFrame(
        {
            "path": slides["slide"],
            "group": patients[used].map(spelling_key),
            "label": np.where(positive[used].astype(bool), "yes", "no"),
            "prediction": slides["result"]
            .map({SUSPICIOUS: "yes", NEGATIVE: "no", UNFAMILIAR: "no"})
            .fillna(""),
            "p_no": 1 - slides["score"],
            "p_yes": slides["score"],
        }
    )
    tested = ArmPredictions(predictions_by_fit(predictions, ClassScheme(["no", "yes"], "yes")))
    found = {name: estimate(tested, name) for name in SHOWN_METRICS}
    shown = pd.DataFrame(
        [(METRICS[name], str(each), each.reason if used.any() else "") for name, each in found.items()],
        columns=["Metric", "Value (95% CI over patients)", "Note"],
    )
    exact = pd.DataFrame(
        [(name, each.value, each.low, each.high, len(slides)) for name, each in found.items()],
        columns=["metric", "value", "low", "high", "slides"],
    )
    positives = int(positive[used].sum())
    caption = f"Accuracy by slide, on {positives:,} positive and {len(slides) - positives:,} negative slides"
    left_out = {
        "that the model was trained on": trained_on,
        f"marked inadequate or failed, {int(positive[unscored].sum()):,} of them positive": unscored,
        "with no label": unlabelled,
    }
    notes = [
        f"These metrics leave out {count(int(these.sum()), 'slide')} {why}."
        for why, these in left_out.items()
        if these.any()
    ]
    if (unfamiliar := used & (worklist["result"] == UNFAMILIAR)).any():
        notes.append(
            f"These metrics count {count(int(unfamiliar.sum()), 'unfamiliar slide')} as called negative, because "
            f"the score is below the threshold. The label is positive for {int(positive[unfamiliar].sum()):,} of them."
        )
    return Accuracy(Table("metrics", caption, shown, exact), notes)


def write_worklist(
    out: Path,
    worklist: pd.DataFrame,
    *,
    accuracy: Accuracy | None,
    method: Method,
    rule: Sequence[str],
    caution: str,
    for_pages: Mapping[str, Path],
) -> Path:
    """The list, and a page for each slide. `for_pages` are the files that `SlideFiles.finish` wrote."""
    write_safe_csv(worklist.round(6), out / "worklist.csv")
    if accuracy:
        accuracy.table.save(out)
    slides = worklist.astype(object).map(cell_text).to_dict("records")
    shared = {"method": method, "rule": rule, "missing": MISSING, "colour_bar": image_uri(colour_bar())}
    for slide in (each for each in slides if each["folder"]):
        folder, shown = out / slide["folder"], json.loads(for_pages[slide["slide"]].read_bytes())
        heat_maps = {
            each["name"]: data_uri((folder / each["folder"] / HEAT_MAP).read_bytes(), "image/jpeg")
            for each in shown["maps"][:MAPS_SHOWN]
        }
        write_page(
            folder / "slide.html",
            "screened_slide.html",
            f"Slide {slide['slide']}",
            slide=slide,
            gallery=Gallery(CAPTIONS[method.noun], [Picture(**each) for each in shown["pictures"]]),
            heat_maps=heat_maps,
            photographs=[each for each in shown["maps"] if each["name"]],
            **shared,
        )
    return write_page(
        out / WORKLIST,
        "worklist.html",
        "Work list",
        slides=slides,
        accuracy=accuracy,
        caution=caution,
        **shared,
    )
