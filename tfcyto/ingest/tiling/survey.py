"""A first look at a slide from a small pyramid level: how bright its glass is, and where cells may be."""

import itertools
import math
import threading

import cv2
import numpy as np
from numpy.typing import ArrayLike

from tfcyto.ingest.encoding import resized
from tfcyto.ingest.tiling.readers.formats import BadSlideError
from tfcyto.ingest.tiling.tile_reader import TileReader
from tfcyto.parallel import in_parallel

MAX_SQUARES = 20_000_000
SURVEY_MPP = 8.5  # a bare nucleus still darkens a pixel of this size
SMOOTHING_MPP = 4.0  # finer levels are averaged down to this, which quiets their noise
SPOT_MICRONS = 16.0
BLOCK_PIXELS = 2048
THUMBNAIL_PIXELS = 1600
FLAT_RANGE = 16  # grey levels within a tile that may be bare glass
MIN_STAIN = 18  # grey levels below the glass


class Survey:
    """What was seen in squares of a tile's size, which cover the slide's bounds in rows and columns."""

    def __init__(self, reader: TileReader, workers: int | None) -> None:
        left, top, width, height = reader.slide.bounds
        self.origin = np.array([left, top])  # where the thumbnail starts, in level-0 pixels
        self.xs, self.ys = _squares(reader)  # where each column and each row starts
        self.thumbnail_scale = min(1, THUMBNAIL_PIXELS / max(width, height))  # its pixels to one of level 0
        canvas = [math.ceil(max(side, reader.extent) * self.thumbnail_scale) + 1 for side in (height, width)]
        self.thumbnail = np.full((*canvas, 3), 255, np.uint8)
        shape = len(self.ys), len(self.xs)
        self._darkest, self._brightest = np.empty(shape, np.int16), np.empty(shape, np.int16)
        self._filling = np.zeros(shape, bool)  # black filling lies in the square or just beside it

        level = reader.coarsest_level(max(SURVEY_MPP, reader.tiling.mpp))
        step = reader.extent * (1 - reader.tiling.overlap / reader.tiling.size)
        span = max(1, int(BLOCK_PIXELS * reader.slide.downsamples[level] / step))
        cuts = ([slice(start, start + span) for start in range(0, side, span)] for side in shape)
        # Spots are smaller squares, which show more closely where a detector has to look.
        self.spot_side = max(SPOT_MICRONS / reader.slide_mpp, 2 * reader.slide.downsamples[level])
        spots = [math.ceil(max(side, reader.extent) / self.spot_side) + 1 for side in (height, width)]
        self._spot_darkest, self._spot_brightest = np.full(spots, 255, np.uint8), np.zeros(spots, np.uint8)
        self._lock = threading.Lock()
        list(in_parallel(lambda block: self._look(reader, level, block), itertools.product(*cuts), workers))
        self.thumbnail = self.thumbnail[:-1, :-1]

        # A pixel is stained if its darkest channel is under `stained_below`.
        self.stained_below, self._noise = _glass(self._darkest, self._brightest)
        self.occupied = self._may_hold_a_cell(self._darkest, self._brightest)

    def occupied_spots(self) -> np.ndarray:
        """As `occupied`, for squares of `spot_side` level-0 pixels that start at `origin`."""
        return self._may_hold_a_cell(self._spot_darkest, np.maximum(self._spot_darkest, self._spot_brightest))

    def on_thumbnail(self, points: ArrayLike) -> np.ndarray:
        return np.subtract(points, self.origin) * self.thumbnail_scale

    def near_filling(self, x: int, y: int) -> bool:
        """For a tile at any place, from the squares that together cover it."""
        rows, columns = (
            slice(max(starts.searchsorted(at, "right") - 1, 0), starts.searchsorted(at) + 1)
            for starts, at in ((self.ys, y), (self.xs, x))
        )
        return bool(self._filling[rows, columns].any())

    def _may_hold_a_cell(self, darkest: np.ndarray, brightest: np.ndarray) -> np.ndarray:
        """A false square costs one read, and a missed one loses a cell."""
        return (brightest - darkest > self._noise) | (darkest < self.stained_below + MIN_STAIN / 3)

    def _look(self, reader: TileReader, level: int, block: tuple[slice, ...]) -> None:
        """Read a block of squares at once, and fill in its part of the survey."""
        ys, xs, downsample = self.ys[block[0]], self.xs[block[1]], reader.slide.downsamples[level]
        size = [math.ceil((each[-1] - each[0] + reader.extent) / downsample) for each in (xs, ys)]
        pixels, dark, filling = reader.read_block(level, int(xs[0]), int(ys[0]), *size)
        if filling is not None:
            rows, columns = (_footprints(each, reader.extent, downsample) for each in (ys, xs))
            self._filling[block] = _reduce_over(np.maximum, filling, rows, columns)
        corners = [(xs[0], ys[0]), (xs[-1] + reader.extent, ys[-1] + reader.extent)]
        (x0, y0), (x1, y1) = self.on_thumbnail(corners).round().astype(int).tolist()
        if x1 > x0 and y1 > y0:
            self.thumbnail[y0:y1, x0:x1] = resized(pixels, x1 - x0, y1 - y0)
        shrink = max(1, min(int(SMOOTHING_MPP / (reader.slide_mpp * downsample)), *size))
        dark = cv2.resize(dark, None, fx=1 / shrink, fy=1 / shrink, interpolation=cv2.INTER_AREA)
        rows, columns = (_footprints(each, reader.extent, downsample * shrink) for each in (ys, xs))
        self._darkest[block] = _reduce_over(np.minimum, dark, rows, columns)
        self._brightest[block] = _reduce_over(np.maximum, dark, rows, columns)
        self._note_spots(dark, corners, downsample * shrink)

    def _note_spots(self, dark: np.ndarray, corners: ArrayLike, pixel: float) -> None:
        start, end = (np.subtract(corners, self.origin) / self.spot_side).round().astype(int)
        size = np.maximum(end - start, 1)
        place = np.s_[start[1] : start[1] + size[1], start[0] : start[0] + size[0]]
        near = np.ones((math.ceil(self.spot_side / pixel) | 1,) * 2, np.uint8)
        darkest, brightest = (
            cv2.resize(extreme(dark, near), size.tolist(), interpolation=cv2.INTER_NEAREST_EXACT)
            for extreme in (cv2.erode, cv2.dilate)
        )
        with self._lock:  # neighbouring blocks may share spots
            self._spot_darkest[place] = np.minimum(self._spot_darkest[place], darkest)
            self._spot_brightest[place] = np.maximum(self._spot_brightest[place], brightest)


