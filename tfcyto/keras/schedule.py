"""The learning-rate schedule of Sukegawa et al. (2022), for any Keras optimizer."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops
from pydantic import ValidationError

from tfcyto.config.schema import Schedule
from tfcyto.errors import UserError
from tfcyto.training.schedule import learning_rate


@keras.saving.register_keras_serializable("tfcyto")
class WarmupStepDecay(keras.optimizers.schedules.LearningRateSchedule):
    """A learning rate that rises to a peak, stays there, and then falls in steps.

    It is the same as `train.schedule: warmup_step` in a study file. Times are shares of the whole run,
    so a shorter run keeps the same shape.

    Args:
        peak: The highest learning rate.
        total_steps: The number of batches in the whole run: `epochs * len(dataset)`.
        warmup: The share of the run during which the rate rises.
        base: The rate starts at `peak / 10**base`, and rises exponentially.
        steps: The shares of the run at which the rate falls.
        factor: What the rate is multiplied by at each of those times.

    Example:
        >>> import keras
        >>> from tfcyto.keras import WarmupStepDecay
        >>> schedule = WarmupStepDecay(0.01, total_steps=1000)
        >>> [round(float(schedule(step)), 6) for step in (0, 100, 600, 850)]
        [0.0001, 0.01, 0.001, 0.0001]
        >>> optimizer = keras.optimizers.SGD(schedule, momentum=0.9)
    """

    def __init__(
        self,
        peak: float,
        total_steps: int,
        *,
        warmup: float = 0.1,
        base: float = 2.0,
        steps: Sequence[float] = (0.6, 0.85),
        factor: float = 0.1,
    ) -> None:
        if not (peak > 0 and total_steps >= 1):
            raise UserError(
                f"WarmupStepDecay needs a peak above 0 and total_steps of 1 or more, but it was given "
                f"peak={peak} and total_steps={total_steps}."
            )
        try:
            self.shape = Schedule(
                name="warmup_step", warmup=warmup, base=base, steps=list(steps), factor=factor
            )
        except ValidationError as error:
            problem = error.errors()[0]
            raise UserError(
                f"WarmupStepDecay: {problem['loc'][0]} cannot be {problem['input']}. {problem['msg']}. "
                "Note that warmup and steps are shares of the run, between 0 and 1, and not epochs."
            ) from None
        self.peak, self.total_steps = float(peak), int(total_steps)

    def __call__(self, step: Any) -> Any:
        return learning_rate(self.shape, self.peak, ops.cast(step, "float32"), self.total_steps, ops)

    def get_config(self) -> dict[str, Any]:
        return {"peak": self.peak, "total_steps": self.total_steps, **self.shape.model_dump(exclude={"name"})}
