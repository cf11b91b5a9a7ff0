"""The settings' checks, resetting, freezing, the Gabor layer and saved files."""

import json
import subprocess
import sys
import zipfile

import keras
import numpy as np
import pytest

from tests.models.checkpoints import tiny_shapes, write_checkpoint, write_vit
from tests.training.steps import IMAGES, take_steps
from tfcyto.config.schema import ModelSettings, Preprocessing
from tfcyto.errors import UserError
from tfcyto.models.card import CARD_FILE, ModelCard
from tfcyto.models.encoder import Encoder, build_encoder
from tfcyto.models.families.resnet import _shrink_kernel
from tfcyto.models.layers import Builder
from tfcyto.models.network import build_network
from tfcyto.models.registry import check_model, model_info
from tfcyto.models.saved import load_model, save_model

PIXELS = IMAGES.astype(np.float32)


def values(model):
    return {variable.path: variable.numpy() for variable in model.variables}


def saved(path, settings, precision="float32"):
    network = build_network(settings, 32, 3, precision)
    card = ModelCard(classes=["a", "b", "c"], preprocessing=Preprocessing(image_size=32), model=settings)
    save_model(network, card, path)
    return network


@pytest.fixture
def pretrained(tmp_path):
    write_checkpoint(tmp_path / "patient-007.safetensors", tiny_shapes())
    return {"name": "tiny", "weights": str(tmp_path / "patient-007.safetensors")}


