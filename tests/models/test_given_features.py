import numpy as np

from tfcyto.config.schema import ModelSettings, Preprocessing
from tfcyto.models.bag_pooling import BagPooling
from tfcyto.models.card import ModelCard
from tfcyto.models.network import build_network
from tfcyto.models.saved import load_model, save_model


def test_a_bag_model_on_another_tools_features_is_saved_and_says_what_it_takes(tmp_path):
    settings, pooling = ModelSettings(name="nobody/nothing"), BagPooling(name="auto", classes=2, reference=0)
    network = build_network(settings, 224, 2, "mixed_bfloat16", pooling, feature_width=12)
    features = np.random.default_rng(0).normal(3, 5, (40, 12)).astype(np.float32)
    network.reset(1)
    network.standardize_by(features)
    assert network.precision == "float32" and not network.encoder.model.weights
    card = ModelCard(
        classes=["a", "b"], preprocessing=Preprocessing(image_size=224), model=settings, pooling=pooling
    )
    save_model(network, card, tmp_path / "model.keras")
    saved = load_model(tmp_path / "model.keras")
    assert (saved.card.feature_width, saved.card.model.name) == (12, "features")
    np.testing.assert_array_equal(saved.model(features), network.head(features))
    assert saved.model(features).shape == (40, pooling.width)
