"""Seeing what the image cache holds, and making room in it."""

import time
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from tfcyto.data.cache import cache_root, lease_lock

DAY = 86400


@dataclass(frozen=True)
class CacheEntry:
    name: str
    images: int
    size: int
    idle_days: float
    in_use: bool


def cache_entries() -> list[CacheEntry]:
    """One for each size, equalisation and range of 16-bit values."""
    entries = []
    for folder in _folders():
        if shards := [shard.stat() for shard in folder.glob("[!.]*.u8")]:
            size, side = sum(shard.st_size for shard in shards), int(folder.name.partition("px")[0])
            idle = (time.time() - max(shard.st_mtime for shard in shards)) / DAY
            entries.append(CacheEntry(folder.name, size // (3 * side**2), size, idle, _in_use(folder)))
    return entries


def prune_cache(idle_days: float = 0) -> int:
    """Remove what has not been used for so long, unless a running command holds it. Gives the bytes freed."""
    freed, cutoff = 0, time.time() - idle_days * DAY
    for folder in _folders():
        with lease_lock(cache_root()):
            if _in_use(folder):
                continue
            for shard in folder.glob("*.u8"):
                if (status := shard.stat()).st_mtime <= cutoff:
                    shard.with_suffix(".csv").unlink(missing_ok=True)
                    shard.unlink()
                    freed += status.st_size
            for lease in folder.glob("*.lease"):
                lease.unlink(missing_ok=True)
    for search in cache_root().parent.glob("audits-1/*"):
        if (status := search.stat()).st_mtime <= cutoff:
            search.unlink(missing_ok=True)
            freed += status.st_size
    return freed


def _folders() -> list[Path]:
    return sorted(folder for folder in cache_root().glob("[0-9]*px-*") if folder.is_dir())


def _in_use(folder: Path) -> bool:
    try:
        for lease in folder.glob("*.lease"):
            with FileLock(lease, blocking=False):
                pass
    except Timeout:
        return True
    return False
