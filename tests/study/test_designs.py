import shutil

import pytest
from PIL import Image

from tests.cells import write_cells
from tests.study.studies import sets, table
from tfcyto import study
from tfcyto.errors import UserError
from tfcyto.folder.study_folder import StudyFolder
from tfcyto.models.card import read_card


def plan(command, config, *overrides, **options):
    return study.dry_run(command, config, out=config.parent / "unused", overrides=overrides, **options).plan


def give_split(config):
    manifest = config.parent / "cells/manifest.csv"
    rows = table(manifest)
    rows["Split"] = ["Test" if patient > "P012" else "train" for patient in rows["patient"]]
    rows.to_csv(manifest, index=False)
    return manifest, rows


@pytest.mark.parametrize("group", ["patient", "none"])
def test_copies_never_straddle_a_split(own_config, group):
    cells = own_config.parent / "cells/cells"
    Image.open(cells / "P001_001.png").save(cells / "P002_001.png", "BMP")
    # Blank in the same way, but not copies of one file.
    for blank, form in (("P003_001.png", "PNG"), ("P004_001.png", "BMP")):
        Image.new("RGB", (32, 32), "white").save(cells / blank, form)
    planned = plan("kfold", own_config, f"data.group={group}", "split.repeats=10")
    for split in (each.split for each in planned.partitions):
        assert all((0 in part) == (8 in part) for part in (split.train, split.validation, split.test))
    assert planned.cohort.images["block"][16] != planned.cohort.images["block"][24]


def test_a_given_split_is_kept_and_validation_comes_from_its_training_part(own_config):
    _, rows = give_split(own_config)
    planned = plan("train", own_config, "split.repeats=2")
    assert planned.record.design == "given"
    for split in (each.split for each in planned.partitions):
        assert list(split.test) == list(rows.index[rows["Split"] == "Test"]) and len(split.validation)
    assert plan("train", own_config, "split.column=none").record.design == "holdout"


def test_a_given_split_that_shares_a_patient_or_an_image_is_refused(own_config):
    manifest, rows = give_split(own_config)
    rows.loc[0, "Split"] = "test"
    rows.to_csv(manifest, index=False)
    shutil.copy(manifest.parent / "cells/P002_001.png", manifest.parent / "cells/P016_001.png")
    with pytest.raises(
        UserError, match=r"(?s)2 cases.*P001\. test: cells/P001_001.*P002, P016 \(which share an image"
    ):
        plan("train", own_config)


def test_covid_cts_published_split_is_refused(shared, tmp_path, tfcyto):
    result = tfcyto(
        "train",
        "--data",
        shared / "data/covid-ct/labels.csv",
        "--out",
        tmp_path / "x",
        "--dry-run",
        *sets("data.positive=covid"),
        status=2,
    )
    assert "kjr-21-e24-p5-29.jpg" in result.stderr and "71%0.jpg" in result.stderr


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["train.patience=2", "split.validation=0"], "train.patience needs a validation part"),
        (["train.target_sensitivity=0.95"], "at least 19 positive patients"),
    ],
)
def test_options_that_validation_cannot_serve_are_refused_before_training(config, overrides, message):
    with pytest.raises(UserError, match=message):
        plan("kfold", config, *overrides)


def test_a_threshold_comes_from_validation_and_decides_the_predictions(config, tmp_path, tfcyto, no_report):
    overrides = sets("train.target_sensitivity=0.6", "split.validation=0.3")
    tfcyto("train", "--config", config, "--out", tmp_path / "t", *overrides)
    threshold, tested = (
        table(tmp_path / "t/fits.csv")["threshold"].item(),
        table(tmp_path / "t/predictions.csv"),
    )
    positives = table(tmp_path / "t/validation_predictions.csv").query("label == 'abnormal'")
    assert (positives["prediction"] == "abnormal").mean() == pytest.approx(0.6, abs=1 / len(positives))
    assert positives["p_abnormal"].quantile(0.2) < threshold < positives["p_abnormal"].median()
    assert ((tested["p_abnormal"] >= threshold) == (tested["prediction"] == "abnormal")).all()

    tfcyto("train", "--config", config, "--out", tmp_path / "t", *overrides, "--final")
    (model,) = StudyFolder(tmp_path / "t").models(final=True).values()
    assert read_card(model).threshold is not None
    assert set(table(model.parent / "splits.csv")["role"]) == {"train", "validation"}


