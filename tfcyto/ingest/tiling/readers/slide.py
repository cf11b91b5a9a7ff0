"""An open slide. OpenSlide reads most, and tifffile the TIFFs that OpenSlide would read in part or not at all."""

import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import cv2
import numpy as np
import openslide
import tifffile
from PIL import Image

from tfcyto.ingest.tiling.readers import formats
from tfcyto.ingest.tiling.readers.jpeg_tiles import JpegTileReader
from tfcyto.ingest.tiling.readers.openslide_reader import OpenSlideReader
from tfcyto.ingest.tiling.readers.photograph import PhotographReader, is_photograph
from tfcyto.ingest.tiling.readers.tiff_layout import read_layout
from tfcyto.ingest.tiling.readers.tiff_reader import TiffReader, openslide_suffices, scale_properties
from tfcyto.parallel import uninterrupted

_PLAIN_TIFF_VENDORS = (None, "generic-tiff", "aperio")
_PLANE_COUNTS = ("hamamatsu.NoLayers", "zeiss.Information.Image.SizeZ")


class Slide:
    """Several threads may read from it at once."""

    def __init__(self, path: Path, files: ExitStack) -> None:
        self.path = path
        self._idle, self._readers, self._closed = threading.Condition(), 0, False
        self._reader = _reader_for(path, files)
        self._properties = self._reader.properties
        self.planes, self.downsamples = self._reader.planes, self._reader.downsamples
        self.size, self.pages = self._reader.level_sizes[0], self._reader.pages
        whole = {"x": 0, "y": 0, "width": self.size[0], "height": self.size[1]}
        # The scanned part: left, top, width and height in level-0 pixels.
        self.bounds = [int(self._properties.get(f"openslide.bounds-{key}", whole[key])) for key in whole]
        self._background = "#" + self._properties.get(openslide.PROPERTY_NAME_BACKGROUND_COLOR, "ffffff")

    def number(self, name: str) -> float | None:
        value = self._properties.get(f"openslide.{name}")
        return float(value) if value else None

    @property
    def fingerprint(self) -> str:
        return f"{self.path.stat().st_size}-{self._properties.get(openslide.PROPERTY_NAME_QUICKHASH1, '')}"

    def contains(self, points: np.ndarray) -> np.ndarray:
        """For each row of x and y in level-0 pixels, whether it is on the scanned part."""
        from_corner = points - self.bounds[:2]
        return ((from_corner >= 0) & (from_corner <= self.bounds[2:])).all(axis=1)

    def stored_planes(self) -> int:
        """How many focal planes the file holds. OpenSlide gives only one of a scanner's own format."""
        counts = [int(value) for name in _PLANE_COUNTS if (value := self._properties.get(name, "")).isdigit()]
        if self._properties.get(openslide.PROPERTY_NAME_VENDOR) in ("hamamatsu", "leica", "ventana"):
            # OpenSlide has read the file, so what tifffile makes of it is no reason to refuse it.
            with suppress(Exception), tifffile.TiffFile(self.path) as tiff:
                counts += [each.shape[each.axes.index("Z")] for each in tiff.series if "Z" in each.axes]
        return max([self.planes, *counts])

    def read(
        self, level: int, x: int, y: int, width: int, height: int, plane: int = 0, margin: int = 0
    ) -> np.ndarray:
        """RGBA, in which unscanned areas are transparent.

        The position is in level-0 pixels. The size, and a margin on every side of it, are in the level's own.
        """
        # A downsample is the mean of two axes, which drifts along a long slide, so each axis has its own.
        left, top = (
            round(start * here / base) - margin
            for start, here, base in zip((x, y), self._reader.level_sizes[level], self.size, strict=True)
        )
        with uninterrupted(), self._reading():
            return self._reader.read(level, left, top, width + 2 * margin, height + 2 * margin, plane)

    def flatten(self, rgba: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """RGB on the slide's background, and the darkest channel, in which unscanned areas are white."""
        red, green, blue, alpha = cv2.split(rgba)
        darkest = cv2.min(cv2.min(red, green), blue)
        if alpha.min() == 255:
            return cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB), darkest
        return self.on_background(rgba), 255 - cv2.multiply(255 - darkest, alpha, scale=1 / 255)

    def on_background(self, rgba: np.ndarray) -> np.ndarray:
        """RGB, with the slide's background colour where it was not scanned."""
        if cv2.extractChannel(rgba, 3).min() < 255:
            region = Image.fromarray(rgba)
            rgba = np.asarray(Image.alpha_composite(Image.new("RGBA", region.size, self._background), region))
        return cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB)

    def stop_reading(self) -> None:
        """Wait for the reads under way and allow no more. Closing a file under a reader crashes the process."""
        with self._idle:
            self._closed = True
            self._idle.wait_for(lambda: not self._readers)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        with self._idle:
            if self._closed:
                raise CancelledError(f"{self.path} is closed")
            self._readers += 1
        try:
            yield
        finally:
            with self._idle:
                self._readers -= 1
                self._idle.notify_all()


@contextmanager
def open_slide(path: Path) -> Iterator[Slide]:
    """Any failure of OpenSlide inside the block spoils the handle, so it ends the block."""
    files = ExitStack()
    try:
        # Ctrl-C inside a call to OpenSlide would come out as another error, or leave a handle to be freed twice.
        with uninterrupted():
            slide = Slide(path, files)
            files.callback(slide.stop_reading)
        yield slide
    except openslide.OpenSlideUnsupportedFormatError:
        raise formats.explain_unknown(path) from None
    except openslide.OpenSlideError as error:
        raise formats.explain_failure(path, error) from None
    finally:
        with uninterrupted():
            files.close()


def _reader_for(path: Path, files: ExitStack) -> OpenSlideReader | TiffReader | PhotographReader:
    # A .vsi is a TIFF too, but of a small overview.
    if path.is_dir() or path.suffix.lower() == ".vsi":
        raise formats.explain_unknown(path)
    if is_photograph(path):
        return PhotographReader(path, files)
    try:
        with path.open("rb") as file:
            is_tiff = file.read(4) in formats.TIFF_STARTS
    except OSError as error:
        raise formats.BadSlideError(f"{path} cannot be opened: {str(error.strerror).lower()}.") from None
    vendor = openslide.OpenSlide.detect_format(path)
    if not is_tiff or vendor not in _PLAIN_TIFF_VENDORS:
        return OpenSlideReader(path, files)
    try:
        tiff = files.enter_context(tifffile.TiffFile(path))
        tiff.filehandle.set_lock(True)
        layout = read_layout(tiff, path)
        own = None if vendor and openslide_suffices(layout) else TiffReader(path, layout)
    except formats.BadSlideError:
        raise
    except Exception as error:  # a broken header fails in tifffile with almost any error
        raise formats.damaged(path, error) from None
    reader = own or JpegTileReader(path, files, layout)
    reader.properties |= scale_properties(layout.mpp)
    return reader
