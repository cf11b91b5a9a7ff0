"""Images decoded once, into uint8 shards on disk that every fit and study shares.

A shard is a file of raw pixels and a table of its images' facts, both immutable. The table is renamed into
place last, so a shard that a reader can see is whole. Images are found by the hash of their file's bytes.
"""

import hashlib
import itertools
import os
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np
import pandas as pd
import platformdirs
from filelock import FileLock, Timeout
from rich.filesize import decimal

from tfcyto.config.schema import Preprocessing, ValueRange
from tfcyto.data import images
from tfcyto.errors import UserError, count
from tfcyto.files import atomic, free_bytes, remove_partials
from tfcyto.parallel import usable_cores
from tfcyto.progress import note, track
from tfcyto.tables import write_csv

T = TypeVar("T")

THUMBNAIL = Preprocessing(image_size=64)
SHARD_BYTES = 256 * 1024**2
FACT_TYPES = {
    "file_hash": str,
    "pixel_hash": str,
    "width": int,
    "height": int,
    "format": str,
    "mode": str,
    "blank": bool,
}


class BadImagesError(UserError):
    def __init__(self, problems: dict[Path, str], total: int) -> None:
        self.problems = problems
        lines = [f"  {path}: {problem}" for path, problem in problems.items()]
        if len(problems) == total > 20 and len(set(problems.values())) == 1:
            lines = [*lines[:5], "  and all the others. Paths in a table are relative to that table."]
        super().__init__(
            f"{len(problems):,} of {count(total, 'image')} cannot be used:\n"
            + "\n".join(lines)
            + "\nRepair or remove them, or list them under data.exclude."
        )


def cache_root() -> Path:
    # The number changes whenever decoding or resizing does, so that old pixels are never mixed with new.
    return Path(os.environ.get("TFCYTO_CACHE") or platformdirs.user_cache_path("tfcyto")) / "images-1"


@dataclass(frozen=True)
class CachedImages:
    """A data set's pixels, read from disk as they are asked for. Small enough to send to a worker."""

    size: int
    shards: list[Path]
    shard_of: np.ndarray
    row_of: np.ndarray

    def __len__(self) -> int:
        return len(self.row_of)

    def __getitem__(self, indices: Sequence[int] | np.ndarray) -> np.ndarray:
        indices = np.asarray(indices, dtype=np.int64)
        batch = np.empty((len(indices), self.size, self.size, 3), np.uint8)
        shards = self.shard_of[indices]
        for shard in np.unique(shards):
            with self.shards[shard].open("rb", buffering=0) as file:
                for position in np.flatnonzero(shards == shard):
                    file.seek(int(self.row_of[indices[position]]) * batch[0].nbytes)
                    if file.readinto(batch[position].data) != batch[0].nbytes:
                        raise UserError(
                            f"{file.name} is cut short. Run `tfcyto cache --clear` and try again."
                        )
        return batch


class ImageCache:
    """While this is open, pruning leaves alone the images that it has given out."""

    def __init__(self) -> None:
        self.root = cache_root()
        # These are patients' images: other users of the machine may not read them.
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._leases = ExitStack()

    def __enter__(self) -> "ImageCache":
        return self

    def __exit__(self, *_: object) -> None:
        self._leases.close()

    def load(
        self, files: Sequence[Path], preprocessings: Sequence[Preprocessing]
    ) -> tuple[pd.DataFrame, dict[Preprocessing, CachedImages]]:
        """Each file's facts (FACT_TYPES and `file`), and its pixels in each form. Lists every bad file at once."""
        folders = {each: self._lease(each) for each in dict.fromkeys(preprocessings)}
        problems: dict[Path, str] = {}
        hashes = dict(_for_each(_file_hash, list(dict.fromkeys(files)), "Checking images", problems))
        file_of = {digest: file for file, digest in hashes.items()}
        indexes = {each: read_index(folder, each) for each, folder in folders.items()}
        if any(file_of.keys() - set(index.index) for index in indexes.values()):
            with _fill_lock(self.root):
                _fill(file_of, folders, problems)
            indexes = {each: read_index(folder, each) for each, folder in folders.items()}
        if problems:
            of_copy = {f: problems[file_of[d]] for f, d in hashes.items() if file_of[d] in problems}
            raise BadImagesError(dict(sorted((problems | of_copy).items())), len(files))
        wanted = [hashes[file] for file in files]
        pixels = {}
        for each, index in indexes.items():
            rows = index.loc[wanted]
            shard_of, names = pd.factorize(rows["shard"])
            shards = [folders[each] / f"{name}.u8" for name in names]
            for shard in shards:
                shard.touch()  # pruning goes by the last use
            pixels[each] = CachedImages(each.image_size, shards, shard_of, rows["row"].to_numpy())
        # Whether a 16-bit image is blank depends on the range.
        facts = indexes[max(indexes, key=lambda each: each.value_range is not None)].loc[wanted]
        return facts.reset_index()[list(FACT_TYPES)].assign(file=list(files)), pixels

    def bytes_to_add(self, file_hashes: Sequence[str], preprocessing: Preprocessing) -> int:
        held = read_index(self._folder(preprocessing), preprocessing).index
        return len(set(file_hashes) - set(held)) * _image_bytes(preprocessing)

    def _folder(self, preprocessing: Preprocessing) -> Path:
        return self.root / preprocessing.key

    def _lease(self, preprocessing: Preprocessing) -> Path:
        folder = self._folder(preprocessing)
        lease = folder / f"{uuid.uuid4().hex}.lease"
        with lease_lock(self.root):
            folder.mkdir(exist_ok=True)
            self._leases.callback(lease.unlink, missing_ok=True)
            self._leases.enter_context(FileLock(lease))
        return folder


