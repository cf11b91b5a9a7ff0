"""The few pairs of images of which one may be a crop of the other, or turned by some angle.

Each landmark is matched with the most similar one in another picture. A match says how one picture would lie on
the other, and counts if more of their landmarks then coincide. No step compares all pairs.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from tfcyto.audit.alignment import halved, inverted, refine
from tfcyto.audit.landmarks import DESCRIPTOR_LENGTH, Landmarks, find_landmarks, joined, stretched

TREES, LEAF = 3, 512
# The cosine between two descriptors: for a match, and for the other landmarks that support it.
LEAST_MATCH, LEAST_LIKENESS = 0.85, 0.7
# How far apart the pictures' centres may lie, in thumbnail pixels, and how much one may be enlarged.
MOST_OFFSET, MOST_ZOOM = 12.0, 1.5
# An inlier is within this many pixels of its match, and their arms differ by at most this share.
INLIER_DISTANCE, INLIER_ARM = 5.0, 0.45
ONE_SPOT = 4.0  # landmarks this close are one spot at several sizes
# How many partners each picture is aligned with; more in a small data set, up to so many alignments in all.
PARTNERS, ALIGNMENTS = 3, 2000
LEAST_SUPPORT = 0.6  # a perfect match on one spot gives a support of 1
MOST_RESIDUAL = 0.07
PICTURES_AT_ONCE, PAIRS_AT_ONCE = 64, 128  # these fit in the processor's cache


class Motion(NamedTuple):
    """For each pair: a point z of one picture lies at turn * z + shift in the other, after a flip or not."""

    flip: np.ndarray
    turn: np.ndarray
    shift: np.ndarray

    def of(self, pairs: np.ndarray | slice) -> "Motion":
        return Motion(*(each[pairs] for each in self))


def reframed_pairs(batches: Iterable[np.ndarray], set_of: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From grey thumbnails: rows of (one, other), and the warp from one to the other; the best fit first.

    Pictures with the same number in `set_of` are known to be copies, and are not paired.
    """
    parts, halves = [], []
    for batch in batches:
        for chunk in _chunks(len(batch), PICTURES_AT_ONCE):
            pictures = halved(batch[chunk])
            parts.append(find_landmarks(pictures))
            halves.append(pictures.round().astype(np.uint8))
    marks, small = joined(parts, axis=0), np.concatenate(halves)
    del parts, halves
    pairs, warps = _best_supported(marks, *_matches(marks, set_of))
    # The picture that shows less goes first, so that all of it has a place on the other.
    wider = np.abs(np.linalg.det(warps[:, :, :2])) > 1
    pairs[wider], warps[wider] = pairs[wider, ::-1], inverted(warps[wider])
    residual = np.zeros(len(pairs))
    for chunk in _chunks(len(pairs), PAIRS_AT_ONCE):
        warps[chunk], residual[chunk] = refine(small[pairs[chunk, 0]], small[pairs[chunk, 1]], warps[chunk])
    best = np.argsort(residual, kind="stable")[: np.count_nonzero(residual <= MOST_RESIDUAL)]
    return pairs[best], warps[best]


def _chunks(total: int, size: int) -> Iterator[slice]:
    return (slice(start, start + size) for start in range(0, total, size))


def _matches(marks: Landmarks, set_of: np.ndarray) -> tuple[np.ndarray, Motion]:
    """Pairs of pictures, each with the motion that its most similar landmarks imply."""
    per_picture = marks.place.shape[1]
    nearest, likeness = _nearest_descriptors(
        marks.descriptor.reshape(-1, DESCRIPTOR_LENGTH), set_of.repeat(per_picture)
    )
    best = np.argsort(-likeness, kind="stable")[: np.count_nonzero(likeness >= LEAST_MATCH)]
    one, other = np.minimum(best, nearest[best]), np.maximum(best, nearest[best])
    place, arm, mirrored = marks.place.ravel(), marks.arm.ravel(), marks.mirrored.ravel()
    flip = mirrored[one] != mirrored[other]
    turn = arm[other] / _flipped(arm[one], flip)
    shift = place[other] - turn * _flipped(place[one], flip)
    possible = (np.abs(shift) <= MOST_OFFSET) & (np.abs(np.log(np.abs(turn))) <= np.log(MOST_ZOOM))
    pairs = np.column_stack([one, other]) // per_picture
    kept = np.flatnonzero(possible)[~pd.Index(pairs[possible] @ [len(set_of), 1]).duplicated()]
    return pairs[kept], Motion(flip, turn, shift).of(kept)


