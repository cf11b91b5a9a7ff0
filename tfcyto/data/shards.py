"""A store on disk for arrays of one shape, which many processes read and add to.

A shard is a file of raw values and a table with a row for each array, both immutable. The table is renamed
into place last, so a shard that a reader can see is whole. Folders of shards lie side by side in one root.
"""

import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
import pandas as pd
from filelock import FileLock, Timeout

from tfcyto.errors import UserError
from tfcyto.files import atomic
from tfcyto.tables import write_csv

AddArray = Callable[[Sequence[object], np.ndarray], None]  # takes the table's row, and the array


class Rows(Protocol):
    """Arrays of one shape that are read a few at a time. A NumPy array will do."""

    def __len__(self) -> int: ...

    def __getitem__(self, indices: np.ndarray, /) -> np.ndarray: ...


@dataclass(frozen=True)
class ShardFolder:
    path: Path
    array_bytes: int
    columns: Mapping[str, type]  # of each shard's table. The first is the key by which an array is found

    def index(self, earlier: pd.DataFrame | None = None) -> pd.DataFrame:
        """By key: each array's columns, its `shard`, and its `row`. The shards of `earlier` are not read again."""
        key, types = next(iter(self.columns)), dict(self.columns)
        tables = [pd.DataFrame(columns=[*types, "shard", "row"]).astype({**types, "row": int})]
        tables += [] if earlier is None else [earlier.reset_index()]
        known = set(tables[-1]["shard"].unique())
        for listing in sorted(self.path.glob("[!.]*.csv")):
            if listing.with_suffix(".u8").name in known:
                continue
            table, shard = pd.read_csv(listing, dtype=types, na_filter=False), listing.with_suffix(".u8")
            if shard.is_file() and shard.stat().st_size == len(table) * self.array_bytes:
                tables.append(table.assign(shard=shard.name, row=range(len(table))))
        return pd.concat(tables).drop_duplicates(key).set_index(key)

    def locate(self, rows: pd.DataFrame) -> tuple[list[Path], np.ndarray, np.ndarray]:
        """For rows of the index: what `read_arrays` needs to find them."""
        shard_of, names = pd.factorize(rows["shard"])
        shards = [self.path / name for name in names]
        for shard in shards:
            shard.touch()  # pruning goes by the last use
        return shards, shard_of, rows["row"].to_numpy()

    @contextmanager
    def new_shard(self) -> Iterator[AddArray]:
        shard, rows = self.path / f"{uuid.uuid4().hex}.u8", []
        with atomic(shard) as partial, partial.open("wb") as file:

            def add(row: Sequence[object], array: np.ndarray) -> None:
                file.write(array.tobytes())
                rows.append(row)

            yield add
        write_csv(pd.DataFrame(rows, columns=list(self.columns)), shard.with_suffix(".csv"))

    def lease(self, until: ExitStack) -> None:
        """Make the folder, and keep it from being pruned until the stack closes."""
        lease = self.path / f"{uuid.uuid4().hex}.lease"
        with _lease_lock(self.path):
            self.path.mkdir(exist_ok=True)
            until.callback(lease.unlink, missing_ok=True)
            until.enter_context(FileLock(lease))


def read_arrays(shards: Sequence[Path], shard_of: np.ndarray, row_of: np.ndarray, into: np.ndarray) -> None:
    """Fill `into[n]` from the row `row_of[n]` of `shards[shard_of[n]]`."""
    for shard in np.unique(shard_of):
        with shards[shard].open("rb", buffering=0) as file:
            for position in np.flatnonzero(shard_of == shard):
                array = into[position]
                file.seek(int(row_of[position]) * array.nbytes)
                if file.readinto(array.data) != array.nbytes:
                    raise UserError(f"{file.name} is incomplete. Run `tfcyto cache --clear` and try again.")


def is_locked(path: Path) -> bool:
    try:
        with FileLock(path, blocking=False):
            return False
    except Timeout:
        return True


def is_leased(folder: Path) -> bool:
    return any(map(is_locked, folder.glob("*.lease")))


def prune_shards(folder: Path, last_used_by: float) -> int:
    """Remove the shards not used since that time, unless the folder is leased. Returns the bytes freed."""
    freed = 0
    with _lease_lock(folder):
        if is_leased(folder):
            return 0
        for shard in folder.glob("*.u8"):
            if (status := shard.stat()).st_mtime <= last_used_by:
                shard.with_suffix(".csv").unlink(missing_ok=True)
                shard.unlink()
                freed += status.st_size
        for lease in folder.glob("*.lease"):
            lease.unlink(missing_ok=True)
    return freed


def _lease_lock(folder: Path) -> FileLock:
    """Held to take a lease and to prune, so that neither sees the other half done."""
    return FileLock(folder.parent / "leases.lock")
