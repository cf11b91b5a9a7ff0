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
from tfcyto.models.gabor import gabor_filters
from tfcyto.models.network import Network, build_network
from tfcyto.models.saved import save_model
from tfcyto.runtime import backend
from tfcyto.study.task import CHECKPOINT, Outcome, StudyData, Task
from tfcyto.training.fit import Fit, Inputs, OnStep, log_probabilities, outputs
from tfcyto.training.pipeline import Pipeline
from tfcyto.training.step import PureModel, StepSettings, Trainer

# Fits go round the arms in turn, so a smaller store than there are arms would never be hit.
KEPT_TRACES = 32


class Worker:
    def __init__(self, data: StudyData, device: Device) -> None:
        self.data, self.device = data, device
        keep = functools.lru_cache(KEPT_TRACES)
        self._network = keep(functools.partial(build_network, classes=len(data.classes)))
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

    def prepare(self, task: Task, inputs: Inputs | None = None) -> tuple[Network, Fit]:
        """The network, reset for this fit, and the fit. `inputs` stand in for the cache when timing."""
        arm, seed = task.arm, [task.seed, task.key.repeat, task.key.fold]
        precision = self.precision(arm)
        network = self.network(arm.model, arm.data, precision)
        network.reset(int(np.random.SeedSequence(seed).generate_state(1)[0]))
        if network.head is not None and not arm.train.augment.active and inputs is None:
            model, pipeline = self._pure(network.head), None
            inputs = self._features(arm.model.model_copy(update={"dropout": 0.0}), arm.data, precision)
        else:
            model = self._pure(network.model)
            pipeline = self._pipeline((arm.train.batch_size, arm.data.image_size))
        warp = self.device.is_gpu and arm.train.augment.active
        trainer = self._trainer(model, StepSettings.of(arm.train, warp, precision))
        inputs = self.data.pixels[arm.data] if inputs is None else inputs
        split = task.split
        return network, Fit(
            trainer, arm.train, inputs, self.data.labels, split.train, split.validation, seed, pipeline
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
        filters_before = gabor_filters(network)
        trained = fit.run(task.folder / CHECKPOINT, on_step)
        outcome = Outcome(trained.history, trained.kept_epoch, network.precision, time.monotonic() - started)
        diverged = "training diverged in epoch {}. A lower train.learning_rate usually helps."
        if trained.diverged:
            return replace(outcome, error=diverged.format(trained.kept_epoch))

        model, split = fit.trainer.model, task.split
        test, validation = (
            np.exp(log_probabilities(model, trained.weights, fit.inputs, part))
            if len(part)
            else np.zeros((0, len(self.data.classes)))
            for part in (split.test, split.validation)
        )
        if not np.isfinite(test).all():
            return replace(outcome, error=diverged.format(trained.kept_epoch))
        if task.keep_model or filters_before is not None:
            model.write(trained.weights)
        filters = gabor_filters(network)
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
        backbone = self._pure(self.network(model, preprocessing, precision).features)
        images, weights = self.data.pixels[preprocessing], backend.to_device(backbone.read())
        with tempfile.TemporaryFile(dir=cache_root()) as file:
            batches = outputs(backbone, weights, images, np.arange(len(images)))
            for batch in batches:
                file.write(batch.astype(np.float32).tobytes())
            file.flush()
            return np.memmap(file, np.float32, "r", shape=(len(images), batch.shape[1]))
