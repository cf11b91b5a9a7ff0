"""Small Keras models as a user would write them, and what tests do with a network."""

import keras
from keras import layers

from tfcyto.config.schema import ModelSettings, Preprocessing
from tfcyto.models.card import ModelCard
from tfcyto.models.saved import load_model, save_model


def user_model(*ending, shape=(32, 32, 3)):
    body = [layers.Rescaling(1 / 255), layers.Conv2D(8, 3, 2), layers.BatchNormalization(), layers.ReLU()]
    return keras.Sequential([keras.Input(shape), *body, *ending])


def settings_for(model, folder, **settings):
    model.save(folder / "patient-007.keras")
    return ModelSettings(weights=str(folder / "patient-007.keras"), **settings)


def values(model):
    return [variable.numpy() for variable in model.variables]


def round_trip(network, path, **card):
    encoder, classes = network.encoder, list("abcdef"[: network.classes])
    preprocessing = Preprocessing(image_size=encoder.image_size)
    save_model(
        network, ModelCard(classes=classes, preprocessing=preprocessing, model=encoder.settings, **card), path
    )
    return load_model(path)
