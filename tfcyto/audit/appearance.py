"""What the audit measures on thumbnails, in one pass: borders, brightness, colour, masks and each class's mean."""

from dataclasses import dataclass

import cv2
import numpy as np

from tfcyto.audit.likeness import grey
from tfcyto.data.cache import CachedImages

BORDER, SEGMENTS = 6, 8  # its width in pixels of 64, and the pieces that each side is cut into
HISTOGRAM_BINS = 32


@dataclass(frozen=True)
class Appearance:
    border: np.ndarray  # images × measurements
    brightness: np.ndarray
    like_mask: np.ndarray
    sums: np.ndarray  # of the thumbnails in each half of each class
    colour: np.ndarray  # each image's mean red, green and blue


def measure(thumbnails: CachedImages, positions: np.ndarray, half_of: np.ndarray, halves: int) -> Appearance:
    """`half_of` numbers the sum that each image is added to; -1 is none."""
    sums = np.zeros((halves, thumbnails.size, thumbnails.size, 3))
    border, brightness, like_mask, colour = [], [], [], []
    done = 0
    for batch in thumbnails.batches(positions):
        these, done = half_of[done : done + len(batch)], done + len(batch)
        for half in np.unique(these[these >= 0]):
            sums[half] += batch[these == half].sum(axis=0, dtype=np.uint32)
        pictures = grey(batch)
        counts = np.array([np.bincount(each.ravel(), minlength=256) for each in pictures.astype(np.uint8)])
        border.append(_border(batch, pictures))
        brightness.append(np.column_stack([pictures.mean(axis=(1, 2)), pictures.std(axis=(1, 2))]))
        like_mask.append(_like_masks(counts))
        colour.append([cv2.mean(image)[:3] for image in batch])
    return Appearance(
        border=np.concatenate(border),
        brightness=np.concatenate(brightness),
        like_mask=np.concatenate(like_mask),
        sums=sums,
        colour=np.concatenate(colour),
    )


def histogram(mean_image: np.ndarray) -> np.ndarray:
    """The share of a mean image's pixels in each band of grey levels."""
    counts = np.histogram(grey(mean_image.astype(np.float32)), HISTOGRAM_BINS, (0, 256))[0]
    return counts / counts.sum()


def chi_squared(one: np.ndarray, other: np.ndarray) -> float:
    """½ Σ (p − q)² / (p + q): 0 for equal histograms, 1 for ones that share no band."""
    used = one + other > 0
    return float(((one - other)[used] ** 2 / (one + other)[used]).sum() / 2)


def _sides(pictures: np.ndarray) -> np.ndarray:
    """images × 4 × BORDER × length, and any channels."""
    turned = pictures.swapaxes(1, 2)
    return np.stack([pictures[:, :BORDER], pictures[:, -BORDER:], turned[:, :BORDER], turned[:, -BORDER:]], 1)


def _border(batch: np.ndarray, pictures: np.ndarray) -> np.ndarray:
    pieces = _sides(pictures).swapaxes(2, 3).reshape(len(batch), 4 * SEGMENTS, -1)
    means, spreads = pieces.mean(axis=2), pieces.std(axis=2)
    colours = _sides(batch).reshape(len(batch), -1, 3).astype(np.int16)
    tints = [colours[:, :, channel] - colours[:, :, 1] for channel in (0, 2)]
    # The extremes catch a mark that has no fixed place.
    greys = pieces.reshape(len(batch), -1)
    extremes = [extreme(each, axis=1) for each in (greys, *tints) for extreme in (np.min, np.max)]
    return np.column_stack([means, spreads, spreads.max(axis=1), *extremes]).astype(np.float32)


def _like_masks(counts: np.ndarray) -> np.ndarray:
    """A mask is a few exactly flat regions. A photograph or scan has texture, at least off its background."""
    distance = np.abs(np.arange(256) - counts.argmax(axis=1)[:, None])
    background, foreground = (counts * (distance <= 2)).sum(axis=1), counts * (distance > 10)
    flat = np.sort(foreground, axis=1)[:, -4:].sum(axis=1)
    marked = foreground.sum(axis=1)
    return (marked >= 20) & (flat >= 0.45 * marked) & (background + flat >= 0.85 * counts.sum(axis=1))
