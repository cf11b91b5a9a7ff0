"""`model.name: keras:NAME`: the networks of keras.applications, without their ImageNet classifiers."""

import contextlib
import io
import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tfcyto.config.schema import ModelSettings
from tfcyto.device import start_keras
from tfcyto.errors import UserError
from tfcyto.files import atomic
from tfcyto.models.layers import Builder, Maps, Vectors
from tfcyto.models.registry import APPLICATION_PREFIX, ModelInfo, local_weights, register
from tfcyto.models.weights import may_download
from tfcyto.progress import note
from tfcyto.wording import first_line

IMAGENET_STD = (0.229, 0.224, 0.225)
# What each `preprocess_input` does, as a mean and a deviation of RGB from 0 to 1. Caffe's then turns to BGR.
PREPROCESSING = {
    "built in": ((0.0,) * 3, (1 / 255,) * 3),
    "caffe": ((123.68 / 255, 116.779 / 255, 103.939 / 255), (1 / 255,) * 3),
    "tf": ((0.5,) * 3, (0.5,) * 3),
    "torch": ((0.485, 0.456, 0.406), IMAGENET_STD),
}
# Trainable parameters, by preprocessing. They are listed so that a study file can be checked without Keras.
NETWORKS = {
    "built in": {
        "ConvNeXtTiny": 27_820_128, "ConvNeXtSmall": 49_454_688, "ConvNeXtBase": 87_566_464,
        "ConvNeXtLarge": 196_230_336, "ConvNeXtXLarge": 348_147_968,
        "EfficientNetB0": 4_007_548, "EfficientNetB1": 6_513_184, "EfficientNetB2": 7_700_994,
        "EfficientNetB3": 10_696_232, "EfficientNetB4": 17_548_616, "EfficientNetB5": 28_340_784,
        "EfficientNetB6": 40_735_704, "EfficientNetB7": 63_786_960,
        "EfficientNetV2B0": 5_858_704, "EfficientNetV2B1": 6_860_052, "EfficientNetV2B2": 8_687_086,
        "EfficientNetV2B3": 12_821_406, "EfficientNetV2S": 20_177_488, "EfficientNetV2M": 52_858_356,
        "EfficientNetV2L": 117_234_272,
        "MobileNetV3Small": 927_008, "MobileNetV3Large": 2_971_952,
    },
    "caffe": {
        "ResNet50": 23_534_592, "ResNet101": 42_552_832, "ResNet152": 58_219_520,
        "VGG16": 14_714_688, "VGG19": 20_024_384,
    },
    "tf": {
        "InceptionV3": 21_768_352, "InceptionResNetV2": 54_276_192, "Xception": 20_806_952,
        "MobileNet": 3_206_976, "MobileNetV2": 2_223_872, "NASNetMobile": 4_232_978, "NASNetLarge": 84_720_150,
        "ResNet50V2": 23_519_360, "ResNet101V2": 42_528_896, "ResNet152V2": 58_187_904,
    },
    "torch": {"DenseNet121": 6_953_856, "DenseNet169": 12_484_480, "DenseNet201": 18_092_928},
}  # fmt: skip
SMALLEST_SIZES = {"InceptionV3": 75, "InceptionResNetV2": 75, "Xception": 71}
# MobileNet has weights for several sizes, and these are Keras's default ones.
DOWNLOAD_SIZE = 224


def _with_weights(name: str, preprocessing: str, info: ModelInfo, settings: ModelSettings) -> ModelInfo:
    path = local_weights(settings)
    if path and path.suffix != ".h5":
        raise UserError(
            f"model.weights is {path}, but {info.name} takes its weights from a .weights.h5 or .h5 file. To use a "
            "whole model from a .keras file, set model.name to keras."
        )
    return replace(info, build=partial(_build, name, preprocessing, settings), from_checkpoint=None)


