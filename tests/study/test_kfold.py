import errno
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.special import expit
from sklearn.metrics import log_loss, roc_auc_score

from tests.study.studies import KILLED, same_predictions, sets, table
from tfcyto.analysis.predictions import ArmPredictions
from tfcyto.config.schema import Arm
from tfcyto.data.splits import Split
from tfcyto.folder.record import FitKey
from tfcyto.folder.study_folder import StudyFolder
from tfcyto.study import store
from tfcyto.study.fit_rules import calibrate
from tfcyto.study.store import lock_study
from tfcyto.study.task import Task

TWO_ARMS = sets("grid.train.sam_rho=[0,0.05]")


@pytest.fixture(scope="module")
def study(config, tmp_path_factory, tfcyto):
    out = tmp_path_factory.mktemp("kfold") / "study"
    result = tfcyto("kfold", "--config", config, "--out", out, *TWO_ARMS)
    return out, result


@pytest.fixture
def copy(study, tmp_path):
    return shutil.copytree(study[0], tmp_path / "copy")


def test_the_folder_holds_what_the_manual_says(study):
    out, result = study
    predictions, splits, metrics = (
        table(out / f"{name}.csv") for name in ("predictions", "splits", "metrics")
    )
    assert list(splits) == ["repeat", "fold", "path", "group", "role"]
    assert list(predictions) == [
        "arm",
        "repeat",
        "fold",
        "path",
        "group",
        "label",
        "prediction",
        "p_abnormal",
        "p_normal",
    ]
    assert (splits.groupby(["fold", "group"])["role"].nunique() == 1).all()
    for (arm, fold), rows in predictions.groupby(["arm", "fold"]):
        fit = f"fold == {fold}"
        assert set(rows["path"]) == set(splits.query(f"{fit} and role == 'test'")["path"])
        auc = metrics.query(f"arm == '{arm}' and {fit} and level == 'image'")["auc"].item()
        assert auc == pytest.approx(roc_auc_score(rows["label"] == "abnormal", rows["p_abnormal"]))
    assert len(StudyFolder(out).models()) == 4 and (out / "report.html").is_file()
    assert len(table(out / "history.csv")) == 4 * 3 and not list(out.rglob("checkpoint*"))
    assert "interval over patients" in result.stdout and "Seed variation" in result.stdout
    assert "on CPU" in result.stderr or "on GPU" in result.stderr


def test_each_fold_is_calibrated_on_the_others_and_decides_its_patients(study):
    folder = StudyFolder(study[0])
    fits = [result for result in folder.results() if result.arm == "sam_rho=0"]
    odds = [
        np.log(np.divide(*np.load(folder.fit_folder(fit) / "network_outputs.npz")["test"].T)) for fit in fits
    ]
    tested = [table(folder.fit_folder(fit) / "predictions.csv") for fit in fits]
    for own, other in ((0, 1), (1, 0)):
        slope, shift = np.polyfit(odds[own], np.log(tested[own]["p_abnormal"] / tested[own]["p_normal"]), 1)
        truth = tested[other]["label"] == "abnormal"
        assert slope > 0 and log_loss(truth, expit(slope * odds[other] + shift)) < log_loss(
            truth, expit(odds[other])
        )
    patients = table(study[0] / "predictions_groups.csv")
    assert (patients["prediction"] == "abnormal").equals(patients["p_abnormal"] >= patients["threshold"])
    right = (patients["prediction"] == patients["label"]).groupby([patients["arm"], patients["fold"]]).mean()
    assert list(right) == pytest.approx(
        list(table(study[0] / "metrics.csv").query("level == 'group'")["accuracy"])
    )


