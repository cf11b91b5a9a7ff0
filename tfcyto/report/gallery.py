"""The report's pictures: the answers that models were surest of, wrong and right, with Grad-CAM overlays."""

import numpy as np
import pandas as pd

from tfcyto.analysis.metrics import class_indices
from tfcyto.folder.study_folder import StudyFolder

MOST_ARMS = 2
WRONG, RIGHT = 8, 4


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
