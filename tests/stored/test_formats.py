"""What released versions stored must go on opening. The examples are synthetic, and are never regenerated."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from tfcyto.analysis.compare import compare


@pytest.fixture(params=sorted(Path(__file__).parent.glob("format?")), ids=lambda path: path.name)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


def test_a_stored_model_gives_the_predictions_that_it_gave(stored, tfcyto):
    model, out = next(stored.rglob("model.keras")), stored / "again.csv"
    tfcyto("predict", "--model", model, stored / "cells/manifest.csv", "--out", out, "--score", "none")
    then = pd.read_csv(stored / "study/predictions.csv", index_col="path")
    now = pd.read_csv(out, index_col="path").loc[then.index]
    assert list(now["p_abnormal"]) == pytest.approx(list(then["p_abnormal"]), abs=1e-4)
    assert list(now["prediction"]) == list(then["prediction"])


def test_a_stored_study_is_compared_extended_and_reported(stored, tfcyto):
    study = stored / "study"
    auc, splits = pd.read_csv(study / "metrics.csv")["auc"][0], (study / "splits.csv").read_text()
    assert json.loads(tfcyto("compare", study, "--json").stdout)["arms"][0]["mean"] == pytest.approx(auc)
    result = tfcyto("train", "--config", stored / "s.yaml", "--out", study, "--set", "split.repeats=2")
    assert "1 of 2 fits had already ended" in result.stderr
    assert (study / "splits.csv").read_text().splitlines()[: len(splits.splitlines())] == splits.splitlines()
    assert "Gabor" in (study / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(("stored_as", "used"), [("mean", "auto"), ("max", "max")])
def test_format_1_takes_the_new_rule_unless_it_named_another(tmp_path, stored_as, used):
    study = shutil.copytree(Path(__file__).parent / "format1/study", tmp_path / "study")
    text = (study / "study.yaml").read_text()
    (study / "study.yaml").write_text(text.replace("aggregate: mean", f"aggregate: {stored_as}", 1))
    assert compare([study]).results.aggregate == used
