"""A frozen encoder's features, computed once and kept on disk beside the cached pixels.

A folder is named by the encoder. In it, an image is found by the hash of its preprocessed pixels, so that one key
covers both the image's content and its preprocessing.
"""

import hashlib
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from filelock import FileLock

from tfcyto.data.cache import FEATURE_FOLDER, private_cache_root
from tfcyto.data.shards import Rows, ShardFolder, read_arrays
from tfcyto.files import remove_partials
from tfcyto.iterables import in_batches
from tfcyto.progress import progress_bar

# After a kill, at most this many images are encoded again.
SHARD_LENGTH = 1024
HASHED_AT_ONCE = 256

# Gives the features of the images at these positions, in as many parts as suit.
Encode = Callable[[np.ndarray], Iterable[np.ndarray]]


@dataclass(frozen=True)
class CachedFeatures:
    width: int
    shards: list[Path]
    shard_of: np.ndarray
    row_of: np.ndarray

    def __len__(self) -> int:
        return len(self.row_of)

    def __getitem__(self, indices: np.ndarray) -> np.ndarray:
        features = np.empty((len(indices), self.width), np.float32)
        read_arrays(self.shards, self.shard_of[indices], self.row_of[indices], features)
        return features


class FeatureCache(ExitStack):
    """While this is open, pruning leaves the encoder's features alone."""

    def __init__(self, encoder_key: str, width: int) -> None:
        super().__init__()
        self._folder = ShardFolder(
            private_cache_root() / f"{FEATURE_FOLDER}{encoder_key}", 4 * width, {"hash": str}
        )
        self._folder.lease(until=self)
        self._width, self._index = width, self._folder.index()

    def load(self, images: Rows, encode: Encode) -> CachedFeatures:
        """The features of all the preprocessed images. `encode` is called for those that are not here yet."""
        hashes = _hashes_of(images)
        if len(self._missing(hashes)):
            # A second process waits here, and then finds the work done.
            with FileLock(self._folder.path / "fill.lock"):
                remove_partials(self._folder.path)
                self._index = self._folder.index(self._index)
                self._fill(hashes, encode)
            self._index = self._folder.index(self._index)
        return self._located(hashes)

    def read_or_encode(self, images: np.ndarray, encode: Encode) -> np.ndarray:
        """As `load`, but nothing is added to the cache."""
        features, is_here = np.empty((len(images), self._width), np.float32), np.zeros(len(images), bool)
        if len(self._index):
            hashes = np.array(_hashes_of(images))
            is_here = self._index.index.get_indexer(hashes) >= 0
            features[is_here] = self._located(list(hashes[is_here]))[np.arange(is_here.sum())]
        if len(missing := np.flatnonzero(~is_here)):
            features[missing] = np.concatenate(list(encode(missing)))
        return features

    def _located(self, hashes: list[str]) -> CachedFeatures:
        return CachedFeatures(self._width, *self._folder.locate(self._index.loc[hashes]))

    def _missing(self, hashes: list[str]) -> np.ndarray:
        rows = np.sort(np.unique(hashes, return_index=True)[1])
        return rows[self._index.index.get_indexer(np.take(hashes, rows)) < 0]

    def _fill(self, hashes: list[str], encode: Encode) -> None:
        missing, done = self._missing(hashes), 0
        with progress_bar("Computing features", len(missing)) as advance:
            while done < len(missing):
                with self._folder.new_shard() as add:
                    for batch in encode(missing[done : done + SHARD_LENGTH]):
                        for features in batch.astype(np.float32):
                            add([hashes[missing[done]]], features)
                            done += 1
                        advance(done)


def _hashes_of(images: Rows) -> list[str]:
    return [
        hashlib.sha256(image).hexdigest()[:32]
        for batch in in_batches(np.arange(len(images)), HASHED_AT_ONCE)
        for image in np.ascontiguousarray(images[batch])
    ]
