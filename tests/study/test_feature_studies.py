"""Bag studies on the feature files of other tools."""

import shutil
import subprocess
import sys

import numpy as np
import pytest

from tests.features import write_feature_slides, write_features
from tests.study.studies import sets, table
from tfcyto import study
from tfcyto.errors import UserError
from tfcyto.models.card import read_card
from tfcyto.study import worker

SMALL = ["train.epochs=15", "train.learning_rate=0.02", "split.folds=2", "split.repeats=1"]
CLASSES = ("normal", "low", "high")


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_, **__: pytest.fail("A download began."))
    monkeypatch.setattr(
        "tfcyto.models.network.build_encoder", lambda *_: pytest.fail("An encoder was built.")
    )


@pytest.fixture(scope="module")
def finished(tmp_path_factory, tfcyto):
    folder = tmp_path_factory.mktemp("features")
    slides = write_feature_slides(folder, 36, classes=CLASSES)
    options = ["--data", slides, "--out", folder / "study", *sets(*SMALL)]
    return folder, tfcyto("kfold", "--config", "slide_labels.yaml", *options)


@pytest.fixture
def own(finished, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(finished[0], tmp_path / "own"))


def plan(*overrides, config="slide_labels.yaml", data="slides.csv", out="unused"):
    return study.dry_run("kfold", config, data=data, out=out, overrides=[*SMALL, *overrides]).plan


def test_three_classes_are_learnt_and_the_evidence_finds_the_tiles(finished):
    folder, result = finished
    assert "1,116 tiles in 36 slides from 18 patients" in result.stderr and "No network is" in result.stderr
    predictions, evidence = (table(folder / f"study/{name}.csv") for name in ("predictions", "evidence"))
    assert (predictions["prediction"] == predictions["label"]).mean() > 0.9
    assert len(table(folder / "study/images.csv")) == 36 and len(evidence) == 1116
    assert (evidence["x"] * 10 + evidence["y"] == 256 * evidence["row"]).all()
    for _, tiles in evidence.query("bag_label == 'high'").groupby("path"):
        assert (tiles.nlargest(3, "evidence_high")["row"] % 5 == 0).all()
    card = read_card(next(folder.rglob("model.keras")))
    assert (card.feature_width, len(card.training_hashes)) == (8, 18)
    page = (folder / "study/report.html").read_text(encoding="utf-8")
    assert "dino" not in page.lower() and set(predictions["arm"]) == {"features"}


def test_slide_names_and_rows_read_from_disk_give_the_same(own, finished, monkeypatch, no_report):
    monkeypatch.setattr(worker, "FEATURE_BYTES_IN_MEMORY", 0)
    rows = table("slides.csv")
    rows = rows.assign(slide_id=rows["path"].str[3:-3]).drop(columns="path")
    result = study.kfold("slide_labels.yaml", data=rows, out="again", overrides=SMALL)
    assert list(result.predictions["p_high"]) == list(table("study/predictions.csv")["p_high"])


@pytest.mark.slow
def test_workers_give_the_same(finished, tmp_path):
    folder = finished[0]
    script = "from tfcyto.study import run; run._report = lambda *_: None; from tfcyto.cli.main import main; main()"
    options = ["--data", folder / "slides.csv", "--out", tmp_path / "out", "--workers", "2", *sets(*SMALL)]
    done = subprocess.run(
        [sys.executable, "-c", script, "kfold", "--config", "slide_labels.yaml", *options],
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0 and "in 2 workers" in done.stderr, done.stderr
    here, there = (
        table(out / "evidence.csv")["evidence_high"] for out in (folder / "study", tmp_path / "out")
    )
    assert list(there) == pytest.approx(list(here), abs=1e-3)


def test_shuffled_diagnoses_are_not_learnt(tmp_path, no_report):
    """Each patient's slides look alike, so a leak would show."""
    rng, rows = np.random.default_rng(0), ["path,label,patient"]
    for patient, label in enumerate(rng.permutation(["normal", "abnormal"] * 100)):
        look = rng.normal(size=128)
        for slide in "ab":
            write_features(tmp_path / f"{patient}{slide}.h5", look + rng.normal(size=(4, 128)))
            rows.append(f"{patient}{slide}.h5,{label},P{patient}")
    (tmp_path / "slides.csv").write_text("\n".join(rows))
    overrides = [*SMALL, "train.epochs=5", "train.batch_size=32", "split.repeats=3", "keep_models=none"]
    result = study.kfold(
        "slide_labels", data=tmp_path / "slides.csv", out=tmp_path / "out", overrides=overrides
    )
    assert np.mean([fit.train_accuracy for fit in result.fits]) > 0.9
    assert 0.4 < result.metrics.query("level == 'group'")["auc"].mean() < 0.6


def test_identical_files_stay_on_one_side(own):
    shutil.copy("h5/S001.h5", "h5/S036.h5")
    planned = plan("split.repeats=6")
    assert any("2 feature files are copies" in note for note in planned.record.notes)
    for split in (task.split for task in planned.tasks):
        assert all((0 in part) == (34 in part) for part in (split.train, split.validation, split.test))


def test_a_study_continues_unless_a_file_has_changed(own, tmp_path):
    assert len(plan("split.repeats=2", out="study").pending()) == 2
    write_features(tmp_path / "own/h5/S002.h5", np.ones((31, 8)))
    with pytest.raises(UserError, match=r"1 file with other features: h5/S002\.h5"):
        plan(out="study")


def test_what_needs_images_is_refused(own):
    with pytest.raises(UserError, match=r"use --config slide_labels\.yaml"):
        plan(config="quick.yaml")
    with pytest.raises(UserError, match="would be the same"):
        plan("grid.model.name=[resnet18, resnet50]")
    with pytest.raises(UserError, match="both feature files"):
        plan(data=table("slides.csv").replace("h5/S001.h5", "a.png"))


def test_init_and_time_take_feature_files(own, tfcyto):
    assert "36 labelled slides" in tfcyto("init", "slides.csv").stdout
    shown = tfcyto("kfold", "--config", "study.yaml", "--time").stdout
    assert "features from files" in shown and "Time: about" in shown
