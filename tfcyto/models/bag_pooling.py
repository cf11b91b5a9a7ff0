"""How a bag's images become the bag's logits. Nothing here imports Keras.

`ops` is `keras.ops` in training and in the layers of `pooling_layers`, and NumPy when a whole bag is scored.
Values are bags × images × channels. A mask is bags × images, with 1 for an image and 0 for padding.
"""

from types import ModuleType
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict

from tfcyto.config.bag_training import TOP_IMAGES, TOP_SHARE
from tfcyto.config.schema import PoolingName

METHODS = ("mean", "topk", "attention")
LOWEST = -1e30


def mean_pool(values: Any, mask: Any, ops: ModuleType = np) -> Any:
    total = ops.sum(ops.where(mask[..., None] > 0, values, 0.0), axis=1)
    return total / ops.maximum(ops.sum(mask, axis=1, keepdims=True), 1.0)


def top_pool(values: Any, mask: Any, k: int, share: float, ops: ModuleType = np) -> Any:
    """Each channel's mean over its highest values: `k` of them, or `share` of the bag if that is more."""
    ranked = -ops.sort(-ops.where(mask[..., None] > 0, values, LOWEST), axis=1)
    size = ops.sum(mask, axis=1, keepdims=True)
    wanted = ops.minimum(size, ops.maximum(float(k), ops.floor(share * size + 0.499)))
    ones = ops.ones_like(mask)
    return mean_pool(ranked, ops.where(ops.cumsum(ones, axis=1) <= wanted, ones, 0.0), ops)


def attention_weights(scores: Any, mask: Any, ops: ModuleType = np) -> Any:
    """A softmax over each bag's images."""
    scores = ops.where(mask > 0, scores, LOWEST)
    powers = ops.exp(scores - ops.max(scores, axis=1, keepdims=True)) * mask
    return powers / ops.maximum(ops.sum(powers, axis=1, keepdims=True), 1.0)


def attention_pool(values: Any, scores: Any, mask: Any, ops: ModuleType = np) -> Any:
    weights = attention_weights(scores, mask, ops)[..., None]
    return ops.sum(weights * ops.where(mask[..., None] > 0, values, 0.0), axis=1)


class BagPooling(BaseModel):
    """The last part of a bag model. It has no weights.

    The network gives `width` numbers for each image: a logit for each class under each of `methods`, and then
    an attention score if one is needed. So a bag of any size can be read a batch at a time.
    """

    model_config = ConfigDict(frozen=True)

    name: PoolingName
    classes: int
    # With two classes, the negative one. A few cells can show disease, but no few cells show its absence.
    reference: int | None = None

    @property
    def methods(self) -> tuple[str, ...]:
        """`auto` trains all of them side by side, and takes the mean of their logits."""
        return METHODS if self.name == "auto" else (self.name,)

    @property
    def width(self) -> int:
        return self.classes * len(self.methods) + ("attention" in self.methods)

    def pool(self, outputs: Any, mask: Any, ops: ModuleType = np) -> Any:
        """Bags × classes."""
        return sum(self._pooled(method, outputs, mask, ops) for method in self.methods) / len(self.methods)

    def logits(self, outputs: np.ndarray) -> np.ndarray:
        """Of one whole bag, from its images' outputs."""
        return self.pool(outputs.astype(np.float64)[None], np.ones((1, len(outputs))))[0]

    def evidence(self, outputs: Any, ops: ModuleType = np) -> Any:
        """Images × classes: how strongly each image of one bag speaks for each class rather than the others."""
        # Not weighted by attention, which would give huge values in a large bag.
        outputs = outputs.astype(np.float64) if ops is np else outputs
        mean = sum(self._image_logits(method, outputs, ops) for method in self.methods) / len(self.methods)
        return (mean - ops.mean(mean, axis=1, keepdims=True)) * self.classes / (self.classes - 1)

    def training_terms(self, outputs: Any, mask: Any, ops: ModuleType) -> tuple[Any, Any]:
        """Logits that should each give the bag's label (bags × terms × classes), and their shares of its loss.

        Every drawn image is a term, under every method. With few patients, a loss on the pooled logits alone
        can be met by learning each patient by heart.
        """
        logits, shares = [], []
        for method in self.methods:
            logits.append(self._image_logits(method, outputs, ops))
            shares.append(mask / ops.sum(mask, axis=1, keepdims=True))
            if method != "mean":
                logits.append(self._pooled(method, outputs, mask, ops)[:, None])
                shares.append(ops.ones_like(mask[:, :1]))
        return ops.concatenate(logits, axis=1), ops.concatenate(shares, axis=1) / len(shares)

    def _pooled(self, method: str, outputs: Any, mask: Any, ops: ModuleType) -> Any:
        logits = self._image_logits(method, outputs, ops)
        if method == "attention":
            return attention_pool(logits, outputs[..., -1], mask, ops)
        return (
            mean_pool(logits, mask, ops)
            if method == "mean"
            else top_pool(logits, mask, TOP_IMAGES, TOP_SHARE, ops)
        )

    def _image_logits(self, method: str, outputs: Any, ops: ModuleType) -> Any:
        start = self.methods.index(method) * self.classes
        logits = outputs[..., start : start + self.classes]
        if self.reference is None:
            return logits - ops.mean(logits, axis=-1, keepdims=True)
        return logits - logits[..., self.reference : self.reference + 1]
