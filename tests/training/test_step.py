import os
import subprocess
import sys

import numpy as np
import pytest

from tests.training import steps
from tests.training.steps import (
    INPUTS,
    LABELS,
    WEIGHTS,
    flat,
    keras,
    numpy_gradient,
    small_model,
    take_steps,
    tiny_sam_update,
)

LAYERS = keras.layers


def cosine(one, other):
    return one @ other / np.linalg.norm(one) / np.linalg.norm(other)


def test_a_sam_step_equals_numpy():
    model = small_model()
    start = flat(model)
    first = numpy_gradient(start, 0.1)
    expected = start - 0.1 * numpy_gradient(start + 0.5 * first / np.linalg.norm(first), 0.1)
    take_steps(model, sam_rho=0.5, weight_decay=0.1)
    np.testing.assert_allclose(flat(model), expected, atol=1e-6)
    assert np.abs(expected - (start - 0.1 * first)).max() > 1e-3


def test_look_sam_equals_numpy():
    model = small_model()
    weights = flat(model)
    for step in range(4):
        gradient = numpy_gradient(weights, 0)
        unit = gradient / np.linalg.norm(gradient)
        if step % 3 == 0:
            used = numpy_gradient(weights + 0.5 * unit, 0)
            across = used - (used @ unit) * unit
        else:
            used = gradient + 0.7 * np.linalg.norm(gradient) / np.linalg.norm(across) * across
        weights = weights - 0.1 * used
    take_steps(model, 4, sam_rho=0.5, sam_every=3, momentum=0)
    np.testing.assert_allclose(flat(model), weights, atol=1e-5)


@pytest.mark.parametrize("optimizer", ["sgd", "adam", "adamw"])
def test_as_rho_vanishes_it_is_stock_fit(optimizer):
    def model():
        keras.utils.set_random_seed(0)
        dense = LAYERS.Dense(6, use_bias=False, kernel_regularizer=keras.regularizers.L2(0.05))
        return small_model(
            dense, LAYERS.BatchNormalization(momentum=0.5), LAYERS.ReLU(), LAYERS.Dropout(0.4, seed=1)
        )

    ours, stock = model(), model()
    take_steps(ours, 3, optimizer=optimizer, sam_rho=1e-8, weight_decay=0.2 * (optimizer == "adamw"))
    adamw = keras.optimizers.AdamW(0.1, weight_decay=0.2)
    adamw.exclude_from_weight_decay(var_names=["bias", "gamma", "beta"])
    optimizers = {"sgd": keras.optimizers.SGD(0.1, 0.9), "adam": keras.optimizers.Adam(0.1), "adamw": adamw}
    stock.compile(
        optimizers[optimizer], keras.losses.SparseCategoricalCrossentropy(from_logits=True), jit_compile=False
    )
    stock.fit(INPUTS, LABELS, sample_weight=WEIGHTS, batch_size=8, epochs=3, shuffle=False, verbose=0)
    np.testing.assert_allclose(flat(ours), flat(stock), atol=2e-5)


def test_batch_norm_statistics_move_once_a_step_at_the_unperturbed_weights():
    model = small_model(LAYERS.Dense(4), LAYERS.BatchNormalization(momentum=0.9))
    kernel, bias = model.layers[0].get_weights()
    take_steps(model, sam_rho=1.0)
    np.testing.assert_allclose(
        model.layers[1].moving_mean.numpy(), 0.1 * (INPUTS @ kernel + bias).mean(axis=0), atol=1e-6
    )


def test_an_overflow_in_float16_skips_the_step_and_halves_the_scale():
    model = small_model(LAYERS.Dense(4, dtype="mixed_float16"))
    start = flat(model)
    state = take_steps(model, inputs=INPUTS * 1000, precision="mixed_float16", sam_rho=0.05, sam_every=2)
    assert state.loss_scale.factor == 2**14
    assert (flat(model) == start).all() and np.isfinite(state.direction).all()


@pytest.fixture(scope="module")
def float32_update():
    return tiny_sam_update()


@pytest.mark.parametrize("precision", ["mixed_bfloat16", "mixed_float16"])
def test_the_gpu_path_of_mixed_precision_and_xla_follows_float32(precision, float32_update):
    update = tiny_sam_update(precision, xla=True)
    assert cosine(update, float32_update) > 0.9
    assert np.linalg.norm(update) == pytest.approx(np.linalg.norm(float32_update), rel=0.1)


def test_jax_agrees_with_tensorflow(float32_update, tmp_path):
    command = [sys.executable, steps.__file__, tmp_path / "jax.npy"]
    subprocess.run(command, env=os.environ | {"KERAS_BACKEND": "jax"}, check=True)
    difference = np.load(tmp_path / "jax.npy") - float32_update
    assert np.linalg.norm(difference) < 0.01 * np.linalg.norm(float32_update)
