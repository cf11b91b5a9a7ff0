"""An encoder with a head, ready to train: built once, then reset for each fit."""

import functools

import keras
import numpy as np

from tfcyto.config.schema import ModelSettings
from tfcyto.models.bag_pooling import BagPooling
from tfcyto.models.encoder import Encoder, GivenFeatures, build_encoder
from tfcyto.models.gabor import GaborConv2D
from tfcyto.models.heads import STANDARDIZE, bag_head, linear_head, linear_probe
from tfcyto.models.layers import Builder


class Network:
    """`model` takes float32 RGB images from 0 to 255, and gives float32 logits, or with `pooling` what that pools.

    `model(images)` is `head(encoder.model(images))`, and they share their layers. `head` is None unless the
    encoder is frozen, since only then can it be trained apart.
    """

    def __init__(self, encoder: Encoder, classes: int, pooling: BagPooling | None = None) -> None:
        self.encoder, self.classes, self.pooling = encoder, classes, pooling
        self.precision = encoder.precision
        precision = "float32" if encoder.is_frozen else self.precision
        net = self._head_builder = Builder(precision, dropout=encoder.settings.dropout)
        features = encoder.model.output
        if pooling:
            outputs = bag_head(net, features, pooling, encoder.is_frozen)
        else:
            outputs = (linear_probe if encoder.is_frozen else linear_head)(net, features, classes)
        self.model = keras.Model(encoder.model.input, outputs, name="tfcyto")
        self.head = keras.Model(features, outputs, name="head") if encoder.is_frozen else None
        net.reset(0)

    def reset(self, seed: int) -> None:
        """Give every variable the value that a fresh fit with this seed starts from."""
        if not self.encoder.is_frozen:  # nothing changes a frozen one
            self.encoder.builder.reset(seed)
        self._head_builder.reset(seed)

    def standardize_by(self, features: np.ndarray) -> None:
        """Give a frozen bag model the mean and variance of some features from its training part."""
        self.model.get_layer(STANDARDIZE).set_weights([features.mean(axis=0), features.var(axis=0)])

    def gabor_filters(self) -> np.ndarray | None:
        """The first Gabor layer's filters as they now are (k × k × inputs × outputs), if there is one."""
        layer = next((each for each in self.model.layers if isinstance(each, GaborConv2D)), None)
        return None if layer is None else keras.ops.convert_to_numpy(layer.make_kernel())

    def portable_model(self) -> keras.Model:
        """The model with its present weights, in float32 and free of any optimizer."""
        if self.precision == "float32" and not self.model.compiled:
            return self.model
        for mine, twin in zip(self.model.weights, self._twin.weights, strict=True):
            twin.assign(mine.value)
        return self._twin

    @functools.cached_property
    def _twin(self) -> keras.Model:
        return Network(self.encoder.in_float32(), self.classes, self.pooling).model


def build_network(
    settings: ModelSettings,
    image_size: int,
    classes: int,
    precision: str = "float32",
    pooling: BagPooling | None = None,
    feature_width: int | None = None,
) -> Network:
    """With `feature_width`, the network takes another tool's features, and only `settings.dropout` is used."""
    if feature_width:
        return Network(GivenFeatures(feature_width, settings), classes, pooling)
    return Network(build_encoder(settings, image_size, precision), classes, pooling)
