"""Running fits, and keeping between them what costs time to make: networks, traces and frozen features."""

import functools
import time
import uuid
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
from scipy.special import softmax

from tfcyto.config.bag_training import draw_size, trains_on_features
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
FEATURE_BYTES_IN_MEMORY = 512 * 1024**2
FEATURE_BATCH, STANDARDIZED_BY = 1024, 4096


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
        self._given_features = keep(_in_memory_if_small)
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

    def estimate_seconds(self, tasks: list[Task], sample: Rows) -> float:
        """How long these fits of one arm would take, from a few steps on `sample`, which stands in for the cache."""
        began, first, arm, data = time.monotonic(), tasks[0], tasks[0].arm, self.data
        network = self._start(first)
        fit, encoding = self._fit(first, network, network.model, sample), 0.0
        if network.head and not data.features and (trains_on_features(arm) or network.pooling):
            encoding = _seconds_to_score_an_image(fit) * len(data.pixel_hashes)
        if trains_on_features(arm):
            features = data.features or timing.Sample(np.ones((1, network.encoder.width), np.float32))
            fit = self._fit(first, network, network.head, features)
        scored = sum(
            (arm.train.epochs + 1) * len(data.images_of(task.split.validation))
            + len(data.images_of(task.split.test))
            for task in tasks
        )
        training = timing.seconds_for_a_step(fit) * sum(task.steps for task in tasks)
        return encoding + training + _seconds_to_score_an_image(fit) * scored + time.monotonic() - began

    def prepare(self, task: Task) -> tuple[Network, Fit]:
        """The network, reset for this fit, and the fit."""
        arm, network = task.arm, self._start(task)
        if network.pooling and network.head:
            images = self.data.images_of(task.split.train)
            spread = images[:: -(-len(images) // STANDARDIZED_BY)]
            network.standardize_by(self._features(network.encoder, arm.data)[spread])
        if trains_on_features(arm):
            return network, self._fit(task, network, network.head, self._features(network.encoder, arm.data))
        return network, self._fit(task, network, network.model, self.data.pixels[arm.data])

    def _start(self, task: Task) -> Network:
        arm, features = task.arm, self.data.features
        self._require_same_weights(arm.model, self.data.weight_hashes.get(task.key.arm))
        network = self._network(
            arm.model,
            arm.data.image_size,
            precision=self.precision(arm),
            pooling=self._pooling(arm),
            feature_width=features.width if features else None,
        )
        network.reset(int(np.random.SeedSequence(task.seeds).generate_state(1)[0]))
        return network

    def _fit(self, task: Task, network: Network, model: keras.Model, rows: Rows) -> Fit:
        """`model` is the whole network or its head, and `rows` are the images or features that it takes."""
        arm = task.arm
        warp_in_step = arm.train.augment.active and self.device.is_gpu and not network.pooling
        examples: Examples = SingleExamples(rows) if warp_in_step else SingleExamples(rows, arm.train.augment)
        if network.pooling and (members := self.data.members):
            examples = Bags(
                rows=rows,
                members=members,
                pooling=network.pooling,
                draw_size=draw_size(arm, map(len, members)),
                augment=arm.train.augment,
                prediction_batch=FEATURE_BATCH if model is network.head else PREDICTION_BATCH,
            )
        # A step on features takes less time than handing its batch from one thread to another.
        is_quick = model is network.head and (isinstance(rows, np.ndarray) or not network.pooling)
        step = StepSettings.of(arm.train, warp_in_step, self.precision(arm), network.pooling)
        return Fit(
            trainer=self._trainer(self._pure(model), step),
            settings=arm.train,
            examples=examples,
            labels=self.data.labels,
            train=task.split.train,
            validation=task.split.validation,
            seed=task.seeds,
            pipeline=None if is_quick else self._pipeline((model, arm.train.batch_size, arm.train.bag_size)),
        )

    def _pooling(self, arm: Arm) -> BagPooling | None:
        if self.data.bags is None:
            return None
        classes, positive = self.data.classes, self.data.positive
        negative = 1 - classes.index(positive) if positive and len(classes) == 2 else None
        return BagPooling(name=arm.model.pooling, classes=len(classes), reference=negative)

    def precision(self, arm: Arm) -> str:
        return self.device.precision if arm.train.precision == "auto" else arm.train.precision

    def _run(self, task: Task, on_step: OnStep) -> Outcome:
        started = time.monotonic()
        network, fit = self.prepare(task)
        filters_before = network.gabor_filters()
        trained = fit.run(task.folder / CHECKPOINT, on_step)
        outcome = Outcome(trained.history, trained.kept_epoch, network.precision, time.monotonic() - started)
        diverged = "training diverged in epoch {}. A lower train.learning_rate usually helps."
        if trained.diverged:
            return replace(outcome, error=diverged.format(trained.kept_epoch))

        test, evidence = self._score(fit, trained.weights, task.split.test)
        validation, _ = self._score(fit, trained.weights, task.split.validation)
        if not np.isfinite(test).all():
            return replace(outcome, error=diverged.format(trained.kept_epoch))
        if task.keep_model or filters_before is not None:
            fit.trainer.model.write(trained.weights)
        filters = network.gabor_filters()
        return replace(
            outcome,
            test=test,
            validation=validation,
            evidence=evidence,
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
                "pooling": network.pooling,
                "training_hashes": self.data.hashes_of(seen),
                **task.card,
            }
        )
        staged = task.folder / f"{PARTIAL_PREFIX}{uuid.uuid4().hex[:12]}.keras"
        save_model(network, card, staged, task.detector)
        return staged

    def _compute_features(self, encoder: Encoder, preprocessing: Preprocessing) -> Rows:
        """A frozen encoder's output for every image. It has learnt nothing from any of them."""
        if given := self.data.features:
            return self._given_features(given, given.width)
        frozen = FrozenEncoder.of(encoder.model)
        if (key := (frozen.key, preprocessing)) not in self._encoded:
            features = frozen.features(self.data.pixels[preprocessing])
            # The encoder is kept because it keeps its features from being pruned.
            self._encoded[key] = frozen, _in_memory_if_small(features, frozen.width)
        return self._encoded[key][1]

    def _score(
        self, fit: Fit, weights: Weights, examples: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """The examples' probabilities, and with bags the evidence of their images."""
        if not len(examples):
            return np.zeros((0, len(self.data.classes))), None
        if not isinstance(bags := fit.examples, Bags):
            return np.exp(fit.log_probabilities(weights, examples)), None
        outputs = bags.outputs(fit.trainer.model, weights, examples)
        with np.errstate(invalid="ignore"):
            probabilities = softmax(list(map(bags.pooling.logits, outputs)), axis=1)
            return probabilities, np.concatenate(list(map(bags.pooling.evidence, outputs)), dtype=np.float32)


def _in_memory_if_small(features: Rows, width: int) -> Rows:
    is_small = 4 * width * len(features) <= FEATURE_BYTES_IN_MEMORY
    return features[np.arange(len(features))] if is_small else features


def _seconds_to_score_an_image(fit: Fit) -> float:
    if not isinstance(bags := fit.examples, Bags):
        return timing.seconds_to_score_an_image(fit)
    # Real bags may be huge, so the bags that are timed fill just one batch between them.
    rows = np.arange(bags.prediction_batch) % len(bags.rows)
    small = replace(bags, members=np.split(rows, PREDICTION_BATCH))
    return timing.seconds_to_score_an_image(replace(fit, examples=small)) / len(small.members[0])
