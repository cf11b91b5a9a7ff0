"""Whole studies with all that a GPU turns on, carried out by the CPU."""

import numpy as np

from tests.study.studies import sets
from tfcyto.device import Device
from tfcyto.folder.study_folder import StudyFolder
from tfcyto.study import runners

SETTINGS = sets("train.sam_rho=0.05", "train.epochs=2", "train.augment.stain=1")


def outputs(study):
    """Before calibration, which magnifies a barely trained network's small differences."""
    return np.concatenate(
        [np.load(file)["test"][:, 0] for file in sorted(study.rglob("network_outputs.npz"))]
    )


def test_it_gives_nearly_the_predictions_of_the_cpu(config, tmp_path, tfcyto, no_report, monkeypatch):
    tfcyto("kfold", "--config", config, "--out", tmp_path / "cpu", *SETTINGS)
    on_cpu = outputs(tmp_path / "cpu")

    def refuse(*_):
        raise AssertionError("a GPU augments inside its step")

    monkeypatch.setattr("tfcyto.training.examples.warp_on_host", refuse)
    monkeypatch.setattr("tfcyto.training.examples.restain_on_host", refuse)
    for recent, precision in ((True, "mixed_bfloat16"), (False, "mixed_float16")):
        gpu, out = Device("tensorflow", "GPU", True, recent), tmp_path / precision
        monkeypatch.setattr(runners, "start_keras", lambda gpu=gpu: gpu)
        tfcyto("kfold", "--config", config, "--out", out, *SETTINGS)

        folder = StudyFolder(out)
        assert [folder.result(key).precision for key in folder.models()] == [precision] * 2
        on_gpu = outputs(out)
        assert 0 < np.abs(on_gpu - on_cpu).max() < np.ptp(on_cpu) / 5, precision
