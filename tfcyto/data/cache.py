"""Images decoded once, into uint8 shards on disk that every fit and study shares.

An image is found by the hash of its file's bytes, in a folder that is named by its preprocessing.
"""

import hashlib
import itertools
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np
import pandas as pd
import platformdirs
from filelock import FileLock

from tfcyto.config.schema import Preprocessing
from tfcyto.data import images
from tfcyto.data.shards import AddArray, ShardFolder, is_leased, is_locked, prune_shards, read_arrays
from tfcyto.errors import UserError
from tfcyto.files import free_bytes, remove_partials
from tfcyto.iterables import in_batches
from tfcyto.parallel import in_parallel, usable_cores
from tfcyto.progress import Progress, note, reporting, track
from tfcyto.wording import count, file_size

T = TypeVar("T")

THUMBNAIL = Preprocessing(image_size=64)
SHARD_BYTES = 256 * 1024**2
MOST_THREADS, FILES_AT_ONCE = 16, 16
FEATURE_FOLDER = "features-"
DAY = 86400
FACT_TYPES = {
    "file_hash": str,
    "pixel_hash": str,
    "width": int,
    "height": int,
    "format": str,
    "mode": str,
    "blank": bool,
}
ENTRY_TYPES = {
    "contents": str,
    "images": int,
    "bytes": int,
    "idle_days": float,
    "in_use": bool,
    "folder": str,
}


class BadImagesError(UserError):
    def __init__(self, problems: dict[Path, str], total: int) -> None:
        self.problems = problems
        lines = [f"  {path}: {problem}" for path, problem in problems.items()]
        if len(problems) == total > 20 and len(set(problems.values())) == 1:
            start = "the table's folder (for a DataFrame, from the current folder)"
            lines = [*lines[:5], f"  and all the others. Paths in a table start from {start}."]
        super().__init__(
            f"{len(problems):,} of {count(total, 'image')} cannot be used:\n"
            + "\n".join(lines)
            + "\nRepair or remove them, or list them under data.exclude."
        )


def cache_root() -> Path:
    # The number changes whenever decoding or resizing does, so that old pixels are never mixed with new.
    return Path(os.environ.get("TFCYTO_CACHE") or platformdirs.user_cache_path("tfcyto")) / "images-1"


def private_cache_root() -> Path:
    """Makes it, if need be. It holds patients' images, so other users of the machine may not read it."""
    cache_root().mkdir(mode=0o700, parents=True, exist_ok=True)
    return cache_root()


def copy_searches_folder() -> Path:
    """Where the audit keeps the answers of its searches for copies."""
    return cache_root().parent / "audits-1"


def networks_folder() -> Path:
    """Where pretrained networks are kept ready to run."""
    return cache_root().parent / "networks-1"


def slide_places_folder() -> Path:
    """Where `tile` notes the place of each slide that it has cut."""
    return cache_root().parent / "slides-1"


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
        read_arrays(self.shards, self.shard_of[indices], self.row_of[indices], batch)
        return batch

    def batches(self, indices: np.ndarray, size: int = 1024) -> Iterator[np.ndarray]:
        return (self[batch] for batch in in_batches(indices, size))


