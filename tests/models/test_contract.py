"""What every network in the registry must do."""

import numpy as np
import pytest

from tests.models.checkpoints import write_vit
from tests.models.networks import settings_for, user_model
from tfcyto.config.schema import OWN_MODEL, ModelSettings, Preprocessing, TrainSettings
from tfcyto.inference.engine import Engine
from tfcyto.models.blueprint import read_blueprint
from tfcyto.models.card import ModelCard
from tfcyto.models.network import build_network
from tfcyto.models.registry import ANY_VIT, all_models, describe
from tfcyto.models.saved import load_model, save_model
from tfcyto.runtime import backend
from tfcyto.runtime.onnx.network import OnnxNetwork
from tfcyto.training.step import PureModel, StepSettings, Trainer, TrainingBatch

# Ascencio-Cabral and Reyes-Aldasoro, Table 1: trainable parameters at 224 px with three classes.
PAPER = {
    "cait_xxs24": 11_763_843,
    "densenet121": 6_956_931,
    "mobilenetv3_large": 4_205_875,
    "resnet50": 23_514_179,
    "resnet50r": 23_509_571,
}


def take_step(model, images, rho):
    """Without tracing, which costs far more than one small step."""
    train = TrainSettings(optimizer="sgd", batch_size=len(images), sam_rho=rho)
    trainer = Trainer(PureModel(model, xla=False), StepSettings.of(train))
    ones, labels = np.ones(len(images), np.float32), np.arange(len(images), dtype=np.int32)
    batch = TrainingBatch(images, labels, ones, ones, ones, np.float32(1e-4), np.float32(rho), np.array(True))
    return trainer.model, backend.to_host(
        trainer.train_step(trainer.start(), backend.to_device(batch)).weights
    )


@pytest.mark.parametrize("name", all_models())
def test_build_step_save_load_and_explain(name, tmp_path):
    if name == OWN_MODEL:
        settings = settings_for(user_model(shape=(None, None, 3)), tmp_path)
    else:
        settings = write_vit(tmp_path)[0] if name == ANY_VIT else ModelSettings(name=name, weights="none")
    info = describe(settings)
    size = info.nearest_size(32 if info.patch_size else 40)
    images = np.random.default_rng(0).integers(0, 256, (3, size, size, 3), np.uint8)
    network = build_network(settings, size, 3)
    assert list(network.encoder.builder.stage_ends) == list(info.stages)

    trainable = sum(np.prod(variable.shape) for variable in network.model.trainable_variables)
    width = network.encoder.width
    if info.patch_size:
        trainable += ((224 // info.patch_size) ** 2 - (size // info.patch_size) ** 2) * width
    if name != ANY_VIT:
        assert trainable == info.parameters + 3 * (width + 1) == PAPER.get(name, trainable)

    pure, plain = take_step(network.model, images, 0)
    _, sharp = take_step(network.model, images, 0.5)
    assert np.isfinite(plain.trainable).all() and np.isfinite(sharp.trainable).all()
    assert not np.array_equal(plain.trainable, pure.read().trainable)
    assert not np.array_equal(plain.trainable, sharp.trainable)

    pure.write(sharp)
    card = ModelCard(classes=["a", "b", "c"], preprocessing=Preprocessing(image_size=size), model=settings)
    save_model(network, card, tmp_path / "model.keras")
    saved = load_model(tmp_path / "model.keras")
    assert saved.card == card
    pixels = images.astype(np.float32)
    logits = saved.model(pixels)
    np.testing.assert_array_equal(logits, network.model(pixels))
    in_onnx = OnnxNetwork(read_blueprint(saved.path))(images)
    np.testing.assert_allclose(in_onnx, logits, atol=1e-4 * np.abs(logits).max())

    engine = Engine(saved.model)
    maps = engine.gradcam(engine.present_weights(), images[[0, 0, 0]], np.arange(3), None)
    assert maps.shape[0] == 3 and maps.shape[1] == maps.shape[2] > 1
    assert maps.min() >= 0 and maps.max() > 0
