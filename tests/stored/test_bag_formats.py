"""Stored bag studies must go on opening. One is of images and one of feature files. Neither is ever regenerated."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest


@pytest.fixture(params=["format2-bags", "format2-features"])
def stored(request, tmp_path):
    return shutil.copytree(Path(__file__).parent / request.param, tmp_path / "stored")


def test_a_stored_bag_model_gives_the_predictions_that_it_gave(stored, tfcyto):
    model, out = next(stored.rglob("model.keras")), stored / "again.csv"
    tfcyto("predict", "--model", model, stored / "data/manifest.csv", "--out", out, "--score", "none")
    then = pd.read_csv(stored / "study/predictions.csv", index_col="path")
    now = pd.read_csv(stored / "again_bags.csv", index_col="bag").loc[then.index]
    assert list(now["p_normal"]) == pytest.approx(list(then["p_normal"]), abs=1e-4)
    assert list(now["prediction"]) == list(then["prediction"])


def test_a_stored_bag_study_is_compared_extended_and_reported(stored, tfcyto):
    study = stored / "study"
    auc = pd.read_csv(study / "metrics.csv").query("level == 'group'")["auc"].item()
    evidence, splits = pd.read_csv(study / "evidence.csv"), (study / "splits.csv").read_text()
    assert json.loads(tfcyto("compare", study, "--json").stdout)["arms"][0]["mean"] == pytest.approx(auc)
    result = tfcyto("train", "--config", stored / "s.yaml", "--out", study, "--set", "split.repeats=2")
    assert "1 of 2 fits had already ended" in result.stderr and (study / "report.html").is_file()
    assert (study / "splits.csv").read_text().startswith(splits)
    assert pd.read_csv(study / "evidence.csv")["fits"].sum() == evidence["fits"].sum() + tiles_tested(
        study, 2
    )


def tiles_tested(study, repeat):
    images, tested = pd.read_csv(study / "images.csv"), pd.read_csv(study / "predictions.csv")
    own = images[images["bag"].isin(tested["path"][tested["repeat"] == repeat])]
    return own["tiles"].sum() if "tiles" in own else len(own)
