"""Whole studies with all that a GPU turns on, carried out by the CPU."""

import numpy as np
import pytest

from tests.study.studies import sets, table
from tfcyto.device import Device, start_keras
from tfcyto.folder.study_folder import StudyFolder
from tfcyto.study import runners

SETTINGS = sets("train.sam_rho=0.05", "train.epochs=2")


@pytest.mark.parametrize(("recent", "precision"), [(True, "mixed_bfloat16"), (False, "mixed_float16")])
def test_it_gives_nearly_the_predictions_of_the_cpu(
    recent, precision, config, tmp_path, tfcyto, no_report, monkeypatch
):
    tfcyto("kfold", "--config", config, "--out", tmp_path / "cpu", *SETTINGS)

    def refuse(*_):
        raise AssertionError("a GPU augments inside its step")

    start_keras()
    monkeypatch.setattr("tfcyto.training.fit.warp_on_host", refuse)
    monkeypatch.setattr(runners, "start_keras", lambda: Device("tensorflow", "GPU", True, recent))
    tfcyto("kfold", "--config", config, "--out", tmp_path / "gpu", *SETTINGS)

    folder = StudyFolder(tmp_path / "gpu")
    assert [folder.result(key).precision for key in folder.models()] == [precision] * 2
    on_cpu, on_gpu = (table(tmp_path / name / "predictions.csv")["p_abnormal"] for name in ("cpu", "gpu"))
    assert 0 < np.abs(on_gpu - on_cpu).max() < np.ptp(on_cpu) / 5
