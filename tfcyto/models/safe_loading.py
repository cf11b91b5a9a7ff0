"""Opening a .keras file so that no code from it can run. Its layers are checked before Keras sees them.

Keras's safe mode refuses Python lambdas, TFSMLayer and TorchModuleWrapper. But it lets a Lambda or JaxLayer
call most of Keras's own functions with the file's arguments, lets lookup layers read other files, imports
add-on packages, and is switched off by `enable_unsafe_deserialization`. So only known parts are let through.
"""

import importlib
import json
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tfcyto.wording import some_of

MAX_CONFIG_BYTES = 64 * 1024**2

PLAIN_VALUES = re.compile(r"__(keras_tensor|tensor|numpy|tuple|slice|ellipsis|bytes)__")
# Whole names, as in "keras.layers.Dense".
KNOWN_CLASSES = re.compile(
    r"keras\.(Sequential|Model|(Float)?DTypePolicy|src\.models\.functional\.Functional"
    r"|(layers|initializers|regularizers|constraints|dtype_policies|losses|metrics|optimizers(\.schedules)?"
    r"|src\.(ops|applications)\.\w+)\.[A-Z]\w*)"
)
CLASSES_THAT_RUN_OR_READ = re.compile(
    r"Lambda|TFSMLayer|TorchModuleWrapper|JaxLayer|FlaxLayer|\w+Lookup|TextVectorization"
)
# Keras up to 3.15 gave its own activations and losses the module "builtins".
KNOWN_FUNCTIONS = re.compile(r"(keras\.(activations|losses|metrics|ops)|builtins)\.\w+")
OUR_CLASSES = re.compile(r"tfcyto>\w+")


class UnknownLayersError(ValueError):
    def __init__(self, names: list[str]) -> None:
        self.names = some_of(name[:60] for name in names)
        super().__init__(f"it holds {self.names}")


def read_config(path: Path) -> bytes:
    with zipfile.ZipFile(path) as archive, archive.open("config.json") as file:
        return file.read(MAX_CONFIG_BYTES)


def read_known_config(path: Path) -> dict[str, Any]:
    config = json.loads(read_config(path))
    config.pop("compile_config", None)  # Keras leaves it unread too
    if unknown := sorted({_name(part) for part in parts_of(config) if not _is_known(part)}):
        raise UnknownLayersError(unknown)
    return config


def load_keras_file(path: Path) -> Any:
    """The model. A damaged file raises whatever Keras, h5py or zipfile raises."""
    parts = parts_of(read_known_config(path))

    import keras

    # Keras can load only the classes that have been registered, which importing them does.
    for module in ("tfcyto.models.gabor", "tfcyto.models.pooling_layers", "tfcyto.models.transformer"):
        importlib.import_module(module)
    if any(part.get("registered_name") == "tfcyto>SAMModel" for part in parts):
        importlib.import_module("tfcyto.keras")
    # An absolute path, which Keras cannot mistake for an address to download from.
    return keras.saving.load_model(path.absolute(), compile=False, safe_mode=True)


def parts_of(config: Any) -> Iterator[dict[str, Any]]:
    """Every class and function that the config names, at any depth."""
    if isinstance(config, dict):
        if "class_name" in config:
            yield config
        config = list(config.values())
    for each in config if isinstance(config, list) else ():
        yield from parts_of(each)


def _name(part: dict[str, Any]) -> str:
    return str(part.get("config") if part["class_name"] == "function" else part["class_name"])


def _is_known(part: dict[str, Any]) -> bool:
    name, registered = _name(part), part.get("registered_name")
    full_name = f"{part.get('module')}.{name}"
    if part["class_name"] == "function":
        return name.isidentifier() and bool(KNOWN_FUNCTIONS.fullmatch(full_name))
    if CLASSES_THAT_RUN_OR_READ.fullmatch(name) or not name.isidentifier():
        return False
    if OUR_CLASSES.fullmatch(str(registered)):
        return str(part.get("module")).startswith("tfcyto.") and registered == f"tfcyto>{name}"
    return bool(
        PLAIN_VALUES.fullmatch(name) or (registered in (None, name) and KNOWN_CLASSES.fullmatch(full_name))
    )
