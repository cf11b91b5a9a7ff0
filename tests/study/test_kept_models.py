"""The models that a study keeps are those that made its predictions."""

import numpy as np
import pytest

from tests.models.checkpoints import tiny_shapes, write_checkpoint
from tests.study.studies import sets, table
from tfcyto import study
from tfcyto.folder.study_folder import StudyFolder
from tfcyto.models.saved import load_model


def assert_predicts_its_own_rows(tfcyto, folder, key, manifest, out):
    tfcyto("predict", "--model", folder.models()[key], manifest, "--out", out, "--score", "none")
    tested = folder.fit_predictions(key).set_index("path")
    again = table(out).set_index("path").loc[tested.index]
    assert tested["p_abnormal"].nunique() > len(tested) / 2
    assert list(again["p_abnormal"]) == pytest.approx(list(tested["p_abnormal"]), abs=1e-4)
    assert list(again["prediction"]) == list(tested["prediction"])


def values_of(tensors):
    """Whatever the order of their axes, which Keras and a checkpoint do not share."""
    return {np.sort(np.asarray(tensor), axis=None).tobytes() for tensor in tensors}


# Without augmentation the last layer learns from features that were computed once; with it, from images.
@pytest.mark.parametrize("augment", ["none", "{flip: both}"])
def test_a_frozen_backbone_does_not_move(config, tmp_path, tfcyto, no_report, augment):
    manifest, weights = config.parent / "cells/manifest.csv", tmp_path / "tiny.safetensors"
    backbone = values_of(write_checkpoint(weights, tiny_shapes()).values())
    small = ["model.name=tiny", f"model.weights={weights}", "data.image_size=32", "train.epochs=5"]
    options = sets(*small, "split.folds=2", "split.repeats=1", f"train.augment={augment}")
    tfcyto("kfold", "--config", "quick.yaml", "--data", manifest, "--out", tmp_path / "study", *options)

    folder = StudyFolder(tmp_path / "study")
    first, second = (values_of(load_model(file).model.get_weights()) for file in folder.models().values())
    assert backbone <= first & second and first != second
    for _, epochs in folder.history().groupby("fold"):
        assert epochs["train_loss"].iloc[-1] < epochs["train_loss"].iloc[0]
    assert_predicts_its_own_rows(tfcyto, folder, list(folder.models())[-1], manifest, tmp_path / "p.csv")


def test_keep_models_all_keeps_every_repeats_models(config, tmp_path, tfcyto, no_report, capfd):
    events, overrides = [], ["split.repeats=2", "keep_models=all"]
    result = study.kfold(config, out=tmp_path / "study", overrides=overrides, progress=events.append)
    assert capfd.readouterr().out == ""
    assert sum(event.text.startswith("[") for event in events if event.kind == "note") == 4

    keys = list(result.folder.models())
    assert [(key.repeat, key.fold) for key in keys] == [(1, 1), (1, 2), (2, 1), (2, 2)]
    manifest = config.parent / "cells/manifest.csv"
    assert_predicts_its_own_rows(tfcyto, result.folder, keys[-1], manifest, tmp_path / "p.csv")


@pytest.mark.parametrize(("keep", "repeats"), [("first", {1}), ("none", set())])
def test_fewer_models_can_be_kept(config, tmp_path, keep, repeats):
    overrides = ["split.repeats=2", f"keep_models={keep}"]
    tasks = study.dry_run("kfold", config, out=tmp_path, overrides=overrides).plan.tasks
    assert {task.key.repeat for task in tasks if task.keep_model} == repeats
