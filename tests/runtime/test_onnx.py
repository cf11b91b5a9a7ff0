"""ONNX Runtime gives Keras's numbers, or leaves the network to Keras."""

import zipfile

import h5py
import keras
import numpy as np
import pytest
from keras import layers, ops

from tests.models.networks import round_trip
from tfcyto.config.schema import ModelSettings
from tfcyto.models.blueprint import WEIGHTS_ENTRY, Blueprint, read_blueprint
from tfcyto.models.gabor import GaborConv2D
from tfcyto.models.network import build_network
from tfcyto.models.pooling_layers import AttentionGate
from tfcyto.models.transformer import Attention, Learned, MlpActivation
from tfcyto.runtime.onnx.layers import LAYERS
from tfcyto.runtime.onnx.network import OnnxNetwork, open_in_onnx

ACTIVATIONS = ("relu", "relu6", "sigmoid", "hard_sigmoid", "tanh", "silu", "hard_silu", "gelu")


def branches(x, maps):
    """Every kind of layer, with options that no network of ours has too. `maps` come from a convolution."""
    for each in (x, maps):
        yield layers.Rescaling([[[0.5, 1, 2, 3]]], [0, 1, 2, -1])(each)
        yield layers.Normalization(mean=[1, 2, 3, 4], variance=[4, 3, 2, 1])(each)
        yield layers.BatchNormalization(scale=False)(layers.Dropout(0.5)(each))
        yield layers.LayerNormalization(center=False)(each)
        yield layers.Dense(3, "gelu")(layers.Permute((2, 1, 3))(each))
        yield layers.Concatenate(axis=1)([each, x])
        yield layers.Concatenate()([each, x, maps])
        yield layers.Multiply()([each, layers.GlobalMaxPooling2D(keepdims=True)(x), maps])
        yield ops.flip(layers.Add()([each, x]) * 0.5 + 3, axis=3)
        yield Learned((4,), "scale")(layers.Identity()(each))
    yield from (layers.Activation(name)(maps) for name in ACTIVATIONS)
    yield from (layers.ReLU(most)(maps) for most in (None, 1))
    for padding in ("valid", "same"):
        yield layers.MaxPooling2D(3, 2, padding)(maps)
        yield layers.MaxPooling2D(3, 2, padding)(layers.ZeroPadding2D(1)(maps))
        yield layers.AveragePooling2D((3, 2), 2, padding)(maps)
        yield layers.AveragePooling2D(3, 2, padding)(layers.ZeroPadding2D(1)(maps))
        yield layers.Conv2D(6, (2, 3), 2, padding, groups=2)(layers.ZeroPadding2D(((0, 1), (2, 1)))(maps))
        yield layers.DepthwiseConv2D(3, 2, padding, depth_multiplier=2, activation="relu")(maps)
        yield layers.SeparableConv2D(5, 3, 1, padding)(maps)
        yield GaborConv2D(4, (5, 3), 2, padding, activation="tanh")(maps)
    tokens = layers.Reshape((-1, 12))(maps)
    vectors = layers.GlobalAveragePooling2D()(maps)
    yield from (Attention(2, talking)(tokens) for talking in (False, True))
    yield Attention(3)([Learned((1, 1, 12), "tokens")(tokens), tokens, Learned((12,), "add")(tokens)])
    yield from (MlpActivation(gated)(tokens) for gated in (False, True))
    yield layers.GlobalAveragePooling1D()(layers.Cropping1D((2, 1))(layers.BatchNormalization()(tokens)))
    # Only its first token is read from `changed`, but all are read from `shared`.
    shared = layers.Dense(12)(tokens)
    changed = layers.Add()([shared, Learned((12,), "scale")(MlpActivation()(layers.Dense(12)(shared)))])
    yield from (layers.Cropping1D((0, 23))(changed), layers.Cropping1D((0, 22))(shared))
    yield layers.Cropping1D((0, 23))(Attention(2)(layers.Dense(12)(tokens)))
    yield AttentionGate(3)(layers.BatchNormalization(center=False, scale=False)(vectors))


def shaken(model, by):
    """So that no weight is the 0 or 1 that it starts as, which would hide a mistake."""
    random = np.random.default_rng(0)
    model.set_weights([each + by * random.random(each.shape) for each in model.get_weights()])
    return model


