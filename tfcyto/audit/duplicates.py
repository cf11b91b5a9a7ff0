"""Sets of images that are copies of one picture: identical, or resized, recompressed, flipped or turned.

Hashes of each thumbnail's coarse shape propose a few partners for it, and `likeness` decides. No step compares
all pairs: time and memory grow with the number of images, however alike they are.
"""

import hashlib
from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.sparse import coo_array, csgraph

from tfcyto import console
from tfcyto.audit.likeness import grey, orient, same_picture
from tfcyto.data.cache import CachedImages, cache_root
from tfcyto.files import atomic

# Changes whenever the search does, so that its stored answers are not used again.
VERSION = 2
FREQUENCIES = 8
HASHES, HASH_BITS, NEIGHBOURS = 48, 30, 12
LEAST_LIKENESS = 0.88
# An image whose likeliest partners were no copies of it is not tried further.
MOST_MISSES = 2
BATCH = 2048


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

    shapes = np.concatenate([_coarse_shapes(grey(batch)) for batch in batches(thumbnails, positions)])
    candidates = _likely_pairs(shapes, _neighbours_by_hash(shapes))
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


def _coarse_shapes(pictures: np.ndarray) -> np.ndarray:
    """The lowest cosine frequencies, weighted so that the outline, which a whole set shares, does not rule."""
    size, frequency = pictures.shape[-1], np.arange(FREQUENCIES, dtype=np.float32)
    cosines = np.cos(np.pi * np.outer(frequency, np.arange(size) + 0.5) / size).astype(np.float32)
    shapes = cosines @ pictures @ cosines.T * np.hypot(frequency[:, None], frequency)
    return _unit(shapes.reshape(len(shapes), -1)).reshape(shapes.shape)


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)


def _neighbours_by_hash(shapes: np.ndarray) -> np.ndarray:
    """Sort by a random-projection hash, pair each image with the nearest of the next few, and repeat."""
    # A flip changes only a coefficient's sign, and a transposition only swaps it with its mirror image.
    sizes, mirrored = np.abs(shapes), np.abs(shapes).swapaxes(1, 2)
    upper = np.tri(FREQUENCIES, dtype=bool)
    keys = np.where(upper, np.maximum(sizes, mirrored), np.minimum(sizes, mirrored)).reshape(len(shapes), -1)
    keys = _unit(keys - keys.mean(axis=0))
    total, rng = len(keys), np.random.default_rng(0)
    found = []
    for _ in range(HASHES):
        planes = rng.standard_normal((keys.shape[1], HASH_BITS), np.float32)
        order = np.argsort((keys @ planes > 0) @ (1 << np.arange(HASH_BITS)), kind="stable")
        ordered = keys[order]
        likeness = np.full((min(NEIGHBOURS, total - 1), total - 1), -np.inf, np.float32)
        for step, row in enumerate(likeness, 1):
            row[: total - step] = np.einsum("ij,ij->i", ordered[:-step], ordered[step:])
        one, other = order[:-1], order[np.arange(1, total) + likeness.argmax(axis=0)]
        found.append(np.minimum(one, other) * total + np.maximum(one, other))
    return np.stack(np.divmod(pd.unique(np.concatenate(found)), total), axis=1)


def _likely_pairs(shapes: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Rows of (one, other, the orientation of `other` that fits best), the most alike first."""
    odd = (-1.0) ** np.arange(FREQUENCIES)
    even = np.ones(FREQUENCIES)
    flips = np.array([np.outer(rows, columns).ravel() for columns in (even, odd) for rows in (even, odd)])
    flips = flips.T.astype(np.float32)
    best, orientation = np.empty(len(pairs), np.float32), np.empty(len(pairs), np.int64)
    for start in range(0, len(pairs), BATCH):
        these = slice(start, start + BATCH)
        one, other = shapes[pairs[these, 0]], shapes[pairs[these, 1]]
        fits = np.hstack([(each * other).reshape(len(one), -1) @ flips for each in (one, one.swapaxes(1, 2))])
        best[these], orientation[these] = fits.max(axis=1), fits.argmax(axis=1)
    likely = np.flatnonzero(best >= LEAST_LIKENESS)
    likely = likely[np.argsort(-best[likely], kind="stable")]
    return np.column_stack([pairs[likely], orientation[likely]])