class ImageCache(ExitStack):
    """While this is open, pruning leaves alone the images that it has given out."""

    def __init__(self) -> None:
        super().__init__()
        self.root = private_cache_root()

    def load(
        self, files: Sequence[Path], preprocessings: Sequence[Preprocessing]
    ) -> tuple[pd.DataFrame, dict[Preprocessing, CachedImages]]:
        """Each file's facts (FACT_TYPES and `file`), and its pixels. All bad files are listed in one error."""
        folders = {each: self._folder(each) for each in preprocessings}
        for folder in folders.values():
            folder.lease(until=self)
        problems: dict[Path, str] = {}
        hashes = dict(for_each_file(_file_hash, list(dict.fromkeys(files)), "Checking images", problems))
        file_of = {digest: file for file, digest in hashes.items()}
        indexes = {each: folder.index() for each, folder in folders.items()}
        if any(file_of.keys() - set(index.index) for index in indexes.values()):
            lock = self.root / "fill.lock"
            if is_locked(lock):
                note("Waiting for another tfcyto process to finish filling the image cache.")
            with FileLock(lock):
                _fill(file_of, folders, problems)
            indexes = {each: folder.index() for each, folder in folders.items()}
        if problems:
            of_copy = {f: problems[file_of[d]] for f, d in hashes.items() if file_of[d] in problems}
            raise BadImagesError(dict(sorted((problems | of_copy).items())), len(files))
        wanted = [hashes[file] for file in files]
        pixels = {
            each: CachedImages(each.image_size, *folders[each].locate(index.loc[wanted]))
            for each, index in indexes.items()
        }
        # Whether a 16-bit image is blank depends on the range.
        facts = indexes[max(indexes, key=lambda each: each.value_range is not None)].loc[wanted]
        return facts.reset_index()[list(FACT_TYPES)].assign(file=list(files)), pixels

    def bytes_to_add(self, file_hashes: Sequence[str], preprocessing: Preprocessing) -> int:
        folder = self._folder(preprocessing)
        return len(set(file_hashes) - set(folder.index().index)) * folder.array_bytes

    def _folder(self, preprocessing: Preprocessing) -> ShardFolder:
        return ShardFolder(self.root / preprocessing.key, 3 * preprocessing.image_size**2, FACT_TYPES)


