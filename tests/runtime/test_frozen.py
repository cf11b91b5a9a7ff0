import keras
import numpy as np
import pytest
from keras import layers

from tfcyto.config.schema import ModelSettings
from tfcyto.data import feature_cache
from tfcyto.data.cache import cache_entries, networks_folder, prune_cache
from tfcyto.models import encoder as encoders
from tfcyto.models.blueprint import Blueprint, read_blueprint
from tfcyto.models.network import build_network
from tfcyto.runtime.frozen import FrozenEncoder, encoder_key
from tfcyto.runtime.pretrained import pretrained_encoder

IMAGES = np.random.default_rng(0).integers(0, 256, (40, 32, 32, 3), np.uint8)


@pytest.fixture
def network(tmp_path, monkeypatch):
    monkeypatch.setenv("TFCYTO_CACHE", str(tmp_path))
    return build_network(ModelSettings(name="tiny"), 32, 2)


def counting(model, stop_after=None):
    encoder, encoded = FrozenEncoder.of(model), []
    encode = encoder.encode

    def counted(images, rows):
        if len(encoded) == stop_after:
            raise KeyboardInterrupt
        encoded.extend(rows)
        return encode(images, rows)

    encoder.encode = counted
    return encoder, encoded


def test_each_image_is_encoded_once_even_across_a_stop(network, monkeypatch):
    monkeypatch.setattr(feature_cache, "SHARD_LENGTH", 16)
    model, twice = network.encoder.model, np.concatenate([IMAGES, IMAGES[::-1]])
    with pytest.raises(KeyboardInterrupt):
        counting(model, stop_after=16)[0].features(twice)
    encoder, encoded = counting(model)
    features = encoder.features(twice)[np.arange(80)]
    assert encoded == list(range(16, 40))
    np.testing.assert_allclose(features, model(twice.astype(np.float32)), atol=1e-5)
    encoder, encoded = counting(model)
    assert np.array_equal(encoder.features(IMAGES[5:9])[np.arange(4)], features[5:9]) and not encoded


def test_the_key_follows_the_weights_and_survives_saving(network, tmp_path):
    key = encoder_key(Blueprint.of(network.encoder.model))
    network.model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert encoder_key(Blueprint.of(keras.Model(loaded.input, loaded.get_layer("vector").output))) == key
    assert encoder_key(read_blueprint(tmp_path / "model.keras").split_after("vector")[0]) == key
    network.reset(1)
    assert encoder_key(Blueprint.of(network.encoder.model)) != key


def skip_connection(x, is_long):
    first = layers.Conv2D(3, 1)(x)
    return layers.Add()([layers.Conv2D(3, 1)(first), x if is_long else first])


@pytest.mark.parametrize(
    "variant",
    [
        skip_connection,
        lambda x, which: x / (255.0, 127.5)[which],
        lambda x, which: x[..., which : which + 1],
        lambda x, which: layers.Rescaling(1.0, offset=np.array([0.0, 0.0, which]))(x),
        lambda x, which: layers.TimeDistributed(layers.Activation(("relu", "tanh")[which]))(x),
    ],
)
def test_encoders_with_equal_weights_that_compute_other_numbers_have_other_keys(variant):
    def key(which):
        keras.utils.clear_session(free_memory=False)  # so that the layers get the same names
        images = keras.Input((8, 8, 3))
        model = keras.Model(images, layers.GlobalAveragePooling2D()(variant(images, which)))
        model.set_weights([np.ones(each.shape) for each in model.weights])
        return encoder_key(Blueprint.of(model))

    assert key(0) == key(0) != key(1)


def test_features_are_listed_and_pruned_once_nothing_uses_them(network):
    encoder = FrozenEncoder.of(network.encoder.model)
    encoder.features(IMAGES)
    assert cache_entries()[["images", "in_use"]].to_numpy().tolist() == [[40, True]]
    assert prune_cache(0) == 0
    encoder.close()
    assert prune_cache(0) == 40 * 4 * encoder.width


def test_a_pretrained_network_is_built_once_and_again_if_its_copy_is_damaged(tmp_path, monkeypatch):
    monkeypatch.setenv("TFCYTO_CACHE", str(tmp_path))
    settings, built, build = ModelSettings(name="tiny"), [], encoders.build_encoder
    monkeypatch.setattr(encoders, "build_encoder", lambda *given: built.append(given) or build(*given))
    expected, keys = build(settings, 32).model(IMAGES.astype(np.float32)), set()

    def builds_so_far():
        encoder = pretrained_encoder(settings, 32)
        np.testing.assert_allclose(encoder.features_once(IMAGES), expected, atol=1e-5)
        keys.add(encoder.key)
        return len(built)

    assert [builds_so_far(), builds_so_far()] == [1, 1]
    (file,) = networks_folder().iterdir()
    file.write_bytes(file.read_bytes()[:-4] + np.float32(7).tobytes())
    assert [builds_so_far(), builds_so_far()] == [2, 2] and len(keys) == 1
    assert pretrained_encoder(settings, 48).key not in keys
    prune_cache(0)
    assert not file.exists()
