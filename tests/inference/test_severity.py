"""One small external study on synthetic scans serves its matrix, its report and the severity curves."""

import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn import metrics

from tfcyto.analysis.external import external_matrix
from tfcyto.folder.study_folder import StudyFolder
from tfcyto.inference.predictor import load_predictor
from tfcyto.inference.severity import score_severity
from tfcyto.report.study import write_report
from tfcyto.synthetic.scans import write_scans

STUDY = """
datasets:
  north: {path: north/manifest.csv}
  south: {path: south/manifest.csv, test_only: true}
data: {image_size: 32}
model: {name: tiny, weights: none}
train: {epochs: 12, batch_size: 16, augment: none}
split: {repeats: 2, test: 0.3}
arms:
  quick: {train.learning_rate: 0.01}
  slow: {train.learning_rate: 0.003}
"""


@pytest.fixture(scope="module")
def root(tmp_path_factory, tfcyto):
    root = tmp_path_factory.mktemp("external")
    write_scans(root / "north", [30, 0, 10, 10, 10], slices=2)
    write_scans(root / "south", [15, 15], slices=2, seed=1)
    write_scans(root / "graded", [8] * 5, slices=2, seed=2)
    Image.open(root / "north/slices/P0001-1.png").rotate(90).save(root / "south/slices/P0003-1.png")
    (root / "study.yaml").write_text(STUDY)
    printed = tfcyto("external", "--config", root / "study.yaml", "--out", root / "study").stdout
    (root / "printed.txt").write_text(printed, "utf-8")
    return root


def severity(tfcyto, root, out, *options, data="graded/manifest.csv", status=0):
    given = ["--model", root / "study", "--data", root / data, "--strata", "stratum", "--out", out]
    return tfcyto("severity", *given, *options, status=status)


def test_the_matrix_is_scikit_learns_and_counts_shared_images(root):
    matrix, predictions = (
        external_matrix(StudyFolder(root / "study")),
        pd.read_csv(root / "study/predictions.csv"),
    )
    assert len(matrix.cells) == 4
    for cell in matrix.cells:
        runs = [
            run
            for _, run in predictions.query("arm == @cell.arm and test_set == @cell.test_set").groupby(
                "repeat"
            )
        ]
        aucs = [metrics.roc_auc_score(run["label"], run["p_positive"]) for run in runs]
        assert cell.score.low <= cell.score.value == pytest.approx(np.mean(aucs))
        for name in ("negative", "positive"):
            for found, score in (
                (cell.precision, metrics.precision_score),
                (cell.recall, metrics.recall_score),
            ):
                scores = [
                    score(r["label"], r["prediction"], pos_label=name, zero_division=np.nan) for r in runs
                ]
                assert found[name].value == pytest.approx(pd.Series(scores).mean(), nan_ok=True)
    internal, external = matrix.cells[:2]
    assert external.drop.value == pytest.approx(internal.score.value - external.score.value)
    assert (internal.drop, external.shared, external.tested) == (None, 2, 58)
    printed = (root / "printed.txt").read_text("utf-8")
    assert str(external.score) in printed and "2 images of south left out" in printed


def test_the_report_shows_the_matrix_and_the_audit(root, tmp_path):
    page = (root / "study/report.html").read_text("utf-8")
    assert "Across data sets" in page and "between data sets" in page and "P0003-1.png" in page
    assert (root / "study/report/external_matrix.pdf").is_file()
    bare = write_report(root / "study", images=False, out=tmp_path).read_text("utf-8")
    assert "Data audit" in bare and "P0003-1" not in bare and "image/jpeg" not in bare


def test_the_curve_rises_and_the_ensemble_takes_the_higher_probability(root, tfcyto, tmp_path):
    said = severity(
        tfcyto, root, tmp_path, "--minmax", "quick", "Slow", "--train-set", "north", "--new-patients"
    )
    trends, strata = pd.read_csv(tmp_path / "trend.csv"), pd.read_csv(tmp_path / "severity.csv")
    assert len(trends) == 3 and (trends["p"] < 0.01).all() and (trends["tau"] > 0.5).all()
    assert all(means.is_monotonic_increasing for _, means in strata.round(2).groupby("curve")["mean"])
    assert (strata["patients"] == 8).all() and "score is the mean" in said.stderr
    images = pd.read_csv(tmp_path / "images.csv").pivot(index="path", columns="curve", values="probability")
    quick, slow, ensemble = (images[name] for name in trends["curve"])
    assert np.allclose(ensemble, np.maximum(quick, slow))
    assert (tmp_path / "severity.png").is_file() and "rises" in (tmp_path / "severity.html").read_text(
        "utf-8"
    )


def test_a_reused_id_is_the_same_patient_as_in_predict(root, tfcyto, tmp_path):
    said = severity(tfcyto, root, tmp_path, "--arm", "quick", "--train-set", "north")
    splits = pd.read_csv(root / "study/splits.csv").query(
        "repeat == 1 and train_set == 'north' and role == 'train'"
    )
    trained = set(splits["group"].str.removeprefix("north/"))
    assert (
        trained & set(pd.read_csv(root / "graded/manifest.csv")["patient"])
        and "--new-patients" in said.stderr
    )
    assert not trained & set(pd.read_csv(tmp_path / "patients.csv")["group"])


def test_shuffled_strata_show_no_trend_and_trained_patients_are_left_out(root, tfcyto, tmp_path):
    table = pd.read_csv(root / "graded/manifest.csv")
    table["stratum"] = np.repeat(np.random.default_rng(0).permutation(table["stratum"][::2]), 2)
    trained = pd.read_csv(root / "study/splits.csv").query("repeat == 1 and role == 'train'")["path"].iloc[0]
    table.loc[0, "path"] = str(shutil.copy(root / trained, root / "graded/seen.png"))
    table.assign(patient="new " + table["patient"]).to_csv(root / "graded/shuffled.csv", index=False)
    said = severity(tfcyto, root, tmp_path, "--arm", "quick", data="graded/shuffled.csv")
    assert "no trend was found" in said.stdout
    assert len(pd.read_csv(tmp_path / "excluded.csv")) == 2
    assert len(pd.read_csv(tmp_path / "patients.csv")) == 39


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--train-set", "south"], "--train-set 'south' is not in"),
        (["--minmax", "quick", "quick"], "two different"),
        (["--minmax", "quick", "slw"], "no curve 'slw'"),
        (["--order", "CT-0,CT-9"], "stratum 'CT-9'"),
        (["--order", "CT-0"], "two or more strata"),
        (["--positive", "covid"], "not a class"),
    ],
)
def test_mistakes_are_named(root, tfcyto, tmp_path, options, message):
    assert message in severity(tfcyto, root, tmp_path / "out", *options, status=2).stderr
    assert not (tmp_path / "out").exists()


def test_from_python_rows_that_are_left_out_get_reasons_about_strata(root, monkeypatch):
    monkeypatch.chdir(root / "graded")
    table = pd.read_csv("manifest.csv")
    table.loc[0, "stratum"] = None
    predictor = load_predictor(root / "study", "quick", train_set="north")
    found = score_severity(predictor, table, "stratum", order=["CT-0", "CT-2", "CT-4"], same_patients=False)
    assert found.excluded["reason"].value_counts().to_dict() == {
        "stratum is not in --order": 32,
        "no stratum": 1,
    }
    assert found.page is None and "rises" in found._repr_html_() and "split" not in " ".join(found.notes)