def cache_entries() -> pd.DataFrame:
    """Lists what the cache holds, like the command `tfcyto cache`.

    The cache holds resized copies of your images, and the features that frozen networks computed from them.
    The environment variable `TFCYTO_CACHE` says where it is.

    Returns:
        A row for each image size and for each frozen network. Its columns are `contents` (in words), `images`,
        `bytes`, `idle_days` (since it was last used), `in_use` (by a running command) and `folder`.

    Example:
        >>> import tfcyto
        >>> audit = tfcyto.audit_data("tiles")
        >>> "Images at 64 px" in list(tfcyto.cache_entries()["contents"])
        True
    """
    entries = []
    for folder in _folders():
        if shards := [shard.stat() for shard in folder.glob("[!.]*.u8")]:
            size = sum(shard.st_size for shard in shards)
            held = sum(listing.read_bytes().count(b"\n") - 1 for listing in folder.glob("[!.]*.csv"))
            idle = (time.time() - max(shard.st_mtime for shard in shards)) / DAY
            contents = _contents(folder.name, size // max(held, 1))
            entries.append((contents, held, size, idle, is_leased(folder), str(folder)))
    return pd.DataFrame(entries, columns=list(ENTRY_TYPES)).astype(ENTRY_TYPES)


def prune_cache(idle_days: float = 30, *, progress: Progress = False) -> int:
    """Frees disk space, like the command `tfcyto cache --prune`.

    What is removed is made again when it is next needed. Nothing that a running command uses is removed.

    Args:
        idle_days: Remove what has not been used for this many days. 0 removes everything, like `--clear`.
        progress: `True` prints what is happening. A function is called with each `Event`.

    Returns:
        The number of bytes that were freed.

    Example:
        >>> import tfcyto
        >>> tfcyto.prune_cache(idle_days=365)
        0
    """
    if not idle_days >= 0:
        raise UserError(f"idle_days must be 0 or more, but it is {idle_days}.")
    cutoff = time.time() - idle_days * DAY
    with reporting(progress):
        freed = sum(prune_shards(folder, cutoff) for folder in track(_folders(), "Pruning the cache"))
    others = copy_searches_folder(), networks_folder(), slide_places_folder()
    for file in (file for folder in others for file in folder.glob("*")):
        if (status := file.stat()).st_mtime <= cutoff:
            file.unlink(missing_ok=True)
            freed += status.st_size
    return freed


def _contents(folder: str, bytes_each: int) -> str:
    if folder.startswith(FEATURE_FOLDER):
        return f"Features from a frozen network, {bytes_each // 4:,} for each image"
    size, equalize, *others = folder.split("-")  # see Preprocessing.key
    words = [
        f"Images at {size.removesuffix('px')} px",
        {"none": "", "clahe": "CLAHE"}.get(equalize, "equalised"),
        "Reinhard's normalisation" if "reinhard" in others else "",
    ]
    words += [f"16-bit values {each.replace('to', ' to ')}" for each in others if "to" in each]
    return ", ".join(filter(None, words))


def _folders() -> list[Path]:
    return sorted([*cache_root().glob("[0-9]*px-*"), *cache_root().glob(f"{FEATURE_FOLDER}*")])


def _file_hash(file: Path) -> str:
    return _digest(images.read_bytes(file))


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def for_each_file(
    work: Callable[[Path], T], files: list[Path], description: str, problems: dict[Path, str]
) -> Iterator[tuple[Path, T]]:
    """Run `work` on threads, a few files ahead. A bad image goes into `problems`."""

    def attempt(file: Path) -> T | None:
        try:
            return work(file)
        except images.BadImageError as error:
            problems[file] = str(error)
            return None

    threads = min(usable_cores(), MOST_THREADS)
    # A thread takes several files at a time: handing over each small one costs as much as reading it.
    length = min(FILES_AT_ONCE, len(files) // (2 * threads) + 1)
    pieces = (files[start : start + length] for start in range(0, len(files), length))
    done = in_parallel(lambda some: list(map(attempt, some)), pieces, threads)
    outcomes = itertools.chain.from_iterable(done)
    for file, outcome in track(zip(files, outcomes, strict=True), description, len(files)):
        if outcome is not None:
            yield file, outcome


def _fill(
    file_of: dict[str, Path], folders: dict[Preprocessing, ShardFolder], problems: dict[Path, str]
) -> None:
    missing = {each: file_of.keys() - set(folder.index().index) for each, folder in folders.items()}
    for folder in folders.values():
        remove_partials(folder.path)
    needed = sum(len(hashes) * folders[each].array_bytes for each, hashes in missing.items())
    if needed > (free := free_bytes(cache_root())):
        raise UserError(
            f"The image cache in {cache_root()} needs {file_size(needed)} more, and the disk has "
            f"{file_size(free)} free. Make room (see `tfcyto cache`), or set TFCYTO_CACHE to a folder on a "
            "larger disk."
        )
    hash_of = {file: digest for digest, file in file_of.items() if any(digest in m for m in missing.values())}

    def prepare(file: Path) -> dict[Preprocessing, tuple[tuple[object, ...], np.ndarray]]:
        content = images.read_bytes(file)
        if _digest(content) != hash_of[file]:
            raise images.BadImageError("it changed while it was being read")
        decoded = images.decode(content)
        pixels, (height, width) = decoded.pixels, decoded.pixels.shape[:2]
        lacking = [each for each in folders if hash_of[file] in missing[each]]
        facts = {}  # FACT_TYPES, under each range
        for ends in {each.value_range for each in lacking}:
            pixel_hash, blank = images.pixel_hash(pixels, ends), images.is_nearly_blank(pixels, ends)
            facts[ends] = hash_of[file], pixel_hash, width, height, decoded.format, decoded.mode, blank
        return {each: (facts[each.value_range], images.preprocess(pixels, each)) for each in lacking}

    prepared = for_each_file(prepare, list(hash_of), "Decoding images", problems)
    shard_length = max(1, SHARD_BYTES // max(folder.array_bytes for folder in folders.values()))
    for first in prepared:
        with ExitStack() as writing:
            add: dict[Preprocessing, AddArray] = {}
            for _, versions in itertools.chain([first], itertools.islice(prepared, shard_length - 1)):
                for each, (facts, pixels) in versions.items():
                    if each not in add:
                        add[each] = writing.enter_context(folders[each].new_shard())
                    add[each](facts, pixels)