@pytest.mark.parametrize(
    ("settings", "size", "message"),
    [
        ({"name": "resnet-50"}, 224, "Did you mean 'resnet50'"),
        ({"name": "resnet50", "freeze": "layr3"}, 224, "Did you mean 'layer3'"),
        ({"name": "vit_small_dinov2"}, 256, "nearest size that works is 252"),
        ({"name": "vgg16"}, 16, "nearest size that works is 32"),
        ({"name": "cait_xxs24", "gabor": True}, 224, "is a transformer"),
        ({"name": "convnext_tiny", "gabor": True}, 224, "cannot replace the first layer"),
        ({"name": "resnet18", "head": "classic"}, 224, "three dense layers"),
        ({"name": "resnet18", "gabor": True, "freeze": "stem"}, 224, "stop the Gabor layer"),
        ({"name": "resnet18", "weights": "none", "freeze": "backbone"}, 224, "stay random"),
        ({"name": "resnet18", "weights": "nowhere.safetensors"}, 224, "no such file"),
        ({"name": "vit"}, 224, "takes its shape from a checkpoint"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, size, message):
    with pytest.raises(UserError, match=message):
        check_model(ModelSettings(**settings), size)


def test_models_are_listed_without_keras():
    code = "import sys; from tfcyto.cli.main import main; main(['models'], standalone_mode=False); "
    code += "assert 'keras' not in sys.modules"
    listed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "densenet121" in listed and "6.95 M" in listed and "BSD-3-Clause" in listed


def test_reset_restores_every_variable_and_depends_on_the_seed_alone(pretrained):
    settings = ModelSettings(**pretrained, dropout=0.3, gabor=True)
    used, fresh = build_network(settings, 32, 3), build_network(settings, 32, 3)
    for variable in used.model.variables:
        variable.assign(variable.numpy() + 1)
    used.reset(5)
    fresh.reset(5)
    np.testing.assert_equal(list(values(used.model).values()), list(values(fresh.model).values()))
    fresh.reset(6)
    pairs = zip(used.model.variables, fresh.model.variables, strict=True)
    drawn = {a.name for a, b in pairs if not np.array_equal(a.numpy(), b.numpy())}
    assert drawn == {"omega", "theta", "log_sigma", "psi", "kernel", "seed_generator_state"}


def test_frozen_stages_keep_their_weights_and_statistics(pretrained):
    model = build_network(ModelSettings(**pretrained, freeze="stage1"), 32, 3).model
    before = values(model)
    take_steps(model, 1, IMAGES)
    moved = {path for path, value in values(model).items() if not np.array_equal(value, before[path])}
    assert moved == {path for path in before if not path.startswith(("stem", "stage1"))}


def test_a_frozen_backbones_two_halves_make_the_whole(pretrained):
    network = build_network(ModelSettings(**pretrained, freeze="backbone"), 32, 3)
    features = np.asarray(network.encoder.model(PIXELS))
    take_steps(network.head, 2, features)
    np.testing.assert_allclose(network.head(features), network.model(PIXELS), atol=1e-6)
    assert not network.encoder.model.trainable_variables


@pytest.mark.parametrize(
    ("name", "size", "width"), [("large", 100, 960 + 40 + 112), ("small", 32, 576 + 24 + 48)]
)
def test_a_frozen_mobilenet_gives_features_from_three_scales(name, size, width):
    settings = ModelSettings(name=f"mobilenetv3_{name}", freeze="backbone")
    encoder = Encoder(model_info(settings.name), settings, size, "float32")
    assert encoder.model.output_shape == (None, encoder.width) == (None, width)
    assert encoder.model.get_layer("gradcam").output.shape[-1] == width


def test_an_encoder_alone_gives_the_features_of_a_network(pretrained):
    settings = ModelSettings(**pretrained)
    whole = build_network(settings, 32, 3).model
    expected = keras.Model(whole.input, whole.get_layer("vector").output)(PIXELS)
    np.testing.assert_array_equal(build_encoder(settings, 32).model(PIXELS), expected)


@pytest.mark.parametrize("name", ["mobilenetv3_small", "vgg16"])
def test_the_users_data_format_is_neither_used_nor_changed(name):
    settings = ModelSettings(name=name, weights="none")
    expected = build_network(settings, 32, 3).model(PIXELS)
    keras.config.set_image_data_format("channels_first")
    try:
        np.testing.assert_array_equal(build_network(settings, 32, 3).model(PIXELS), expected)
        assert keras.config.image_data_format() == "channels_first"
    finally:
        keras.config.set_image_data_format("channels_last")


def test_any_keras_layer_can_be_applied_and_starts_from_the_seed():
    def start(seed):
        net = Builder("float32")
        x = net.apply("Dense", keras.Input((3,)), "hidden", units=4)
        net.apply("PReLU", x, "slope")
        net.reset(seed)
        return np.concatenate([weight.numpy().ravel() for layer in net.layers for weight in layer.weights])

    np.testing.assert_array_equal(start(1), start(1))
    assert (start(1) != start(2)).sum() == 3 * 4


def test_resnet50r_answers_a_flat_image_as_the_7_by_7_kernel_does():
    kernel = np.random.default_rng(0).normal(size=(7, 7, 3, 4))
    small = _shrink_kernel(kernel, (5, 5, 3, 4))
    np.testing.assert_allclose(small.sum(axis=(0, 1)), kernel.sum(axis=(0, 1)))
    np.testing.assert_array_equal(small[1:4, 1:4], kernel[2:5, 2:5])


def test_a_gabor_kernel_equals_the_formula_and_starts_on_the_papers_grid():
    network = build_network(ModelSettings(name="resnet18", weights="none", gabor=True), 32, 2)
    omega, theta, log_sigma, psi = network.model.get_layer("conv1").get_weights()
    sigma, kernel = np.exp(log_sigma), network.gabor_filters()
    assert kernel.shape == (7, 7, 3, 64)
    for y, x in np.ndindex(7, 7):
        u = (x - 3) * np.cos(theta) + (y - 3) * np.sin(theta)
        v = -(x - 3) * np.sin(theta) + (y - 3) * np.cos(theta)
        expected = np.exp(-(u**2 + v**2) / (2 * sigma**2)) * np.cos(omega * u + psi) / (2 * np.pi * sigma**2)
        np.testing.assert_allclose(kernel[y, x], expected, atol=1e-6)
    np.testing.assert_allclose(np.unique(omega)[::-1], np.pi / 2 * np.sqrt(2) ** -np.arange(5), rtol=1e-6)
    np.testing.assert_allclose(np.unique(theta), np.arange(8) * np.pi / 8, rtol=1e-6)
    np.testing.assert_allclose(sigma, np.pi / omega, rtol=1e-5)
    assert psi.min() > 0 and psi.max() < np.pi
    assert len(set(zip(omega.flat, theta.flat, strict=True))) > 35


def test_all_four_gabor_parameters_move():
    model = build_network(ModelSettings(name="tiny", gabor=True), 32, 3).model
    before = model.get_layer("stem.conv").get_weights()
    take_steps(model, 1, IMAGES)
    moved = [(a != b).mean() for a, b in zip(before, model.get_layer("stem.conv").get_weights(), strict=True)]
    assert len(moved) == 4 and min(moved) > 0.9


def test_a_saved_model_is_float32_and_holds_no_path(pretrained, tmp_path):
    network = saved(tmp_path / "m.keras", ModelSettings(**pretrained), "mixed_bfloat16")
    model = load_model(tmp_path / "m.keras").model
    assert (
        {layer.compute_dtype for layer in model.layers} == {keras.config.dtype_policy().name} == {"float32"}
    )
    np.testing.assert_equal(model.get_weights(), network.model.get_weights())
    assert b"patient-007" not in (tmp_path / "m.keras").read_bytes()


def test_a_fresh_process_loads_a_cnn_without_tfcyto_and_a_transformer_with_it(tmp_path):
    settings = {"cnn": ModelSettings(name="tiny"), "vit": write_vit(tmp_path)[0]}
    expected = [saved(tmp_path / f"{name}.keras", each).model(PIXELS) for name, each in settings.items()]
    np.save(tmp_path / "images.npy", PIXELS)
    code = """if True:
        import keras, numpy as np
        cnn = keras.saving.load_model("cnn.keras", safe_mode=True)
        from tfcyto.models.saved import load_model
        np.save("found.npy", [model(np.load("images.npy")) for model in (cnn, load_model("vit.keras").model)])
    """
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True, capture_output=True)
    np.testing.assert_allclose(np.load(tmp_path / "found.npy"), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("member", "change", "message"),
    [
        (CARD_FILE, None, "not saved by tfcyto"),
        (CARD_FILE, lambda text: json.dumps(json.loads(text) | {"format": 99}), "newer tfcyto"),
        (CARD_FILE, lambda text: text[:20], "damaged"),
        (CARD_FILE, lambda text: text.replace(b',"c"', b""), "does not match"),
        ("model.weights.h5", lambda content: content[:999], "damaged"),
    ],
)
def test_foreign_and_damaged_files_are_refused(member, change, message, tmp_path):
    saved(tmp_path / "good.keras", ModelSettings(name="tiny"))
    with (
        zipfile.ZipFile(tmp_path / "good.keras") as good,
        zipfile.ZipFile(tmp_path / "bad.keras", "w") as bad,
    ):
        for name in good.namelist():
            if name != member or change:
                bad.writestr(name, change(good.read(name)) if name == member else good.read(name))
    with pytest.raises(UserError, match=message):
        load_model(tmp_path / "bad.keras")


def test_a_model_with_code_in_it_is_refused(tmp_path):
    layers = [keras.Input((32, 32, 3)), keras.layers.Lambda(lambda x: x[:, 0, 0])]
    keras.Sequential(layers).save(tmp_path / "code.keras")
    card = ModelCard(
        classes=["a", "b", "c"], preprocessing=Preprocessing(image_size=32), model=ModelSettings()
    )
    with zipfile.ZipFile(tmp_path / "code.keras", "a") as archive:
        archive.writestr(CARD_FILE, card.model_dump_json())
    with pytest.raises(UserError, match="cannot be loaded safely"):
        load_model(tmp_path / "code.keras")
