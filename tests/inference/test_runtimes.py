"""Which runtime answers, that all give the numbers of plain Keras, and what predicting leaves behind."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pandas as pd
import pytest
from keras import layers, ops
from PIL import Image

import tfcyto
from tests.models.networks import round_trip, settings_for, user_model
from tfcyto.config.schema import Preprocessing
from tfcyto.data.seen_once import ImagesSeenOnce
from tfcyto.models.network import build_network
from tfcyto.onnx_sessions import open_session
from tfcyto.runtime.frozen import FrozenEncoder

IMAGES = np.random.default_rng(0).integers(0, 256, (9, 32, 32, 3), np.uint8)
SLOW_TO_IMPORT = {"jax", "jinja2", "keras", "matplotlib", "onnx", "scipy.special", "sklearn", "tensorflow"}


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.setenv("TFCYTO_CACHE", str(tmp_path / "cache"))
    for number, image in enumerate(IMAGES):
        Image.fromarray(image).save(tmp_path / f"{number}.png")
    return sorted(tmp_path.glob("*.png"))


def two_models(folder, *ending, freeze="backbone"):
    """Their files, and the mean of the probabilities that Keras gives."""
    settings = settings_for(user_model(*ending), folder, freeze=freeze)
    network, paths, probabilities = build_network(settings, 32, 2), [], []
    for seed in range(2):
        network.reset(seed)
        paths.append(round_trip(network, folder / f"{seed}.keras").path)
        probabilities.append(ops.convert_to_numpy(ops.softmax(network.model(IMAGES.astype(np.float32)))))
    return paths, np.mean(probabilities, axis=0)


def test_predict_imports_nothing_slow_and_leaves_nothing_in_the_cache(files, tmp_path):
    models, expected = two_models(tmp_path)
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "tfcyto",
        "predict",
        *files,
        "--out",
        tmp_path / "a.csv",
    ]
    done = subprocess.run(
        [*command, *(f"--model={each}" for each in models)],
        capture_output=True,
        text=True,
        check=True,
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "onnxruntime" in imported and not imported & SLOW_TO_IMPORT
    np.testing.assert_allclose(pd.read_csv(tmp_path / "a.csv")[["p_a", "p_b"]], expected, atol=1e-5)
    assert not any(file.stat().st_size for file in (tmp_path / "cache").rglob("*") if file.is_file())


@pytest.mark.parametrize("freeze", ["none", "backbone"])
def test_keras_runs_and_exports_a_network_that_has_no_onnx_form(freeze, files, tmp_path, monkeypatch):
    models, expected = two_models(tmp_path, layers.ELU(), freeze=freeze)
    encoded, encode = [], FrozenEncoder.encode
    monkeypatch.setattr(
        FrozenEncoder, "encode", lambda *given: encoded.append(len(given[2])) or encode(*given)
    )
    np.testing.assert_allclose(tfcyto.predict(models, files).images[["p_a", "p_b"]], expected, atol=1e-5)
    assert encoded == [len(files)] * (freeze == "backbone")
    exported = open_session(tfcyto.export_model(models, tmp_path / "a.onnx").path.read_bytes())
    np.testing.assert_allclose(exported.run(None, {"images": IMAGES.astype("f4")})[0], expected, atol=1e-5)


def test_an_exported_graph_is_valid_and_holds_a_shared_encoder_once(tmp_path):
    models, _ = two_models(tmp_path)
    model = onnx.load(tfcyto.export_model(models, tmp_path / "a.onnx").path)
    onnx.checker.check_model(model, full_check=True)
    assert [node.op_type for node in model.graph.node].count("Conv") == 1


def test_images_beyond_the_spool_are_decoded_again_and_must_not_have_changed(files, monkeypatch):
    monkeypatch.setattr("tfcyto.data.seen_once.SPOOL_BYTES", 4 * IMAGES[0].nbytes)
    form, order = Preprocessing(image_size=32), np.array([8, 0, 4, 3, 3, 5])
    with ImagesSeenOnce() as images:
        pixels = images.load(files, [form])[1][form]
        assert np.array_equal(pixels[order], IMAGES[order])
        for file in files[3:5]:
            Image.fromarray(IMAGES[0]).save(file)
        assert np.array_equal(pixels[np.arange(4)], IMAGES[:4])
        with pytest.raises(tfcyto.UserError, match=r"4\.png changed"):
            pixels[order]
