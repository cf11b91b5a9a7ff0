"""Features that were computed beforehand: an HDF5 file for each slide, as STAMP, CLAM and TRIDENT write them.

The dataset `features` or `feats` has a row for each tile, and `coords` has each tile's position.
"""

import hashlib
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np

from tfcyto.errors import UserError
from tfcyto.progress import track, warn
from tfcyto.wording import count, some_of

FEATURE_SUFFIXES = (".h5", ".hdf5")
FEATURE_DATASETS, COORDS = ("features", "feats"), "coords"
MOST_FEATURES = 65_536
VALUES_AT_ONCE = 2**22


class BadFeatureFileError(UserError):
    """Names one file, and says why it cannot be used."""


@dataclass(frozen=True, kw_only=True)
class FeatureFile:
    """A file that has passed its checks. It is not kept open."""

    path: Path
    dataset: str
    tiles: int
    width: int
    digest: str  # of the features' values alone, like an image's pixel hash
    encoder: str  # the network that computed them, if the file says
    modified: int

    def __len__(self) -> int:
        return self.tiles

    def __getitem__(self, indices: np.ndarray) -> np.ndarray:
        """These tiles' features, in float32."""
        rows, order = np.unique(indices, return_inverse=True)
        if not len(rows):
            return np.empty((0, self.width), np.float32)
        first, end = rows[0], rows[-1] + 1
        with self._reopened() as file:
            features = file[self.dataset]
            # HDF5 is fastest on a run of rows, and slowest on a list of rows that are each a chunk, as in CLAM.
            if end - first <= 2 * len(rows):
                found = features[first:end][rows - first]
            elif features.chunks and features.chunks[0] == 1:
                found = np.stack([features[row] for row in rows.tolist()])
            else:
                found = features[rows]
        return found.astype(np.float32, copy=False)[order]

    def coords(self) -> np.ndarray | None:
        """Each tile's x and y, in the unit of the tool that wrote them, if the file has them."""
        with self._reopened() as file:
            found = _own_dataset(file, COORDS)
            return None if found is None else found[:]

    @contextmanager
    def _reopened(self) -> Iterator[h5py.File]:
        with _opened(self.path) as file:
            if self.path.stat().st_mtime_ns != self.modified:
                raise ValueError("it changed while tfcyto was using it")
            yield file


class FeatureRows:
    """The tiles of several files, one file after another. They are read as they are asked for."""

    def __init__(self, files: Sequence[FeatureFile]) -> None:
        self.files, self.width = list(files), files[0].width
        self.starts = np.cumsum([0, *map(len, files)])

    def __len__(self) -> int:
        return int(self.starts[-1])

    def __getitem__(self, indices: np.ndarray) -> np.ndarray:
        features = np.empty((len(indices), self.width), np.float32)
        file_of = np.searchsorted(self.starts, indices, side="right") - 1
        for file in np.unique(file_of):
            own = file_of == file
            features[own] = self.files[file][indices[own] - self.starts[file]]
        return features

    def rows_of(self, files: np.ndarray) -> np.ndarray:
        """The tiles of the files at these positions."""
        return np.concatenate([np.arange(self.starts[file], self.starts[file + 1]) for file in files])


def is_feature_file(path: Path | str) -> bool:
    return str(path).lower().endswith(FEATURE_SUFFIXES)


def holds_features(path: Path) -> bool:
    """CLAM also writes files that hold positions only, under the same names."""
    try:
        with _opened(path) as file:
            return any(name in list(file) for name in FEATURE_DATASETS)
    except BadFeatureFileError:
        return True  # the full check says what is wrong with it


