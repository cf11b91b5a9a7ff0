"""A first look at a slide from a small pyramid level: how bright its glass is, and where cells may be."""

import functools
import itertools
import math
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import ArrayLike

from tfcyto.ingest.encoding import resized
from tfcyto.ingest.tiling.filling import cleared, filling_core, has_black
from tfcyto.ingest.tiling.readers.formats import BadSlideError
from tfcyto.ingest.tiling.tile_reader import TileReader
from tfcyto.parallel import in_parallel

MAX_SQUARES = 20_000_000
SURVEY_MPP = 8.5  # a bare nucleus still darkens a pixel of this size
SMOOTHING_MPP = 4.0  # finer levels are averaged down to this, which quiets their noise
BLOCK_PIXELS = 2048
THUMBNAIL_PIXELS = 1600
FLAT_RANGE = 16  # grey levels within a tile that may be bare glass
MIN_STAIN = 18  # grey levels below the glass


@dataclass(frozen=True, kw_only=True)
class Survey:
    """What was seen in squares of a tile's size, which cover the slide's bounds in rows and columns."""

    xs: np.ndarray  # where each column starts, in level-0 pixels
    ys: np.ndarray
    occupied: np.ndarray  # rows × columns: the square may hold a cell
    filling: np.ndarray  # rows × columns: black filling lies in the square or just beside it
    stained_below: float  # a pixel whose darkest channel is under this is stained
    thumbnail: np.ndarray
    thumbnail_scale: float  # thumbnail pixels to one level-0 pixel

    @property
    def origin(self) -> np.ndarray:
        """The top left corner of the slide's bounds, where the thumbnail starts."""
        return np.array([self.xs[0], self.ys[0]])

    def on_thumbnail(self, points: ArrayLike) -> np.ndarray:
        return np.subtract(points, self.origin) * self.thumbnail_scale

    def near_filling(self, x: int, y: int) -> bool:
        """For a tile at any place, from the squares that together cover it."""
        rows, columns = (
            slice(max(starts.searchsorted(at, "right") - 1, 0), starts.searchsorted(at) + 1)
            for starts, at in ((self.ys, y), (self.xs, x))
        )
        return bool(self.filling[rows, columns].any())


def survey_slide(reader: TileReader, workers: int | None) -> Survey:
    left, top, width, height = reader.slide.bounds
    all_xs, all_ys = _squares(reader)
    shape = len(all_ys), len(all_xs)
    scale = min(1, THUMBNAIL_PIXELS / max(width, height))
    canvas = [math.ceil(max(side, reader.extent) * scale) + 1 for side in (height, width)]
    thumbnail = np.full((*canvas, 3), 255, np.uint8)
    darkest, brightest = np.empty(shape, np.int16), np.empty(shape, np.int16)
    near_filling = np.zeros(shape, bool)
    level = reader.coarsest_level(max(SURVEY_MPP, reader.tiling.mpp))
    downsample = reader.slide.downsamples[level]
    step = reader.extent * (1 - reader.tiling.overlap / reader.tiling.size)
    span = max(1, int(BLOCK_PIXELS * downsample / step))

    def look(block: tuple[slice, ...]) -> None:
        ys, xs = all_ys[block[0]], all_xs[block[1]]
        size = [math.ceil((each[-1] - each[0] + reader.extent) / downsample) for each in (xs, ys)]
        pixels, dark, filling = _read_block(reader, level, int(xs[0]), int(ys[0]), *size)
        if filling is not None:
            rows, columns = (_footprints(each, reader.extent, downsample) for each in (ys, xs))
            near_filling[block] = _reduce_over(np.maximum, filling, rows, columns)
        x0, x1 = (round((x - left) * scale) for x in (xs[0], xs[-1] + reader.extent))
        y0, y1 = (round((y - top) * scale) for y in (ys[0], ys[-1] + reader.extent))
        if x1 > x0 and y1 > y0:
            thumbnail[y0:y1, x0:x1] = resized(pixels, x1 - x0, y1 - y0)
        shrink = max(1, min(int(SMOOTHING_MPP / (reader.slide_mpp * downsample)), *size))
        dark = cv2.resize(dark, None, fx=1 / shrink, fy=1 / shrink, interpolation=cv2.INTER_AREA)
        rows, columns = (_footprints(each, reader.extent, downsample * shrink) for each in (ys, xs))
        darkest[block] = _reduce_over(np.minimum, dark, rows, columns)
        brightest[block] = _reduce_over(np.maximum, dark, rows, columns)

    cuts = ([slice(start, start + span) for start in range(0, side, span)] for side in shape)
    list(in_parallel(look, itertools.product(*cuts), workers))
    stained_below, noise = _glass(darkest, brightest)
    # Generous on purpose: a false candidate costs one read, and a missed one loses a cell.
    occupied = (brightest - darkest > noise) | (darkest < stained_below + MIN_STAIN / 3)
    return Survey(
        xs=all_xs,
        ys=all_ys,
        occupied=occupied,
        filling=near_filling,
        stained_below=stained_below,
        thumbnail=thumbnail[:-1, :-1],
        thumbnail_scale=scale,
    )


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


def _read_block(
    reader: TileReader, level: int, x: int, y: int, width: int, height: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """The darkest of all focal planes at each pixel, as a cell may show in only one, and any black filling."""
    planes = (reader.slide.read(level, x, y, width, height, plane) for plane in range(reader.slide.planes))
    rgba = functools.reduce(_darker, planes)
    if not has_black(rgba):
        return *reader.slide.flatten(rgba), None
    core = filling_core(rgba, reader.slide_mpp * reader.slide.downsamples[level])
    return *reader.slide.flatten(cleared(rgba, core > 0)), cv2.dilate(core, np.ones((5, 5), np.uint8))


def _darker(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Where only one of two planes was scanned, that one."""
    darker = cv2.min(one, other)
    if darker[..., 3].min() == 255:
        return darker
    return np.where(one[..., 3:] == 0, other, np.where(other[..., 3:] == 0, one, darker))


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
