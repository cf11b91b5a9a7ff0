import numpy as np
import pytest

from tfcyto.config.schema import Augment, TrainSettings
from tfcyto.runtime import backend
from tfcyto.training.augment import restain_on_device
from tfcyto.training.epochs import plan_epoch
from tfcyto.training.examples import Bags
from tfcyto.training.stain import draw_stains, restain_on_host

IMAGES = np.random.default_rng(1).integers(0, 256, (64, 12, 17, 3), np.uint8)


def on_device(images, stains):
    return backend.to_host(restain_on_device(*backend.to_device((images, stains))))


@pytest.mark.parametrize("restain", [restain_on_host, on_device])
@pytest.mark.parametrize("strength", [0, 1, 3])
def test_colours_change_by_beer_and_lamberts_law(restain, strength):
    stains = draw_stains(len(IMAGES), strength, np.random.default_rng(0))
    transmitted = (IMAGES[:, :, :, None, :] + 1.0) / 256
    geometric_mean = np.exp(np.log(transmitted).mean(axis=(1, 2, 4), keepdims=True))[..., 0]
    light = np.prod(transmitted ** stains[:, None, None, :, :3], axis=-1)
    light *= geometric_mean ** stains[:, None, None, :, 4] / np.exp(stains[:, None, None, :, 3])
    expected = (256 * light - 1).clip(0, 255) if strength else IMAGES
    assert np.abs(restain(IMAGES, stains) - expected.astype(float)).max() < 0.51


def test_the_seed_plans_the_stains_and_they_leave_the_rest_of_the_plan_alone():
    def plan(stain, epoch):
        settings = TrainSettings(augment=Augment(rotate=90, stain=stain))
        return plan_epoch(np.arange(64), np.arange(64) % 2, settings, [0, epoch])

    plain, stained = plan(0, 0), plan(1, 0)
    assert np.array_equal(plain.indices, stained.indices)
    assert np.array_equal(plain.transforms, stained.transforms)
    assert np.array_equal(stained.stains, plan(1, 0).stains)
    assert len(np.unique([stained.stains, plan(1, 1).stains], axis=None)) > 1000


def test_the_images_of_bags_are_restained():
    rows = np.full((8, 16, 16, 3), (180, 120, 160), np.uint8)
    bags = Bags(rows=rows, members=[np.arange(8)], pooling=None, draw_size=8, augment=Augment(stain=1))
    inputs, _ = bags.training_inputs(np.array([0]), None, None, [0])
    assert len(np.unique(inputs.reshape(-1, 3), axis=0)) > 2


def test_half_keep_their_colours_and_contrast_leaves_a_plain_image_alone(monkeypatch):
    changed = restain_on_host(IMAGES, draw_stains(len(IMAGES), 1, np.random.default_rng(0))) != IMAGES
    assert 20 < changed.any(axis=(1, 2, 3)).sum() < 44

    monkeypatch.setattr("tfcyto.training.stain.DYE_STRENGTH", 0)
    monkeypatch.setattr("tfcyto.training.stain.LIGHT", 0)
    glass = np.full_like(IMAGES, 230)
    assert np.array_equal(restain_on_host(glass, draw_stains(64, 1, np.random.default_rng(0))), glass)