def test_class_weights_leave_probabilities_calibrated_and_decisions_balanced():
    labels = (np.arange(1000) % 10 == 0).astype(int)
    arm = Arm(data={"image_size": 32}, model={}, train={"balance": "weights"})
    split = Split(0, 0, np.arange(1000), np.arange(0), np.arange(0))
    task = Task(FitKey(arm="a", repeat=0, fold=0), arm, split, 0, Path(), False)
    rules = calibrate(task, labels, ArmPredictions([]))
    # To a balanced network, an image that says nothing is 50:50.
    chances = rules.calibration(np.array([[0.5, 0.5], [0.45, 0.55], [0.55, 0.45]]))
    assert chances[0] == pytest.approx([0.9, 0.1]) and list(rules.decide_images(chances[1:], 1)) == [1, 0]


def test_an_arm_alone_equals_it_after_another_and_a_study_extends(study, config, tmp_path, tfcyto, no_report):
    command = ["kfold", "--config", config, "--out", tmp_path / "b"]
    tfcyto(*command, *sets("train.sam_rho=0.05"))
    alone, after = table(tmp_path / "b/predictions.csv"), table(study[0] / "predictions.csv")
    assert list(alone["p_abnormal"]) == list(after.query("arm == 'sam_rho=0.05'")["p_abnormal"])

    result = tfcyto(*command, *TWO_ARMS, *sets("split.repeats=2"))
    assert "2 of 8 fits had already ended" in result.stderr
    order = [line.split(", repeat ")[1][0] for line in result.stderr.splitlines() if line.startswith("[")]
    assert order == ["1", "1", "2", "2", "2", "2"]
    extended = table(tmp_path / "b/predictions.csv").query("repeat == 1")
    assert sorted(extended["p_abnormal"]) == sorted(after["p_abnormal"])
    tests = (
        table(tmp_path / "b/splits.csv")
        .query("role == 'test'")
        .groupby(["repeat", "fold"])["path"]
        .apply(frozenset)
    )
    assert tests.nunique() == 4


def test_killed_again_and_again_it_ends_with_the_same_predictions(study, config, tmp_path, tfcyto, no_report):
    command = ["kfold", "--config", config, "--out", tmp_path / "k", *TWO_ARMS]
    for file, nth in [("images.csv", 1), ("result.json", 1), ("calibration.json", 1), ("checkpoint.npz", 2)]:
        done = subprocess.run([sys.executable, "-c", KILLED, file, str(nth), *command], capture_output=True)
        assert done.returncode == -signal.SIGKILL, done.stderr
    assert list((tmp_path / "k").rglob("checkpoint.npz"))
    tfcyto(*command)
    assert same_predictions(tmp_path / "k", study[0])
    assert not list((tmp_path / "k").rglob(".partial*"))


