"""All that a fit needs to go on from the end of an epoch as if it had never stopped."""

import json
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import keras
import numpy as np

from tfcyto.files import atomic
from tfcyto.runtime import backend
from tfcyto.runtime.model import Weights
from tfcyto.training.step import State


@dataclass
class Checkpoint:
    state: State
    best: Weights | None = None  # with early stopping: those of the lowest validation loss
    history: list[dict[str, float]] = field(default_factory=list)


def save(reached: Checkpoint, path: Path) -> None:
    arrays = keras.tree.flatten(backend.to_host([reached.state, reached.best or []]))
    with atomic(path) as partial:
        np.savez(partial, *arrays, history=np.array(json.dumps(reached.history)))


def restore(path: Path, fresh: State, keeps_best: bool) -> Checkpoint:
    """Without a checkpoint that fits, the fit begins again, which gives the same result."""
    like: list[Any] = [fresh, fresh.weights if keeps_best else []]
    shapes = [tuple(tensor.shape) for tensor in keras.tree.flatten(like)]
    try:
        with np.load(path) as stored:
            arrays = [stored[f"arr_{position}"] for position in range(len(stored) - 1)]
            history = json.loads(str(stored["history"]))
    except (FileNotFoundError, zipfile.BadZipFile, EOFError, ValueError):
        return Checkpoint(fresh)
    if [array.shape for array in arrays] != shapes:
        return Checkpoint(fresh)
    state, best = keras.tree.pack_sequence_as(like, arrays)
    return Checkpoint(backend.to_device(state), best or None, history)
