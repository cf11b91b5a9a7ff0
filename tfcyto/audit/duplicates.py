"""Sets of images that are copies of one picture: identical, or resized, recompressed, flipped, turned or cropped.

`candidates` and `reframed` propose a few partners for each thumbnail, and `likeness` decides.
"""

import functools
import hashlib
import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.sparse import coo_array, csgraph

from tfcyto.audit.candidates import likely_pairs
from tfcyto.audit.likeness import grey, same_picture, same_when_warped
from tfcyto.audit.reframed import reframed_pairs
from tfcyto.data.cache import CachedImages, copy_searches_folder
from tfcyto.data.vocabulary import ROLE_OF
from tfcyto.files import atomic
from tfcyto.progress import track
from tfcyto.spelling import column_key

# Changes whenever the search does, so that its stored answers are not used again.
VERSION = 6
# An image whose likeliest partners were no copies of it is not tried further.
MOST_MISSES = 2
# A blank file that occurs more often than this is what the scanner writes for empty glass or air.
MOST_BLANK_COPIES = 3
# A smaller image has too little detail to tell a crop of it from a cell of much the same shape.
LEAST_SIDE_TO_WARP = 40
# The names that augmenting tools give to their copies say which file each was made from.
EXPORT_NAMES = (
    # Roboflow: x_jpg.rf.HASH.jpg, or x_jpg-rf-HASH_jpg.rf.HASH.jpg once it has been through twice.
    re.compile(r"(.+?)(?:\.rf\.[0-9a-z]{6,}|[-_]rf[-_][0-9a-f]{32})[._]"),
    # Augmentor: FOLDER_original_x.jpg_UUID.jpg
    re.compile(r".*?_original_(.+?)_[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\."),
)
# Roboflow makes up to 50 versions. More files than that came from many pictures with one name, such as image.png.
MOST_VERSIONS = 51


def find_duplicates(facts: pd.DataFrame, thumbnails: CachedImages) -> list[np.ndarray]:
    """The positions of each set of copies, in order. The answer does not depend on the order of the images."""
    found = _same_pictures(facts, thumbnails) + _blank_copies(facts, thumbnails)
    found += _copies_by_name(facts["file"])
    return sorted(_sets(join_groups(pd.Series(range(len(facts))), found)), key=lambda each: each[0])


def identical_blanks(facts: pd.DataFrame) -> list[np.ndarray]:
    """The positions of each set of nearly blank files that have the same bytes."""
    blank = np.flatnonzero(facts["blank"])
    return [blank[each] for each in _sets(facts["file_hash"].to_numpy()[blank])]


def join_groups(groups: pd.Series, duplicates: list[np.ndarray]) -> np.ndarray:
    """A number for each image's block: the groups that copies link, directly or through others."""
    group_of, names = pd.factorize(groups)
    links = np.array([(copies[0], copy) for copies in duplicates for copy in copies[1:]], int).reshape(-1, 2)
    graph = coo_array((np.ones(len(links)), tuple(group_of[links].T)), shape=(len(names), len(names)))
    return csgraph.connected_components(graph, directed=False)[1][group_of]


def _sets(keys: np.ndarray | pd.Series) -> list[np.ndarray]:
    """The positions of each key that occurs more than once."""
    return [each for each in pd.Series(keys).groupby(keys, sort=False).indices.values() if len(each) > 1]


def _blank_copies(facts: pd.DataFrame, thumbnails: CachedImages) -> list[np.ndarray]:
    """Blank files that are identical because one was copied. Any others would chain unrelated patients."""
    sets = identical_blanks(facts)
    rare = [each for each in sets if len(each) <= MOST_BLANK_COPIES]
    if len(rare) == len(sets):
        return rare
    # This scanner does write identical blanks. Only one with grain in it cannot have come about twice.
    return [each for each in rare if np.ptp(grey(thumbnails[each[:1]])) > 1]


def _copies_by_name(files: pd.Series) -> list[np.ndarray]:
    """The positions of each set of files that were made from one, with that one if it is there.

    Two class folders may each have had a 1.jpg. So the folders must agree too, but for train, valid and test.
    """
    originals = [_original(file.name.casefold()) for file in files]
    if not any(originals):
        return []

    @functools.cache
    def folder_of(folder: Path) -> str:
        return "/".join(part for part in folder.parts if column_key(part) not in ROLE_OF)

    keys = pd.Series(
        # Roboflow writes x (2).jpg as x-2-_jpg.
        folder_of(file.parent) + "/" + re.sub(r"[\W_]+", "-", original or file.name.casefold())
        for file, original in zip(files, originals, strict=True)
    )
    return [each for each in _sets(keys) if len(each) <= MOST_VERSIONS and any(originals[at] for at in each)]


def _original(name: str) -> str:
    return next((found[1] for pattern in EXPORT_NAMES if (found := pattern.match(name))), "")


def _same_pictures(facts: pd.DataFrame, thumbnails: CachedImages) -> list[np.ndarray]:
    """Of the images that are not blank. The answer is kept in the cache."""
    positions = np.flatnonzero(~facts["blank"].to_numpy(bool))
    hashes, first, picture_of = np.unique(
        facts["pixel_hash"].to_numpy(str)[positions], return_index=True, return_inverse=True
    )
    preprocessing = thumbnails.shards[0].parent.name  # it names the range of 16-bit values
    key = hashlib.sha256(f"{VERSION} {preprocessing} {' '.join(hashes)}".encode()).hexdigest()[:32]
    stored = copy_searches_folder() / f"{key}.npy"
    if stored.is_file():
        set_of = np.load(stored)
    else:
        sides = facts[["width", "height"]].to_numpy().max(axis=1)[positions[first]]
        set_of = _join_near_copies(thumbnails, positions[first], np.flatnonzero(sides >= LEAST_SIDE_TO_WARP))
        stored.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with atomic(stored) as partial:
            np.save(partial, set_of)
    return [positions[each] for each in _sets(set_of[picture_of])]


def _join_near_copies(thumbnails: CachedImages, positions: np.ndarray, large: np.ndarray) -> np.ndarray:
    """For each of these different pictures, a number that it shares with its near copies.

    Crops and turned copies are looked for among `positions[large]`.
    """
    from scipy.cluster.hierarchy import DisjointSet  # slow to import, and most searches are cached

    if len(positions) < 2:
        return np.zeros(len(positions), np.int32)
    sets = DisjointSet(range(len(positions)))

    def join(pairs: np.ndarray, hints: np.ndarray, same: Callable[..., bool], description: str) -> np.ndarray:
        misses = [0] * len(positions)
        for (one, other), hint in track(zip(pairs.tolist(), hints, strict=True), description, len(pairs)):
            if min(misses[one], misses[other]) >= MOST_MISSES or sets.connected(one, other):
                continue
            if same(*grey(thumbnails[positions[[one, other]]]), hint):
                sets.merge(one, other)
            else:
                misses[one] += 1
                misses[other] += 1
        return np.array([sets[picture] for picture in sets], np.int32)

    likely = likely_pairs(map(grey, thumbnails.batches(positions)))
    set_of = join(likely[:, :2], likely[:, 2], same_picture, "Looking for copies")
    if len(large) < 2:
        return set_of
    pairs, warps = reframed_pairs(map(grey, thumbnails.batches(positions[large])), set_of[large])
    return join(large[pairs], warps, same_when_warped, "Looking for cropped and turned copies")