def _squares(reader: TileReader) -> tuple[np.ndarray, np.ndarray]:
    """Where the columns and the rows start. The last of each is moved in to end at the edge."""
    left, top, width, height = reader.slide.bounds
    step = (reader.tiling.size - reader.tiling.overlap) * reader.downsample
    if (width / step) * (height / step) > MAX_SQUARES:
        raise BadSlideError(
            f"{reader.slide.path} would give more than {MAX_SQUARES:,} tiles. Use larger tiles or less overlap."
        )

    def starts(start: int, length: int) -> np.ndarray:
        last = max(length - reader.extent, 0)
        return start + np.unique(np.append(np.arange(0, last, step).round(), last)).astype(np.int64)

    return starts(left, width), starts(top, height)


def _footprints(starts: np.ndarray, extent: int, pixel: float) -> list[slice]:
    """Each tile's pixels along one axis of a block, with one to spare at either end."""
    return [
        slice(max(int(offset / pixel) - 1, 0), math.ceil((offset + extent) / pixel) + 1)
        for offset in (starts - starts[0]).tolist()
    ]


def _reduce_over(extreme: np.ufunc, image: np.ndarray, rows: list[slice], columns: list[slice]) -> np.ndarray:
    bands = np.stack([extreme.reduce(image[each]) for each in rows], axis=1)
    return np.stack([extreme.reduce(bands[each]) for each in columns], axis=1)


def _glass(darkest: np.ndarray, brightest: np.ndarray) -> tuple[float, float]:
    """From the slide's featureless tiles: where stain begins, and how much bare glass varies in a tile."""
    spread, level = brightest - darkest, (brightest + darkest) / 2
    flat = spread <= FLAT_RANGE
    # Pure white is mostly the filling of unscanned areas, so it counts as glass only if nothing else does.
    for bare in (flat & (level >= 200) & (level < 253), flat & (level >= 150)):
        if bare.sum() >= min(3, bare.size / 20):
            return float(np.median(level[bare])) - MIN_STAIN, 4 + 1.5 * float(np.quantile(spread[bare], 0.25))
    return max(float(np.quantile(brightest, 0.9)), 215) - MIN_STAIN, 4
