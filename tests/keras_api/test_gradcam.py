import cv2
import keras
import numpy as np
import pytest
from keras import layers, ops

from tfcyto.errors import UserError
from tfcyto.keras import SAMModel, gradcam

IMAGES = np.random.default_rng(0).normal(size=(3, 16, 24, 3)).astype(np.float32)


@pytest.fixture
def backbone():
    keras.utils.set_random_seed(0)
    x = images = keras.Input((None, None, 3))
    x = layers.Conv2D(4, 3, 2, "same", name="first")(x)
    x = layers.Conv2D(6, 3, padding="same", activation="relu", name="last")(x)
    return keras.Model(images, x, name="backbone")


def class_activation_maps(backbone, weights):
    """Before global pooling and one dense layer, Grad-CAM is Zhou et al.'s class activation map."""
    raw = np.maximum(0, np.einsum("nhwc,nc->nhw", np.asarray(backbone(IMAGES)), weights))
    maps = np.stack([cv2.resize(each, (24, 16)) for each in raw])
    return maps / np.maximum(maps.max(axis=(1, 2), keepdims=True), 1e-12)


class Subclassed(keras.Model):
    def __init__(self, parts):
        super().__init__()
        self.parts = parts

    def call(self, x):
        for part in self.parts:
            x = part(x)
        return x


@pytest.mark.parametrize(
    "wrap", [keras.Sequential, Subclassed, lambda parts: SAMModel(keras.Sequential(parts))]
)
@pytest.mark.parametrize("ending", ["logits", "activation", "layer"])
def test_it_finds_the_last_map_in_a_nested_backbone_even_if_the_softmax_is_saturated(backbone, wrap, ending):
    dense = layers.Dense(3, "softmax" if ending == "activation" else None)
    after = [layers.Softmax()] if ending == "layer" else []
    model = wrap([backbone, layers.GlobalAveragePooling2D(), layers.Dropout(0.5), dense, *after])
    model(IMAGES)
    dense.kernel.assign(dense.kernel * 1e4)
    answers, kernel = np.asarray(model(IMAGES)), dense.kernel.numpy()
    expected = class_activation_maps(backbone, (kernel.T - kernel.mean(axis=1))[answers.argmax(axis=1)])
    assert expected.any()
    np.testing.assert_allclose(gradcam(model, IMAGES), expected, atol=1e-4)
    np.testing.assert_array_equal(model(IMAGES), answers)


def test_one_sigmoid_has_two_classes_and_a_layer_can_be_named(backbone):
    dense = layers.Dense(1, "sigmoid")
    model = keras.Sequential([keras.Input((16, 24, 3)), backbone, layers.GlobalAveragePooling2D(), dense])
    maps = gradcam(model, IMAGES, "last", class_index=[1, 0, 1])
    expected = class_activation_maps(
        backbone, np.array([[1], [-1], [1]], np.float32) * dense.kernel.numpy().T
    )
    np.testing.assert_allclose(maps, expected, atol=1e-4)
    assert not np.allclose(gradcam(model, IMAGES, backbone.get_layer("first"), class_index=[1, 0, 1]), maps)
    with pytest.raises(UserError, match="Did you mean 'last'"):
        gradcam(model, IMAGES, "lats")
    with pytest.raises(UserError, match="from 0 to 1"):
        gradcam(model, IMAGES, class_index=2)


@pytest.mark.parametrize(("outputs", "function"), [(3, ops.softmax), (3, ops.sigmoid), (1, ops.sigmoid)])
@pytest.mark.parametrize("wrap", [lambda function: function, layers.Lambda])
def test_a_last_function_of_keras_ops_is_left_out_as_an_activation_is(backbone, outputs, function, wrap):
    pooled = layers.GlobalAveragePooling2D()(backbone.output)
    plain, activated = layers.Dense(outputs), layers.Dense(outputs, function.__name__)
    model = keras.Model(backbone.input, wrap(function)(plain(pooled)))
    usual = keras.Model(backbone.input, activated(pooled))
    plain.bias.assign(plain.bias - 1)
    activated.set_weights(plain.get_weights())
    expected = gradcam(usual, IMAGES)
    assert expected.any()
    np.testing.assert_allclose(gradcam(model, IMAGES), expected, atol=1e-4)


def test_a_batch_of_bytes_with_labels_under_mixed_precision(backbone):
    images = (np.abs(IMAGES) * 60).astype(np.uint8)
    head = [layers.GlobalAveragePooling2D(), layers.Dense(2, "softmax", dtype="float32")]
    x = head[1](head[0](backbone(backbone.input, training=False)))
    model = keras.Model(backbone.input, x)
    expected = gradcam(model, images.astype(np.float32))
    for layer in backbone.layers:
        layer.dtype_policy = "mixed_float16"
    assert expected.any()
    np.testing.assert_allclose(gradcam(model, (images, np.zeros(3))), expected, atol=0.02)


def test_a_transformer_is_explained_at_the_tokens_that_enter_its_last_attention():
    keras.utils.set_random_seed(0)
    images = keras.Input((16, 24, 3))
    x = layers.Reshape((24, 8))(layers.Conv2D(8, 4, 4)(images))
    for block in range(2):
        normed = layers.LayerNormalization(name=f"norm{block}")(x)
        x = layers.Add()([x, layers.MultiHeadAttention(2, 4)(normed, normed)])
    model = keras.Model(images, layers.Dense(2)(x[:, 0]))
    maps = gradcam(model, IMAGES)
    assert maps.any()
    np.testing.assert_allclose(maps, gradcam(model, IMAGES, "norm1"), atol=1e-5)


def test_a_network_without_maps_is_refused():
    model = keras.Sequential(
        [keras.Input((16, 24, 3)), layers.Rescaling(0.5), layers.Flatten(), layers.Dense(2)]
    )
    with pytest.raises(UserError, match="cannot explain this network"):
        gradcam(model, IMAGES)