def test_a_lone_final_models_threshold_is_set_on_its_calibrated_validation_part(config, tmp_path):
    overrides = ["train.target_sensitivity=0.6", "split.validation=0.3"]
    result = study.train(config, final=True, out=tmp_path, overrides=overrides)
    (fit,) = result.fits
    positives = result.folder.fit_predictions(fit, validation=True).query("label == 'abnormal'")
    assert (positives["p_abnormal"] >= fit.threshold).mean() == pytest.approx(0.6, abs=1 / len(positives))


def test_a_final_model_trains_on_everything(config):
    (task,) = plan("train", config, final=True).tasks
    assert len(task.split.train) == 128


def test_an_external_study_leaves_shared_images_out_of_its_tests(own_config, tmp_path, tfcyto):
    folder = own_config.parent
    write_cells(folder / "other", patients=8, cells=4, size=32, seed=1)
    shutil.copy(folder / "cells/cells/P001_001.png", folder / "other/cells/P003_001.png")
    datasets = sets(
        f"datasets.a.path={folder / 'cells'}",
        f"datasets.b.path={folder / 'other'}",
        "datasets.b.test_only=true",
    )
    command = [
        "external",
        "--config",
        own_config,
        "--out",
        tmp_path / "e",
        *datasets,
        *sets("keep_models=none"),
    ]
    tfcyto(*command)
    predictions, splits = table(tmp_path / "e/predictions.csv"), table(tmp_path / "e/splits.csv")
    assert set(splits.query("role == 'shared'")["group"]) == {"b/P003"}
    assert set(predictions["train_set"]) == {"a"} and (predictions["test_set"] == "b").sum() == 28
    assert not set(predictions["group"]) & set(splits.query("role != 'test'")["group"])
    assert "1 of 2 fits had already ended" in tfcyto(*command, *sets("split.repeats=2")).stderr


def test_a_dry_run_counts_and_times_and_writes_nothing(config, tmp_path, tfcyto):
    result = tfcyto(
        "kfold", "--config", config, "--out", tmp_path / "d", "--dry-run", "--time", *sets("split.repeats=3")
    )
    test_rows = [line.split()[2:] for line in result.stdout.splitlines() if " test " in line]
    assert test_rows == 2 * [["24", "(4)", "40", "(8)", "64", "(8)"]]
    assert (
        "has 6 fits." in result.stdout and "Disk: about" in result.stdout and "Time: about" in result.stdout
    )
    assert not (tmp_path / "d").exists()


def test_a_dry_run_downloads_no_network(config, tmp_path, tfcyto, monkeypatch):
    asked = []
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *file: asked.append(file))
    result = tfcyto(
        "kfold", "--config", config, "--out", tmp_path / "d", "--time", *sets("model.name=lab/vit")
    )
    assert not asked and "has not been downloaded yet" in result.stderr


def test_init_writes_a_file_that_runs_once_its_questions_are_answered(own_config, tmp_path, tfcyto):
    manifest, file = own_config.parent / "cells/manifest.csv", tmp_path / "deep/study.yaml"
    manifest.write_text(manifest.read_text().replace("patient", "Slide #").replace("abnormal", "ill: #1"))
    assert "Fill in data.group and data.positive" in tfcyto("init", manifest, "--out", file).stdout
    tfcyto("init", manifest, "--out", file, status=2)
    tfcyto("kfold", "--config", file, "--dry-run", status=2)
    file.write_text(
        file.read_text().replace('# group: "S', 'group: "S').replace('# positive: "i', 'positive: "i')
    )
    planned = plan("kfold", file)
    assert (planned.record.positive, planned.cohort.images["group"].nunique()) == ("ill: #1", 16)
