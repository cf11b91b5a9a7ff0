import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import correlate2d

from tfcyto.config.schema import Schedule
from tfcyto.errors import UserError
from tfcyto.keras import GaborConv2D, GatedAttentionPooling, MeanPooling, TopKPooling, WarmupStepDecay
from tfcyto.training.schedule import learning_rate


def test_the_schedule_follows_the_papers_formula():
    schedule = WarmupStepDecay(0.01, 300)
    rates = [float(schedule(step)) for step in (0, 15, 30, 179, 180, 254, 255, 999)]
    assert rates == pytest.approx([1e-4, 1e-3, 1e-2, 1e-2, 1e-3, 1e-3, 1e-4, 1e-4])


@given(st.integers(1, 10**6), st.sampled_from([0, 0.1, 0.3]), st.sampled_from([0.1, 0.3, 0.6, 0.85]))
def test_the_schedule_is_the_studys_on_both_sides_of_each_boundary(total, warmup, share):
    ours, studys = WarmupStepDecay(0.5, total, warmup=warmup), Schedule(name="warmup_step", warmup=warmup)
    for step in range(max(0, int(share * total) - 1), min(total, int(share * total) + 2)):
        assert float(ours(step)) == pytest.approx(learning_rate(studys, 0.5, step, total), rel=1e-5)


def test_epochs_given_as_shares_are_refused():
    with pytest.raises(UserError, match=r"warmup cannot be 5.*not epochs"):
        WarmupStepDecay(0.1, 100, warmup=5)


def test_gabor_starts_from_the_bank_and_filters_by_the_formula():
    layer, image = GaborConv2D(40, (5, 7), seed=0), np.random.default_rng(0).normal(size=(2, 9, 9, 1))
    filtered = np.asarray(layer(image))
    omega, theta, log_sigma, psi = (each[0] for each in layer.get_weights()[:4])
    assert set(np.round(np.log(np.pi / 2 / omega) / np.log(2**0.5), 4)) == set(range(5))
    assert set(np.round(theta * 8 / np.pi, 4)) <= set(range(8)) and 0 < psi.min() < psi.max() < np.pi
    np.testing.assert_allclose(sigma := np.exp(log_sigma), np.pi / omega, rtol=1e-5)
    y, x = np.mgrid[-2:3, -3:4]
    for at in range(3):
        along = x * np.cos(theta[at]) + y * np.sin(theta[at])
        across = -x * np.sin(theta[at]) + y * np.cos(theta[at])
        envelope = np.exp(-(along**2 + across**2) / (2 * sigma[at] ** 2)) / (2 * np.pi * sigma[at] ** 2)
        expected = correlate2d(image[0, ..., 0], envelope * np.cos(omega[at] * along + psi[at]), "valid")
        np.testing.assert_allclose(filtered[0, ..., at], expected, atol=1e-4)


def test_gabor_learns_with_its_defaults_and_is_saved(tmp_path):
    keras.utils.set_random_seed(0)
    rng, labels = np.random.default_rng(0), np.arange(128) % 2
    stripes = np.sin(np.arange(16) * 1.2 + rng.uniform(0, 6, (128, 1, 1))) + rng.normal(0, 0.5, (128, 16, 16))
    images = np.where(labels[:, None, None], stripes, stripes.swapaxes(1, 2))[..., None]
    head = [keras.layers.ReLU(), keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(1, "sigmoid")]
    model = keras.Sequential([keras.Input((None, None, 1)), GaborConv2D(8, 7), *head])
    before = model.layers[0].get_weights()
    model.compile(keras.optimizers.Adam(0.03), "binary_crossentropy", metrics=["accuracy"])
    model.fit(images[:96], labels[:96], epochs=25, verbose=0)
    assert model.evaluate(images[96:], labels[96:], verbose=0)[1] > 0.95
    for start, end in zip(before, model.layers[0].get_weights(), strict=True):
        assert np.abs(end - start).mean() > 0.01
    model.save(tmp_path / "gabor.keras")
    np.testing.assert_allclose(keras.saving.load_model(tmp_path / "gabor.keras")(images), model(images))


@pytest.mark.parametrize(
    ("pooling", "policy"),
    [(MeanPooling, "float32"), (TopKPooling, "mixed_bfloat16"), (GatedAttentionPooling, "mixed_float16")],
)
def test_pooling_learns_from_padded_bags_and_ignores_the_padding(pooling, policy, request):
    request.addfinalizer(lambda: keras.config.set_dtype_policy("float32"))
    keras.config.set_dtype_policy(policy)
    keras.utils.set_random_seed(0)
    labels = np.arange(32) % 2
    bags = np.random.default_rng(0).normal(labels[:, None, None], 0.5, (32, 9, 3)).astype(np.float32)
    bags[:, 6:] = 0
    before = [keras.Input((None, 3)), keras.layers.Masking(), keras.layers.Dense(4, bias_initializer="ones")]
    model = keras.Sequential([*before, pooling(), keras.layers.Dense(2, "softmax", dtype="float32")])
    model.compile(keras.optimizers.Adam(0.05), "sparse_categorical_crossentropy")
    losses = model.fit(bags, labels, batch_size=4, epochs=5, verbose=0).history["loss"]
    assert losses[-1] < losses[0] / 3
    np.testing.assert_allclose(*(model.predict(each, verbose=0) for each in (bags, bags[:, :6])), atol=1e-3)


def test_a_mask_of_another_shape_is_refused():
    with pytest.raises(UserError, match="must be bags × images"):
        MeanPooling()(np.ones((3, 3, 2)), mask=np.ones((3, 3, 1)))
