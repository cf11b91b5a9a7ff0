"""Running fits, and keeping between them what costs time to make: networks, traces and frozen features."""

import functools
import time
import uuid
from dataclasses import replace
from pathlib import Path

import numpy as np

from tfcyto.config.schema import Arm, Preprocessing
from tfcyto.data.shards import Rows
from tfcyto.device import Device
from tfcyto.errors import UserError
from tfcyto.files import PARTIAL_PREFIX
from tfcyto.models.bag_pooling import BagPooling
from tfcyto.models.card import ModelCard
from tfcyto.models.encoder import Encoder
from tfcyto.models.network import Network, build_network
from tfcyto.models.saved import save_model
from tfcyto.models.weights import require_same_weights
from tfcyto.runtime import backend
from tfcyto.runtime.frozen import FrozenEncoder
from tfcyto.runtime.model import PREDICTION_BATCH, PureModel, Weights
from tfcyto.study.task import CHECKPOINT, Outcome, StudyData, Task
from tfcyto.training import timing
from tfcyto.training.examples import Bags, Examples, SingleExamples
from tfcyto.training.fit import Fit, OnStep
from tfcyto.training.pipeline import Pipeline
from tfcyto.training.step import StepSettings, Trainer

# Fits go round the arms in turn, so a smaller store than there are arms would never be hit.
KEPT_TRACES = 32
HEAD_STEP_SECONDS = 0.001
FEATURE_BYTES_IN_MEMORY = 512 * 1024**2
FEATURE_BATCH, STANDARDIZED_BY = 1024, 4096
# The defaults of train.bag_size: the most that are drawn from one bag, and from all of a step's bags together.
FEATURES_DRAWN, IMAGES_IN_A_STEP = 512, 128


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
        self._encoded: dict[tuple[str, Preprocessing], tuple[FrozenEncoder, Rows]] = {}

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
        network = self._network(
            arm.model, arm.data.image_size, precision=precision, pooling=self._pooling(arm)
        )
        network.reset(int(np.random.SeedSequence(seed).generate_state(1)[0]))
        model, rows = network.model, self.data.pixels[arm.data] if images is None else images
        if images is None and (_trains_on_features(arm) or (network.pooling and network.head)):
            features = self._features(network.encoder, arm.data)
            if network.pooling:
                network.standardize_by(features[self._sample_of_images(task.split.train)])
            if _trains_on_features(arm):
                model, rows = network.head, features
        warp_in_step = arm.train.augment.active and self.device.is_gpu and not network.pooling
        examples: Examples = SingleExamples(rows, arm.train.augment.active and not warp_in_step)
        if network.pooling and self.data.bags:
            examples = Bags(
                rows=rows,
                members=self.data.bags,
                pooling=network.pooling,
                draw_size=self._draw_size(arm),
                augment=arm.train.augment,
                prediction_batch=FEATURE_BATCH if model is network.head else PREDICTION_BATCH,
            )
        # A step on single features takes less time than handing its batch from one thread to another.
        is_quick = model is network.head and not network.pooling
        step = StepSettings.of(arm.train, warp_in_step, precision, network.pooling)
        return network, Fit(
            trainer=self._trainer(self._pure(model), step),
            settings=arm.train,
            examples=examples,
            labels=self.data.labels,
            train=task.split.train,
            validation=task.split.validation,
            seed=seed,
            pipeline=None if is_quick else self._pipeline((model, arm.train.batch_size, arm.train.bag_size)),
        )

    def _pooling(self, arm: Arm) -> BagPooling | None:
        if self.data.bags is None:
            return None
        classes, positive = self.data.classes, self.data.positive
        negative = 1 - classes.index(positive) if positive and len(classes) == 2 else None
        return BagPooling(name=arm.model.pooling, classes=len(classes), reference=negative)

    def _draw_size(self, arm: Arm) -> int:
        typical = int(np.median(list(map(len, self.data.bags or []))))
        most = (
            FEATURES_DRAWN if _trains_on_features(arm) else max(2, IMAGES_IN_A_STEP // arm.train.batch_size)
        )
        return arm.train.bag_size or min(typical, most)

    def _sample_of_images(self, examples: np.ndarray) -> np.ndarray:
        images = self.data.images_of(examples)
        return images[:: -(-len(images) // STANDARDIZED_BY)]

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
            evidence=_evidence(fit, trained.weights, split.test),
            staged_model=self._stage_model(task, network) if task.keep_model else None,
            gabor_filters=None if filters_before is None or filters is None else (filters_before, filters),
            seconds=time.monotonic() - started,
        )

    def _stage_model(self, task: Task, network: Network) -> Path:
        seen = self.data.images_of(np.concatenate([task.split.train, task.split.validation]))
        card = ModelCard.model_validate(
            {
                "classes": self.data.classes,
                "positive": self.data.positive,
                "preprocessing": task.arm.data,
                "model": task.arm.model,
                "pooling": network.pooling,
                "training_hashes": [self.data.pixel_hashes[image] for image in seen],
                **task.card,
            }
        )
        staged = task.folder / f"{PARTIAL_PREFIX}{uuid.uuid4().hex[:12]}.keras"
        save_model(network, card, staged)
        return staged

    def _compute_features(self, encoder: Encoder, preprocessing: Preprocessing) -> Rows:
        """A frozen encoder's output for every image. It has learnt nothing from any of them."""
        frozen = FrozenEncoder(encoder.model, self.device.uses_xla)
        if (key := (frozen.key, preprocessing)) not in self._encoded:
            features = frozen.features(self.data.pixels[preprocessing])
            fits_in_memory = 4 * frozen.width * len(features) <= FEATURE_BYTES_IN_MEMORY
            # The encoder is kept because it keeps its features from being pruned.
            self._encoded[key] = frozen, features[np.arange(len(features))] if fits_in_memory else features
        return self._encoded[key][1]


def _trains_on_features(arm: Arm) -> bool:
    return arm.model.freeze == "backbone" and not arm.train.augment.active


def _evidence(fit: Fit, weights: Weights, bags: np.ndarray) -> np.ndarray | None:
    if not isinstance(fit.examples, Bags) or not len(bags):
        return None
    outputs = fit.examples.outputs(fit.trainer.model, weights, bags)
    return np.concatenate(list(map(fit.examples.pooling.evidence, outputs)), dtype=np.float32)
