import numpy as np
import pytest

from tests.training.steps import keras, small_model
from tfcyto.config.schema import Augment, Schedule, TrainSettings
from tfcyto.runtime import backend
from tfcyto.runtime.model import PureModel
from tfcyto.training import fit as fitting
from tfcyto.training.augment import warp_on_device, warp_on_host
from tfcyto.training.epochs import draw_transforms, plan_epoch
from tfcyto.training.examples import SingleExamples
from tfcyto.training.fit import Fit
from tfcyto.training.schedule import learning_rate
from tfcyto.training.step import StepSettings, Trainer

RNG = np.random.default_rng(1)
FEATURES, LABELS = RNG.normal(size=(90, 5)).astype(np.float32), RNG.integers(0, 3, 90)
IMAGES = RNG.integers(0, 256, (16, 20, 20, 3), np.uint8)


def make_fit(inputs=FEATURES, **settings):
    """The labels are noise, so the validation loss soon rises."""
    train = TrainSettings(
        **{"batch_size": 8, "learning_rate": 0.03, "augment": "none", "epochs": 40} | settings
    )
    model = small_model(keras.layers.Dense(32, "relu"), keras.layers.Dropout(0.2, seed=1))
    trainer = Trainer(PureModel(model, xla=False), StepSettings.of(train))
    return Fit(
        trainer=trainer,
        settings=train,
        examples=SingleExamples(inputs),
        labels=LABELS,
        train=np.arange(50),
        validation=np.arange(50, 90),
        seed=[0, 1, 1],
    )


def test_the_schedules_follow_their_formulas():
    step, cosine = Schedule(name="warmup_step"), Schedule(name="warmup_cosine")
    rates = [learning_rate(step, 0.01, epoch, 300) for epoch in (0, 15, 30, 179, 180, 255)]
    assert rates == pytest.approx([1e-4, 1e-3, 1e-2, 1e-2, 1e-3, 1e-4])
    assert [learning_rate(cosine, 2, at, 100) for at in (10, 55, 100)] == pytest.approx([2, 1, 0])
    assert learning_rate(Schedule(name="constant"), 3, 0, 100) == 3


def test_an_epoch_has_every_training_image_and_no_other():
    train = np.arange(10, 60)
    one, other = (plan_epoch(train, LABELS, TrainSettings(batch_size=8), [0, epoch]) for epoch in (0, 1))
    assert one.indices.shape == (7, 8)
    assert sorted(one.indices.ravel()[:50]) == list(train) and set(one.indices[-1]) <= set(train)
    assert not np.array_equal(one.indices, other.indices)


def test_balancing():
    from sklearn.utils.class_weight import compute_class_weight

    labels, train = (np.arange(5000) < 400).astype(int), np.arange(4000)
    weighted = plan_epoch(train, labels, TrainSettings(balance="weights"), [0])
    expected = compute_class_weight("balanced", classes=np.arange(2), y=labels[train])
    np.testing.assert_allclose(weighted.weights, expected[labels[weighted.indices]], rtol=1e-6)
    sampled = plan_epoch(train, labels, TrainSettings(balance="sampler"), [0])
    assert labels[sampled.indices].mean() == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize(
    "warp", [warp_on_host, lambda *both: backend.to_host(warp_on_device(*backend.to_device(both)))]
)
def test_flips_turns_and_shifts_are_numpys(warp):
    transforms = np.array(
        [[[-1, 0, 0], [0, 1, 0]], [[0, -1, 0], [1, 0, 0]], [[1, 0, 0.1], [0, 1, 0]]], np.float32
    )
    shifted = np.pad(IMAGES[2], [(0, 0), (0, 2), (0, 0)], "symmetric")[:, 2:]
    np.testing.assert_allclose(
        warp(IMAGES[:3], transforms), [IMAGES[0][:, ::-1], np.rot90(IMAGES[1]), shifted], atol=0.01
    )


def test_the_device_and_the_host_augment_alike():
    augment = Augment(rotate=180, flip="both", shift=0.3, zoom=1)
    transforms = draw_transforms(16, augment, np.random.default_rng(0))
    on_device = backend.to_host(warp_on_device(*backend.to_device((IMAGES, transforms))))
    assert np.abs(on_device - warp_on_host(IMAGES, transforms)).mean() < 1.5


def test_rotation_is_in_degrees():
    turns = draw_transforms(2000, Augment(rotate=10), np.random.default_rng(0))
    assert np.degrees(np.abs(np.arctan2(turns[:, 1, 0], turns[:, 0, 0]))).max() == pytest.approx(10, abs=0.1)


def test_zoom_scales_width_and_height_apart_and_within_its_limit():
    square = np.pad(np.full((400, 80, 80, 3), 255, np.uint8), [(0, 0), (60, 60), (60, 60), (0, 0)])
    zoomed = warp_on_host(square, draw_transforms(400, Augment(zoom=0.5), np.random.default_rng(0)))
    widths, heights = (line.sum(axis=1) / 255 / 80 for line in (zoomed[:, 100, :, 0], zoomed[:, :, 100, 0]))
    for sides in (widths, heights):
        assert (sides.min(), np.median(sides), sides.max()) == pytest.approx((1 / 1.5, 1, 1.5), abs=0.05)
    assert abs(np.corrcoef(widths, heights)[0, 1]) < 0.15


def test_early_stopping_restores_the_best_epoch(tmp_path):
    fit = make_fit(patience=3)
    trained = fit.run(tmp_path / "checkpoint.npz")
    losses = [row["validation_loss"] for row in trained.history]
    assert trained.kept_epoch == np.argmin(losses) + 1 == len(losses) - 3
    scores = fit.log_probabilities(trained.weights, fit.validation)
    assert -scores[np.arange(40), LABELS[50:]].mean() == pytest.approx(min(losses))
    assert fit.trainer.traces == 1


def test_a_fit_stopped_at_any_epoch_goes_on_to_the_same_weights(tmp_path, monkeypatch):
    fit = make_fit(patience=3, sam_rho=0.05, sam_every=3)
    whole = fit.run(tmp_path / "unused.npz")
    assert not (tmp_path / "unused.npz").exists()
    monkeypatch.setattr(fitting, "CHECKPOINT_SECONDS", 0)
    for stop in range(3, fit.steps * len(whole.history), fit.steps):
        seen = []

        def crash(done, stop=stop):
            if done == stop:
                raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            fit.run(tmp_path / f"{stop}.npz", crash)
        resumed = fit.run(tmp_path / f"{stop}.npz", seen.append)
        assert seen[0] == stop - 2
        assert np.array_equal(resumed.weights.trainable, whole.weights.trainable)
        assert [row["train_loss"] for row in resumed.history] == [row["train_loss"] for row in whole.history]


def test_a_failure_to_read_is_not_taken_for_the_end_of_an_epoch(tmp_path):
    class Failing:
        reads = 0

        def __getitem__(self, indices):
            self.reads += 1
            if self.reads == 4:
                raise FileNotFoundError
            return FEATURES[indices]

    with pytest.raises(FileNotFoundError):
        make_fit(Failing()).run(tmp_path / "checkpoint.npz")
