"""Results on images that a model chose for labelling, and on labels that a review changed."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import precision_score

import tfcyto
from tests.studies import cohort, write_study
from tfcyto.config.schema import DataSettings
from tfcyto.data.draws import CHOSEN_CAUTION, REVIEWED_CAUTION, draws_of
from tfcyto.data.manifest import load_manifest


def chosen_cohort(abnormal_at_random):
    """Each normal patient has two images in the random sample, and so many abnormal patients have one."""
    images = cohort(patients=40, images=5)
    position, patient = images.index % 5, images.index // 5
    is_abnormal = images["label"] == "abnormal"
    at_random = np.where(is_abnormal, (position == 0) & (patient < 2 * abnormal_at_random), position < 2)
    return images.assign(
        how_drawn=np.where(at_random, "at random", "likely abnormal"),
        random_sample=np.where(at_random, "yes", ""),
    )


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return write_study(tmp_path_factory.mktemp("chosen"), {"a": 1.0}, chosen_cohort(16), repeats=1)


def test_no_table_passes_off_chosen_images_as_the_laboratory(study):
    found = tfcyto.compare(study).to_dict()
    assert "not for the laboratory" in found["verdict"][0]
    assert "A model chose 144 of the 200 images" in found["notes"][0]
    tables = {name: pd.DataFrame(rows) for name, rows in found["tables"].items()}
    for name, table in tables.items():
        assert name.startswith("random_sample") or set(table["caution"]) == {CHOSEN_CAUTION}
    for level in ("image", "group"):
        assert set(tables[f"clinical_by_{level}"]["metric"]) == {"auc", "sensitivity", "specificity"}


@pytest.mark.parametrize("source", ["", "predictions.csv"])
def test_the_random_sample_gives_the_fair_figures(study, source):
    tested = study.predictions()
    tested.to_csv(study.path / "predictions.csv", index=False)
    tables = tfcyto.compare(study.path / source).tables
    shares = tables["random_sample_shares"].set_index("class").loc["abnormal"]
    assert shares["low"] < shares["mean"] == pytest.approx(16 / 56)
    sample = tested[tested["path"].isin(study.images["path"][study.images["random_sample"] == "yes"])]
    ppv = precision_score(sample["label"], sample["prediction"], pos_label="abnormal")
    assert tables["random_sample"].set_index("metric")["mean"]["ppv"] == pytest.approx(ppv)


def test_a_small_random_sample_gives_only_the_shares(tmp_path):
    found = tfcyto.compare(write_study(tmp_path, {"a": 1.0}, chosen_cohort(3), repeats=1))
    assert {name for name in found.tables if "random" in name} == {"random_sample_shares"}
    assert "The random sample has 40 normal and 3 abnormal." in " ".join(found.notes())


def test_the_saved_tables_and_the_methods_say_so(study):
    files = tfcyto.write_report(study, images=False).with_suffix("")
    for name in ("main_results", "results", "cohort", "confusion", "calibration"):
        assert CHOSEN_CAUTION in (files / f"{name}.tex").read_text()
        assert CHOSEN_CAUTION in (files / f"{name}.csv").read_text()
    assert "Accuracy" not in (files / "main_results.tex").read_text()
    assert "Share" not in (files / "cohort.tex").read_text()
    assert "chosen for labelling" in (files / "thresholds.tex").read_text()
    assert CHOSEN_CAUTION not in (files / "random_sample.tex").read_text()
    assert "not a fair sample" in (files / "methods.txt").read_text()


def test_a_study_on_reviewed_labels_is_called_optimistic(tmp_path):
    images = cohort().assign(label_review=["changed"] * 3 + ["kept"] * 7 + [""] * 190)
    found = tfcyto.compare(write_study(tmp_path, {"a": 1.0, "b": 2.0}, images, repeats=1))
    assert "optimistic" in found.verdict()[0]
    assert "A blinded review changed 3 labels." in found.notes()[0]
    assert set(found.scores["caution"]) == {REVIEWED_CAUTION}
    assert "accuracy" in set(found.tables["clinical_by_image"]["metric"])


def test_labels_that_a_review_removed_count_too(tmp_path):
    rows = cohort(8, 2).rename(columns={"group": "patient"}).assign(label_review="")
    rows.loc[0, ["label", "label_review"]] = "", "Removed"
    rows.to_csv(tmp_path / "reviewed.csv", index=False)
    manifest = load_manifest(DataSettings(path=str(tmp_path / "reviewed.csv")))
    assert "A blinded review removed 1 label." in manifest.notes[-1]


def test_fair_data_gets_no_caution():
    rows = chosen_cohort(16)
    assert draws_of(rows.rename(columns={"how_drawn": "How drawn"})).chosen == 144
    assert not draws_of(rows, "patient_label").caution
    assert not draws_of(rows.assign(random_sample="yes")).caution
    assert not draws_of(rows.assign(how_drawn="venous", label_review="kept")).caution
