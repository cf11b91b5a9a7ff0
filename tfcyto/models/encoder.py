"""Encoders: the part of a network that turns each image into one vector of features."""

import keras

from tfcyto.config.schema import ModelSettings
from tfcyto.models.convert import read_checkpoint
from tfcyto.models.layers import VECTOR_LAYER, Builder
from tfcyto.models.registry import ModelInfo, check_model, describe
from tfcyto.models.weights import fetch_weights


class Encoder:
    """`model` takes float32 RGB images from 0 to 255, normalises them, and gives `width` float32 features.

    `info` has its normalisation and stages. Layers are frozen as `settings.freeze` says.
    """

    def __init__(self, info: ModelInfo, settings: ModelSettings, image_size: int, precision: str) -> None:
        self.info, self.settings, self.image_size, self.precision = info, settings, image_size, precision
        self.is_frozen = settings.freeze == "backbone"
        net = self.builder = Builder(
            precision, gabor=settings.gabor, dropout=settings.dropout, is_frozen=self.is_frozen
        )
        images = keras.Input((image_size, image_size, 3), dtype="float32", name="images")
        # Rescaling reshapes a flat list whenever it is called while Keras is set to channels_first.
        scale = [[[1 / (255 * std) for std in info.std]]]
        offset = [-mean / std for mean, std in zip(info.mean, info.std, strict=True)]
        x = net.apply("Rescaling", images, "normalize", scale=scale, offset=offset, dtype="float32")
        x = info.variant_for(settings)(net, x)
        vectors = net.apply("Activation", x, VECTOR_LAYER, activation=None, dtype="float32")
        for layer in net.layers if self.is_frozen else net.layers[: net.stage_ends.get(settings.freeze, 0)]:
            layer.trainable = False
        self.model = keras.Model(images, vectors, name="features")
        self.width: int = vectors.shape[-1]
        self.training_hashes = info.training_hashes

    def in_float32(self) -> "Encoder":
        """A new encoder of the same architecture. Its weights are not set."""
        return Encoder(self.info, self.settings, self.image_size, "float32")


class GivenFeatures(Encoder):
    """Stands in for the encoder of another tool: `model` takes `width` features, and passes them on."""

    def __init__(self, width: int, settings: ModelSettings) -> None:
        self.width, self.settings, self.precision, self.is_frozen = width, settings, "float32", True
        self.training_hashes, self.builder = frozenset(), Builder("float32", is_frozen=True)
        features = keras.Input((width,), dtype="float32", name="features")
        self.model = keras.Model(
            features, self.builder.apply("Identity", features, VECTOR_LAYER), name="features"
        )

    def in_float32(self) -> Encoder:
        return GivenFeatures(self.width, self.settings)


def build_encoder(settings: ModelSettings, image_size: int, precision: str = "float32") -> Encoder:
    """The encoder with its starting weights. `precision` is the name of a Keras dtype policy."""
    check_model(settings, image_size)
    checkpoint = fetch_weights(settings)
    encoder = Encoder(describe(settings), settings, image_size, precision)
    if checkpoint and not encoder.info.keras_weights:
        encoder.builder.pretrained = read_checkpoint(checkpoint, encoder.info, encoder.builder)
    encoder.builder.reset(0)
    return encoder
