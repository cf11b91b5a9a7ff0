"""Runs on either back end: `test_on_jax` runs this file again on JAX."""

import os
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
from keras import layers

from tests.training.steps import INPUTS, LABELS, WEIGHTS, flat, numpy_gradient, small_model, take_steps
from tfcyto.errors import UserError
from tfcyto.keras import SAMModel, WarmupStepDecay

LOSS = keras.losses.SparseCategoricalCrossentropy(from_logits=True)


def fit(model, epochs=1, optimizer=None, inputs=INPUTS, **options):
    model.compile(optimizer or keras.optimizers.SGD(0.1, 0.9), LOSS, weighted_metrics=["accuracy"], **options)
    return model.fit(inputs, LABELS, sample_weight=WEIGHTS, epochs=epochs, shuffle=False, verbose=0).history


def with_state():
    """Every kind of layer that SAM's second pass could get wrong."""
    keras.utils.set_random_seed(0)
    return small_model(
        layers.Dense(6, use_bias=False, kernel_regularizer=keras.regularizers.L2(0.05)),
        layers.BatchNormalization(momentum=0.5),
        layers.ReLU(activity_regularizer=keras.regularizers.L2(0.01)),
        layers.Dropout(0.4, seed=1),
    )


@pytest.mark.parametrize("loss_scale", [None, 1024.0])
def test_a_step_equals_numpy(loss_scale):
    model = small_model()
    start = flat(model)
    first = numpy_gradient(start, 0)
    expected = start - 0.1 * numpy_gradient(start + 0.5 * first / np.linalg.norm(first), 0)
    fit(SAMModel(model, rho=0.5), optimizer=keras.optimizers.SGD(0.1, loss_scale_factor=loss_scale))
    np.testing.assert_allclose(flat(model), expected, atol=1e-6)
    assert np.abs(expected - (start - 0.1 * first)).max() > 1e-3


def test_steps_equal_the_studys():
    ours, studys, plain = with_state(), with_state(), with_state()
    fit(SAMModel(ours, rho=0.3), 3)
    take_steps(studys, 3, sam_rho=0.3)
    take_steps(plain, 3)
    np.testing.assert_allclose(flat(ours), flat(studys), atol=1e-5)
    assert np.abs(flat(ours) - flat(plain)).max() > 1e-2


@pytest.mark.parametrize("rho", [0, 1e-8])
def test_as_rho_vanishes_weights_and_history_are_stock_fits(rho):
    ours, stock = with_state(), with_state()
    history, expected = fit(SAMModel(ours, rho), 3), fit(stock, 3)
    np.testing.assert_allclose(flat(ours), flat(stock), atol=1e-5)
    assert history.keys() == expected.keys() == {"loss", "accuracy"}
    for name in history:
        assert history[name] == pytest.approx(expected[name], abs=1e-5)


def test_the_logged_loss_is_the_one_at_the_real_weights():
    assert fit(SAMModel(with_state(), 1.0))["loss"] == pytest.approx(fit(with_state())["loss"])


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_mixed_precision_follows_float32(policy):
    def update():
        keras.utils.set_random_seed(0)
        model = small_model(layers.Dense(16, "tanh"))
        start = flat(model)
        sam = SAMModel(model, 0.5)
        fit(sam, inputs=INPUTS / 4)
        return flat(model) - start, sam.optimizer

    exact, _ = update()
    keras.config.set_dtype_policy(policy)
    try:
        mixed, optimizer = update()
    finally:
        keras.config.set_dtype_policy("float32")
    assert isinstance(optimizer, keras.optimizers.LossScaleOptimizer) == (policy == "mixed_float16")
    assert np.linalg.norm(mixed - exact) < 0.03 * np.linalg.norm(exact)


def test_an_overflow_skips_the_step_and_halves_the_scale():
    model = small_model(layers.Dense(4, "relu", dtype="mixed_float16"))
    start, optimizer = flat(model), keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(0.1))
    fit(SAMModel(model), optimizer=optimizer, inputs=INPUTS * 1000)
    assert (flat(model) == start).all() and optimizer.dynamic_scale.numpy() == 2**14


