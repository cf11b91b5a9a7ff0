"""The pictures that raters get. Each is encoded afresh, so neither format nor metadata hints at its source."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO

import numpy as np

from tfcyto.data.images import read_picture
from tfcyto.data.value_range import find_value_range
from tfcyto.parallel import in_parallel
from tfcyto.progress import track

USUAL_QUANTILE = 0.95


class Pictures:
    """Encoded once for all raters, and held in a temporary file until the packets are written.

    Surroundings are read slide by slide. Written at once, their files' times would show which belong together.
    """

    def __init__(self, store: IO[bytes]) -> None:
        self._store = store
        self._places: dict[Path, tuple[int, int]] = {}

    def __contains__(self, image: Path) -> bool:
        return image in self._places

    def __getitem__(self, image: Path) -> bytes:
        start, length = self._places[image]
        self._store.seek(start)
        return self._store.read(length)

    def __setitem__(self, image: Path, content: bytes) -> None:
        self._places[image] = self._store.seek(0, os.SEEK_END), len(content)
        self._store.write(content)


def encode_images(files: Sequence[Path], encode: Callable[[np.ndarray], bytes], into: Pictures) -> int:
    """Returns the number of pixels that the longest side of most images stays within."""
    value_range = find_value_range(sorted(files))

    def encoded(file: Path) -> tuple[Path, bytes, int]:
        pixels = read_picture(file, value_range)
        return file, encode(pixels), max(pixels.shape[:2])

    sides = []
    for file, content, side in track(in_parallel(encoded, files, None), "Images", len(files)):
        into[file] = content
        sides.append(side)
    return int(np.quantile(sides, USUAL_QUANTILE, method="higher"))
