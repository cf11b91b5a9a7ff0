"""Reading a tile at the chosen scale, from any place on a slide."""

import numpy as np

from tfcyto.ingest.encoding import resized
from tfcyto.ingest.tiling.filling import cleared, context_needed, filling_and_fringe, has_black
from tfcyto.ingest.tiling.quality import Quality, TileStatus, assess, focus
from tfcyto.ingest.tiling.readers.formats import BadSlideError
from tfcyto.ingest.tiling.readers.slide import Slide
from tfcyto.ingest.tiling.scale import SAME_SCALE, Tiling, same_scale

MAX_READ_SIDE = 8192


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
        self, x: int, y: int, stained_below: float, near_filling: bool = False
    ) -> tuple[np.ndarray, Quality]:
        """A tile from its best focal plane. One that passes quality control beats any that does not."""

        def ranked(plane: int) -> tuple[tuple[int, float], np.ndarray, Quality]:
            pixels, darkest = self._read_plane(x, y, plane, near_filling)
            quality = assess(darkest, stained_below, self.tiling)
            edges = focus(darkest, self.tiling) if self.slide.planes > 1 else 0
            return (min(quality.status, TileStatus.KEPT), edges), pixels, quality

        return max(map(ranked, range(self.slide.planes)), key=lambda each: each[0])[1:]

    def _read_plane(self, x: int, y: int, plane: int, near_filling: bool) -> tuple[np.ndarray, np.ndarray]:
        """A tile's RGB pixels and its darkest channel. Black filling counts as unscanned."""
        place = (self._level, x, y, self._read_side, self._read_side, plane)
        rgba = self.slide.read(*place)
        if near_filling or has_black(rgba):
            mpp = self.slide_mpp * self.slide.downsamples[self._level]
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
