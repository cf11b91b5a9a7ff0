"""The user's own .keras model as the network of a study."""

import json
import zipfile

import keras
import numpy as np
import pytest
from keras import layers, ops
from PIL import Image

from tests.models.networks import round_trip, settings_for, user_model, values
from tests.training.steps import IMAGES, take_steps
from tfcyto.config.schema import ModelSettings
from tfcyto.errors import UserError
from tfcyto.keras import SAMModel
from tfcyto.models.encoder import build_encoder
from tfcyto.models.gabor import GaborConv2D
from tfcyto.models.network import build_network
from tfcyto.models.registry import check_model, check_no_leak, describe, parameter_count
from tfcyto.models.saved import load_model

PIXELS = IMAGES.astype(np.float32)
Pool = layers.GlobalAveragePooling2D


def intricate_model():
    """Nested models, a shared layer, a layer of layers, functions, noise, and names that tfcyto also uses."""
    normalization = layers.Normalization()
    normalization.adapt(PIXELS)
    inner = keras.Sequential(
        [layers.Conv2D(4, 4, 4, name="logits"), layers.BatchNormalization(momentum=0.999)]
    )
    shared = layers.Conv2D(4, 1, name="vector", kernel_regularizer="l2")
    maps = keras.Input((8, 8, 4))
    block = keras.Model(maps, ops.relu(shared(shared(maps)) + 2 * maps)[:, 1:, 1:])
    images = keras.Input((32, 32, 3))
    x = block(inner(normalization(layers.RandomFlip()(images))), training=False)
    x = layers.Dropout(0.5, name="dropout")(layers.Reshape((49, 4))(x))
    return keras.Model(images, layers.MultiHeadAttention(2, 2, dropout=0.2)(x, x))


def test_an_intricate_model_gives_its_own_features_and_is_saved_whole(tmp_path):
    model = intricate_model()
    settings = settings_for(model, tmp_path)
    network = build_network(settings, 32, 3)
    expected = np.mean(model(PIXELS, training=False), axis=1)
    np.testing.assert_allclose(network.encoder.model(PIXELS), expected, atol=1e-5)
    assert parameter_count(settings) == sum(np.prod(each.shape) for each in model.trainable_weights)
    assert "switched off" in " ".join(describe(settings).notes)

    take_steps(network.model, 1, IMAGES)
    saved = round_trip(network, tmp_path / "m.keras")
    np.testing.assert_array_equal(saved.model(PIXELS), network.model(PIXELS, training=False))
    assert saved.card.model.name == "keras"
    assert b"patient-007" not in (tmp_path / "m.keras").read_bytes()


@pytest.mark.parametrize("precision", ["float32", "mixed_bfloat16"])
def test_nothing_passes_from_one_fit_to_the_next(precision, tmp_path):
    settings = settings_for(intricate_model(), tmp_path, dropout=0.2)
    used, fresh = (build_network(settings, 32, 3, precision) for _ in range(2))
    assert used.model.get_layer("logits_1").dtype_policy.name == precision
    for variable in used.model.variables:
        variable.assign(variable.numpy() + 1)
    used.reset(5)
    fresh.reset(5)
    np.testing.assert_equal(values(used.model), values(fresh.model))
    fresh.reset(6)
    pairs = zip(used.encoder.model.variables, values(fresh.encoder.model), strict=True)
    assert {a.name for a, b in pairs if not np.array_equal(a.numpy(), b)} == {"seed_generator_state"}
    np.testing.assert_allclose(
        round_trip(used, tmp_path / "m.keras").model(PIXELS), used.model(PIXELS), atol=0.1
    )


def test_a_frozen_model_adds_no_noise_and_does_not_learn(tmp_path):
    encoder = build_encoder(settings_for(intricate_model(), tmp_path, freeze="backbone"), 32).model
    np.testing.assert_array_equal(encoder(PIXELS, training=True), encoder(PIXELS))
    assert not encoder.trainable_variables