def lease_lock(root: Path) -> FileLock:
    """Held to take a lease and to prune, so that neither sees the other half done."""
    return FileLock(root / "leases.lock")


def read_index(folder: Path, preprocessing: Preprocessing) -> pd.DataFrame:
    """The facts, shard and row of every image in a folder of shards, by file hash."""
    tables = [pd.DataFrame(columns=[*FACT_TYPES, "shard", "row"]).astype({**FACT_TYPES, "row": int})]
    for listing in sorted(folder.glob("[!.]*.csv")):
        table = pd.read_csv(listing, dtype=FACT_TYPES, na_filter=False)
        pixels = listing.with_suffix(".u8")
        if pixels.is_file() and pixels.stat().st_size == len(table) * _image_bytes(preprocessing):
            tables.append(table.assign(shard=listing.stem, row=range(len(table))))
    return pd.concat(tables).drop_duplicates("file_hash").set_index("file_hash")


def _image_bytes(preprocessing: Preprocessing) -> int:
    return preprocessing.image_size**2 * 3


def _fill_lock(root: Path) -> FileLock:
    lock = FileLock(root / "fill.lock")
    try:
        lock.acquire(blocking=False)
        lock.release()
    except Timeout:
        note("Waiting for another tfcyto process to finish filling the image cache.")
    return lock


def _file_hash(file: Path) -> str:
    return _digest(images.read_bytes(file))


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _for_each(
    work: Callable[[Path], T], files: list[Path], description: str, problems: dict[Path, str]
) -> Iterator[tuple[Path, T]]:
    """Run `work` on threads, a few files ahead. A bad image goes into `problems`."""

    def attempt(file: Path) -> T | None:
        try:
            return work(file)
        except images.BadImageError as error:
            problems[file] = str(error)
            return None

    threads = min(usable_cores(), 16)
    with ThreadPoolExecutor(threads) as pool:
        # A thread takes several files at a time: handing over each small one costs as much as reading it.
        rounds = (
            pool.map(lambda some: list(map(attempt, some)), _pieces(chunk, -(-len(chunk) // (2 * threads))))
            for chunk in _pieces(files, 32 * threads)
        )
        outcomes = (outcome for done in rounds for some in done for outcome in some)
        for file, outcome in track(zip(files, outcomes, strict=True), description, len(files)):
            if outcome is not None:
                yield file, outcome


def _pieces(files: list[Path], length: int) -> Iterator[list[Path]]:
    return (files[start : start + length] for start in range(0, len(files), length))


def _facts(decoded: images.Decoded, value_range: ValueRange | None) -> tuple[object, ...]:
    """FACT_TYPES, after the file's hash."""
    pixels = decoded.pixels
    height, width = pixels.shape[:2]
    blank = images.is_nearly_blank(pixels, value_range)
    return images.pixel_hash(pixels, value_range), width, height, decoded.format, decoded.mode, blank


def _fill(file_of: dict[str, Path], folders: dict[Preprocessing, Path], problems: dict[Path, str]) -> None:
    missing = {each: file_of.keys() - set(read_index(folder, each).index) for each, folder in folders.items()}
    for folder in folders.values():
        remove_partials(folder)
    needed = sum(len(hashes) * _image_bytes(each) for each, hashes in missing.items())
    if needed > (free := free_bytes(cache_root())):
        raise UserError(
            f"The image cache in {cache_root()} needs {decimal(needed)} more, and the disk has {decimal(free)} "
            "free. Make room (see `tfcyto cache`), or set TFCYTO_CACHE to a folder on a larger disk."
        )
    hash_of = {file: digest for digest, file in file_of.items() if any(digest in m for m in missing.values())}

    def prepare(file: Path) -> dict[Preprocessing, tuple[tuple[object, ...], np.ndarray]]:
        content = images.read_bytes(file)
        if _digest(content) != hash_of[file]:
            raise images.BadImageError("it changed while it was being read")
        decoded = images.decode(content)
        forms = [each for each in folders if hash_of[file] in missing[each]]
        facts = {
            ends: (hash_of[file], *_facts(decoded, ends)) for ends in {each.value_range for each in forms}
        }
        return {each: (facts[each.value_range], images.preprocess(decoded.pixels, each)) for each in forms}

    prepared = _for_each(prepare, list(hash_of), "Decoding images", problems)
    shard_length = max(1, SHARD_BYTES // max(map(_image_bytes, folders)))
    for first in prepared:
        name = uuid.uuid4().hex
        listed: dict[Preprocessing, list[tuple[object, ...]]] = {}
        with ExitStack() as writing:
            shards = {}
            for _, forms in itertools.chain([first], itertools.islice(prepared, shard_length - 1)):
                for each, (facts, pixels) in forms.items():
                    if each not in shards:
                        partial = writing.enter_context(atomic(folders[each] / f"{name}.u8"))
                        shards[each] = writing.enter_context(partial.open("wb"))
                    shards[each].write(pixels.tobytes())
                    listed.setdefault(each, []).append(facts)
        for each, rows in listed.items():
            write_csv(pd.DataFrame(rows, columns=list(FACT_TYPES)), folders[each] / f"{name}.csv")
