"""The networks of keras.applications, against Keras itself. Downloads are replaced by a mock."""

import math
import sys
from unittest.mock import Mock

import keras
import numpy as np
import pytest

from tests.models.checkpoints import reference_image
from tests.models.networks import round_trip, values
from tfcyto.config.schema import ModelSettings
from tfcyto.errors import UserError
from tfcyto.models.encoder import build_encoder
from tfcyto.models.families.applications import IMAGENET_STD, NETWORKS
from tfcyto.models.network import build_network
from tfcyto.models.registry import check_model, keras_applications, model_info
from tfcyto.models.weights import fetch_weights, without_downloads

APPLICATIONS = {name: make for name, make in vars(keras.applications).items() if name[0].isupper()}
IMAGES = np.concatenate([reference_image(32), 255 - reference_image(32)])
SMALL = "MobileNetV3Small"


@pytest.fixture(autouse=True)
def get_file(monkeypatch, tmp_path):
    monkeypatch.setenv("TFCYTO_CACHE", str(tmp_path / "cache"))
    download = Mock(side_effect=Exception("URL fetch failure"))
    monkeypatch.setattr("keras.src.utils.file_utils.get_file", download)
    return download


def preprocess(name, images):
    return sys.modules[APPLICATIONS[name].__module__].preprocess_input(images.copy())


def lively(name, size=32):
    """With weights under which the features depend on the image; Keras's own starts give almost zero."""
    model = APPLICATIONS[name](include_top=False, weights=None, input_shape=(size, size, 3))
    random = np.random.default_rng(0)
    for weight in model.weights:
        if "kernel" in weight.name:
            is_depthwise = weight.shape[-1] == 1
            inputs = math.prod(weight.shape[: 2 if is_depthwise else 3])
            weight.assign(random.standard_normal(weight.shape, np.float32) * (2 / inputs) ** 0.5)
        elif weight.name == "gamma" and name.startswith("EfficientNet"):
            weight.assign(weight * 1.3)  # makes up for what its gates take away
        elif weight.name in ("bias", "beta"):
            weight.assign(random.normal(0, 0.1, weight.shape))
    return model


def assert_same_features(encoder, name, model, images=IMAGES):
    expected = np.mean(model(preprocess(name, images)), axis=(1, 2))
    scale = np.abs(expected[0] - expected[1]).max()
    assert scale > 1e-4
    np.testing.assert_allclose(encoder(images), expected, atol=scale * 1e-2)


def test_every_network_of_keras_is_listed():
    assert keras_applications() == sorted(f"keras:{name}" for name in APPLICATIONS)


@pytest.mark.parametrize("name", APPLICATIONS)
def test_preprocessing_equals_that_of_keras(name, monkeypatch):
    passes_through = keras.Sequential([keras.Input((80, 80, 3)), keras.layers.Identity()])
    monkeypatch.setattr(keras.applications, name, lambda **_: passes_through)
    model = build_encoder(ModelSettings(name=f"keras:{name}", weights="none"), 80).model
    found = keras.Model(model.input, model.get_layer("gradcam").output)(reference_image(80))
    np.testing.assert_allclose(found, preprocess(name, reference_image(80)), atol=1e-4)


@pytest.mark.parametrize("name", ["VGG16", "MobileNet", "ConvNeXtTiny"])
def test_a_file_of_weights_gives_the_features_of_keras_and_a_model_that_loads(name, tmp_path):
    model = lively(name)
    model.save_weights(tmp_path / "patient-007.weights.h5")
    settings = ModelSettings(name=f"keras:{name.upper()}", weights=str(tmp_path / "patient-007.weights.h5"))
    network = build_network(settings, 32, 3)
    assert_same_features(network.encoder.model, name, model)
    trainable = sum(math.prod(each.shape) for each in network.encoder.model.trainable_weights)
    assert trainable == model_info(settings.name).parameters
    np.testing.assert_array_equal(
        round_trip(network, tmp_path / "m.keras").model(IMAGES), network.model(IMAGES)
    )
    assert b"patient-007" not in (tmp_path / "m.keras").read_bytes()


