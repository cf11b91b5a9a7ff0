"""Keeping the answers of a long run on disk, so that the same command goes on after Ctrl-C or a kill."""

import hashlib
import json
import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np

from tfcyto.files import atomic
from tfcyto.inference.ensemble import Ensemble


class SavedAnswers:
    """A hidden folder beside the output, which goes once the output is written."""

    def __init__(self, output: Path, ensemble: Ensemble) -> None:
        self.folder = output.with_name(f".{output.name}.progress")
        files = [(member.path.resolve(), member.path.stat()) for member in ensemble.members]
        models = [[str(file), status.st_size, status.st_mtime_ns] for file, status in files]
        # Equal for two ensembles that give the same probabilities.
        self._settings = [ensemble.method, ensemble.tta, *models]

    def file(self, what: object, suffix: str) -> Path:
        """`what` is anything that JSON can hold, and tells this piece of work from any other."""
        key = json.dumps([self._settings, what]).encode()
        return self.folder / f"{hashlib.sha256(key).hexdigest()[:32]}{suffix}"

    def array(self, what: object, compute: Callable[[], np.ndarray]) -> np.ndarray:
        if not (file := self.file(what, ".npy")).is_file():
            array = compute()
            with atomic(file) as partial:
                np.save(partial, array)
        return np.load(file)

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
