"""A faster way to OpenSlide's own pixels, for TIFF and SVS slides that are stored as JPEG tiles.

OpenSlide paints each stored tile onto a canvas, which takes four times as long as decoding it. Where a level's
pixels lie on whole level-0 pixels, that painting is a plain copy, so it can be left out.
"""

import functools
import itertools
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import simplejpeg
import tifffile
from tifffile import COMPRESSION, PHOTOMETRIC, PLANARCONFIG

from tfcyto.ingest.tiling.readers.openslide_reader import OpenSlideReader
from tfcyto.ingest.tiling.readers.tiff_layout import TiffLayout, page_size
from tfcyto.ingest.tiling.readers.tiff_reader import CACHE_BYTES, overlaps, stored_bytes

# A TIFF's JPEGs leave it to the TIFF to name their colours. This Adobe marker, with a last byte, tells the decoder.
_JPEG_START = b"\xff\xd8\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00"
_COLOUR_SPACES: dict[int, bytes] = {PHOTOMETRIC.RGB: b"\x00", PHOTOMETRIC.YCBCR: b"\x01"}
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
        self._tile = functools.lru_cache(CACHE_BYTES // largest)(self._read_tile)
        files.callback(self._tile.cache_clear)
        self._agrees: dict[int, bool] = {}  # by level: whether its first tile had OpenSlide's pixels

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

    def _read_tile(self, level: int, row: int, column: int) -> np.ndarray:
        """OpenSlide has the last word on a tile that looks damaged, and on a level whose colours are ambiguous."""
        page = self._pages[level]
        ours = _decoded(page, row, column) if self._agrees.get(level, True) else None
        if ours is not None and self._agrees.get(level):
            return ours
        left, top = column * page.tilewidth, row * page.tilelength
        width, height = (
            min(page.tilewidth, page.imagewidth - left),
            min(page.tilelength, page.imagelength - top),
        )
        theirs = super().read(level, left, top, width, height, 0)
        if ours is not None:
            self._agrees.setdefault(level, np.array_equal(ours[:height, :width], theirs))
        return theirs


def _decoded(page: tifffile.TiffPage, row: int, column: int) -> np.ndarray | None:
    """None for a damaged tile. Other decoders, such as imagecodecs, make up its pixels and say nothing."""
    start = _JPEG_START + _COLOUR_SPACES[page.photometric] + (page.jpegtables or b"")[2:-2]
    pixels = np.empty((page.tilelength, page.tilewidth, 4), np.uint8)
    try:
        content = stored_bytes(page, row * -(-page.imagewidth // page.tilewidth) + column)
        found = simplejpeg.decode_jpeg(start + content[2:], "RGBA", buffer=pixels, strict=True)
    except (ValueError, IndexError):
        return None
    return found if found.shape == pixels.shape and content.startswith(_JPEG_START[:2]) else None


def _has_plain_jpegs(page: tifffile.TiffPage) -> bool:
    """OpenSlide has its own ways to fill the place of a missing tile."""
    return (
        page.compression == COMPRESSION.JPEG
        and page.photometric in _COLOUR_SPACES
        and (page.samplesperpixel, page.bitspersample, page.planarconfig) == (3, 8, PLANARCONFIG.CONTIG)
        and max(page.tilewidth, page.tilelength) <= LARGEST_TILE
        and all(page.databytecounts)
    )
