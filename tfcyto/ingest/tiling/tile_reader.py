"""Reading a slide's pixels at the chosen scale, from any place on it.

Black filling, which converters put where a slide was not scanned, is neither tissue nor glass. It is cleared.
"""

import functools
import math

import cv2
import numpy as np

from tfcyto.ingest.encoding import resized
from tfcyto.ingest.tiling.quality import Quality, TileStatus, assess, focus
from tfcyto.ingest.tiling.readers.formats import BadSlideError
from tfcyto.ingest.tiling.readers.slide import Slide
from tfcyto.ingest.tiling.scale import SAME_SCALE, Tiling, same_scale

MAX_READ_SIDE = 8192
BLACK = 12  # in all three colours; the darkest nucleus lets more light through
DARK = 96
LEAST_SIDE = 32.0  # µm: filling is wider than any nucleus, or reaches the edge of the scan
JPEG_BLOCK = 16  # pixels over which compression spreads an edge
BLEND = 2  # pixels over which a pyramid's averaging does


class TileReader:
    """A tile is named by its top left corner, in level-0 pixels."""

    def __init__(self, slide: Slide, slide_mpp: float, tiling: Tiling) -> None:
        self.slide, self.slide_mpp, self.tiling = slide, slide_mpp, tiling
        self._level = self.coarsest_level(tiling.mpp)
        stored, wanted = slide.downsamples[self._level], tiling.mpp / slide_mpp
        # A level that is as good as the right scale is read as it is, without resampling.
        self.downsample = stored if same_scale(stored, wanted) else wanted
        self.extent = round(tiling.size * self.downsample)  # a tile's side in level-0 pixels
        self._read_side = round(tiling.size * self.downsample / stored)
        if self._read_side > MAX_READ_SIDE:
            raise BadSlideError(
                f"{slide.path} has no level near {tiling.mpp:g} µm per pixel. Use a finer scale or smaller tiles."
            )

    def coarsest_level(self, mpp: float) -> int:
        """The smallest level with at least this much detail, or else level 0."""
        most = mpp / self.slide_mpp * (1 + SAME_SCALE)
        return max((level for level, each in enumerate(self.slide.downsamples) if each <= most), default=0)

    def read(
        self, x: int, y: int, stained_below: float, near_filling: bool = False, is_cell: bool = False
    ) -> tuple[np.ndarray, Quality]:
        """A tile from its best focal plane. One that passes quality control beats any that does not."""

        def ranked(plane: int) -> tuple[tuple[int, float], np.ndarray, Quality]:
            pixels, darkest = self._read_plane(x, y, plane, near_filling)
            quality = assess(darkest, stained_below, self.tiling, is_cell)
            edges = focus(darkest, self.tiling) if self.slide.planes > 1 else 0
            return (min(quality.status, TileStatus.KEPT), edges), pixels, quality

        return max(map(ranked, range(self.slide.planes)), key=lambda each: each[0])[1:]

    def read_block(
        self, level: int, x: int, y: int, width: int, height: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """A large area's RGB pixels and darkest channel, and any black filling."""
        rgba, filling = self._read_stack(level, x, y, width, height)
        return *self.slide.flatten(rgba), filling

    def read_pixels(self, level: int, x: int, y: int, width: int, height: int) -> np.ndarray:
        """As `read_block`, with the RGB pixels alone."""
        return self.slide.on_background(self._read_stack(level, x, y, width, height)[0])

    def _read_stack(
        self, level: int, x: int, y: int, width: int, height: int
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """The darkest of all focal planes at each pixel, as a cell may show in only one, and any black filling."""
        planes = (self.slide.read(level, x, y, width, height, plane) for plane in range(self.slide.planes))
        rgba = functools.reduce(_darker, planes)
        if not _has_black(rgba) or not (core := _filling_core(rgba, self._least_filling(level))).any():
            return rgba, None
        return _cleared(rgba, core > 0), _grown(core, BLEND)

    def _least_filling(self, level: int) -> int:
        """The side of the smallest square of filling, in the level's pixels."""
        return max(math.ceil(LEAST_SIDE / (self.slide_mpp * self.slide.downsamples[level])), 5) | 1

    def _read_plane(self, x: int, y: int, plane: int, near_filling: bool) -> tuple[np.ndarray, np.ndarray]:
        """A tile's RGB pixels and its darkest channel. Black filling counts as unscanned."""
        place = (self._level, x, y, self._read_side, self._read_side, plane)
        rgba = self.slide.read(*place)
        if near_filling or _has_black(rgba):
            side = self._least_filling(self._level)
            margin = side + 2 * JPEG_BLOCK  # enough to tell whether black at the tile's edge is filling
            masks = _filling_and_fringe(self.slide.read(*place, margin), side)
            filling, fringe = (each[margin:-margin, margin:-margin] for each in masks)
            pixels, darkest = self.slide.flatten(_cleared(rgba, filling))
            darkest[fringe] = 255
        else:
            pixels, darkest = self.slide.flatten(rgba)
        size = self.tiling.size
        if self._read_side == size:
            return pixels, darkest
        return resized(pixels, size, size), resized(darkest, size, size)


def _darker(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Where only one of two planes was scanned, that one."""
    darker = cv2.min(one, other)
    if darker[..., 3].min() == 255:
        return darker
    return np.where(one[..., 3:] == 0, other, np.where(other[..., 3:] == 0, one, darker))


def _has_black(rgba: np.ndarray) -> bool:
    # The first test is much faster, and settles most tiles.
    return bool(
        rgba.min() <= BLACK and cv2.countNonZero(cv2.inRange(rgba, (0, 0, 0, 1), (BLACK,) * 3 + (255,)))
    )


def _filling_core(rgba: np.ndarray, side: int) -> np.ndarray:
    """1 where a pixel is surely filling: it lies in a large square of black or unscanned pixels."""
    opaque = rgba[..., 3] > 0
    black = (cv2.inRange(rgba, (0, 0, 0, 0), (BLACK, BLACK, BLACK, 255)) > 0) | ~opaque
    if np.count_nonzero(black) < min(side // 2, *black.shape) ** 2:
        return np.zeros(black.shape, np.uint8)  # too few even for the part of a square that fits in a corner
    return cv2.morphologyEx(black.astype(np.uint8), cv2.MORPH_OPEN, np.ones((side, side), np.uint8)) & opaque


def _filling_and_fringe(rgba: np.ndarray, side: int) -> tuple[np.ndarray, np.ndarray]:
    """Where the filling is, and a wider mask that takes in the ripples which JPEG leaves beside it."""
    dark = cv2.inRange(rgba, (0, 0, 0, 1), (DARK, DARK, DARK, 255)) > 0
    filling = _grown(_filling_core(rgba, side), JPEG_BLOCK) & dark
    return _grown(filling, BLEND) > 0, _grown(filling, JPEG_BLOCK // 2) > 0


def _cleared(rgba: np.ndarray, where: np.ndarray) -> np.ndarray:
    """As if those pixels had not been scanned."""
    return np.where(where[..., None], np.uint8(0), rgba)


def _grown(mask: np.ndarray, pixels: int) -> np.ndarray:
    return cv2.dilate(mask, np.ones((2 * pixels + 1,) * 2, np.uint8))
