"""Studies from Python: dicts and DataFrames go in, and results come out."""

from pathlib import Path

import pandas as pd
import pytest

import tfcyto
from tfcyto.errors import UserError

STUDY = {
    "data": {"image_size": 32},
    "model": {"name": "tiny"},
    "train": {"epochs": 2, "learning_rate": 3e-3, "patience": None},
    "split": {"folds": 2, "repeats": 1},
}


@pytest.fixture
def cells(own_config, monkeypatch):
    monkeypatch.chdir(own_config.parent / "cells")
    return pd.read_csv("manifest.csv")


@pytest.mark.filterwarnings("ignore::tfcyto.TfcytoWarning")
def test_a_dict_and_a_dataframe_run_resume_and_show(cells, no_report, capfd):
    cells["label"] = cells["label"].replace("normal", "<i>NA")
    asked = {"data": cells, "out": Path("../out"), "overrides": {"data.positive": "abnormal"}}
    result, events = tfcyto.kfold(STUDY, **asked), []
    assert capfd.readouterr() == ("", "")
    assert sorted(result.predictions["path"]) == sorted(cells["path"])
    assert len(result.patients) == 16 and result.metrics["auc"].dtype == float and len(result.models) == 2
    assert "AUC" in result.verdict and "AUC" in repr(result) and "<table" in result._repr_html_()
    assert tfcyto.compare(result).verdict() == result.comparison.verdict()
    assert "DataFrame.csv" not in Path("../out/study.yaml").read_text()
    with pytest.raises(UserError, match="needs a study of bags"):
        _ = result.evidence

    again = tfcyto.kfold(STUDY, **asked, progress=events.append)
    assert again.fits == result.fits
    assert "2 of 2 fits had already ended." in [event.text for event in events]
    assert "<i>" not in tfcyto.dry_run("kfold", STUDY, **asked)._repr_html_()


def test_a_dry_run_says_how_it_understood_the_data(cells):
    cells.loc[0, "label"] = None
    written = tfcyto.write_study_file(cells, "../written.yaml")
    planned = tfcyto.dry_run("kfold", written, data=cells)
    assert planned.notes[0] == (
        "127 images from 16 patients (identified by 'patient'). Images by class: abnormal 48 (the positive class), "
        "normal 79."
    )
    assert "Files are left out for these reasons: no label (1)." in planned.notes
    assert "excluded.csv" not in planned._repr_html_() and not Path("runs").exists()
    assert planned.parts_title == "Images (patients) in the first repeat" and len(planned.parts) == 12


def test_data_sets_may_be_dataframes(cells):
    datasets = {"a": {"path": cells[:96]}, "b": {"path": cells[96:], "test_only": True}}
    record = tfcyto.dry_run("external", STUDY | {"datasets": datasets}).plan.record
    assert record.datasets["b"].root == str(Path.cwd()) and "DataFrame.csv" not in record.model_dump_json()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tfcyto.kfold({"train": {"epoch": 3}}), "Did you mean 'epochs'"),
        (lambda: tfcyto.kfold(data=".", workers=0), "workers must be a whole number"),
        (lambda: tfcyto.dry_run("quick.yaml"), "The choices are: kfold, train, external"),
        (lambda: tfcyto.kfold(data=".", overrides={"model.pooling": "topk"}), "model.pooling applies only"),
        (lambda: tfcyto.kfold({"grid": {"train.bag_size": [4, 8]}}, data="."), "train.bag_size applies only"),
    ],
)
def test_mistakes_raise_a_user_error(call, message):
    with pytest.raises(UserError, match=message):
        call()
