"""Keeping the answers of a long run on disk, so that the same command goes on after Ctrl-C or a kill."""

import hashlib
import json
import shutil
from collections.abc import Callable, Iterable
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

    def arrays(self, what: object, compute: Callable[[], Iterable[np.ndarray]]) -> list[np.ndarray]:
        if not (file := self.file(what, ".npz")).is_file():
            arrays = compute()
            with atomic(file) as partial:
                np.savez(partial, *arrays)
        with np.load(file) as stored:
            return list(stored.values())

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