def test_a_full_disk_stops_the_study_and_it_goes_on(study, copy, config, tfcyto, no_report, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    next(copy.rglob("result.json")).unlink()
    command = ["kfold", "--config", config, "--out", copy, *TWO_ARMS]
    with monkeypatch.context() as patched:
        patched.setattr(store, "write_text", full)
        assert "disk is full" in tfcyto(*command, status=2).stderr
    assert "Training 1 fit " in tfcyto(*command).stderr
    assert same_predictions(copy, study[0])


@pytest.mark.parametrize(
    ("overrides", "shown"),
    [
        (["train.epochs=4"], "train.epochs: 3 → 4"),
        (["split.seed=1"], "split.seed: 0 → 1"),
        (["train.sam_rho=0"], "'sam_rho=0.05' is gone"),
    ],
)
def test_other_settings_are_refused_with_the_difference(copy, config, tfcyto, overrides, shown):
    assert (
        shown
        in tfcyto("kfold", "--config", config, "--out", copy, *TWO_ARMS, *sets(*overrides), status=2).stderr
    )


def test_data_may_move_but_not_change(copy, own_config, tfcyto, no_report):
    command, cells = ["kfold", "--config", own_config, "--out", copy, *TWO_ARMS], own_config.parent / "cells"
    assert "4 of 4 fits had already ended" in tfcyto(*command).stderr
    Image.new("RGB", (32, 32), "red").save(cells / "cells/P001_001.png")
    rows = table(cells / "manifest.csv")
    rows.loc[1, "label"], rows.loc[2, "patient"] = "abnormal", "P002"
    rows[:-1].to_csv(cells / "manifest.csv", index=False)
    message = tfcyto(*command, status=2).stderr
    for change in (
        "other pixels: cells/P001_001",
        "another label: cells/P001_002",
        "another patient: cells/P001_003",
        "missing: cells/P016_008",
    ):
        assert change in message


def test_a_second_process_and_a_users_folder_are_refused(copy, config, tfcyto):
    with lock_study(copy):
        assert (
            "Another tfcyto process"
            in tfcyto("kfold", "--config", config, "--out", copy, *TWO_ARMS, status=2).stderr
        )
    assert "already exists" in tfcyto("kfold", "--config", config, "--out", config.parent, status=2).stderr


def test_a_diverging_arm_fails_alone(config, tmp_path, tfcyto):
    grid = sets("train.optimizer=sgd", "grid.train.learning_rate=[1e30,0.01]", "keep_models=none")
    result = tfcyto("kfold", "--config", config, "--out", tmp_path / "d", *grid, status=1)
    assert list(table(tmp_path / "d/fits.csv")["status"]) == ["failed", "failed", "done", "done"]
    assert "2 of 4 fits failed" in result.stderr and "diverged" in result.stderr


def test_patients_with_random_labels_are_learnt_only_when_they_leak(tmp_path, tfcyto, no_report):
    rng, rows = np.random.default_rng(0), []
    for patient, label in enumerate(rng.permutation(["positive", "negative"] * 50)):
        look = np.kron(rng.uniform(30, 225, (4, 4, 3)), np.ones((8, 8, 1)))
        for image in range(8):
            noisy = np.clip(look + rng.normal(0, 40, look.shape), 0, 255).astype(np.uint8)
            Image.fromarray(noisy).save(tmp_path / f"{patient}_{image}.png")
            rows.append((f"{patient}_{image}.png", label, f"P{patient}"))
    pd.DataFrame(rows, columns=["path", "label", "patient"]).to_csv(tmp_path / "m.csv", index=False)
    small = sets(
        "model.name=tiny",
        "data.image_size=32",
        "train.epochs=20",
        "train.learning_rate=0.003",
        "train.augment=none",
        "split.repeats=1",
        "keep_models=none",
    )
    aucs = {}
    for group in ("patient", "none"):
        tfcyto(
            "kfold",
            "--data",
            tmp_path / "m.csv",
            "--out",
            tmp_path / group,
            *small,
            *sets(f"data.group={group}"),
        )
        aucs[group] = table(tmp_path / group / "metrics.csv").query("level == 'image'")["auc"].mean()
    assert 0.3 < aucs["patient"] < 0.7
    assert aucs["none"] > 0.9


def test_jax_trains_with_sam_where_tensorflow_is_absent(study, config, tmp_path):
    script = (
        "import os, sys; os.environ['KERAS_BACKEND'] = 'jax'; sys.modules['tensorflow'] = None\n"
        "from tfcyto.cli.main import main; main()"
    )
    command = ["kfold", "--config", config, "--out", tmp_path / "j", *sets("train.sam_rho=0.05")]
    done = subprocess.run([sys.executable, "-c", script, *command], capture_output=True, text=True)
    assert done.returncode == 0 and "with JAX" in done.stderr, done.stderr
    losses = table(tmp_path / "j/history.csv")["train_loss"]
    expected = table(study[0] / "history.csv").query("arm == 'sam_rho=0.05'")["train_loss"]
    # Not closer, as dropout's masks differ between the back ends.
    assert list(losses) == pytest.approx(list(expected), rel=0.15)
    assert (tmp_path / "j/report.html").is_file()
