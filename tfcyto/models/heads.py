"""Heads: the layers that turn an encoder's features into float32 logits, one for each class."""

from tfcyto.models.layers import Builder, Vectors, normal


def linear_head(net: Builder, x: Vectors, classes: int, deviation: float = 0.5) -> Vectors:
    start = normal(deviation / x.shape[-1] ** 0.5)
    return net.dense(net.dropout(x, "dropout"), "logits", classes, start, dtype="float32")


def linear_probe(net: Builder, x: Vectors, classes: int) -> Vectors:
    """For frozen features. They differ in scale a hundredfold, which no single learning rate suits."""
    x = net.batch_norm(x, "standardize", epsilon=1e-3, learned=False)
    # A random start in a linear probe is noise that training hardly removes.
    return linear_head(net, x, classes, deviation=0.05)
