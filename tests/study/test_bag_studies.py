"""Studies that learn from one diagnosis for each slide."""

import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest

from tests.cells import write_cells
from tests.models.checkpoints import tiny_shapes, write_checkpoint
from tests.study.studies import KILLED, same_predictions, sets, table
from tfcyto import study
from tfcyto.config.study_file import read_study_file
from tfcyto.data.bags import FROM_SLIDE
from tfcyto.errors import UserError
from tfcyto.folder.study_folder import StudyFolder
from tfcyto.models.card import read_card
from tfcyto.runtime.frozen import FrozenEncoder

SMALL = ["model.name=tiny", "data.image_size=32", "train.epochs=3", "split.folds=2", "split.repeats=1"]
FINE_TUNED = [*SMALL, "model.freeze=none", "train.augment={flip: both, rotate: 90}", "train.bag_size=3"]


def write_slides(folder, patients, seed=0):
    """Two slides of four cells for each patient. The cells keep their own labels too."""
    manifest = write_cells(folder, patients, cells=8, size=32, seed=seed)
    rows = table(manifest)
    rows["slide"] = rows["patient"] + np.where(rows.index % 8 < 4, "a", "b")
    rows["slide_label"] = rows.groupby("slide")["label"].transform("min")
    rows.to_csv(manifest, index=False)
    return manifest


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    return write_slides(tmp_path_factory.mktemp("bags") / "tiles", 12)


@pytest.fixture(scope="module")
def frozen(manifest):
    write_checkpoint(weights := manifest.parents[1] / "tiny.safetensors", tiny_shapes())
    return [*SMALL, f"model.weights={weights}"]


