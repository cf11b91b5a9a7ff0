"""Keeping the answers of a long run on disk, so that the same command goes on after Ctrl-C or a kill."""

import hashlib
import json
import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np

from tfcyto.files import atomic
from tfcyto.inference.predictor import Predictor


def scoring_settings(predictor: Predictor) -> list[object]:
    """Equal for two predictors that give the same probabilities."""
    files = [(member.path.resolve(), member.path.stat()) for member in predictor.members]
    return [
        predictor.ensemble,
        predictor.tta,
        *([str(file), of.st_size, of.st_mtime_ns] for file, of in files),
    ]


class Progress:
    """A hidden folder beside the output, which goes once the output is written."""

    def __init__(self, output: Path, predictor: Predictor) -> None:
        self.folder, self._settings = (
            output.with_name(f".{output.name}.progress"),
            scoring_settings(predictor),
        )

    def file(self, what: object, suffix: str) -> Path:
        key = json.dumps([self._settings, what]).encode()
        return self.folder / f"{hashlib.sha256(key).hexdigest()[:32]}{suffix}"

    def once(self, what: object, compute: Callable[[], np.ndarray]) -> np.ndarray:
        """`what` is anything that JSON can hold, and tells this piece of work from any other."""
        if (file := self.file(what, ".npy")).is_file():
            return np.load(file)
        answer = compute()
        with atomic(file) as partial:
            np.save(partial, answer)
        return answer

    def finish(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
