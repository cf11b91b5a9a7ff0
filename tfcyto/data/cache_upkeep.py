"""Seeing what the image cache holds, and making room in it."""

import time
from dataclasses import dataclass
from pathlib import Path

from tfcyto.data.cache import cache_root, copy_searches_folder
from tfcyto.data.shards import is_leased, prune_shards

DAY = 86400


@dataclass(frozen=True)
class CacheEntry:
    name: str
    images: int
    size: int
    idle_days: float
    in_use: bool


def cache_entries() -> list[CacheEntry]:
    """One for each preprocessing."""
    entries = []
    for folder in _folders():
        if shards := [shard.stat() for shard in folder.glob("[!.]*.u8")]:
            size, side = sum(shard.st_size for shard in shards), int(folder.name.partition("px")[0])
            idle = (time.time() - max(shard.st_mtime for shard in shards)) / DAY
            entries.append(CacheEntry(folder.name, size // (3 * side**2), size, idle, is_leased(folder)))
    return entries


def prune_cache(idle_days: float = 0) -> int:
    """Remove what has not been used for so long, unless a running command holds it. Gives the bytes freed."""
    cutoff = time.time() - idle_days * DAY
    freed = sum(prune_shards(folder, cutoff) for folder in _folders())
    for search in copy_searches_folder().glob("*"):
        if (status := search.stat()).st_mtime <= cutoff:
            search.unlink(missing_ok=True)
            freed += status.st_size
    return freed


def _folders() -> list[Path]:
    return sorted(folder for folder in cache_root().glob("[0-9]*px-*") if folder.is_dir())
