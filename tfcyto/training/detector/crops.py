"""Training examples: random crops of the fields, each with the map that the network should answer."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from tfcyto.ingest.nuclei.architecture import MAP_STRIDE
from tfcyto.training.detector.fields import Field
from tfcyto.training.detector.views import CROP, View
from tfcyto.training.stain import draw_dyes, restain_on_host

BATCH = 12
PEAK_SIGMA, SURROUNDINGS_SIGMA = 1.9, 4.0  # in pixels
NUCLEUS_WEIGHT = 3.0  # some nuclei are always left unmarked, so a mark says more than its absence
MOST_LABEL_WEIGHT = 4.0
RARITY_WEIGHT = 0.2  # of the second map in the loss
# Shares of the crops.
AT_NUCLEUS_SHARE, SWELLING_SHARE = 0.75, 0.3  # the second is a share of the first
STAIN_SHARE, BLUR_SHARE, NOISE_SHARE, JPEG_SHARE = 0.7, 0.15, 0.15, 0.15
OVERLAID_SHARE, VIGNETTE_SHARE, DARK_FILL_SHARE = 0.45, 0.03, 0.25  # the last is of those not overlaid
WHITE, DARKEST_GLASS = 255, 160

Example = tuple[np.ndarray, np.ndarray, np.ndarray]  # pixels, the wanted maps, and their weights in the loss


@dataclass(frozen=True)
class Crop:
    pixels: np.ndarray
    marked: np.ndarray  # as in a field
    points: np.ndarray
    weights: np.ndarray  # of each point
    is_swollen: bool

    def under(self, other: "Crop", thickness: float) -> "Crop":
        """With the other's cells lying on top. Crowded, dark groups are where most nuclei are missed."""
        glass = np.percentile(other.pixels[::4, ::4], 95, axis=(0, 1)).clip(DARKEST_GLASS, WHITE)
        return Crop(
            (self.pixels * np.minimum(other.pixels / glass, 1) ** thickness).astype(np.uint8),
            self.marked & other.marked,
            np.concatenate([self.points, other.points]),
            np.concatenate([self.weights, other.weights]),
            self.is_swollen or other.is_swollen,
        )


class Crops:
    def __init__(self, fields: Sequence[Field], seed: int) -> None:
        self.fields, self.seed = fields, seed
        # Rare labels count for more, since the abnormal cells are the few that must not be missed.
        counts = Counter(label for field in fields for label in field.labels[field.holds(field.points)])
        weight_of = {label: min(max(counts.values()) / n, MOST_LABEL_WEIGHT) for label, n in counts.items()}
        self._weights = [np.array([weight_of.get(label, 1) for label in field.labels]) for field in fields]
        self._has_labels = len(counts) > 1
        self._own_weights = [
            weights * field.holds(field.points) for field, weights in zip(fields, self._weights, strict=True)
        ]
        self._by_nuclei = _shares([weights.sum() for weights in self._own_weights])
        self._by_area = _shares([field.marked.sum() for field in fields])

    def batch(self, step: int) -> Example:
        random = np.random.default_rng([self.seed, step])
        images, targets, importance = zip(*(self._example(random) for _ in range(BATCH)), strict=True)
        return np.stack(images), np.stack(targets), np.stack(importance)

    def _example(self, random: np.random.Generator) -> Example:
        if random.random() < OVERLAID_SHARE:
            crop = self._crop(random).under(self._crop(random), random.uniform(0.6, 1))
        else:
            crop = self._crop(random, random.uniform(0, 40) if random.random() < DARK_FILL_SHARE else WHITE)
        image, (target, importance) = crop.pixels, _maps(crop.points, crop.weights)
        importance[..., 1] *= self._has_labels and not crop.is_swollen
        importance *= crop.marked[::MAP_STRIDE, ::MAP_STRIDE, None]
        if random.random() < STAIN_SHARE:
            image = restain_on_host(image[None], draw_dyes(1, 1.0, random))[0]
        if random.random() < VIGNETTE_SHARE:
            light = _vignette(random)
            image = (image * light[..., None]).astype(np.uint8)
            target[..., 0] *= light[::MAP_STRIDE, ::MAP_STRIDE] > 0.2
        return _degrade(image, random), target, importance

    def _crop(self, random: np.random.Generator, fill: float = WHITE) -> Crop:
        """`fill` is the grey level beyond the field's edges."""
        is_at_nucleus = random.random() < AT_NUCLEUS_SHARE
        index, anchor = self._nucleus(random) if is_at_nucleus else self._anywhere(random)
        swells = is_at_nucleus and random.random() < SWELLING_SHARE
        field, view = self.fields[index], View.random(anchor, swells, random)
        sources = view.sources()
        pixels = cv2.remap(field.pixels, *sources, cv2.INTER_CUBIC, borderValue=(fill,) * 3)
        marked = cv2.remap(field.marked.view(np.uint8), *sources, cv2.INTER_NEAREST, borderValue=(1,))
        return Crop(pixels, marked, view.place(field.points), self._weights[index], swells)

    def _nucleus(self, random: np.random.Generator) -> tuple[int, np.ndarray]:
        """A field's number, and one of its marks."""
        index = random.choice(len(self.fields), p=self._by_nuclei)
        return index, random.choice(self.fields[index].points, p=_shares(self._own_weights[index]))

    def _anywhere(self, random: np.random.Generator) -> tuple[int, np.ndarray]:
        index = random.choice(len(self.fields), p=self._by_area)
        marked = self.fields[index].marked
        row, column = divmod(random.choice(np.flatnonzero(marked)), marked.shape[1])
        return index, np.array([column, row], float)