@pytest.fixture(scope="module")
def finished(manifest, frozen, tfcyto):
    """As the hint after `tile` has it: with no --data."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(manifest.parents[1])
        result = tfcyto(
            "kfold", "--config", "slide_labels.yaml", *sets(*frozen, "grid.train.sam_rho=[0,0.05]")
        )
    return manifest.parents[1] / "runs/slide_labels", result


def test_slides_are_predicted_and_their_patients_kept_whole(finished, manifest):
    out, result = finished
    predictions, splits = table(out / "predictions.csv"), table(out / "splits.csv")
    assert "96 images in 24 slides from 12 patients" in result.stderr and "Slides by class" in result.stderr
    assert "groups" not in result.stderr and (out / "report.html").is_file()
    plain, sam = (rows for _, rows in predictions.groupby("arm"))
    assert sorted(plain["path"]) == sorted(sam["path"]) == sorted(set(table(manifest)["slide"]))
    assert list(plain["p_abnormal"]) != list(sam["p_abnormal"])
    assert (splits.groupby(["fold", "group"])["role"].nunique() == 1).all()
    assert len(table(out / "predictions_groups.csv")) == 2 * 12


def test_nothing_is_encoded_twice_and_evidence_is_averaged(
    finished, manifest, frozen, tmp_path, monkeypatch, no_report
):
    monkeypatch.setattr(FrozenEncoder, "encode", lambda *_: pytest.fail("A feature was computed again."))
    longer = [*frozen, "grid.train.sam_rho=[0,0.05]", "split.repeats=2"]
    out = shutil.copytree(finished[0], tmp_path / "resumed")
    result = study.kfold("slide_labels.yaml", data=manifest, out=out, overrides=longer)
    second = study.train("slide_labels.yaml", data=manifest, out=tmp_path / "second", overrides=frozen)
    assert second.folder.record.design == "holdout" and len(second.evidence) == 4 * len(second.predictions)

    evidence, rows = result.evidence.query("arm == 'sam_rho=0'"), table(manifest)
    assert list(evidence) == [
        *("arm", "path", "bag", "group", "bag_label", "image_label"),
        *("evidence_abnormal", "evidence_normal", "fits"),
    ]
    given = rows[["path", "slide", "slide_label", "label"]].to_numpy()
    assert (evidence[["path", "bag", "bag_label", "image_label"]].to_numpy() == given).all()
    expected = np.zeros(len(rows))
    for fit in (fit for fit in result.fits if fit.arm == "sam_rho=0"):
        images, scores = result.folder.fit_evidence(fit)
        assert set(rows["slide"][images]) == set(result.folder.fit_predictions(fit)["path"])
        expected[images] += scores[:, 0] / 2
    assert list(evidence["evidence_abnormal"]) == pytest.approx(expected, abs=1e-4)


def test_a_final_model_learns_from_every_bag(finished, manifest, frozen, tmp_path):
    out, overrides = shutil.copytree(finished[0], tmp_path / "out"), [*frozen, "grid.train.sam_rho=[0,0.05]"]
    result = study.train("slide_labels.yaml", True, "sam_rho=0", data=manifest, out=out, overrides=overrides)
    card = read_card(*result.models)
    assert (card.pooling.name, card.bag_column, len(card.training_hashes)) == ("auto", "slide", 96)
    assert card.rules.calibration and "1 final model" in repr(result)


def test_fine_tuning_is_killed_and_ends_the_same(manifest, tmp_path, tfcyto, no_report):
    command = ["train", "--config", "slide_labels.yaml", "--data", manifest, *sets(*FINE_TUNED), "--out"]
    killed = subprocess.run(
        [sys.executable, "-c", KILLED, "checkpoint.npz", "2", *command, tmp_path / "killed"],
        capture_output=True,
    )
    assert killed.returncode == -signal.SIGKILL and list(tmp_path.rglob("checkpoint.npz")), killed.stderr
    for out in ("killed", "whole"):
        tfcyto(*command, tmp_path / out)
    for name in ("predictions.csv", "evidence.csv"):
        assert same_predictions(tmp_path / "killed", tmp_path / "whole", name)


def test_images_are_given_no_accuracy_against_inherited_labels(manifest, frozen, tmp_path, no_report):
    rows, events = table(manifest), []
    rows = rows.assign(
        path=f"{manifest.parent}/" + rows["path"], label=rows["slide_label"], label_note=FROM_SLIDE
    )
    result = study.train("quick.yaml", data=rows, out=tmp_path, overrides=frozen, progress=events.append)
    assert result.fits[0].validation_accuracy is not None
    assert not any("validation accuracy" in event.text for event in events)


def test_a_given_split_takes_whole_bags(manifest, frozen, monkeypatch):
    monkeypatch.chdir(manifest.parent)
    rows = table(manifest).assign(split=["train"] * 64 + ["test"] * 32)
    plan = study.dry_run("train", "slide_labels.yaml", data=rows, overrides=frozen).plan
    assert plan.record.design == "given" and list(plan.tasks[0].split.test) == list(range(16, 24))
    for moved, message in ((slice(0, 0), "All the rows of one slide"), (slice(0, 3), "shares patients")):
        rows.loc[moved, "split"] = "test"
        with pytest.raises(UserError, match=message):
            study.dry_run("train", "slide_labels.yaml", data=rows, overrides=frozen)


def test_an_external_study_tests_on_the_other_sets_slides(manifest, frozen, tmp_path, tfcyto, no_report):
    other = write_slides(tmp_path / "other", 6, seed=1)
    datasets = sets(*frozen, f"datasets.a.path={manifest}", f"datasets.b.path={other}")
    tfcyto("external", "--config", "slide_labels.yaml", "--out", tmp_path / "out", *datasets)
    abroad = "train_set == 'a' and test_set == 'b'"
    predictions, evidence = (
        table(tmp_path / f"out/{name}.csv").query(abroad) for name in ("predictions", "evidence")
    )
    assert set(predictions["path"]) == set(evidence["bag"]) == set("b/" + table(other)["slide"])
    assert len(evidence) == 48 and len(StudyFolder(tmp_path / "out").models()) == 2


@pytest.mark.parametrize("is_frozen", [True, False])
def test_a_dry_run_counts_slides_and_times(manifest, frozen, tmp_path, tfcyto, is_frozen):
    options = sets(*(frozen if is_frozen else FINE_TUNED))
    result = tfcyto(
        "kfold", "--config", "slide_labels", "--data", manifest, "--out", tmp_path, "--time", *options
    )
    test_rows = [line.split()[2:] for line in result.stdout.splitlines() if " test " in line]
    assert test_rows == 2 * [["6", "(3)", "6", "(3)", "12", "(6)"]]
    assert "Slides (patients)" in result.stdout and "Time: about" in result.stdout


@pytest.mark.parametrize(
    ("change", "bag"),
    [
        (lambda rows: rows, None),
        (lambda rows: rows.drop(columns="label"), "slide"),
        (lambda rows: rows.assign(label=""), "slide"),
        (lambda rows: rows.assign(label=rows["slide_label"]), "slide"),
        (lambda rows: rows.assign(label=rows["slide_label"], label_note=FROM_SLIDE), "slide"),
        (lambda rows: rows.assign(label=rows["slide_label"], label_note=""), None),
        (lambda rows: rows[["path", "patient"]].assign(patient_label=rows["slide_label"]), "patient"),
    ],
)
def test_init_writes_a_bag_study_unless_images_have_their_own_labels(manifest, tmp_path, tfcyto, change, bag):
    rows = change(table(manifest))
    rows.assign(path=f"{manifest.parent}/" + rows["path"]).to_csv(tmp_path / "t.csv", index=False)
    said = tfcyto("init", tmp_path / "t.csv", "--out", tmp_path / "s.yaml").stdout
    record = study.dry_run("kfold", tmp_path / "s.yaml", out=tmp_path / "unused").plan.record
    assert record.datasets[""].bag_column == bag and f"labelled {bag or 'image'}s" in said
    assert (record.arms == read_study_file("slide_labels.yaml").resolve().arms) == bool(bag)