def _build(name: str, preprocessing: str, settings: ModelSettings, net: Builder, x: Maps) -> Vectors:
    from keras import ops

    from tfcyto.models.graph import Graph, named

    model = _make(name, x.shape[1], weights=None)
    if path := _weights_file(name, settings):
        _load_weights(model, name, path)
    x = named(ops.flip(x, axis=3), "colours") if preprocessing == "caffe" else x
    return Graph.of(model).copy_into(net, x, redraw=path is None, renumber=True)


def _make(name: str, size: int, weights: str | None) -> Any:
    import keras

    users_format = keras.config.image_data_format()
    keras.config.set_image_data_format("channels_last")  # these functions take no argument for it
    try:
        return getattr(keras.applications, name)(
            include_top=False, weights=weights, input_shape=(size, size, 3)
        )
    finally:
        keras.config.set_image_data_format(users_format)


def _weights_file(name: str, settings: ModelSettings) -> Path | None:
    """Keras does not say where it keeps a download, so we keep a copy, whose hash a study can record."""
    from safetensors.numpy import save_file

    from tfcyto.data.cache import cache_root

    if settings.weights != "pretrained":
        return local_weights(settings)
    path = cache_root().parent / "keras-weights-1" / f"{name}.safetensors"
    if not path.is_file() and may_download():
        weights = _download(name).get_weights()
        with atomic(path) as partial_file:
            save_file(
                {str(index): np.array(each, order="C") for index, each in enumerate(weights)}, partial_file
            )
    return path if path.is_file() else None


def _download(name: str) -> Any:
    note(f"Downloading Keras's ImageNet weights for {name}.")
    start_keras()  # quietly: planning a study is the first thing to need it
    try:
        # Keras prints a progress bar of its own.
        with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            return _make(name, DOWNLOAD_SIZE, weights="imagenet")
    except Exception as error:  # Keras raises a bare Exception
        raise UserError(
            f"Cannot download Keras's ImageNet weights for {name} ({str(error)[:300]}). On a computer that is "
            f"online, run keras.applications.{name}(include_top=False).save_weights('{name}.weights.h5'). "
            "Copy that file here, and set model.weights to it. To train from a random start instead, set "
            "model.weights to none."
        ) from None


def _load_weights(model: Any, name: str, path: Path) -> None:
    from keras.layers import Normalization
    from safetensors.numpy import load_file

    is_our_copy = path.suffix == ".safetensors"
    try:
        if is_our_copy:
            stored = load_file(path)
            model.set_weights([stored[str(index)] for index in range(len(stored))])
        else:
            # A file that does not fit gives dozens of warnings before its error.
            with warnings.catch_warnings(action="ignore"):
                model.load_weights(path.absolute())
    except Exception as error:  # Keras, h5py and safetensors each have their own
        advice = (
            "Delete it, and it will be made again."
            if is_our_copy
            else f"Expected the weights of keras.applications.{name}(include_top=False)."
        )
        raise UserError(
            f"{path} is damaged, or does not fit {name} ({first_line(error)}). {advice}"
        ) from None
    # EfficientNet's ImageNet weights hold a deviation where the variance belongs. Keras makes up for that
    # with one more layer, but only if it downloads the weights itself.
    for layer in model.layers:
        if isinstance(layer, Normalization) and layer.weights:
            variance = layer.adapt_variance.numpy()
            if np.allclose(variance, IMAGENET_STD):
                layer.adapt_variance.assign(variance**2)


for preprocessing, networks in NETWORKS.items():
    for name, parameters in networks.items():
        register(
            ModelInfo(
                name=APPLICATION_PREFIX + name,
                summary=f"{name}, from keras.applications",
                build=partial(_build, name, preprocessing, ModelSettings(weights="none")),
                parameters=parameters,
                stages=(),
                licence="see Keras's documentation",
                mean=PREPROCESSING[preprocessing][0],
                std=PREPROCESSING[preprocessing][1],
                smallest_size=SMALLEST_SIZES.get(name, 32),
                takes_gabor=False,
                from_checkpoint=partial(_with_weights, name, preprocessing),
                keras_weights=partial(_weights_file, name),
            )
        )
