"""`model.name: keras`: the user's own model, from the .keras file that `model.weights` names."""

import functools
from pathlib import Path
from typing import NoReturn

from tfcyto.config.schema import OWN_MODEL, ModelSettings
from tfcyto.device import start_keras
from tfcyto.errors import UserError
from tfcyto.models.registry import ModelInfo, local_weights, register
from tfcyto.models.safe_loading import UnknownLayersError, load_keras_file
from tfcyto.wording import first_line


def _needs_a_file(*_: object) -> NoReturn:
    raise UserError(
        "model.name is 'keras', which stands for your own model. Save it with model.save('NAME.keras'), and set "
        "model.weights to that file. For a network of keras.applications, write a name such as keras:ResNet50."
    )


def _model_file(settings: ModelSettings) -> Path:
    path = local_weights(settings)
    return path if path and path.suffix == ".keras" else _needs_a_file()


def _from_file(info: ModelInfo, settings: ModelSettings) -> ModelInfo:
    path = _model_file(settings)
    status = path.stat()
    return _describe(info, path.absolute(), (status.st_mtime_ns, status.st_size))


@functools.lru_cache(4)
def _describe(info: ModelInfo, path: Path, _version: tuple[int, int]) -> ModelInfo:
    """Kept, since a study asks many times. `_version` changes when the file is saved again."""
    start_keras()  # quietly: checking the study file is the first thing to need it
    try:
        model = load_keras_file(path)
    except UnknownLayersError as error:
        raise UserError(
            f"{path} holds parts that tfcyto does not load, because they could run code: {error.names}. Build the "
            "model from the layers in keras.layers and the functions in keras.ops, without Lambda layers or "
            "classes of your own, and save it again with Keras 3."
        ) from None
    except Exception as error:  # Keras, h5py and zipfile each have their own
        raise UserError(
            f"{path} is damaged, or was not saved by Keras 3 ({first_line(error)}). Save it again with "
            "model.save('NAME.keras')."
        ) from None
    from tfcyto.models.user_model import describe_model

    return describe_model(info, model, path)


register(
    ModelInfo(
        name=OWN_MODEL,
        summary="Your own model, from a .keras file",
        build=_needs_a_file,
        parameters=0,
        stages=(),
        licence="your model's",
        mean=(0, 0, 0),
        std=(1 / 255, 1 / 255, 1 / 255),
        smallest_size=16,
        takes_gabor=False,
        from_checkpoint=_from_file,
        keras_weights=_model_file,
    )
)
