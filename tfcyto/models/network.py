"""A network ready to train: built once, then reset for each fit."""

import functools
import zlib

import keras
import numpy as np

from tfcyto.config.schema import ModelSettings
from tfcyto.models.convert import read_checkpoint
from tfcyto.models.layers import Builder, constant, normal
from tfcyto.models.registry import ModelInfo, check_model, describe
from tfcyto.models.weights import fetch_weights

_USUAL_STARTS = {
    "bias": constant(0),
    "beta": constant(0),
    "gamma": constant(1),
    "moving_mean": constant(0),
    "moving_variance": constant(1),
}


class Network:
    """`model` takes float32 RGB images from 0 to 255, and gives float32 logits.

    With a frozen backbone, `head(features(images))` is `model(images)`, and they share their layers.
    """

    def __init__(
        self, info: ModelInfo, settings: ModelSettings, image_size: int, classes: int, precision: str
    ) -> None:
        self.info, self.settings, self.image_size, self.classes = info, settings, image_size, classes
        self.precision = precision
        self.pretrained: dict[str, np.ndarray] = {}
        self.features: keras.Model | None = None
        self.head: keras.Model | None = None

        # The user's keras.json may say otherwise, and every layer here assumes it.
        keras.config.set_image_data_format("channels_last")
        net = self.builder = Builder(settings, precision)
        images = keras.Input((image_size, image_size, 3), dtype="float32", name="images")
        scale = [1 / (255 * std) for std in info.std]
        offset = [-mean / std for mean, std in zip(info.mean, info.std, strict=True)]
        x = net.apply("Rescaling", images, "normalize", scale=scale, offset=offset, dtype="float32")
        x = vector = net.apply("Activation", info.build(net, x), "vector", activation=None, dtype="float32")
        self.backbone_layers = list(net.layers)

        is_probe = settings.freeze == "backbone"
        if is_probe:
            # Frozen features differ in scale a hundredfold, which no single learning rate suits.
            net.precision = "float32"
            x = net.batch_norm(x, "standardize", epsilon=1e-3, learned=False)
        x = net.dropout(x, "dropout")
        # A random start in a linear probe is noise that training hardly removes.
        deviation = (0.05 if is_probe else 0.5) / x.shape[-1] ** 0.5
        logits = net.dense(x, "logits", classes, normal(deviation), dtype="float32")

        frozen = len(self.backbone_layers) if is_probe else net.stage_ends.get(settings.freeze, 0)
        for layer in net.layers[:frozen]:
            layer.trainable = False
        self.model = keras.Model(images, logits, name="tfcyto")
        if is_probe:
            self.features = keras.Model(images, vector, name="features")
            x = inputs = keras.Input(vector.shape[1:], dtype="float32", name="features")
            for layer in net.layers[frozen:]:
                x = layer(x)
            self.head = keras.Model(inputs, x, name="head")

    def reset(self, seed: int) -> None:
        """Give every variable the value that a fresh fit with this seed starts from."""
        for layer in self.builder.layers:
            for variable in layer.variables:
                key = f"{layer.name}/{variable.name}"
                if key in self.pretrained:
                    variable.assign(self.pretrained[key])
                    continue
                # Seeded by the layer's name, so that arms which differ elsewhere start this layer alike.
                random = np.random.default_rng([seed, zlib.crc32(layer.name.encode())])
                if variable.name == "seed_generator_state":
                    value = np.array([random.integers(2**30), 0])
                else:
                    start = self.builder.starts.get(key) or _USUAL_STARTS[variable.name]
                    value = start(random, tuple(variable.shape))
                variable.assign(value.astype(variable.dtype))

    def portable_model(self) -> keras.Model:
        """The model with its present weights, in float32 and free of any optimizer."""
        if self.precision == "float32" and not self.model.compiled:
            return self.model
        for mine, twin in zip(self.model.weights, self._twin.weights, strict=True):
            twin.assign(mine.value)
        return self._twin

    @functools.cached_property
    def _twin(self) -> keras.Model:
        return Network(self.info, self.settings, self.image_size, self.classes, "float32").model


def build_network(
    settings: ModelSettings, image_size: int, classes: int, precision: str = "float32"
) -> Network:
    """The network, reset with seed 0. `precision` is the name of a Keras dtype policy."""
    check_model(settings, image_size)
    checkpoint = fetch_weights(settings)
    network = Network(describe(settings), settings, image_size, classes, precision)
    if checkpoint:
        network.pretrained = read_checkpoint(
            checkpoint, network.info, network.builder, network.backbone_layers
        )
    network.reset(0)
    return network
