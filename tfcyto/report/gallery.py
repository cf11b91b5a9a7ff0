"""The report's pictures: the answers that models were surest of, wrong and right, with Grad-CAM overlays."""

import cv2
import numpy as np
import pandas as pd

from tfcyto.analysis.metrics import class_indices
from tfcyto.data.images import read_image
from tfcyto.data.overlay import is_empty, overlay
from tfcyto.errors import UserError, count
from tfcyto.folder.study_folder import StudyFolder
from tfcyto.report.page import Gallery, Picture, Section, image_uri
from tfcyto.report.table import Table

MOST_ARMS = 2
WRONG, RIGHT = 8, 4
PICTURE_PIXELS = 224


def choose_examples(folder: StudyFolder) -> pd.DataFrame:
    """Rows of predictions.csv from repeat 1, with `confidence` and `right`. No arm has a path twice.

    The arms are the baseline and the best on validation, so the choice owes nothing to test scores.
    """
    tables = []
    for arm in _shown_arms(folder):
        table = folder.predictions(arm=arm, repeat=1)
        chances = table[[f"p_{name}" for name in folder.record.classes]].to_numpy(float)
        called = class_indices(table["prediction"], folder.record.classes)
        table = table.assign(
            confidence=chances[np.arange(len(table)), called], right=table["label"] == table["prediction"]
        )
        table = table.sort_values(["confidence", "path"], ascending=[False, True]).drop_duplicates("path")
        tables += [_varied(table[~table["right"]], WRONG), _varied(table[table["right"]], RIGHT)]
    columns = [*folder.prediction_columns, "confidence", "right"]
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=columns)


def _shown_arms(folder: StudyFolder) -> list[str]:
    fits = folder.fits().query("repeat == 1 and status == 'done'")
    scores = fits["validation_accuracy"].astype(float).groupby(fits["arm"], sort=False).mean()
    ranked = list(scores.sort_values(ascending=False, kind="stable").index)
    ranked.sort(key=lambda arm: arm != folder.record.settings.compare.baseline)
    return [arm for arm in folder.record.arms if arm in ranked[:MOST_ARMS]]


def _varied(ranked: pd.DataFrame, most: int) -> pd.DataFrame:
    """The top rows, taking the classes in turn, and a patient's second image only after others' first."""
    ranked = ranked.iloc[np.argsort(ranked.groupby("group").cumcount().to_numpy(), kind="stable")]
    return ranked.iloc[np.argsort(ranked.groupby("label").cumcount().to_numpy(), kind="stable")[:most]]


def gallery_section(folder: StudyFolder) -> Section | None:
    examples, maps = choose_examples(folder), folder.gallery_maps()
    if examples.empty:
        return None
    blocks: list[object] = []
    if maps:
        blocks.append(
            "Beside each image is its Grad-CAM map, from the model that was tested on it: the redder a place, the "
            "more it raised the predicted class. A map shows where a model looked, not why."
        )
    lost = 0
    for (arm, right), rows in examples.groupby(["arm", "right"], sort=False):
        pictures = []
        for row, file in zip(rows.to_dict("records"), folder.image_files(rows["path"]), strict=True):
            try:
                pictures.append(_picture(row, read_image(file), maps.get((arm, row["path"]))))
            except UserError:
                lost += 1
        if pictures:
            blocks.append(
                Gallery(
                    f"{arm}: {'right answers' if right else 'errors'} that it was surest of, in repeat 1.",
                    pictures,
                )
            )
    blocks += [
        f"{arm} made no error in repeat 1." for arm, right in examples.groupby("arm")["right"] if right.all()
    ]
    if lost:
        blocks.append(f"{count(lost, 'picture')} could not be read where the study last found them.")
    listed = examples[["arm", "fold", "path", "group", "label", "prediction", "confidence"]]
    return Section(
        "Errors and right answers",
        [*blocks, Table("examples", "These examples as a table.", listed, folded=True)],
    )


def _picture(row: dict, pixels: np.ndarray, heat: np.ndarray | None) -> Picture:
    height, width = (
        (np.array(pixels.shape[:2]) * PICTURE_PIXELS / max(pixels.shape[:2])).round().clip(1).astype(int)
    )
    pixels = cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA)
    lines = [f"True: {row['label']}. Predicted: {row['prediction']} ({row['confidence']:.3f})", row["path"]]
    if row.get("train_set"):
        lines.append(f"Trained on {row['train_set']}")
    shown = [pixels]
    if heat is not None and not is_empty(heat):
        shown.append(overlay(pixels, heat))
    elif heat is not None:
        lines.append("Its Grad-CAM map is empty.")
    return Picture([image_uri(each) for each in shown], lines)
