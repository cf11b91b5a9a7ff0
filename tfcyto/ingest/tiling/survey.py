"""A first look at a slide from a small pyramid level: how bright its glass is, and where cells may be."""

import functools
import itertools
import math
from dataclasses import dataclass

import cv2
import numpy as np

from tfcyto.ingest.tiling.filling import cleared, filling_core, has_black
from tfcyto.ingest.tiling.grid import Grid, resized
from tfcyto.parallel import in_parallel

SURVEY_MPP = 8.5  # a bare nucleus still darkens a pixel of this size
SMOOTHING_MPP = 4.0  # finer levels are averaged down to this, which quiets their noise
BLOCK_PIXELS = 2048
THUMBNAIL_PIXELS = 1600
FLAT_RANGE = 16  # grey levels within a tile that may be bare glass
MIN_STAIN = 18  # grey levels below the glass


@dataclass(frozen=True)
class Survey:
    candidates: np.ndarray  # rows × columns of the grid: worth reading in full
    near_filling: np.ndarray  # rows × columns: black filling lies in the tile or just beside it
    stained_below: float  # a pixel whose darkest channel is under this is stained
    thumbnail: np.ndarray
    thumbnail_scale: float  # thumbnail pixels to one level-0 pixel, counted from the slide's bounds


def survey(grid: Grid, workers: int | None) -> Survey:
    left, top, width, height = grid.slide.bounds
    scale = min(1, THUMBNAIL_PIXELS / max(width, height))
    canvas = [math.ceil(max(side, grid.extent) * scale) + 1 for side in (height, width)]
    thumbnail = np.full((*canvas, 3), 255, np.uint8)
    darkest, brightest = np.empty(grid.shape, np.int16), np.empty(grid.shape, np.int16)
    near_filling = np.zeros(grid.shape, bool)
    level = grid.coarsest_level(max(SURVEY_MPP, grid.tiling.mpp))
    downsample = grid.slide.downsamples[level]
    step = grid.extent * (1 - grid.tiling.overlap / grid.tiling.size)
    span = max(1, int(BLOCK_PIXELS * downsample / step))

    def look(block: tuple[slice, ...]) -> None:
        ys, xs = grid.ys[block[0]], grid.xs[block[1]]
        size = [math.ceil((each[-1] - each[0] + grid.extent) / downsample) for each in (xs, ys)]
        pixels, dark, filling = _read_block(grid, level, int(xs[0]), int(ys[0]), *size)
        if filling is not None:
            rows, columns = (_footprints(each, grid.extent, downsample) for each in (ys, xs))
            near_filling[block] = _reduce_over(np.maximum, filling, rows, columns)
        x0, x1 = (round((x - left) * scale) for x in (xs[0], xs[-1] + grid.extent))
        y0, y1 = (round((y - top) * scale) for y in (ys[0], ys[-1] + grid.extent))
        if x1 > x0 and y1 > y0:
            thumbnail[y0:y1, x0:x1] = resized(pixels, x1 - x0, y1 - y0)
        shrink = max(1, min(int(SMOOTHING_MPP / (grid.slide_mpp * downsample)), *size))
        dark = cv2.resize(dark, None, fx=1 / shrink, fy=1 / shrink, interpolation=cv2.INTER_AREA)
        rows, columns = (_footprints(each, grid.extent, downsample * shrink) for each in (ys, xs))
        darkest[block] = _reduce_over(np.minimum, dark, rows, columns)
        brightest[block] = _reduce_over(np.maximum, dark, rows, columns)

    cuts = ([slice(start, start + span) for start in range(0, side, span)] for side in grid.shape)
    list(in_parallel(look, itertools.product(*cuts), workers))
    stained_below, noise = _glass(darkest, brightest)
    # Generous on purpose: a false candidate costs one read, and a missed one loses a cell.
    candidates = (brightest - darkest > noise) | (darkest < stained_below + MIN_STAIN / 3)
    return Survey(candidates, near_filling, stained_below, thumbnail[:-1, :-1], scale)


def _read_block(
    grid: Grid, level: int, x: int, y: int, width: int, height: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """The darkest of all focal planes at each pixel, as a cell may show in only one, and any black filling."""
    planes = (grid.slide.read(level, x, y, width, height, plane) for plane in range(grid.slide.planes))
    rgba = functools.reduce(_darker, planes)
    if not has_black(rgba):
        return *grid.slide.flatten(rgba), None
    core = filling_core(rgba, grid.slide_mpp * grid.slide.downsamples[level])
    return *grid.slide.flatten(cleared(rgba, core > 0)), cv2.dilate(core, np.ones((5, 5), np.uint8))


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