def _nearest_descriptors(descriptors: np.ndarray, owner: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each descriptor, the most similar one of another owner that shares a leaf with it; and their cosine."""
    rng = np.random.default_rng(0)
    nearest, likeness = np.zeros(len(descriptors), np.int64), np.zeros(len(descriptors), np.float32)
    for _ in range(TREES):
        for leaf in _leaves(descriptors, np.arange(len(descriptors)), rng):
            these = _unit(descriptors[leaf])
            cosines = these @ np.ascontiguousarray(these.T)
            np.putmask(cosines, owner[leaf, None] == owner[leaf], 0)
            best = cosines.argmax(axis=1)
            found = cosines[np.arange(len(leaf)), best]
            better = found > likeness[leaf]
            nearest[leaf[better]], likeness[leaf[better]] = leaf[best[better]], found[better]
    return nearest, likeness


def _leaves(descriptors: np.ndarray, members: np.ndarray, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Halve the descriptors again and again, each time along a random direction in which they vary much."""
    if len(members) <= LEAF:
        yield members
        return
    sample = _unit(descriptors[rng.choice(members, 64)])
    sample -= sample.mean(axis=0)
    along = np.einsum("ij,j->i", descriptors.take(members, axis=0), (sample @ sample[0]) @ sample)
    for half in np.array_split(members[np.argpartition(along, len(members) // 2)], 2):
        yield from _leaves(descriptors, half, rng)


def _unit(descriptors: np.ndarray) -> np.ndarray:
    return descriptors * np.float32(1 / 127)


def _flipped(points: np.ndarray, flip: np.ndarray) -> np.ndarray:
    return np.where(flip, points.conj(), points)


def _best_supported(marks: Landmarks, pairs: np.ndarray, motion: Motion) -> tuple[np.ndarray, np.ndarray]:
    """The pairs that are among the best few of either picture, and their warps."""
    support = np.zeros(len(pairs))
    for chunk in _chunks(len(pairs), PAIRS_AT_ONCE):
        weight, _ = _inliers(marks, pairs[chunk], motion.of(chunk))
        place = marks.place[pairs[chunk, 0]]
        together = (np.abs(place[:, :, None] - place[:, None]) < ONE_SPOT) & (weight > 0)[:, None]
        # One spot that matches at three sizes is worth little more than at one.
        support[chunk] = (weight / np.maximum(together.sum(axis=2), 1) ** 0.7).sum(axis=1)
    best = np.argsort(-support, kind="stable")[: np.count_nonzero(support >= LEAST_SUPPORT)]
    partners = max(PARTNERS, ALIGNMENTS // len(marks.place))
    ends = pd.Series(pairs[best].ravel())
    best = best[ends.groupby(ends).cumcount().to_numpy().reshape(-1, 2).min(axis=1) < partners]
    warps = np.zeros((len(best), 2, 3), np.float32)
    for chunk in _chunks(len(best), PAIRS_AT_ONCE):
        warps[chunk] = _fitted_warps(marks, pairs[best[chunk]], motion.of(best[chunk]))
    return pairs[best], warps


def _inliers(marks: Landmarks, pairs: np.ndarray, motion: Motion) -> tuple[np.ndarray, np.ndarray]:
    """For each landmark of the first picture: its weight as an inlier (0 to 1), and its match in the second."""
    one, other = pairs[:, 0], pairs[:, 1:]
    flip, turn, shift = (each[:, None] for each in motion)
    cosines = _unit(marks.descriptor[one]) @ _unit(marks.descriptor[other[:, 0]]).swapaxes(1, 2)
    match = cosines.argmax(axis=2)
    cosine = np.take_along_axis(cosines, match[..., None], axis=2)[..., 0]
    is_inlier = (
        (
            np.abs(turn * _flipped(marks.place[one], flip) + shift - marks.place[other, match])
            <= INLIER_DISTANCE
        )
        & (np.abs(marks.arm[other, match] / (turn * _flipped(marks.arm[one], flip)) - 1) <= INLIER_ARM)
        & ((marks.mirrored[one] != marks.mirrored[other, match]) == flip)
    )
    return is_inlier * (np.maximum(cosine - LEAST_LIKENESS, 0) / (1 - LEAST_LIKENESS)) ** 2, match


def _fitted_warps(marks: Landmarks, pairs: np.ndarray, motion: Motion) -> np.ndarray:
    """Least squares on the inliers. Two points on each rim count a little, so that one is enough."""
    weight, match = _inliers(marks, pairs, motion)
    one, other = pairs[:, 0], pairs[:, 1:]

    def points(at: tuple[np.ndarray, ...], quarter_turn: complex | np.ndarray) -> np.ndarray:
        place, arm, stretch = marks.place[at], marks.arm[at], marks.stretch[at]
        rim = [place + stretched(each, stretch) for each in (arm, quarter_turn * arm)]
        places = np.hstack([place, *rim])
        return np.stack([places.real, places.imag, np.ones(places.shape)], axis=1)

    source, target = points((one,), 1j), points((other, match), np.where(motion.flip, -1j, 1j)[:, None])
    weighted = source * np.hstack([weight, weight / 10, weight / 10])[:, None]
    solved = np.linalg.solve(weighted @ source.swapaxes(1, 2), weighted @ target[:, :2].swapaxes(1, 2))
    return solved.swapaxes(1, 2)