def read_feature_file(path: Path) -> FeatureFile:
    """Checks every value, a part at a time."""
    with _opened(path) as file:
        features, digest = _features_in(file), hashlib.sha256()
        tiles, width = features.shape
        step = VALUES_AT_ONCE // width
        for start in range(0, tiles, step):
            with np.errstate(over="ignore"):
                values = features[start : start + step].astype(np.float32, copy=False)
            if len(bad := np.flatnonzero(~np.isfinite(values).all(axis=1))):
                raise ValueError(f"tile {start + bad[0] + 1:,} has a feature that is NaN or infinite")
            digest.update(values)
        coords = _own_dataset(file, COORDS)
        if coords is not None and coords.shape != (tiles, 2):
            raise ValueError(f"it has {count(tiles, 'tile')}, but '{COORDS}' has the shape {coords.shape}")
        encoder = features.attrs.get("encoder", file.attrs.get("extractor"))
        return FeatureFile(
            path=path.absolute(),
            dataset=features.name,
            tiles=tiles,
            width=width,
            digest=digest.hexdigest()[:32],
            encoder=encoder if isinstance(encoder, str) else "",
            modified=path.stat().st_mtime_ns,
        )


def read_feature_files(
    paths: Sequence[Path], advice: str = "Compute their features again, or leave them out."
) -> FeatureRows:
    """Files of one width. All that cannot be used are listed in one error, which ends with `advice`."""
    files, problems = [], []
    for path in track(paths, "Checking feature files"):
        try:
            files.append(read_feature_file(path))
        except BadFeatureFileError as error:
            problems.append(f"  {error}\n")
    if problems:
        share = f"{len(problems):,} of {count(len(paths), 'feature file')}"
        raise UserError(f"{share} cannot be used:\n{''.join(problems)}{advice}")
    usual = Counter(file.width for file in files).most_common(1)[0][0]
    if odd := [f"{file.path} has {file.width:,}" for file in files if file.width != usual]:
        raise UserError(
            f"The feature files differ in width. Most have {usual:,} features for each tile, but {some_of(odd)}. "
            "Compute all of them with the same network."
        )
    if len(encoders := sorted({file.encoder for file in files} - {""})) > 1:
        warn(
            f"The feature files name different networks: {some_of(encoders)}. The results are valid only if one "
            "network computed all of them."
        )
    return FeatureRows(files)


@contextmanager
def _opened(path: Path) -> Iterator[h5py.File]:
    """Within the block, a ValueError says what is wrong with the file."""
    if not path.is_file():
        raise BadFeatureFileError(f"{path}: there is no such file.")
    try:
        # Network drives often have no locks, and nothing is written.
        with h5py.File(path, "r", locking=False) as file:
            yield file
    except ValueError as error:
        raise BadFeatureFileError(f"{path}: {error}.") from None
    except (OSError, KeyError, RuntimeError, TypeError) as error:
        raise BadFeatureFileError(f"{path}: it is damaged, or is not an HDF5 file ({error}).") from None


def _features_in(file: h5py.File) -> h5py.Dataset:
    for name in FEATURE_DATASETS:
        if (features := _own_dataset(file, name)) is None:
            continue
        if not features.size:
            raise ValueError(f"'{name}' is empty")
        if features.ndim != 2 or features.shape[1] > MOST_FEATURES:
            raise ValueError(f"'{name}' must have one row for each tile, but its shape is {features.shape}")
        return features
    raise ValueError(f"it has no dataset 'features' or 'feats'. It holds: {some_of(file) or 'nothing'}")


def _own_dataset(file: h5py.File, name: str) -> h5py.Dataset | None:
    """HDF5 can point into any other file on the computer, and such data are never read."""
    if (link := file.get(name, getlink=True)) is None:
        return None
    dataset = file[name] if isinstance(link, h5py.HardLink) else None
    if not isinstance(dataset, h5py.Dataset) or dataset.is_virtual or dataset.external:
        raise ValueError(
            f"'{name}' must be a dataset that is stored in this file, and not a link or a virtual dataset"
        )
    if dataset.dtype.kind not in "fiu":
        raise ValueError(f"'{name}' does not hold numbers")
    if dataset.size and not _is_written(dataset):
        raise ValueError(f"'{name}' was not written to its end")
    return dataset


def _is_written(dataset: h5py.Dataset) -> bool:
    """HDF5 gives zeros for what an interrupted program never wrote."""
    if dataset.chunks is None:
        return dataset.id.get_storage_size() > 0
    chunks = (math.ceil(side / chunk) for side, chunk in zip(dataset.shape, dataset.chunks, strict=True))
    return dataset.id.get_num_chunks() == math.prod(chunks)
