"""Where a slide's tiles lie, and reading one at the chosen scale."""

from dataclasses import dataclass

import cv2
import numpy as np

from tfcyto.errors import UserError
from tfcyto.ingest.tiling.filling import cleared, context_needed, filling_and_fringe, has_black
from tfcyto.ingest.tiling.scale import SAME_SCALE, same_scale
from tfcyto.ingest.tiling.slide_formats import DamagedSlideError
from tfcyto.ingest.tiling.slide_reader import Slide

TILE_SIZES = (16, 4096)
MAX_TILES = 20_000_000
MAX_READ_SIDE = 8192


@dataclass(frozen=True)
class Tiling:
    """What decides which tiles a slide gives. Screening uses a model's own scale and size."""

    mpp: float = 0.5
    size: int = 256
    overlap: int = 0
    min_sharpness: float = 0.38

    def __post_init__(self) -> None:
        if not TILE_SIZES[0] <= self.size <= TILE_SIZES[1]:
            raise UserError(
                f"The tile size is {self.size}. Expected {TILE_SIZES[0]} to {TILE_SIZES[1]} pixels."
            )
        if not 0 <= self.overlap < self.size:
            raise UserError(f"--overlap is {self.overlap}. Expected 0 to {self.size - 1} pixels.")
        if not 0 <= self.min_sharpness <= 1:
            raise UserError(f"--min-sharpness is {self.min_sharpness}. Expected 0 to 1.")


class Grid:
    """Tiles over a slide's bounds. The last row and column are moved in to end at the edge."""

    def __init__(self, slide: Slide, slide_mpp: float, tiling: Tiling) -> None:
        self.slide, self.slide_mpp, self.tiling = slide, slide_mpp, tiling
        wanted = tiling.mpp / slide_mpp
        self.level = self.coarsest_level(tiling.mpp)
        stored = slide.downsamples[self.level]
        # A level that is as good as the right scale is read as it is, without resampling.
        downsample = stored if same_scale(stored, wanted) else wanted
        self._read_side = round(tiling.size * downsample / stored)
        self.extent = round(tiling.size * downsample)  # a tile's side in level-0 pixels
        step = (tiling.size - tiling.overlap) * downsample
        left, top, width, height = slide.bounds
        if (width / step) * (height / step) > MAX_TILES:
            raise DamagedSlideError(
                f"{slide.path} would give more than {MAX_TILES:,} tiles. Use larger tiles or less overlap."
            )
        if self._read_side > MAX_READ_SIDE:
            raise DamagedSlideError(
                f"{slide.path} has no level near {tiling.mpp:g} µm per pixel. Use a finer scale or smaller tiles."
            )
        self.xs, self.ys = self._starts(left, width, step), self._starts(top, height, step)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.ys), len(self.xs)

    def coarsest_level(self, mpp: float) -> int:
        """The smallest level with at least this much detail, or else level 0."""
        most = mpp / self.slide_mpp * (1 + SAME_SCALE)
        return max((level for level, each in enumerate(self.slide.downsamples) if each <= most), default=0)

    def read(
        self, x: int, y: int, plane: int = 0, near_filling: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """A tile's RGB pixels and its darkest channel. Black filling counts as unscanned."""
        place = (self.level, x, y, self._read_side, self._read_side, plane)
        rgba = self.slide.read(*place)
        if near_filling or has_black(rgba):
            mpp = self.slide_mpp * self.slide.downsamples[self.level]
            margin = context_needed(mpp)
            masks = filling_and_fringe(self.slide.read(*place, margin), mpp)
            filling, fringe = (each[margin:-margin, margin:-margin] for each in masks)
            pixels, darkest = self.slide.flatten(cleared(rgba, filling))
            darkest[fringe] = 255
        else:
            pixels, darkest = self.slide.flatten(rgba)
        size = self.tiling.size
        if self._read_side == size:
            return pixels, darkest
        return resized(pixels, size, size), resized(darkest, size, size)

    def _starts(self, start: int, length: int, step: float) -> np.ndarray:
        last = max(length - self.extent, 0)
        return start + np.unique(np.append(np.arange(0, last, step).round(), last)).astype(np.int64)


def resized(pixels: np.ndarray, width: int, height: int) -> np.ndarray:
    method = cv2.INTER_AREA if width <= pixels.shape[1] else cv2.INTER_CUBIC
    return cv2.resize(pixels, (width, height), interpolation=method)
