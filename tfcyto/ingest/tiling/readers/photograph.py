"""A photograph from a microscope's camera, read as a slide that has one level."""

import functools
import hashlib
from contextlib import ExitStack, suppress
from pathlib import Path

import cv2
import numpy as np
import openslide
import tifffile

from tfcyto.data.images import (
    IMAGE_SUFFIXES,
    MAX_PIXELS,
    USE_TILE,
    BadImageError,
    decode,
    read_bytes,
    to_8_bit,
)
from tfcyto.ingest.tiling.readers.formats import CONVERT, TIFF_SUFFIXES, BadSlideError
from tfcyto.ingest.tiling.readers.tiff_layout import page_size
from tfcyto.ingest.tiling.readers.tiff_reader import white_level

SMALL_SIDE = 512  # pixels of the copy in which the glass and the vignette are looked for
VIGNETTE_LEVEL = 0.25  # of the glass's brightness
RIM_LEVEL, RIM_WIDTH = 0.85, 0.04  # the vignette fades out: to this brightness, within this share of the side


def is_photograph(path: Path) -> bool:
    """Whether a file is one ordinary picture. A TIFF that is stored in tiles is a slide."""
    suffix = path.suffix.lower()
    if suffix not in IMAGE_SUFFIXES:
        return False
    if suffix not in TIFF_SUFFIXES:
        return True
    return path.is_file() and _is_plain_tiff(path.absolute(), path.stat().st_mtime_ns)


class PhotographReader:
    """Its public members are those of `OpenSlideReader`.

    It states no scale, because the resolution in such a file, often 72 dots an inch, is meant for printing.
    """

    planes = pages = 1

    def __init__(self, path: Path, files: ExitStack) -> None:
        try:
            content = read_bytes(path)
            self._pixels = decode(content).pixels
        except BadImageError as error:
            why = str(error).replace(USE_TILE, CONVERT)
            raise BadSlideError(f"{path} cannot be read as a photograph: {why.rstrip('.')}.") from None
        height, width = self._pixels.shape[:2]
        self.level_sizes, self.downsamples = [(width, height)], [1.0]
        self.properties = {openslide.PROPERTY_NAME_QUICKHASH1: hashlib.sha256(content).hexdigest()}
        files.callback(self._release)

    def read(self, level: int, left: int, top: int, width: int, height: int, plane: int) -> np.ndarray:
        """Beyond the edge there is the colour of the glass, so that the edge does not look like a cell's."""
        rgba, glass = self._prepared
        inside = rgba[max(top, 0) : max(top + height, 0), max(left, 0) : max(left + width, 0)]
        if inside.shape[:2] == (height, width):
            return inside
        region = np.tile(glass, (height, width, 1))
        region[max(-top, 0) :, max(-left, 0) :][: inside.shape[0], : inside.shape[1]] = inside
        return region

    def _release(self) -> None:
        """Callers keep the closed passes of a slide's many photographs."""
        del self._pixels
        vars(self).pop("_prepared", None)

    @functools.cached_property
    def _prepared(self) -> tuple[np.ndarray, np.ndarray]:
        """The picture without its vignette, and the colour of its glass. Both are RGBA."""
        pixels = self._pixels
        if pixels.dtype != np.uint8:
            pixels = to_8_bit(pixels, (0, white_level(pixels[::4, ::4])))
        rgba = cv2.cvtColor(pixels, cv2.COLOR_RGB2RGBA)
        step = -(-max(rgba.shape) // SMALL_SIDE)
        small = cv2.blur(rgba[::step, ::step], (3, 3))
        darkest = cv2.min(cv2.min(small[..., 0], small[..., 1]), small[..., 2])
        glass = np.median(small[darkest >= np.quantile(darkest, 0.8)], axis=0).astype(np.uint8)
        if (vignette := _vignette(small, glass)) is not None:
            rgba[cv2.resize(vignette, rgba.shape[1::-1], interpolation=cv2.INTER_NEAREST) > 0] = glass
        return rgba, glass


def _vignette(small: np.ndarray, glass: np.ndarray) -> np.ndarray | None:
    """The black around an eyepiece's round field, with its soft rim. It fills two corners or more."""
    white = int(glass[:3].max())
    if np.sum(small[[0, 0, -1, -1], [0, -1, 0, -1], :3].max(axis=1) < VIGNETTE_LEVEL * white) < 2:
        return None
    brightest = small[..., :3].max(axis=2)
    _, areas = cv2.connectedComponents((brightest < VIGNETTE_LEVEL * white).astype(np.uint8))
    corners = areas[[0, 0, -1, -1], [0, -1, 0, -1]]
    is_field = ~np.isin(areas, corners[corners > 0])
    distance = cv2.distanceTransform(is_field.astype(np.uint8), cv2.DIST_L2, 3)
    rim = (distance <= RIM_WIDTH * min(areas.shape)) & (brightest < RIM_LEVEL * white)
    return cv2.dilate(rim.astype(np.uint8), np.ones((3, 3), np.uint8))


@functools.lru_cache(65_536)
def _is_plain_tiff(path: Path, _modified: int) -> bool:
    with suppress(Exception), tifffile.TiffFile(path) as tiff:
        pages = [each.aspage() for each in tiff.pages[:4]]
        is_small = all(np.prod(page_size(page)) <= MAX_PIXELS for page in pages)
        return bool(pages) and is_small and not tiff.is_ndpi and not any(page.is_tiled for page in pages)
    return False
