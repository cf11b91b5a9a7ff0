import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn.metrics import roc_auc_score

from tfcyto.config.schema import Augment, TrainSettings
from tfcyto.keras import GatedAttentionPooling, MeanPooling, TopKPooling
from tfcyto.models.bag_pooling import BagPooling
from tfcyto.models.heads import bag_head
from tfcyto.models.layers import Builder
from tfcyto.runtime.model import PureModel
from tfcyto.training.examples import Bags
from tfcyto.training.fit import Fit
from tfcyto.training.step import StepSettings, Trainer


def attention_by_formula(layer, bag):
    kernel, bias, score = layer.get_weights()
    content, gate = np.split(bag @ kernel + bias, 2, axis=1)
    return softmax((np.tanh(content) / (1 + np.exp(-gate)) @ score)[:, 0]) @ bag


@pytest.fixture(scope="module")
def layers():
    attention = GatedAttentionPooling(5)
    attention.build((None, None, 4))
    attention.set_weights([np.random.default_rng(0).normal(size=each.shape) for each in attention.weights])
    return {
        MeanPooling(): lambda bag: bag.mean(axis=0),
        TopKPooling(3): lambda bag: np.sort(bag, axis=0)[-3:].mean(axis=0),
        TopKPooling(1, share=0.2): lambda bag: np.sort(bag, axis=0)[-max(1, round(len(bag) / 5)) :].mean(
            axis=0
        ),
        attention: lambda bag: attention_by_formula(attention, bag),
    }


@given(st.integers(1, 30), st.integers(0, 9), st.integers(0, 99))
def test_layers_follow_their_formulas_whatever_the_order_and_padding(layers, size, padding, seed):
    rng = np.random.default_rng(seed)
    bag, order = rng.normal(size=(size, 4)).astype(np.float32), rng.permutation(size + padding)
    padded = np.vstack([bag, np.full((padding, 4), np.nan, np.float32)])[order]
    for layer, formula in layers.items():
        np.testing.assert_allclose(layer(bag[None])[0], formula(bag), atol=1e-5)
        np.testing.assert_allclose(layer(padded[None], mask=(order < size)[None])[0], formula(bag), atol=1e-5)


def test_layers_take_a_masking_layer_and_are_saved(layers, tmp_path):
    bags = keras.Input((None, 4))
    model = keras.Model(bags, [layer(keras.layers.Masking()(bags)) for layer in layers])
    model.save(tmp_path / "bags.keras")
    bag = np.random.default_rng(0).normal(size=(12, 4)).astype(np.float32)
    pooled = keras.saving.load_model(tmp_path / "bags.keras").predict(
        np.pad(bag, [(0, 5), (0, 0)])[None], verbose=0
    )
    np.testing.assert_allclose(
        np.concatenate(pooled), [formula(bag) for formula in layers.values()], atol=1e-5
    )


def test_under_the_mean_the_evidence_of_a_bags_images_averages_to_its_log_odds():
    pooling = BagPooling(name="mean", classes=2, reference=0)
    outputs = np.random.default_rng(0).normal(size=(50, pooling.width))
    assert pooling.evidence(outputs)[:, 1].mean() == pytest.approx(np.diff(pooling.logits(outputs))[0])


def test_an_images_evidence_is_its_mean_log_odds_whatever_else_is_in_the_bag():
    pooling = BagPooling(name="auto", classes=2, reference=0)
    outputs = np.random.default_rng(0).normal(size=(50, pooling.width))
    np.testing.assert_allclose(
        pooling.evidence(outputs)[:, 1], (outputs[:, 1:6:2] - outputs[:, :6:2]).mean(axis=1)
    )
    on_tensors = pooling.evidence(keras.ops.convert_to_tensor(outputs, "float32"), keras.ops)
    np.testing.assert_allclose(on_tensors, pooling.evidence(outputs), atol=1e-5)


@pytest.mark.parametrize("name", ["auto", "topk", "attention"])
def test_a_few_odd_images_are_learnt_from_the_bags_labels(name, tmp_path):
    rng, labels = np.random.default_rng(0), np.arange(90) % 2
    ends = np.cumsum(rng.integers(20, 120, 90))
    members, rows = (
        np.split(np.arange(ends[-1]), ends[:-1]),
        rng.normal(size=(ends[-1], 6)).astype(np.float32),
    )
    for bag in np.flatnonzero(labels):
        rows[members[bag][:3], 0] += 6
    pooling, net, features = (
        BagPooling(name=name, classes=2, reference=0),
        Builder("float32"),
        keras.Input((6,)),
    )
    model = keras.Model(features, bag_head(net, features, pooling, is_frozen=False))
    net.reset(0)
    train = TrainSettings(batch_size=8, learning_rate=0.03, augment="none", epochs=15, sam_rho=0.05)
    bags = Bags(rows=rows, members=members, pooling=pooling, draw_size=64, augment=Augment())
    trainer = Trainer(PureModel(model, xla=False), StepSettings.of(train, pooling=pooling))
    parts = {"train": np.arange(60), "validation": np.arange(0)}
    fit = Fit(trainer=trainer, settings=train, examples=bags, labels=labels, seed=[0], **parts)
    weights, test = fit.run(tmp_path / "checkpoint.npz").weights, np.arange(60, 90)
    assert roc_auc_score(labels[test], fit.log_probabilities(weights, test)[:, 1]) > 0.95
    assert trainer.traces == 1
    positive = bags.outputs(trainer.model, weights, test[labels[test] == 1])
    assert np.mean([pooling.evidence(outputs)[:, 1].argmax() < 3 for outputs in positive]) > 0.9