def test_layers_that_the_user_froze_stay_frozen(tmp_path):
    base = user_model()
    base.trainable = False
    images = keras.Input((32, 32, 3))
    settings = settings_for(keras.Model(images, layers.Conv2D(5, 1, name="mine")(base(images))), tmp_path)
    learning = build_encoder(settings, 32).model.trainable_weights
    assert [each.path for each in learning] == ["mine/kernel", "mine/bias"]
    assert "stay frozen" in " ".join(describe(settings).notes)


@pytest.mark.parametrize(
    ("ending", "width", "is_replaced"),
    [
        (lambda: [], 8, False),
        (lambda: [layers.Conv2D(5, 1), Pool()], 5, False),
        (lambda: [Pool(), layers.Dense(5, "relu")], 5, False),
        (lambda: [Pool(), layers.Dense(5), layers.ReLU()], 5, False),
        (lambda: [Pool(), layers.Dense(5, "relu"), layers.Dense(2, "softmax")], 5, True),
        (lambda: [Pool(), layers.Dense(1, "sigmoid")], 8, True),
        (lambda: [Pool(), layers.Dense(2)], 8, True),
        (lambda: [keras.Sequential([Pool(), layers.Dense(2), layers.Softmax()])], 8, True),
        (lambda: [layers.Conv2D(2, 1), Pool(), layers.Activation("softmax")], 8, True),
    ],
)
def test_a_classifier_is_replaced_and_features_are_kept(ending, width, is_replaced, tmp_path):
    settings = settings_for(user_model(*ending()), tmp_path)
    assert build_encoder(settings, 32).width == width
    assert ("is replaced" in " ".join(check_no_leak(settings, []))) == is_replaced


def test_a_model_for_grey_images_of_any_size_gets_their_luminance(tmp_path):
    model = user_model(Pool(), shape=(None, None, 1))
    network = build_network(settings_for(model, tmp_path), 32, 3)
    grey = np.stack([Image.fromarray(each).convert("F") for each in IMAGES])[..., None]
    np.testing.assert_allclose(network.encoder.model(PIXELS), model(grey), atol=1e-5)
    np.testing.assert_array_equal(
        round_trip(network, tmp_path / "m.keras").model(PIXELS), network.model(PIXELS)
    )


def test_a_gabor_layer_inside_a_sam_model_keeps_its_filters(tmp_path):
    gabor = GaborConv2D(4, 5, strides=1, padding="same", use_bias=False)
    model = SAMModel(keras.Sequential([keras.Input((32, 32, 3)), gabor, Pool(), layers.Dense(2, "softmax")]))
    model.compile("sgd", "sparse_categorical_crossentropy", metrics=["accuracy"])
    model.fit(PIXELS, np.arange(len(PIXELS)) % 2, verbose=0)
    network = build_network(settings_for(model, tmp_path), 32, 3)
    np.testing.assert_array_equal(network.gabor_filters(), gabor.make_kernel())
    assert "from 0 to 255" in " ".join(network.encoder.info.notes)


def test_a_studys_model_is_a_start_for_other_images_only(tmp_path):
    first = build_network(settings_for(user_model(), tmp_path, freeze="backbone"), 32, 3)
    round_trip(first, tmp_path / "first.keras", training_hashes=["a", "b"])
    settings = ModelSettings(weights=str(tmp_path / "first.keras"))
    second = build_network(settings, 32, 2)
    np.testing.assert_array_equal(second.encoder.model(PIXELS), first.encoder.model(PIXELS))
    assert second.encoder.model.trainable_weights
    assert "same patients" in check_no_leak(settings, ["c"])[0]

    round_trip(second, tmp_path / "second.keras", training_hashes=["c"])
    with pytest.raises(UserError, match="was trained on 2 images of this study"):
        check_no_leak(ModelSettings(weights=str(tmp_path / "second.keras")), ["a", "c", "d"])


