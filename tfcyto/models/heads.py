"""Heads: the layers that turn an encoder's features into float32 logits, one for each class."""

from tfcyto.models.bag_pooling import BagPooling
from tfcyto.models.layers import LOGITS_LAYER, Builder, Vectors, normal
from tfcyto.models.pooling_layers import AttentionGate

STANDARDIZE = "standardize"


def linear_head(net: Builder, x: Vectors, classes: int, deviation: float = 0.5) -> Vectors:
    start = normal(deviation / x.shape[-1] ** 0.5)
    return net.dense(net.dropout(x, "dropout"), LOGITS_LAYER, classes, start, dtype="float32")


def linear_probe(net: Builder, x: Vectors, classes: int) -> Vectors:
    """For frozen features. They differ in scale a hundredfold, which no single learning rate suits."""
    x = net.batch_norm(x, STANDARDIZE, epsilon=1e-3, learned=False)
    # A random start in a linear probe is noise that training hardly removes.
    return linear_head(net, x, classes, deviation=0.05)


def bag_head(net: Builder, x: Vectors, pooling: BagPooling, is_frozen: bool) -> Vectors:
    """What `pooling` needs of each image."""
    if is_frozen:
        x = net.batch_norm(x, STANDARDIZE, epsilon=1e-3, learned=False)
        # A batch holds too few patients to standardise by, so each fit sets the statistics beforehand.
        net.layers[-1].trainable = False
    logits = linear_head(net, x, pooling.classes * len(pooling.methods), 0.05 if is_frozen else 0.5)
    if "attention" not in pooling.methods:
        return logits
    net.starts["attention/kernel"] = normal(x.shape[-1] ** -0.5)
    scores = net.apply(AttentionGate, x, "attention", dtype="float32")
    return net.apply("Concatenate", [logits, scores], "image_outputs", dtype="float32")
