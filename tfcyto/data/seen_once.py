"""Images that one command needs and no later one will, so they are kept out of the cache.

All are decoded before the first is used, since any of them may be damaged or may show who its patient is.
"""

import tempfile
import threading
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import pandas as pd

from tfcyto.config.schema import Preprocessing, ValueRange
from tfcyto.data import images
from tfcyto.data.cache import BadImagesError, cache_root, for_each_file, private_cache_root
from tfcyto.errors import UserError
from tfcyto.files import free_bytes
from tfcyto.parallel import in_parallel, usable_cores

# The pixels wait in a file with no name, which goes when the process ends. Any beyond this are decoded again.
SPOOL_BYTES = 2 * 1024**3


class Facts(NamedTuple):
    pixel_hash: str
    width: int
    height: int
    blank: bool


class SpooledImages:
    """The files' pixels under one preprocessing. The first are in `spool`. `ends` is the range of the hashes."""

    def __init__(
        self, files: Sequence[Path], preprocessing: Preprocessing, ends: ValueRange | None, spool: IO[bytes]
    ) -> None:
        self._files, self._preprocessing, self._ends, self._spool = files, preprocessing, ends, spool
        self._spooled, self._lock = 0, threading.Lock()
        self._hashes: list[str] = []

    def add(self, pixel_hash: str, pixels: np.ndarray | None) -> None:
        """The next file's. Without pixels, it will be decoded again."""
        self._hashes.append(pixel_hash)
        if pixels is not None:
            self._spool.write(pixels.tobytes())
            self._spooled += 1

    def __len__(self) -> int:
        return len(self._files)

    def __getitem__(self, indices: np.ndarray) -> np.ndarray:
        size = self._preprocessing.image_size
        batch = np.empty((len(indices), size, size, 3), np.uint8)
        with self._lock:
            for at in np.flatnonzero(indices < self._spooled):
                self._spool.seek(int(indices[at]) * batch[at].nbytes)
                self._spool.readinto(batch[at].data)  # type: ignore[attr-defined]
        others = np.flatnonzero(indices >= self._spooled)
        decoded = in_parallel(self._decode, indices[others], usable_cores())
        for at, pixels in zip(others, decoded, strict=True):
            batch[at] = pixels
        return batch

    def _decode(self, index: int) -> np.ndarray:
        file = self._files[index]
        pixels = images.read_image(file)
        if images.pixel_hash(pixels, self._ends) != self._hashes[index]:
            raise UserError(f"{file} changed while the command was running. Run the command again.")
        return images.preprocess(pixels, self._preprocessing)


class ImagesSeenOnce(ExitStack):
    """The images that it gives out can be read while it is open."""

    def load(
        self, files: Sequence[Path], preprocessings: Sequence[Preprocessing]
    ) -> tuple[pd.DataFrame, dict[Preprocessing, SpooledImages]]:
        """Each file's facts (those of `Facts`, and `file`), and its pixels. All bad files are listed in one error."""
        # Whether a 16-bit image is blank depends on the range.
        ends = next(filter(None, (each.value_range for each in preprocessings)), None)
        pixels = {
            each: SpooledImages(files, each, ends, self._new_spool())
            for each in dict.fromkeys(preprocessings)
        }
        bytes_each = sum(3 * each.image_size**2 for each in pixels)
        room = min(SPOOL_BYTES, free_bytes(cache_root()) // 2) // bytes_each

        def prepare(file: Path) -> tuple[Facts, list[np.ndarray]]:
            image = images.decode(images.read_bytes(file)).pixels
            height, width = image.shape[:2]
            facts = Facts(images.pixel_hash(image, ends), width, height, images.is_nearly_blank(image, ends))
            return facts, [images.preprocess(image, each) for each in pixels]

        rows: list[Facts] = []
        problems: dict[Path, str] = {}
        for _, (facts, versions) in for_each_file(prepare, list(files), "Checking images", problems):
            for spooled, version in zip(pixels.values(), versions, strict=True):
                spooled.add(facts.pixel_hash, version if len(rows) < room else None)
            rows.append(facts)
        if problems:
            raise BadImagesError(dict(sorted(problems.items())), len(files))
        return pd.DataFrame(rows).assign(file=list(files)), pixels

    def _new_spool(self) -> IO[bytes]:
        # On the cache's disk, which the user has chosen for patients' images.
        return self.enter_context(tempfile.TemporaryFile(dir=private_cache_root()))
