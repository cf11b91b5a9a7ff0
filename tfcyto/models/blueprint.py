"""A network as plain data: Keras's description of each layer, and its weights. Reading one needs no Keras."""

import io
import zipfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import h5py
import numpy as np

from tfcyto.models.safe_loading import parts_of, read_known_config

if TYPE_CHECKING:
    import keras

WEIGHTS_ENTRY = "model.weights.h5"
TENSOR = "__keras_tensor__"
INCIDENTAL = ("seed", "shared_object_id", "build_config")


@dataclass(frozen=True)
class Blueprint:
    layers: list[
        dict[str, Any]
    ]  # as in a .keras file's config. The first is the input, and the last the output
    weights: dict[str, list[np.ndarray]]  # by the layer's name, in the layers' order

    @classmethod
    def of(cls, model: "keras.Model") -> Self:
        """With the weights that the model has now."""
        weights = {layer.name: [each.numpy() for each in layer.weights] for layer in model.layers}
        return cls(_what_computes(model.get_config()["layers"]), weights)

    @property
    def input_shape(self) -> tuple[int, ...]:
        """Of one example."""
        return inputs_of(self.layers[1])[0][1]

    def split_after(self, name: str) -> tuple[Self, Self] | None:
        """The layers up to this one, and the layers that follow from its output. None if it has no such layer."""
        names = [layer["name"] for layer in self.layers]
        if name not in names:
            return None
        at = names.index(name)
        first = {each: weights for each, weights in self.weights.items() if each in names[: at + 1]}
        # Copies, so that a small head does not keep a whole file in memory.
        rest = {each: list(map(np.copy, self.weights[each])) for each in self.weights.keys() - first.keys()}
        return type(self)(self.layers[: at + 1], first), type(self)(self.layers[at:], rest)


def kind_of(layer: dict[str, Any]) -> str:
    return f"{layer['module']}.{layer['class_name']}"


def inputs_of(layer: dict[str, Any]) -> list[tuple[str, tuple[int, ...]]]:
    """For each tensor that a layer takes: the layer that gives it, and its shape for one example."""
    tensors = (part["config"] for part in parts_of(layer["inbound_nodes"]) if part["class_name"] == TENSOR)
    return [(each["keras_history"][0], tuple(each["shape"][1:])) for each in tensors]


def _what_computes(config: Any) -> Any:
    """A Keras config without the parts that differ from one process to the next, or after saving."""
    if isinstance(config, dict) and config.get("class_name") == "__tuple__":
        return _what_computes(config["config"]["value"])
    if isinstance(config, dict):
        return {name: _what_computes(value) for name, value in config.items() if name not in INCIDENTAL}
    return list(map(_what_computes, config)) if isinstance(config, list | tuple) else config


def read_blueprint(path: Path) -> Blueprint:
    """From a saved model. A file that is damaged or unusual raises whatever the libraries raise."""
    config = read_known_config(path)["config"]
    layers = _what_computes(config["layers"])
    if (config["input_layers"], config["output_layers"]) != tuple(
        [layers[at]["name"], 0, 0] for at in (0, -1)
    ):
        raise ValueError("it does not have one input and one output")
    with zipfile.ZipFile(path) as archive:
        if archive.getinfo(WEIGHTS_ENTRY).compress_type != zipfile.ZIP_STORED:
            raise ValueError("its weights are compressed, so they may be of any size")
        stored = _weights_in(archive.read(WEIGHTS_ENTRY))
    return Blueprint(layers, {layer["name"]: stored.get(layer["name"], []) for layer in layers})


def _weights_in(content: bytes) -> dict[str, list[np.ndarray]]:
    """Views of `content`. HDF5 only says where each array lies, so it never opens a file that an array names."""
    found: dict[str, dict[int, np.ndarray]] = defaultdict(dict)
    with h5py.File(io.BytesIO(content), "r") as file:
        paths: list[str] = []
        file.visit(paths.append)  # which follows no link
        for path in paths:
            group, _, number = path.rpartition("/")
            if group.startswith("layers/") and group.endswith("/vars"):
                array = file[path]
                if array.dtype != np.float32 or (start := array.id.get_offset()) is None:
                    raise ValueError(f"{path} is not a plain array of float32 numbers")
                found[group][int(number)] = np.ndarray(array.shape, np.float32, content, start)
        return {
            file[group].attrs["name"]: [arrays[number] for number in range(len(arrays))]
            for group, arrays in found.items()
        }
