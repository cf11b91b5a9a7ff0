"""Whole studies of networks that come from Keras, from the command line to an exported model."""

import importlib.util

import pytest
from keras import layers

from tests.cells import write_cells
from tests.models.networks import round_trip, user_model
from tests.study.studies import STUDY, sets
from tfcyto.config.schema import ModelSettings
from tfcyto.errors import UserError
from tfcyto.models.network import build_network
from tfcyto.models.weights import require_same_weights, weights_hash


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    write_cells(folder / "cells", patients=16, cells=8, size=32)
    (folder / "s.yaml").write_text(STUDY)
    return folder / "s.yaml"


def test_a_study_of_the_users_model_reports_predicts_and_guards_its_start(config, tmp_path, tfcyto):
    file, out = tmp_path / "patient-007.keras", tmp_path / "study"
    ending = [
        layers.RandomFlip(),
        layers.GlobalAveragePooling2D(),
        layers.Dropout(0.1),
        layers.Dense(5, "softmax"),
    ]
    user_model(*ending).save(file)
    own = sets("model.name=keras", f"model.weights={file}")
    command = ["kfold", "--config", config, "--out", out, *own, *sets("grid.model.freeze=[none,backbone]")]
    assert "is replaced" in tfcyto(*command, "--dry-run").output
    tfcyto(*command)
    report = (out / "report.html").read_text()
    assert "Custom Keras model" in report

    trained = next(out.rglob("model.keras"))
    assert b"patient-007" not in trained.read_bytes()
    tfcyto(
        "predict",
        "--score=none",
        "--model",
        trained,
        config.with_name("cells"),
        "--out",
        tmp_path / "predicted.csv",
    )
    if importlib.util.find_spec("tf2onnx"):
        tfcyto("export", "--model", trained, "--out", tmp_path / "m.onnx")
    again = [
        "kfold",
        "--config",
        config,
        "--out",
        tmp_path / "again",
        *own,
        *sets(f"model.weights={trained}"),
    ]
    for dry_run in ([], ["--dry-run"]):
        assert "images of this study" in tfcyto(*again, *dry_run, status=2).output

    began_with = weights_hash(file)
    user_model().save(file)
    assert "has changed" in tfcyto(*command, status=2).output
    with pytest.raises(UserError, match="has changed since the study began"):
        require_same_weights(ModelSettings(weights=str(file)), began_with)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["keras:VGG16", "efficientnet_b0", "convnext_tiny"])
def test_a_network_exports_to_onnx(name, tmp_path, tfcyto):
    """The command compares the exported answers with those of Keras."""
    pytest.importorskip("tf2onnx")
    round_trip(build_network(ModelSettings(name=name, weights="none"), 32, 2), tmp_path / "m.keras")
    tfcyto("export", "--model", tmp_path / "m.keras", "--out", tmp_path / "m.onnx")
    assert (tmp_path / "m.onnx").stat().st_size > 1e6
