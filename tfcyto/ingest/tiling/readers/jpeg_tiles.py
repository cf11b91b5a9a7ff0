"""A faster way to OpenSlide's own pixels, for TIFF and SVS slides that are stored as JPEG tiles.

OpenSlide paints each stored tile onto a canvas, which takes four times as long as decoding it. Where a level's
pixels lie on whole level-0 pixels, that painting is a plain copy, so it can be left out.
"""

import functools
import itertools
from contextlib import ExitStack
from pathlib import Path

import imagecodecs
import numpy as np
import tifffile
from tifffile import COMPRESSION, PHOTOMETRIC, PLANARCONFIG

from tfcyto.ingest.tiling.readers.formats import damaged
from tfcyto.ingest.tiling.readers.openslide_reader import OpenSlideReader
from tfcyto.ingest.tiling.readers.tiff_layout import TiffLayout, page_size
from tfcyto.ingest.tiling.readers.tiff_reader import CACHE_BYTES, overlaps, stored_bytes

_COLOUR_SPACES = {PHOTOMETRIC.RGB: "RGB", PHOTOMETRIC.YCBCR: "YCbCr"}
LARGEST_TILE = 2048


class JpegTileReader(OpenSlideReader):
    """OpenSlide still reads each level that is not a plain copy."""

    def __init__(self, path: Path, files: ExitStack, layout: TiffLayout) -> None:
        super().__init__(path, files)
        self._path = path
        by_size = {page_size(level[0, 0].keyframe): level[0, 0].keyframe for level in layout.levels}
        self._pages = {
            level: by_size[size]
            for level, size in enumerate(self.level_sizes)
            if size in by_size and self.downsamples[level].is_integer() and _has_plain_jpegs(by_size[size])
        }
        largest = max((4 * page.tilewidth * page.tilelength for page in self._pages.values()), default=1)
        self._tile = functools.lru_cache(CACHE_BYTES // largest)(self._decode)
        files.callback(self._tile.cache_clear)

    def read(self, level: int, left: int, top: int, width: int, height: int, plane: int) -> np.ndarray:
        if (page := self._pages.get(level)) is None:
            return super().read(level, left, top, width, height, plane)
        region = np.zeros((height, width, 4), np.uint8)
        for (row, ys, tile_ys), (column, xs, tile_xs) in itertools.product(
            overlaps(top, height, page.tilelength, page.imagelength),
            overlaps(left, width, page.tilewidth, page.imagewidth),
        ):
            region[ys, xs] = self._tile(level, row, column)[tile_ys, tile_xs]
        return region

    def _decode(self, level: int, row: int, column: int) -> np.ndarray:
        page = self._pages[level]
        # imagecodecs makes up pixels for a damaged JPEG. OpenSlide refuses it, even when asked for one pixel.
        super().read(level, column * page.tilewidth, row * page.tilelength, 1, 1, 0)
        index = row * -(-page.imagewidth // page.tilewidth) + column
        try:
            return imagecodecs.jpeg8_decode(
                stored_bytes(page, index),
                tables=page.jpegtables,
                colorspace=_COLOUR_SPACES[page.photometric],
                outcolorspace=imagecodecs.JPEG8.CS.EXT_RGBA,
            )
        except (ValueError, RuntimeError, IndexError) as error:
            raise damaged(self._path, error) from None


def _has_plain_jpegs(page: tifffile.TiffPage) -> bool:
    """OpenSlide has its own ways to fill the place of a missing tile."""
    return (
        page.compression == COMPRESSION.JPEG
        and page.photometric in _COLOUR_SPACES
        and (page.samplesperpixel, page.bitspersample, page.planarconfig) == (3, 8, PLANARCONFIG.CONTIG)
        and max(page.tilewidth, page.tilelength) <= LARGEST_TILE
        and all(page.databytecounts)
    )
