"""The pixels of tiled TIFFs that OpenSlide would read in part or not at all, decoded by tifffile."""

import functools
import hashlib
import itertools
import math
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np
import openslide
import tifffile
from tifffile import COMPRESSION, PHOTOMETRIC

from tfcyto.ingest.tiling.readers.formats import BadSlideError, damaged, not_read
from tfcyto.ingest.tiling.readers.tiff_layout import Page, TiffLayout, page_size, resolution_mpp
from tfcyto.ingest.tiling.scale import is_plausible

CACHE_BYTES = 64 * 1024**2
MAX_STORED_TILE_BYTES = 256 * 1024**2
SAMPLED_TILES = 16
SAME_SPECIMEN = 0.5  # the correlation that focal planes of one specimen reach, once all are blurred
_OPENSLIDE_CODECS = {
    COMPRESSION.NONE,
    COMPRESSION.LZW,
    COMPRESSION.JPEG,
    COMPRESSION.PACKBITS,
    COMPRESSION.DEFLATE,
    COMPRESSION.ADOBE_DEFLATE,
}
_APERIO_CODECS = {COMPRESSION.APERIO_JP2000_RGB, COMPRESSION.APERIO_JP2000_YCBC}


def openslide_suffices(layout: TiffLayout) -> bool:
    """OpenSlide takes the first page for the whole image, and cuts 16-bit pixels down to their top byte."""
    page = layout.first
    return (
        layout.levels[0].size == page.imagedepth == 1
        and page.index == 0
        and page.bitspersample <= 8
        and (page.samplesperpixel < 3 or page.photometric != PHOTOMETRIC.MINISBLACK)
        and not any(level[0, 0].keyframe.is_subifd for level in layout.levels)
        and page.compression in _OPENSLIDE_CODECS | (_APERIO_CODECS if page.is_svs else set())
    )


def scale_properties(mpp: tuple[float, float] | None) -> dict[str, str]:
    if mpp is None or not is_plausible(mpp[0]):
        return {}
    return {openslide.PROPERTY_NAME_MPP_X: str(mpp[0]), openslide.PROPERTY_NAME_MPP_Y: str(mpp[1])}


def white_level(pixels: np.ndarray) -> int:
    """A camera of 10, 12 or 14 bits fills only the low part of 16, and glass is near the top of its range."""
    bright = int(np.quantile(pixels, 0.99))
    return next(2**bits - 1 for bits in (8, 10, 12, 14, 16) if bright < 2**bits)


