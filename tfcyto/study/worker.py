"""Running fits, and keeping between them what costs time to make: networks, traces and frozen features."""

import functools
import tempfile
import time
import uuid
from dataclasses import replace
from pathlib import Path

import numpy as np

from tfcyto.config.schema import Arm, ModelSettings, Preprocessing
from tfcyto.data.cache import cache_root
from tfcyto.device import Device
from tfcyto.errors import UserError
from tfcyto.files import PARTIAL_PREFIX
from tfcyto.models.card import ModelCard
from tfcyto.models.network import Network, build_network
from tfcyto.models.saved import save_model
from tfcyto.models.weights import require_same_weights
from tfcyto.runtime import backend
from tfcyto.runtime.model import PureModel
from tfcyto.study.task import CHECKPOINT, Outcome, StudyData, Task
from tfcyto.training import timing
from tfcyto.training.examples import Rows, SingleExamples
from tfcyto.training.fit import Fit, OnStep
from tfcyto.training.pipeline import Pipeline
from tfcyto.training.step import StepSettings, Trainer

# Fits go round the arms in turn, so a smaller store than there are arms would never be hit.
KEPT_TRACES = 32
HEAD_STEP_SECONDS = 0.001


class Worker:
    def __init__(self, data: StudyData, device: Device) -> None:
        self.data, self.device = data, device
        keep = functools.lru_cache(KEPT_TRACES)
        self._network = keep(functools.partial(build_network, classes=len(data.classes)))
        self._require_same_weights = keep(require_same_weights)
        self._pure = keep(functools.partial(PureModel, xla=device.uses_xla))
        self._trainer = keep(Trainer)
        self._pipeline = keep(lambda _shape: Pipeline())
        self._features = keep(self._compute_features)

    def run(self, task: Task, on_step: OnStep = lambda _: None) -> Outcome:
        try:
            return self._run(task, on_step)
        except Exception as error:
            if not backend.is_out_of_memory(error):
                raise
            raise UserError(
                f"{task.key}: the {self.device.name} ran out of memory. Use fewer --workers, or begin a new "
                "study with a smaller train.batch_size or data.image_size."
            ) from None

    def estimate_seconds(self, tasks: list[Task], sample: np.ndarray) -> float:
        """How long these fits of one arm would take, from a few steps on some preprocessed images."""
        began, arm = time.monotonic(), tasks[0].arm
        _, fit = self.prepare(tasks[0], timing.Sample(sample))
        per_image = timing.seconds_to_score_an_image(fit)
        if _trains_on_features(arm):
            per_step, scored = HEAD_STEP_SECONDS, len(fit.labels)
        else:
            per_step = timing.seconds_for_a_step(fit)
            scored = sum(
                arm.train.epochs * len(task.split.validation) + len(task.split.test) for task in tasks
            )
        return time.monotonic() - began + per_step * sum(task.steps for task in tasks) + per_image * scored

    def prepare(self, task: Task, images: Rows | None = None) -> tuple[Network, Fit]:
        """The network, reset for this fit, and the fit. `images` stand in for the cache when timing."""
        arm, seed = task.arm, [task.seed, task.key.repeat, task.key.fold]
        self._require_same_weights(arm.model, self.data.weight_hashes.get(task.key.arm))
        precision = self.precision(arm)
        network = self.network(arm.model, arm.data, precision)
        network.reset(int(np.random.SeedSequence(seed).generate_state(1)[0]))
        warp_in_step = arm.train.augment.active and self.device.is_gpu
        if _trains_on_features(arm) and images is None:
            features = self._features(arm.model.model_copy(update={"dropout": 0.0}), arm.data, precision)
            model, examples, pipeline = network.head, SingleExamples(features), None
        else:
            rows = self.data.pixels[arm.data] if images is None else images
            model, examples = (
                network.model,
                SingleExamples(rows, arm.train.augment.active and not warp_in_step),
            )
            pipeline = self._pipeline((arm.train.batch_size, arm.data.image_size))
        return network, Fit(
            trainer=self._trainer(self._pure(model), StepSettings.of(arm.train, warp_in_step, precision)),
            settings=arm.train,
            examples=examples,
            labels=self.data.labels,
            train=task.split.train,
            validation=task.split.validation,
            seed=seed,
            pipeline=pipeline,
        )

    def network(self, model: ModelSettings, preprocessing: Preprocessing, precision: str) -> Network:
        return self._network(model, preprocessing.image_size, precision=precision)

    def precision(self, arm: Arm) -> str:
        if arm.train.precision != "auto":
            return arm.train.precision
        if not self.device.is_gpu:
            return "float32"
        return "mixed_bfloat16" if self.device.has_bfloat16 else "mixed_float16"

    def _run(self, task: Task, on_step: OnStep) -> Outcome:
        started = time.monotonic()
        network, fit = self.prepare(task)
        filters_before = network.gabor_filters()
        trained = fit.run(task.folder / CHECKPOINT, on_step)
        outcome = Outcome(trained.history, trained.kept_epoch, network.precision, time.monotonic() - started)
        diverged = "training diverged in epoch {}. A lower train.learning_rate usually helps."
        if trained.diverged:
            return replace(outcome, error=diverged.format(trained.kept_epoch))

        model, split = fit.trainer.model, task.split
        test, validation = (
            np.exp(fit.log_probabilities(trained.weights, part))
            if len(part)
            else np.zeros((0, len(self.data.classes)))
            for part in (split.test, split.validation)
        )
        if not np.isfinite(test).all():
            return replace(outcome, error=diverged.format(trained.kept_epoch))
        if task.keep_model or filters_before is not None:
            model.write(trained.weights)
        filters = network.gabor_filters()
        return replace(
            outcome,
            test=test,
            validation=validation,
            staged_model=self._stage_model(task, network) if task.keep_model else None,
            gabor_filters=None if filters_before is None or filters is None else (filters_before, filters),
            seconds=time.monotonic() - started,
        )

    def _stage_model(self, task: Task, network: Network) -> Path:
        seen = np.concatenate([task.split.train, task.split.validation])
        card = ModelCard.model_validate(
            {
                "classes": self.data.classes,
                "positive": self.data.positive,
                "preprocessing": task.arm.data,
                "model": task.arm.model,
                "training_hashes": [self.data.pixel_hashes[image] for image in seen],
                **task.card,
            }
        )
        staged = task.folder / f"{PARTIAL_PREFIX}{uuid.uuid4().hex[:12]}.keras"
        save_model(network, card, staged)
        return staged

    def _compute_features(
        self, model: ModelSettings, preprocessing: Preprocessing, precision: str
    ) -> np.ndarray:
        """A frozen backbone's output for every image, on disk. It has learnt nothing from any of them."""
        backbone = self._pure(self.network(model, preprocessing, precision).encoder.model)
        images, weights = self.data.pixels[preprocessing], backend.to_device(backbone.read())
        with tempfile.TemporaryFile(dir=cache_root()) as file:
            for batch in SingleExamples(images).logits(backbone, weights, np.arange(len(images))):
                file.write(batch.astype(np.float32).tobytes())
            file.flush()
            return np.memmap(file, np.float32, "r", shape=(len(images), batch.shape[1]))


def _trains_on_features(arm: Arm) -> bool:
    return arm.model.freeze == "backbone" and not arm.train.augment.active