def _shares(amounts: Sequence[float] | np.ndarray) -> np.ndarray:
    return np.divide(amounts, np.sum(amounts))


def _maps(points: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The two maps that the network should answer, and the weight of each of their pixels in the loss."""
    is_near = (np.abs(points - CROP / 2) < CROP / 2 + 2 * SURROUNDINGS_SIGMA).all(axis=1)
    centres = np.arange(MAP_STRIDE / 2, CROP, MAP_STRIDE)
    across, down = ((points[is_near].T[..., None] - centres) ** 2).astype(np.float32)
    squares = down[:, :, None] + across[:, None, :]
    peaks = np.exp(-squares.min(axis=0, initial=np.inf) / (2 * PEAK_SIGMA**2))
    surroundings = np.exp(-squares / (2 * SURROUNDINGS_SIGMA**2))
    nearness = surroundings.max(axis=0, initial=1e-6)
    # The surroundings count with the peak, or else the peaks of touching nuclei would swell and merge.
    extra = ((weights[is_near, None, None] - 1) * surroundings).max(axis=0, initial=0)
    # Cross-entropy with this target and weight counts a nucleus's presence more than its absence.
    balance = NUCLEUS_WEIGHT * peaks + 1 - peaks
    target = [NUCLEUS_WEIGHT * peaks / balance, extra / nearness / (MOST_LABEL_WEIGHT - 1)]
    importance = [balance * (1 + extra), RARITY_WEIGHT * nearness]
    return np.stack(target, axis=-1, dtype=np.float32), np.stack(importance, axis=-1, dtype=np.float32)


def _vignette(random: np.random.Generator) -> np.ndarray:
    """The share of light at each pixel, where the round edge of an eyepiece's view crosses the crop."""
    radius, angle = random.uniform(1, 4) * CROP, random.uniform(0, 2 * np.pi)
    y, x = np.mgrid[:CROP, :CROP] - CROP / 2
    inside = radius - np.hypot(x - radius * np.cos(angle), y - radius * np.sin(angle))
    return np.clip(
        (inside + random.uniform(-0.4, 0.4) * CROP) / random.uniform(1, 30), random.uniform(0, 0.1), 1
    )


def _degrade(image: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """As by poor focus, a noisy camera and compression."""
    if random.random() < BLUR_SHARE:
        image = cv2.GaussianBlur(image, (0, 0), random.uniform(0.4, 1.4))
    if random.random() < NOISE_SHARE:
        noise = random.standard_normal(image.shape, np.float32) * random.uniform(1, 7)
        image = np.clip(image + noise, 0, 255).astype(np.uint8)
    if random.random() < JPEG_SHARE:
        _, encoded = cv2.imencode(".jpg", image, (cv2.IMWRITE_JPEG_QUALITY, int(random.integers(40, 95))))
        image = np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR))
    return image
