"""The few pairs of images that may be copies, found from their coarse shapes.

No step compares all pairs: time and memory grow with the number of images, however alike they are.
"""

from collections.abc import Iterable

import numpy as np
import pandas as pd

FREQUENCIES = 8
HASHES, HASH_BITS, NEIGHBOURS = 48, 30, 12
# The cosine between two shapes: as they are, and once one may be shifted or stretched a little.
LEAST_LIKENESS, LEAST_ALIGNED_LIKENESS = 0.8, 0.98
PAIRS_AT_ONCE = 4096

_FREQUENCY = np.arange(FREQUENCIES, dtype=np.float32)
# A flip changes only the sign of the odd frequencies. The rows are in the order of `likeness.orient`.
_SIGNS = (np.ones(FREQUENCIES, np.float32), (-1) ** _FREQUENCY)
_FLIPS = np.array([np.outer(rows, columns).ravel() for columns in _SIGNS for rows in _SIGNS])
_TRANSPOSED = np.arange(FREQUENCIES**2).reshape(FREQUENCIES, -1).T.ravel()


def likely_pairs(batches: Iterable[np.ndarray]) -> np.ndarray:
    """From grey thumbnails: rows of (one, other, the orientation of `other` that fits), the most alike first."""
    shapes, spans = (np.concatenate(each) for each in zip(*map(_describe, batches), strict=True))
    pairs = _neighbours_by_hash(shapes)
    rated = [
        _rate(shapes, spans, pairs[start : start + PAIRS_AT_ONCE])
        for start in range(0, len(pairs), PAIRS_AT_ONCE)
    ]
    likely, likeness = (np.concatenate(each) for each in zip(*rated, strict=True))
    return likely[np.argsort(-likeness, kind="stable")]


def _describe(pictures: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each picture's shape, and orthonormal columns that span what small affine changes make of that shape.

    A shape is the lowest cosine frequencies, weighted so that the outline, which a whole set shares, does not rule.
    """
    size = pictures.shape[-1]
    place = (np.arange(size) + 0.5) / size
    plain, slope = np.cos(np.pi * np.outer(_FREQUENCY, place)), np.gradient(np.eye(size), axis=0)
    placed = plain * (place - 0.5)
    basis = np.vstack([plain, plain @ slope, placed, placed @ slope]).astype(np.float32)
    products = (basis @ pictures @ basis.T).reshape(-1, 4, FREQUENCIES, 4, FREQUENCIES).swapaxes(2, 3)
    # The shape itself, then two shifts, two stretches and two shears.
    changes = products[:, [0, 0, 1, 0, 3, 1, 2], [0, 1, 0, 3, 0, 2, 1]] * np.hypot(
        _FREQUENCY[:, None], _FREQUENCY
    )
    changes = changes.reshape(len(pictures), -1, FREQUENCIES**2)
    return _unit(changes[:, 0]), np.linalg.qr(changes.swapaxes(1, 2)).Q.astype(np.float16)


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)


def _neighbours_by_hash(shapes: np.ndarray) -> np.ndarray:
    """Sort by a random-projection hash, pair each image with the nearest of the next few, and repeat."""
    # These keys are the same in all eight orientations.
    sizes, mirrored = np.abs(shapes), np.abs(shapes[:, _TRANSPOSED])
    keys = np.where(
        np.tri(FREQUENCIES, dtype=bool).ravel(), np.maximum(sizes, mirrored), np.minimum(sizes, mirrored)
    )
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


def _rate(shapes: np.ndarray, spans: np.ndarray, pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The pairs that are alike enough, with their orientation; and how alike."""
    one, other = shapes[pairs[:, 0]], shapes[pairs[:, 1]]
    fits = np.hstack([(each * other) @ _FLIPS.T for each in (one, one[:, _TRANSPOSED])])
    alike = fits.max(axis=1) >= LEAST_LIKENESS
    pairs, orientation = pairs[alike], fits[alike].argmax(axis=1)
    turned = other[alike] * _FLIPS[orientation % 4]
    turned = np.where(orientation[:, None] >= 4, turned[:, _TRANSPOSED], turned)
    aligned = np.linalg.norm(turned[:, None] @ spans[pairs[:, 0]].astype(np.float32), axis=(1, 2))
    likely = aligned >= LEAST_ALIGNED_LIKENESS
    return np.column_stack([pairs, orientation])[likely], aligned[likely]