def test_a_checkpoint_goes_on_as_the_model_does(tmp_path):
    model = small_model(layers.Dense(4, trainable=False), layers.BatchNormalization())
    frozen, sam = flat(model.layers[0]), SAMModel(model, 0.2)
    sam.compile(keras.optimizers.Adam(WarmupStepDecay(0.1, 6)), LOSS, steps_per_execution=2)
    callbacks = [
        keras.callbacks.ModelCheckpoint(tmp_path / "sam.keras"),
        keras.callbacks.EarlyStopping(patience=9),
    ]
    sam.fit(INPUTS, LABELS, 4, 2, verbose=0, validation_data=(INPUTS, LABELS), callbacks=callbacks)
    loaded = keras.saving.load_model(tmp_path / "sam.keras")
    for each in (sam, loaded):
        each.fit(INPUTS, LABELS, 4, shuffle=False, verbose=0)
    assert loaded.rho == 0.2 and (flat(loaded.model.layers[0]) == frozen).all()
    np.testing.assert_allclose(flat(loaded), flat(sam), atol=1e-6)
    np.testing.assert_allclose(loaded.predict(INPUTS, verbose=0), model(INPUTS), atol=1e-5)


def test_named_outputs_and_an_embedding():
    def model():
        keras.utils.set_random_seed(0)
        inputs = {"x": keras.Input((5,), name="x"), "site": keras.Input((), name="site", dtype="int32")}
        x = layers.Dense(4)(inputs["x"]) + layers.Embedding(3, 4)(inputs["site"])
        return keras.Model(inputs, [layers.Dense(3, name="kind")(x), layers.Dense(1, name="age")(x)])

    histories, models = [], [model(), model()]
    for each in (SAMModel(models[0], 1e-8), models[1]):
        each.compile("sgd", {"kind": LOSS, "age": "mse"}, metrics={"kind": "accuracy"})
        data = {"x": INPUTS, "site": LABELS}, [LABELS, WEIGHTS]
        histories.append(each.fit(*data, epochs=2, shuffle=False, verbose=0).history)
    np.testing.assert_allclose(flat(models[0]), flat(models[1]), atol=1e-5)
    assert histories[0].keys() == histories[1].keys()
    assert histories[0]["age_loss"] == pytest.approx(histories[1]["age_loss"], abs=1e-5)


@keras.saving.register_keras_serializable("tests")
class Subclassed(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.dropout, self.dense = layers.Dropout(0.5, seed=0), layers.Dense(3, kernel_initializer="ones")

    def call(self, x):
        return self.dense(self.dropout(x))


def test_a_subclassed_model_that_is_not_built_yet(tmp_path):
    sam, stock = SAMModel(Subclassed(), 1e-8), Subclassed()
    assert fit(sam, 2)["loss"] == pytest.approx(fit(stock, 2)["loss"], abs=1e-5)
    sam.save(tmp_path / "sam.keras")
    np.testing.assert_allclose(flat(keras.saving.load_model(tmp_path / "sam.keras")), flat(stock), atol=1e-5)


def test_a_negative_rho_is_refused():
    with pytest.raises(UserError, match="rho must be 0 or more"):
        SAMModel(small_model(), -0.1)


@pytest.mark.skipif(keras.backend.backend() == "jax", reason="this is the run on JAX")
@pytest.mark.parametrize("is_chosen", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_on_jax(is_chosen):
    files = [Path(__file__).with_name(name) for name in ("test_sam.py", "test_layers.py", "test_gradcam.py")]
    # JAX compiles each case anew, so the usual run takes only one case of each part.
    chosen = "equals_numpy or checkpoint or overflow or gabor_learns or one_sigmoid or papers_formula"
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        "-k",
        chosen if is_chosen else f"not ({chosen})",
        *files,
    ]
    done = subprocess.run(command, env=os.environ | {"KERAS_BACKEND": "jax"}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