def test_a_file_that_is_saved_again_is_read_again(tmp_path):
    assert build_encoder(settings_for(user_model(), tmp_path), 32).width == 8
    assert build_encoder(settings_for(user_model(layers.Conv2D(5, 1)), tmp_path), 32).width == 5


class Custom(keras.Layer):
    def call(self, x):
        return x


def two_outputs():
    model = user_model()
    return keras.Model(model.inputs, [layer.output for layer in model.layers[1:3]])


@pytest.mark.parametrize(
    ("make", "settings", "message"),
    [
        (lambda: user_model(shape=(48, 48, 3)), {}, "Set data.image_size to 48"),
        (lambda: user_model(shape=(32, 48, 3)), {}, "square images"),
        (lambda: user_model(shape=(3, 32, 32)), {}, "channels last"),
        (lambda: user_model(layers.Conv2D(2, 31), shape=(None, None, 3)), {}, "images of 32 px"),
        (lambda: keras.Sequential([layers.Conv2D(2, 3)]), {}, "does not say what its input is"),
        (two_outputs, {}, "1 input and 2 outputs"),
        (lambda: user_model(Pool(), layers.Softmax()), {}, "cannot find the layer that classifies"),
        (lambda: keras.Sequential([keras.Input((32, 32, 3)), Pool(), layers.Dense(2)]), {}, "no features"),
        (lambda: user_model(layers.Lambda(lambda x: x)), {}, "could run code: Lambda"),
        (lambda: user_model(layers.Lambda(ops.relu)), {}, "could run code: Lambda"),
        (lambda: user_model(Custom()), {}, "could run code: Custom"),
        (user_model, {"gabor": True}, "cannot replace the first layer"),
        (user_model, {"head": "classic"}, "Set model.head to pooled"),
        (user_model, {"freeze": "stem"}, "knows no stages"),
        (user_model, {"name": "resnet18"}, "Set model.name to keras"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*(lambda|not yet been built)")
def test_models_and_settings_that_cannot_work_are_refused(make, settings, message, tmp_path):
    with pytest.raises(UserError, match=message):
        build_network(settings_for(make(), tmp_path, **settings), 32, 2)


def test_a_missing_or_damaged_file_is_refused(tmp_path):
    with pytest.raises(UserError, match="stands for your own model"):
        check_model(ModelSettings(name="keras"), 32)
    (tmp_path / "old.keras").write_bytes(b"\x89HDF")
    with pytest.raises(UserError, match="was not saved by Keras 3"):
        check_model(ModelSettings(weights=str(tmp_path / "old.keras")), 32)


@pytest.mark.parametrize(
    "part",
    [
        *(
            {"module": "keras.layers", "class_name": name, "config": {}}
            for name in ("Lambda", "TFSMLayer", "TorchModuleWrapper", "JaxLayer", "StringLookup")
        ),
        {"module": "keras.backend", "class_name": "function", "config": "clear_session"},
        {"module": "keras", "class_name": "backend.clear_session", "config": {}},
        {"module": "keras_hub.layers", "class_name": "Dense", "config": {}},
        {"class_name": "Dense", "config": {}},
    ],
)
def test_unknown_parts_never_reach_keras(part, tmp_path, monkeypatch):
    round_trip(build_network(ModelSettings(name="tiny"), 32, 2), tmp_path / "good.keras")
    with (
        zipfile.ZipFile(tmp_path / "good.keras") as good,
        zipfile.ZipFile(tmp_path / "bad.keras", "w") as bad,
    ):
        config = json.loads(good.read("config.json"))
        config["config"]["layers"][-1]["config"]["activation"] = part
        for name in good.namelist():
            bad.writestr(name, json.dumps(config) if name == "config.json" else good.read(name))
    monkeypatch.delattr(keras.saving, "load_model")
    with pytest.raises(UserError, match="could run code"):
        check_model(ModelSettings(weights=str(tmp_path / "bad.keras")), 32)
    with pytest.raises(UserError, match=r"cannot be loaded safely.*\(it holds"):
        load_model(tmp_path / "bad.keras")
