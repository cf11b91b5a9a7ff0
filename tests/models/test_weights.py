"""Converted weights against timm's own outputs, and checkpoints that must be refused."""

import json
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import Mock

import keras
import numpy as np
import pytest
from huggingface_hub.errors import RemoteEntryNotFoundError
from safetensors import safe_open
from scipy.special import erf, expit, softmax

from tests.models.checkpoints import reference_image, tiny_shapes, write_checkpoint, write_vit
from tfcyto.config.schema import ModelSettings
from tfcyto.errors import UserError
from tfcyto.models import registry
from tfcyto.models.encoder import build_encoder
from tfcyto.models.families.cait import cait
from tfcyto.models.network import build_network
from tfcyto.models.weights import fetch_weights, without_downloads

IMAGENET_HEADS = {
    "vgg16": "head.fc",
    "resnet18": "fc",
    "resnet50": "fc",
    "densenet121": "classifier",
    "mobilenetv3_large": "classifier",
    "mobilenetv3_small": "classifier",
    "vit_small_dinov2": None,
}
# Every 32nd value of timm 1.0.32's `forward_head(pre_logits=True)` on the reference image, by image size.
TIMM_FEATURES = json.loads(Path(__file__).with_name("timm_features.json").read_text())


def outputs(network, size, *layers):
    model = network.model
    images = reference_image(size).repeat(2, axis=0)  # oneDNN is very slow on one alone
    found = keras.Model(model.input, [model.get_layer(name).output for name in layers])(images)
    return [np.asarray(each)[0] for each in keras.tree.flatten(found)]


def classify(vector, checkpoint, head):
    with safe_open(checkpoint, "np") as file:
        return file.get_tensor(f"{head}.weight") @ vector + file.get_tensor(f"{head}.bias")


@pytest.fixture
def reference(shared):
    return json.loads((shared / "reference/timm_outputs.json").read_text())


@pytest.mark.parametrize(("name", "head"), IMAGENET_HEADS.items())
def test_pretrained_networks_match_timm(name, head, reference):
    settings = ModelSettings(name=name, head="classic" if name == "vgg16" else "pooled")
    try:
        checkpoint = fetch_weights(settings)
    except UserError as error:
        pytest.skip(str(error))
    network = build_network(settings, 224, 2)
    expected = reference[network.encoder.info.hub_id]
    features, vector = outputs(network, 224, "features.30" if name == "vgg16" else "global_pool", "vector")
    features = features.mean(axis=(0, 1)) if name == "vgg16" else features
    np.testing.assert_allclose(features, expected["features"], atol=1e-3)
    np.testing.assert_allclose(
        classify(vector, checkpoint, head) if head else vector, expected["output"], atol=1e-3
    )


@pytest.mark.parametrize(("name", "size"), [(name, size) for name in TIMM_FEATURES for size in (224, 100)])
def test_efficientnet_and_convnext_match_timm(name, size, shared):
    """`shared` marks this as a test that downloads."""
    try:
        network = build_network(ModelSettings(name=name), size, 2)
    except UserError as error:
        pytest.skip(str(error))
    (vector,) = outputs(network, size, "vector")
    np.testing.assert_allclose(vector[::32], TIMM_FEATURES[name][str(size)], atol=1e-3)


def test_the_tiny_cait_matches_timm(shared, reference, monkeypatch):
    build = partial(cait, patch=8, width=32, depth=2, heads=4)
    monkeypatch.setitem(registry._MODELS, "small", replace(registry.model_info("cait_xxs24"), build=build))
    checkpoint, expected = shared / "reference/cait_tiny.safetensors", reference["cait_tiny.safetensors"]
    (vector,) = outputs(
        build_network(ModelSettings(name="small", weights=str(checkpoint)), 32, 3), 32, "vector"
    )
    np.testing.assert_allclose(vector, expected["features"], atol=1e-3)
    np.testing.assert_allclose(classify(vector, checkpoint, "head"), expected["output"], atol=1e-3)


def test_cait_takes_every_tensor_of_the_published_checkpoint(shared, tmp_path):
    lines = (shared / "reference/cait_xxs24_224_tensors.txt").read_text().splitlines()
    shapes = {name: json.loads(shape) for name, shape in (line.split(" ", 1) for line in lines)}
    tensors = write_checkpoint(tmp_path / "cait.safetensors", shapes)
    network = build_network(
        ModelSettings(name="cait_xxs24", weights=str(tmp_path / "cait.safetensors")), 224, 3
    )
    loaded = sorted(
        np.sort(value, axis=None)[:4].tolist() for value in network.encoder.builder.pretrained.values()
    )
    given = (value for name, value in tensors.items() if not name.startswith("head."))
    assert loaded == sorted(np.sort(value, axis=None)[:4].tolist() for value in given)