class TiffReader:
    """Its public members are those of `OpenSlideReader`."""

    def __init__(self, path: Path, layout: TiffLayout) -> None:
        self._path, self._layout = path, layout
        first = layout.first
        self.level_sizes = [page_size(level[0, 0].keyframe) for level in layout.levels]
        self.downsamples = [float(np.mean(np.divide(self.level_sizes[0], each))) for each in self.level_sizes]
        self.planes = len(layout.levels[0]) * first.imagedepth
        self.pages = layout.levels[0].size * first.imagedepth
        tile_bytes = max(map(self._checked_tile_bytes, (level[0, 0].keyframe for level in layout.levels)))
        self._segment = functools.lru_cache(max(CACHE_BYTES // tile_bytes, 4))(self._decode)
        self._white = 255 if first.dtype == np.uint8 else white_level(self._busiest(0))
        if self.planes > 1 and not layout.named_planes:
            self._refuse_unrelated_pages()
        self.properties = self._read_properties()

    def read(self, level: int, left: int, top: int, width: int, height: int, plane: int) -> np.ndarray:
        samples, stored = self._samples(level, left, top, width, height, plane)
        first = self._layout.first
        colours = samples[..., self._layout.colours]
        if colours.dtype != np.uint8:
            colours = cv2.convertScaleAbs(colours, alpha=255 / self._white)
        if first.photometric == PHOTOMETRIC.MINISWHITE:
            colours = 255 - colours
        if any(first.extrasamples):
            stored &= samples[..., -1] > 0
        return np.dstack([colours, stored * np.uint8(255)])

    def _read_properties(self) -> dict[str, str]:
        # Where OpenSlide knows the file, a tile folder may know it by OpenSlide's hash.
        with suppress(openslide.OpenSlideError), openslide.OpenSlide(self._path) as handle:
            return dict(handle.properties)
        hashed = {openslide.PROPERTY_NAME_QUICKHASH1: hashlib.sha256(self._busiest(0).tobytes()).hexdigest()}
        return hashed | scale_properties(resolution_mpp(self._layout.first))

    def _checked_tile_bytes(self, page: tifffile.TiffPage) -> int:
        if page.dtype not in (np.uint8, np.uint16):
            raise not_read(self._path, f"has pixels of type {page.dtype}", "Export it with 8 bits a colour.")
        if page.compression not in tifffile.TIFF.DECOMPRESSORS:
            name = getattr(page.compression, "name", page.compression)
            raise not_read(self._path, f"is a TIFF with the compression {name}")
        plain = page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
        if not plain and (page.photometric, page.compression) != (PHOTOMETRIC.YCBCR, COMPRESSION.JPEG):
            name = getattr(page.photometric, "name", page.photometric)
            raise not_read(self._path, f"is a TIFF with {name} colours in this compression")
        if len(page.dataoffsets) != math.prod(page.chunked):
            raise damaged(self._path, "its size does not match its tiles")
        if (size := math.prod(page.chunks) * page.dtype.itemsize) > MAX_STORED_TILE_BYTES:
            raise not_read(self._path, f"is stored in tiles of more than {MAX_STORED_TILE_BYTES >> 20} MB")
        return size

    def _samples(
        self, level: int, left: int, top: int, width: int, height: int, plane: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Every channel of a region as it is stored, and where the file has pixels."""
        key = self._layout.levels[level][0, 0].keyframe
        stack, depth = divmod(plane, key.imagedepth)
        pages = self._layout.levels[level][stack]
        separate, *_, together = key.shaped
        layers = -(-key.imagedepth // key.tiledepth)
        rows, columns = -(-key.imagelength // key.tilelength), -(-key.imagewidth // key.tilewidth)
        samples = np.zeros((height, width, len(pages) * separate, together), key.dtype)
        stored = np.zeros((height, width), bool)
        for (row, ys, tile_ys), (column, xs, tile_xs), (band, (page, sample)) in itertools.product(
            overlaps(top, height, key.tilelength, key.imagelength),
            overlaps(left, width, key.tilewidth, key.imagewidth),
            enumerate(itertools.product(range(len(pages)), range(separate))),
        ):
            index = ((sample * layers + depth // key.tiledepth) * rows + row) * columns + column
            if (tile := self._segment(level, stack, page, index)) is not None:
                samples[ys, xs, band] = tile[depth % key.tiledepth, tile_ys, tile_xs]
                stored[ys, xs] = True
        return samples.reshape(height, width, -1), stored

    def _decode(self, level: int, stack: int, channel: int, index: int) -> np.ndarray | None:
        page = self._layout.levels[level][stack, channel]
        try:
            if not page.databytecounts[index]:
                return None
            return page.keyframe.decode(stored_bytes(page, index), index, jpegtables=page.jpegtables)[0]
        except (ValueError, RuntimeError, IndexError) as error:
            raise damaged(self._path, error) from None

    def _busiest(self, plane: int) -> np.ndarray:
        """The stored tiles of the smallest level that compress worst, which hold cells, one above another."""
        key = self._layout.levels[-1][0, 0].keyframe
        rows, columns = -(-key.imagelength // key.tilelength), -(-key.imagewidth // key.tilewidth)
        lengths = np.array(key.databytecounts[: rows * columns])
        spread = np.random.default_rng(0).permutation(len(lengths))  # for a file with no compression
        chosen = spread[np.argsort(lengths[spread], kind="stable")[-SAMPLED_TILES:]]
        width, height = min(key.tilewidth, key.imagewidth, 512), min(key.tilelength, key.imagelength, 512)
        xs = np.minimum(chosen % columns * key.tilewidth, key.imagewidth - width)
        ys = np.minimum(chosen // columns * key.tilelength, key.imagelength - height)
        tiles = [self._samples(-1, x, y, width, height, plane)[0] for x, y in zip(xs, ys, strict=True)]
        return np.vstack(tiles)[..., self._layout.colours]

    def _refuse_unrelated_pages(self) -> None:
        def outline(plane: int) -> np.ndarray:
            grey = self._busiest(plane).min(axis=2).astype(np.float32)
            return cv2.resize(grey, None, fx=1 / 16, fy=1 / 16, interpolation=cv2.INTER_AREA).ravel()

        for one, following in itertools.pairwise(map(outline, range(self.planes))):
            if one.std() and following.std() and np.corrcoef(one, following)[0, 1] < SAME_SPECIMEN:
                raise BadSlideError(
                    f"{self._path} has {self.planes} pages that show different things, so they are not focal "
                    "planes of one slide. Save each as its own tiled TIFF."
                )


def stored_bytes(page: Page, index: int) -> bytes:
    """One tile as it is in the file. Several threads may ask at once."""
    file, length = page.parent.filehandle, page.databytecounts[index]
    with file.lock:
        file.seek(page.dataoffsets[index])
        content = file.read(min(length, 2 * MAX_STORED_TILE_BYTES))
    if len(content) < length:
        raise ValueError("the file ends too early")
    return content


def overlaps(start: int, length: int, side: int, limit: int) -> list[tuple[int, slice, slice]]:
    """Along one axis, each stored tile under a region: its number, and the shared part in either's pixels."""
    low, high = max(start, 0), min(start + length, limit)
    parts = ((n, max(low, n * side), min(high, (n + 1) * side)) for n in range(low // side, -(-high // side)))
    return [(n, slice(a - start, b - start), slice(a - n * side, b - n * side)) for n, a, b in parts if a < b]
