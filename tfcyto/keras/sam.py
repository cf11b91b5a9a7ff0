"""Sharpness-aware minimisation inside Keras's own `fit`."""

import math
from collections.abc import Callable
from typing import Any, Self

import keras
from keras import ops

from tfcyto.device import backend_name
from tfcyto.errors import UserError
from tfcyto.runtime import backend
from tfcyto.training import sam


@keras.saving.register_keras_serializable("tfcyto")
class SAMModel(keras.Model):
    """Trains any Keras model with sharpness-aware minimisation (SAM; Foret et al. 2021).

    Each step first moves the weights a distance `rho` in the direction that raises the loss most. The
    gradient at that point then updates the original weights. A step takes about twice as long as a usual one.

    Use `compile`, `fit`, `evaluate`, `predict` and `save` as usual. Both passes use the same dropout masks,
    and only the first one updates batch normalisation and the metrics. The model that you passed in is
    trained in place, and stays available as `.model`. If it has its own `train_step` or `compute_loss`,
    these are not used.

    Args:
        model: A Sequential, Functional or subclassed Keras model.
        rho: How far the weights are moved. With 0, training is the same as without SAM.

    Example:
        >>> import keras
        >>> import numpy as np
        >>> from tfcyto.keras import SAMModel
        >>> model = SAMModel(keras.Sequential([keras.Input((4,)), keras.layers.Dense(2, "softmax")]), rho=0.05)
        >>> model.compile("sgd", "sparse_categorical_crossentropy", metrics=["accuracy"])
        >>> history = model.fit(np.eye(4), np.array([0, 1, 0, 1]), epochs=2, verbose=0)
        >>> sorted(history.history)
        ['accuracy', 'loss']
    """

    def __init__(self, model: keras.Model, rho: float = 0.05, **kwargs: Any) -> None:
        if not isinstance(model, keras.Layer):
            raise UserError(f"SAMModel needs a Keras model, but it was given a {type(model).__name__}.")
        if not 0 <= rho < math.inf:
            raise UserError(f"rho must be 0 or more, such as 0.05, but it is {rho}.")
        backend_name()
        # `compile` adds loss scaling if this policy is mixed_float16. The inner model casts its own inputs.
        super().__init__(**{"dtype": model.dtype_policy, "autocast": False} | kwargs)
        self.model, self.rho, self.built = model, float(rho), model.built
        if hasattr(model, "output_names"):
            self.output_names = model.output_names  # for losses and metrics that are given by name

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        # Keras's own `fit` never tells a model that it is training unless its `call` asks, so neither do we.
        return self.model(inputs, training=training and self.model._call_has_training_arg)

    def train_step(self, *arguments: Any) -> Any:
        if not self.rho or (self.built and not self.trainable_variables):
            return super().train_step(*arguments)
        return self._jax_step(*arguments) if backend.IS_JAX else self._tensorflow_step(*arguments)

    def get_config(self) -> dict[str, Any]:
        model = keras.saving.serialize_keras_object(self.model)
        return keras.Layer.get_config(self) | {"model": model, "rho": self.rho}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**config | {"model": keras.saving.deserialize_keras_object(config["model"])})

    def get_build_config(self) -> dict[str, Any]:
        return {"built": self.built}

    def build_from_config(self, config: dict[str, Any]) -> None:
        # Keras restores the optimizer's state only to a built model, and builds the inner one after `__init__`.
        self.built = self.model.built

    def _tensorflow_step(self, data: Any) -> dict[str, Any]:
        import tensorflow as tf

        x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
        if not self.built:
            self(x, training=False)
        variables = self.trainable_variables
        before = [(each, tf.identity(each.value)) for each in self.non_trainable_variables]

        def losses() -> tuple[Any, Any, Any]:
            y_pred = self(x, training=True)
            loss = self.compute_loss(x, y, y_pred, sample_weight, training=True)
            return self.optimizer.scale_loss(loss), loss, y_pred

        def loss_at(weights: list[Any]) -> tuple[Any, None]:
            # The state from before the step gives the same dropout masks, and its updates are thrown away.
            with keras.StatelessScope([*zip(variables, weights, strict=True), *before], collect_losses=True):
                return losses()[0], None

        with tf.GradientTape() as tape:
            scaled_loss, loss, y_pred = losses()
        weights = [each.value for each in variables]
        first = tape.gradient(scaled_loss, weights, unconnected_gradients="zero")
        gradients = self._sam_gradients(loss_at, weights, first, self.optimizer.scale_loss(1.0))
        self.optimizer.apply_gradients(zip(gradients, variables, strict=True))
        replicas = tf.distribute.get_strategy().num_replicas_in_sync
        self._loss_tracker.update_state(loss * replicas, sample_weight=tf.shape(keras.tree.flatten(x)[0])[0])
        return self.compute_metrics(x, y, y_pred, sample_weight)

    def _jax_step(self, state: Any, data: Any) -> tuple[dict[str, Any], Any]:
        weights, others, slots, totals = state
        x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)

        def loss_at(weights: list[Any]) -> tuple[Any, Any]:
            return self.compute_loss_and_updates(weights, others, totals, x, y, sample_weight, True, slots)

        first, (loss, y_pred, moved, counted) = backend.gradient_and_extras(loss_at, weights)
        with keras.StatelessScope(list(zip(self.optimizer.variables, slots, strict=True))):
            scale = self.optimizer.scale_loss(1.0)
        gradients = self._sam_gradients(loss_at, weights, first, scale)
        updated, new_slots = self.optimizer.stateless_apply(slots, gradients, weights)
        logs, counted = self._update_metrics_variables(counted, loss, x, y, y_pred, sample_weight)
        return logs, (updated, moved, new_slots, counted)

    def _sam_gradients(
        self, loss_at: Callable[[list[Any]], Any], weights: list[Any], first: list[Any], scale: Any
    ) -> list[Any]:
        """`first` and the result are scaled by `scale`, as the optimizer expects them."""
        dense = list(map(backend.dense, first))
        unscaled = [ops.cast(gradient, "float32") / scale for gradient in dense]
        second, _ = backend.gradient_and_extras(loss_at, sam.uphill(weights, unscaled, self.rho))
        if not isinstance(self.optimizer, keras.optimizers.LossScaleOptimizer):
            return second
        # If the first pass overflowed, the optimizer must see that, to skip the step and lower the scale.
        is_finite = ops.isfinite(sam.norm(unscaled))
        return [
            None if sharp is None else ops.where(is_finite, backend.dense(sharp), plain)
            for sharp, plain in zip(second, dense, strict=True)
        ]