def test_imagenet_weights_are_downloaded_once_and_give_the_features_of_keras(get_file, tmp_path, capsys):
    """EfficientNet, because Keras builds it differently when it downloads the weights."""
    name, published = "EfficientNetB0", lively("EfficientNetB0")
    published.layers[2].set_weights([np.array([0.485, 0.456, 0.406]), np.array(IMAGENET_STD), np.array(0)])
    published.save_weights(tmp_path / "notop.weights.h5")

    def download(*_, **__):
        sys.stdout.write("a progress bar")
        return str(tmp_path / "notop.weights.h5")

    get_file.side_effect = download
    settings = ModelSettings(name=f"keras:{name}", freeze="backbone")
    downloaded = build_encoder(settings, 32).model
    assert fetch_weights(settings).is_file() and get_file.call_count == 1
    assert not capsys.readouterr().out

    model = APPLICATIONS[name](include_top=False, input_shape=(32, 32, 3))
    assert_same_features(downloaded, name, model)
    copied = build_encoder(ModelSettings(name=settings.name, weights=str(tmp_path / "notop.weights.h5")), 32)
    assert_same_features(copied.model, name, model)
    # Its blocks are dropped at random in training, but not while it is frozen.
    np.testing.assert_array_equal(downloaded(IMAGES, training=True), downloaded(IMAGES))


def test_a_failed_download_says_what_to_do_and_a_dry_run_tries_none(get_file):
    settings = ModelSettings(name="keras:vgg16", freeze="backbone")
    with without_downloads():
        assert build_network(settings, 32, 2).head is not None
    get_file.assert_not_called()
    with pytest.raises(UserError, match=r"Cannot download .*URL fetch failure.*VGG16.weights.h5"):
        fetch_weights(settings)


def test_a_random_start_depends_on_the_seed_alone():
    settings = ModelSettings(name=f"keras:{SMALL}", weights="none")
    used, fresh = build_network(settings, 32, 3), build_network(settings, 32, 3, "mixed_bfloat16")
    for variable in used.model.variables:
        variable.assign(variable.numpy() + 1)
    used.reset(5)
    fresh.reset(5)
    before = values(fresh.model)
    np.testing.assert_equal(values(used.model), before)
    fresh.reset(6)
    drawn = [not np.array_equal(a, b) for a, b in zip(before, values(fresh.model), strict=True)]
    assert drawn == ["kernel" in variable.name for variable in fresh.model.variables]
    norms = [layer for layer in used.model.layers if isinstance(layer, keras.layers.BatchNormalization)]
    assert {layer.momentum for layer in norms} == {0.9}


def test_another_networks_weights_are_refused(tmp_path):
    keras.Sequential([keras.Input((8, 8, 3)), keras.layers.Conv2D(2, 3)]).save_weights(
        tmp_path / "a.weights.h5"
    )
    with pytest.raises(UserError, match="does not fit VGG16"):
        build_encoder(ModelSettings(name="keras:VGG16", weights=str(tmp_path / "a.weights.h5")), 32)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"name": "keras:EfficentNetB0"}, "Did you mean 'keras:EfficientNetB0'"),
        ({"name": "InceptionV3"}, "Did you mean 'keras:InceptionV3'"),
        ({"name": "keras:Xception"}, "nearest size that works is 71"),
        ({"name": "keras:VGG16", "gabor": True}, "cannot replace the first layer"),
        ({"name": "keras:VGG16", "head": "classic"}, "Set model.head to pooled"),
        ({"name": "keras:VGG16", "freeze": "block3"}, "knows no stages"),
        ({"name": "keras:VGG16", "freeze": "backbone", "weights": "none"}, "stay random"),
        ({"name": "keras:VGG16", "weights": __file__}, r"\.weights\.h5"),
    ],
)
def test_settings_that_cannot_apply_are_refused(settings, message):
    with pytest.raises(UserError, match=message):
        check_model(ModelSettings(**settings), 64)


def test_the_command_lists_them(tfcyto):
    assert "keras:Xception" in tfcyto("models").output
    assert f"{NETWORKS['caffe']['VGG19'] / 1e6:.2f} M" in tfcyto("models", "keras:vgg19").output
