"""From the tensors of a timm checkpoint to the variables of a Keras network."""

from pathlib import Path

import keras
import numpy as np
from safetensors import safe_open

from tfcyto.errors import UserError
from tfcyto.models.gabor import GaborConv2D
from tfcyto.models.layers import BARE, Builder
from tfcyto.models.registry import ModelInfo
from tfcyto.wording import count, some_of

TORCH_NAMES = {
    "kernel": "weight",
    "gamma": "weight",
    "beta": "bias",
    "moving_mean": "running_mean",
    "moving_variance": "running_var",
}


def tensor_name(layer: keras.Layer, variable: keras.Variable) -> str:
    if variable.name == BARE:
        return layer.name
    return f"{layer.name}.{TORCH_NAMES.get(variable.name, variable.name)}"


def read_checkpoint(path: Path, info: ModelInfo, builder: Builder) -> dict[str, np.ndarray]:
    """Values for all the builder's variables but a Gabor layer's, by "layer/variable"."""
    replaced = tuple(f"{layer.name}." for layer in builder.layers if isinstance(layer, GaborConv2D))
    wanted = {
        tensor_name(layer, variable): (f"{layer.name}/{variable.name}", variable)
        for layer in builder.layers
        if not isinstance(layer, GaborConv2D)
        for variable in layer.weights
    }

    def refuse(problem: str) -> UserError:
        example = f", such as {info.hub_id}" if info.hub_id else ""
        return UserError(
            f"{path} does not fit {info.name}: {problem}. Expected a checkpoint of that network with "
            f"timm's names{example}. Check model.name and model.weights."
        )

    values = {}
    with safe_open(path, "np") as file:
        present = set(file.keys())
        if missing := [name for name in wanted if name not in present]:
            raise refuse(f"it lacks {count(len(missing), 'tensor')} ({some_of(missing, 3)})")
        # A deeper network's file holds every tensor of a shallower one, and would load without this.
        unused = sorted(
            name
            for name in present - set(wanted)
            if not name.startswith(info.spare_tensors + replaced) and not name.endswith("num_batches_tracked")
        )
        if unused:
            raise refuse(f"it has {count(len(unused), 'tensor')} too many ({some_of(unused, 3)})")
        for name, (key, variable) in wanted.items():
            tensor = file.get_tensor(name).astype(np.float32, copy=False)
            shape = tuple(variable.shape)
            value = keras_layout(tensor, shape) if variable.name == "kernel" else tensor
            if value.shape != shape and key in builder.adapters:
                value = builder.adapters[key](value, shape)
            if value.shape != shape:
                raise refuse(f"{name} has the wrong shape, {list(tensor.shape)}")
            if not np.isfinite(value).all():
                raise refuse(f"{name} holds values that are not numbers")
            values[key] = np.ascontiguousarray(value)
    return values


def keras_layout(kernel: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if kernel.ndim != 4:
        return kernel.T
    kernel = kernel.transpose(2, 3, 1, 0)
    if len(shape) == 2:  # a dense layer that timm writes as a convolution
        return kernel.reshape(-1, kernel.shape[-1])
    is_depthwise = shape[-1] == 1 and kernel.shape[2] == 1
    return kernel.swapaxes(2, 3) if is_depthwise else kernel
