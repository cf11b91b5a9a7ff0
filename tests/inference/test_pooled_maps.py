"""Grad-CAM in ONNX Runtime, against TensorFlow's gradients."""

import numpy as np
import pytest

from tests.models.checkpoints import tiny_shapes, write_checkpoint
from tfcyto.config.schema import ModelSettings
from tfcyto.inference.engine import Engine
from tfcyto.models.bag_pooling import BagPooling
from tfcyto.models.blueprint import Blueprint
from tfcyto.models.network import build_network
from tfcyto.runtime.onnx.pooled_maps import open_pooled_maps


def with_random_head(settings, size, pooling=None):
    model, random = build_network(settings, size, 3, pooling=pooling).model, np.random.default_rng(0)
    for layer in model.layers:
        if layer.name in ("standardize", "logits"):
            layer.set_weights([random.uniform(0.1, 2, each.shape) for each in layer.weights])
    return model


@pytest.mark.parametrize(
    ("settings", "size", "pooling"),
    [
        ({"name": "tiny", "dropout": 0.5}, 64, None),
        ({"name": "tiny", "freeze": "backbone"}, 64, None),
        ({"name": "tiny", "freeze": "backbone"}, 64, BagPooling(name="auto", classes=3)),
        ({"name": "mobilenetv3_small"}, 128, None),
    ],
)
def test_the_maps_are_those_of_keras(settings, size, pooling, tmp_path):
    write_checkpoint(tmp_path / "tiny.safetensors", tiny_shapes())
    weights = str(tmp_path / "tiny.safetensors") if "freeze" in settings else "none"
    model = with_random_head(ModelSettings(weights=weights, **settings), size, pooling)
    images, classes = (
        np.random.default_rng(1).integers(0, 256, (2, size, size, 3), np.uint8),
        np.array([2, 0]),
    )
    engine = Engine(model, pooling)
    expected = engine.gradcam(engine.present_weights(), images, classes, None)
    assert expected.max() > 0
    found = open_pooled_maps(Blueprint.of(model), 3)(images, classes)
    np.testing.assert_allclose(found, expected, atol=1e-4 * expected.max())


def test_a_coarse_last_map_is_left_to_keras():
    model = with_random_head(ModelSettings(name="tiny", weights="none"), 16)
    assert open_pooled_maps(Blueprint.of(model), 3) is None
