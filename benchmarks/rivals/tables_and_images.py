"""What a user would run to check images, compare models, draw results and hand images to raters.

tables_and_images.py audit FOLDER
tables_and_images.py compare PREDICTIONS.csv
tables_and_images.py report PREDICTIONS.csv OUT
tables_and_images.py label LABELS.csv OUT
"""

import itertools
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd

RESAMPLES = 1000


def audit(folder: Path) -> None:
    """CleanVision looks for copies and odd images. It knows nothing of patients or shortcuts."""
    from cleanvision import Imagelab

    images = Imagelab(data_path=str(folder))
    images.find_issues()
    print(images.issue_summary)


def compare(predictions: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Each arm's AUC, and each pair's difference, with a bootstrap over patients."""
    from sklearn.metrics import classification_report, roc_auc_score

    table = pd.read_csv(predictions)
    for arm, rows in table.groupby("arm"):
        print(arm, classification_report(rows["label"], rows["prediction"]))
    scores = table.pivot_table("p_abnormal", ["group", "path", "label"], "arm")
    truth = scores.index.get_level_values("label") == "abnormal"
    patient, patients = pd.factorize(scores.index.get_level_values("group"))
    draws = np.random.default_rng(0).multinomial(
        len(patients), [1 / len(patients)] * len(patients), RESAMPLES
    )
    aucs = pd.DataFrame(
        {
            arm: [roc_auc_score(truth, scores[arm], sample_weight=draw[patient]) for draw in draws]
            for arm in scores
        }
    )
    for one, other in itertools.combinations(scores, 2):
        aucs[f"{one} - {other}"] = aucs[one] - aucs[other]
    print(intervals := aucs.quantile([0.025, 0.5, 0.975]).T)
    return table, intervals


def report(predictions: Path, out: Path) -> None:
    from matplotlib.figure import Figure
    from sklearn.calibration import CalibrationDisplay
    from sklearn.metrics import ConfusionMatrixDisplay, PrecisionRecallDisplay, RocCurveDisplay

    table, intervals = compare(predictions)
    out.mkdir()
    figures = {}
    for display in (RocCurveDisplay, PrecisionRecallDisplay, CalibrationDisplay):
        axes = figures.setdefault(display.__name__, Figure()).subplots()
        for arm, rows in table.groupby("arm"):
            display.from_predictions(rows["label"] == "abnormal", rows["p_abnormal"], name=arm, ax=axes)
    for arm, rows in table.groupby("arm"):
        axes = figures.setdefault(arm, Figure()).subplots()
        ConfusionMatrixDisplay.from_predictions(rows["label"], rows["prediction"], ax=axes)
    for name, figure in figures.items():
        figure.savefig(out / f"{name}.png", dpi=300)
        figure.savefig(out / f"{name}.pdf")
    pictures = "".join(f'<img src="{name}.png">' for name in figures)
    (out / "report.html").write_text(intervals.to_html() + pictures)


def label(labels: Path, out: Path) -> None:
    """Copies under shuffled numbers, with an empty sheet. The copies keep their metadata."""
    table = pd.read_csv(labels)
    for seed, rater in enumerate("AB"):
        (out / rater).mkdir(parents=True)
        key = table.sample(frac=1, random_state=seed).reset_index(drop=True)
        for number, path in enumerate(key["path"]):
            shutil.copyfile(labels.parent / path, out / rater / f"{number}{Path(path).suffix}")
        key.to_csv(out / f"key-{rater}.csv")
        key[[]].assign(answer="").to_csv(out / rater / "answers.csv")


if __name__ == "__main__":
    {"audit": audit, "compare": compare, "report": report, "label": label}[sys.argv[1]](
        *map(Path, sys.argv[2:])
    )