@pytest.mark.parametrize("gated", [True, False])
def test_a_vit_from_a_file_equals_the_formulas(gated, tmp_path):
    settings, t = write_vit(tmp_path, gated=gated)

    def linear(x, name):
        return x @ t[f"{name}.weight"].reshape(len(t[f"{name}.bias"]), -1).T + t[f"{name}.bias"]

    def norm(x, name):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-6)
        return x * t[f"{name}.weight"] + t[f"{name}.bias"]

    patches = (
        (reference_image(24)[0] / 127.5 - 1).reshape(3, 8, 3, 8, 3).transpose(0, 2, 4, 1, 3).reshape(9, -1)
    )
    x = np.vstack(
        [t["cls_token"][0], t["reg_token"][0], linear(patches, "patch_embed.proj") + t["pos_embed"][0]]
    )
    q, k, v = (
        linear(norm(x, "blocks.0.norm1"), "blocks.0.attn.qkv").reshape(12, 3, 2, 4).transpose(1, 2, 0, 3)
    )
    x += linear(np.hstack(softmax(q @ k.swapaxes(1, 2) / 2, axis=-1) @ v), "blocks.0.attn.proj")
    h = linear(norm(x, "blocks.0.norm2"), "blocks.0.mlp.fc1")
    h = h[:, :12] * expit(h[:, :12]) * h[:, 12:] if gated else h * (1 + erf(h / 2**0.5)) / 2
    expected = norm(x + linear(h, "blocks.0.mlp.fc2"), "norm")[0]
    np.testing.assert_allclose(outputs(build_network(settings, 24, 2), 24, "vector")[0], expected, atol=1e-4)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"architecture": "resnet50"}, "only plain ViTs"),
        ({"model_args": {"num_heads": 2, "act_layer": "quick_gelu"}}, "act_layer"),
        ({"global_pool": "map"}, "'map' pooling"),
        ({"pretrained_cfg": {}}, "not in timm's format"),
        (None, "config.json is missing"),
    ],
)
def test_a_vit_that_would_be_built_wrongly_is_refused(config, message, tmp_path):
    settings, _ = write_vit(tmp_path, **config or {})
    if config is None:
        (tmp_path / "config.json").unlink()
    with pytest.raises(UserError, match=message):
        registry.check_model(settings, 32)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"stage2.conv.weight": None}, "lacks 1 tensor"),
        ({"stage4.conv.weight": (4, 4, 1, 1)}, "1 tensor too many"),
        ({"stage1.conv.weight": (16, 32, 3, 3)}, "stage1.conv.weight has the wrong shape"),
    ],
)
def test_another_networks_checkpoint_is_refused(change, message, tmp_path):
    shapes = {name: shape for name, shape in (tiny_shapes() | change).items() if shape}
    write_checkpoint(tmp_path / "other.safetensors", shapes)
    with pytest.raises(UserError, match=message):
        build_network(ModelSettings(name="tiny", weights=str(tmp_path / "other.safetensors")), 32, 2)


def test_only_safetensors_are_opened(tmp_path):
    (tmp_path / "model.pth").write_bytes(b"PK\x03\x04 and so on")
    with pytest.raises(
        UserError, match=r"(?s)not a \.safetensors file.*weights_only=True.*model\.safetensors"
    ):
        fetch_weights(ModelSettings(name="resnet18", weights=str(tmp_path / "model.pth")))


def test_a_hub_model_with_only_a_pickle_gets_the_commands_to_convert_it(monkeypatch):
    def no_such_file(*_):
        raise RemoteEntryNotFoundError("404", response=Mock())

    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", no_such_file)
    with pytest.raises(
        UserError, match=r"(?s)hf download lab/vit pytorch_model\.bin config\.json.*python -c"
    ):
        fetch_weights(ModelSettings(name="lab/vit"))


def test_a_dry_run_checks_and_builds_without_downloading(monkeypatch):
    download = Mock()
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    with without_downloads():
        registry.check_model(ModelSettings(name="lab/vit"), 224)
        assert not build_encoder(ModelSettings(name="resnet18", freeze="backbone"), 32).builder.pretrained
    download.assert_not_called()


def test_weights_that_cannot_be_had_are_an_error(monkeypatch):
    def unreachable(*_):
        raise ConnectionError

    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", unreachable)
    with pytest.raises(UserError, match=r"Cannot download .* timm/resnet18"):
        build_network(ModelSettings(name="resnet18"), 32, 2)
