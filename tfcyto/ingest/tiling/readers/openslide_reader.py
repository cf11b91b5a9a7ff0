"""The pixels of any slide that OpenSlide reads whole."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np
import openslide


class OpenSlideReader:
    """A reader serves one kind of file, and several threads at once. The other readers have the same members."""

    planes = 1  # focal planes
    pages = 1  # planes times the colours that are stored apart

    def __init__(self, path: Path, files: ExitStack) -> None:
        self._handle = handle = files.enter_context(openslide.OpenSlide(path))
        self.level_sizes = list(handle.level_dimensions)  # width and height, the largest first
        self.downsamples, self.properties = list(handle.level_downsamples), dict(handle.properties)

    def read(self, level: int, left: int, top: int, width: int, height: int, plane: int) -> np.ndarray:
        """RGBA, transparent where the file has nothing. All four numbers are in the level's own pixels."""
        # OpenSlide blurs a read that starts between the level's pixels.
        x, y = (round(start * self.downsamples[level]) for start in (left, top))
        return np.asarray(self._handle.read_region((x, y), level, (width, height)))
