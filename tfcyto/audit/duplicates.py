"""Sets of images that are copies of one picture: identical, or resized, recompressed, flipped or turned.

`candidates` proposes a few partners for each thumbnail, and `likeness` decides.
"""

import hashlib
from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.sparse import coo_array, csgraph

from tfcyto import console
from tfcyto.audit.candidates import likely_pairs
from tfcyto.audit.likeness import grey, orient, same_picture
from tfcyto.data.cache import CachedImages, cache_root
from tfcyto.files import atomic

# Changes whenever the search does, so that its stored answers are not used again.
VERSION = 5
# An image whose likeliest partners were no copies of it is not tried further.
MOST_MISSES = 2
BATCH = 1024


def find_duplicates(facts: pd.DataFrame, thumbnails: CachedImages) -> list[np.ndarray]:
    """The positions of each set of copies, in order. Nearly blank images join nothing.

    The answer depends on the pictures alone, not on their order, and is kept in the cache.
    """
    positions = np.flatnonzero(~facts["blank"].to_numpy(bool))
    hashes, first, picture_of = np.unique(
        facts["pixel_hash"].to_numpy(str)[positions], return_index=True, return_inverse=True
    )
    key = hashlib.sha256(f"{VERSION} {' '.join(hashes)}".encode()).hexdigest()[:32]
    stored = cache_root().parent / "audits-1" / f"{key}.npy"
    if stored.is_file():
        set_of = np.load(stored)
    else:
        set_of = _join_near_copies(thumbnails, positions[first])
        stored.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with atomic(stored) as partial:
            np.save(partial, set_of)
    members = pd.Series(positions).groupby(set_of[picture_of], sort=False).indices.values()
    return sorted((positions[each] for each in members if len(each) > 1), key=lambda each: each[0])


def join_groups(groups: pd.Series, duplicates: list[np.ndarray]) -> np.ndarray:
    """A number for each image's block: the groups that copies link, directly or through others."""
    group_of, names = pd.factorize(groups)
    links = np.array([(copies[0], copy) for copies in duplicates for copy in copies[1:]], int).reshape(-1, 2)
    graph = coo_array((np.ones(len(links)), tuple(group_of[links].T)), shape=(len(names), len(names)))
    return csgraph.connected_components(graph, directed=False)[1][group_of]


def batches(thumbnails: CachedImages, positions: np.ndarray) -> Iterator[np.ndarray]:
    for start in range(0, len(positions), BATCH):
        yield thumbnails[positions[start : start + BATCH]]


def _join_near_copies(thumbnails: CachedImages, positions: np.ndarray) -> np.ndarray:
    """For each of these different pictures, a number that it shares with its near copies."""
    if len(positions) < 2:
        return np.zeros(len(positions), np.int32)
    parent = list(range(len(positions)))

    def root(picture: int) -> int:
        while parent[picture] != picture:
            parent[picture] = parent[parent[picture]]
            picture = parent[picture]
        return picture

    candidates = likely_pairs(map(grey, batches(thumbnails, positions)))
    misses = [0] * len(positions)
    for pair in console.track(candidates, "Looking for copies"):
        one, other, orientation = pair.tolist()
        if min(misses[one], misses[other]) >= MOST_MISSES or root(one) == root(other):
            continue
        first, second = grey(thumbnails[positions[[one, other]]])
        if same_picture(first, orient(second, orientation)):
            parent[root(other)] = root(one)
        else:
            misses[one] += 1
            misses[other] += 1
    return np.array([root(picture) for picture in range(len(positions))], np.int32)