def test_every_kind_of_layer_gives_the_numbers_of_keras(tmp_path):
    images = keras.Input((9, 8, 4))
    parts = [layers.Flatten()(each) for each in branches(images, layers.Conv2D(4, 1)(images))]
    model = shaken(keras.Model(images, layers.Concatenate()(parts)), 0.5)
    model.save(tmp_path / "model.keras")
    inputs = np.random.default_rng(1).normal(-0.5, 2, (3, 9, 8, 4)).astype(np.float32)
    ends = np.cumsum([each.shape[1] for each in parts])
    expected = np.split(ops.convert_to_numpy(model(inputs)), ends, axis=1)
    for blueprint in (Blueprint.of(model), read_blueprint(tmp_path / "model.keras")):
        assert {f"{each['module']}.{each['class_name']}" for each in blueprint.layers[1:]} == set(LAYERS)
        outputs = np.split(OnnxNetwork(blueprint)(inputs), ends, axis=1)
        for part, found, wanted in zip(parts, outputs, expected, strict=False):
            layer = part._keras_history.operation.input._keras_history.operation
            np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-4, err_msg=layer.name)


@pytest.mark.parametrize(
    "layer",
    [
        lambda: layers.Conv2D(2, 3, dilation_rate=2),
        lambda: layers.Conv2D(2, 3, activation="elu"),
        lambda: layers.Conv2D(2, 3, dtype="mixed_bfloat16"),
        lambda: layers.Conv2D(2, 3, kernel_initializer=keras.initializers.Constant(np.nan)),
        lambda: layers.Dense(2, lora_rank=1),
        lambda: layers.MaxPooling2D(data_format="channels_first"),
        lambda: layers.ReLU(negative_slope=0.1),
        lambda: layers.BatchNormalization(axis=1),
        lambda: layers.LayerNormalization(axis=(1, 2, 3)),
        lambda: layers.Normalization(mean=1, variance=2, invert=True),
        lambda: layers.UpSampling2D(),
        lambda: lambda x: x * np.arange(8, dtype="float32"),
        lambda: lambda x: layers.Dropout(0.5)(x, training=True),
        lambda: lambda x: (twice := layers.Dense(8))(twice(x)),
    ],
)
def test_an_unknown_layer_or_option_is_left_to_keras(layer):
    images = keras.Input((8, 8, 8))
    assert open_in_onnx(Blueprint.of(keras.Model(images, layers.Flatten()(layer()(images))))) is None


def test_weights_are_never_read_from_another_file(tmp_path):
    saved = round_trip(build_network(ModelSettings(name="tiny"), 32, 2), tmp_path / "model.keras").path
    np.ones(2, np.float32).tofile(tmp_path / "private")
    with zipfile.ZipFile(saved) as old, zipfile.ZipFile(tmp_path / "changed.keras", "w") as new:
        old.extractall(tmp_path / "parts")
        with h5py.File(tmp_path / "parts" / WEIGHTS_ENTRY, "r+") as weights:
            del weights["layers/dense/vars/1"]
            weights.create_dataset("layers/dense/vars/1", (2,), "f4", external=[(tmp_path / "private", 0, 8)])
        for name in old.namelist():
            new.write(tmp_path / "parts" / name, name)
    with pytest.raises(ValueError, match="not a plain array"):
        read_blueprint(tmp_path / "changed.keras")


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        *("EfficientNetB0", "EfficientNetV2B0", "MobileNet", "MobileNetV2", "MobileNetV3Small"),
        *("ResNet50", "ResNet50V2", "VGG16", "InceptionV3", "Xception", "DenseNet121"),
    ],
)
def test_networks_of_keras_applications_give_the_numbers_of_keras(name, tmp_path):
    network = build_network(ModelSettings(name=f"keras:{name}", weights="none"), 75, 2)
    model = shaken(network.model, 0.001)
    model.save(tmp_path / "model.keras")
    images = np.random.default_rng(0).integers(0, 256, (2, 75, 75, 3)).astype(np.float32)
    found = OnnxNetwork(read_blueprint(tmp_path / "model.keras"))(images)
    np.testing.assert_allclose(found, model(images), rtol=1e-3, atol=1e-5)
