"""Keras layers that pool a bag of vectors into one. The order of a bag, and its padding, change nothing."""

from typing import Any

import keras
from keras import ops

from tfcyto.errors import UserError
from tfcyto.models.bag_pooling import attention_pool, attention_weights, mean_pool, top_pool


class _Pooling(keras.Layer):
    """Sums over large bags are taken in float32, whatever the precision of the rest of the model."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**{"dtype": "float32"} | kwargs)
        self.input_spec = keras.InputSpec(ndim=3)

    def compute_mask(self, inputs: Any, previous_mask: Any) -> None:
        return None

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return input_shape[0], input_shape[2]

    def _as_numbers(self, bags: Any, mask: Any) -> Any:
        if mask is None:
            return ops.ones_like(bags[..., 0])
        if len(mask.shape) != 2:
            raise UserError(f"The mask must be bags × images, but its shape is {tuple(mask.shape)}.")
        return ops.cast(mask, bags.dtype)


@keras.saving.register_keras_serializable("tfcyto")
class MeanPooling(_Pooling):
    """The mean over the images of each bag. It suits a diagnosis that shows in most cells.

    It takes bags × images × channels, and gives bags × channels. If short bags are padded, pass `mask`
    (bags × images, True for a real image), or put a `keras.layers.Masking` layer before it.

    Example:
        >>> import numpy as np
        >>> from tfcyto.keras import MeanPooling
        >>> bags = np.array([[[1.0], [3.0], [0.0]]])
        >>> float(MeanPooling()(bags, mask=np.array([[True, True, False]]))[0, 0])
        2.0
    """

    def call(self, bags: Any, mask: Any = None) -> Any:
        return mean_pool(bags, self._as_numbers(bags, mask), ops)


@keras.saving.register_keras_serializable("tfcyto")
class TopKPooling(_Pooling):
    """For each channel, the mean of its highest values in each bag. It suits a diagnosis made from a few cells.

    Apply it to the images' scores. Shapes and `mask` are as in `MeanPooling`.

    Args:
        k: How many of the highest values are averaged. A smaller bag gives the mean of all its values.
        share: If this share of a bag is more than `k`, that many are averaged. With a fixed number, larger
            bags get higher scores.

    Example:
        >>> import numpy as np
        >>> from tfcyto.keras import TopKPooling
        >>> float(TopKPooling(2)(np.array([[[1.0], [9.0], [0.0], [5.0]]]))[0, 0])
        7.0
    """

    def __init__(self, k: int = 5, share: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if k < 1 or not 0 <= share <= 1:
            raise UserError(
                f"TopKPooling needs k of 1 or more and a share from 0 to 1, but got {k} and {share}."
            )
        self.k, self.share = k, share

    def call(self, bags: Any, mask: Any = None) -> Any:
        return top_pool(bags, self._as_numbers(bags, mask), self.k, self.share, ops)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"k": self.k, "share": self.share}


@keras.saving.register_keras_serializable("tfcyto")
class AttentionGate(keras.Layer):
    """One attention score for each vector h: w · (tanh(Vh) ⊙ sigmoid(Uh)). It starts equal for all."""

    def __init__(self, units: int = 32, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units = units

    def build(self, input_shape: tuple[int, ...]) -> None:
        self.kernel = self.add_weight((input_shape[-1], 2 * self.units), "lecun_normal", name="kernel")
        self.bias = self.add_weight((2 * self.units,), "zeros", name="bias")
        self.score_kernel = self.add_weight((self.units, 1), "zeros", name="score_kernel")

    def call(self, vectors: Any) -> Any:
        content, gate = ops.split(ops.matmul(vectors, self.kernel) + self.bias, 2, axis=-1)
        return ops.matmul(ops.tanh(content) * ops.sigmoid(gate), self.score_kernel)

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return (*input_shape[:-1], 1)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"units": self.units}


@keras.saving.register_keras_serializable("tfcyto")
class GatedAttentionPooling(_Pooling):
    """A weighted mean over each bag, with weights that are learned (Ilse et al. 2018).

    Apply it to the images' features. Shapes and `mask` are as in `MeanPooling`. `attention(bags, mask)` gives
    each image's weight.

    Args:
        units: The width of the small network that computes the weights.

    Example:
        >>> import keras
        >>> from tfcyto.keras import GatedAttentionPooling
        >>> bags = keras.Input((None, 384))
        >>> pooled = GatedAttentionPooling()(keras.layers.Masking()(bags))
        >>> keras.Model(bags, keras.layers.Dense(2, "softmax")(pooled)).output_shape
        (None, 2)
    """

    def __init__(self, units: int = 32, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.gate = AttentionGate(units, dtype=self.dtype_policy, name="gate")

    def build(self, input_shape: tuple[int, ...]) -> None:
        self.gate.build(input_shape)

    def call(self, bags: Any, mask: Any = None) -> Any:
        mask = self._as_numbers(bags, mask)
        return attention_pool(bags, self._scores(bags, mask), mask, ops)

    def attention(self, bags: Any, mask: Any = None) -> Any:
        """Bags × images. Each bag's weights add up to 1. Padded bags need `mask` here, even after `Masking`."""
        bags = ops.cast(bags, self.compute_dtype)
        mask = self._as_numbers(bags, mask)
        return attention_weights(self._scores(bags, mask), mask, ops)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"units": self.gate.units}

    def _scores(self, bags: Any, mask: Any) -> Any:
        return self.gate(ops.where(mask[..., None] > 0, bags, 0.0))[..., 0]
