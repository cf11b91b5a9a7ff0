"""Finding whole slides, and reading their pixels through OpenSlide."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
import openslide
from PIL import Image

from tfcyto.data.images import MAX_PIXELS, SLIDE_SUFFIXES, list_files
from tfcyto.errors import UserError, some_of
from tfcyto.tables import fold

TIFF_SUFFIXES = frozenset({".tif", ".tiff"})
PLAUSIBLE_MPP = (0.05, 20.0)


class DamagedSlideError(UserError):
    """One slide cannot be read. The others go on."""


class Slide:
    """An open slide. Several threads may read from it at once."""

    def __init__(self, path: Path, handle: openslide.OpenSlide) -> None:
        self.path, self.name, self._handle = path, path.stem, handle
        self.properties = handle.properties
        self.downsamples = handle.level_downsamples
        self.size = handle.dimensions
        whole = {"x": 0, "y": 0, "width": self.size[0], "height": self.size[1]}
        # The scanned part: left, top, width and height in level-0 pixels.
        self.bounds = [int(self.properties.get(f"openslide.bounds-{key}", whole[key])) for key in whole]
        self._background = "#" + self.properties.get(openslide.PROPERTY_NAME_BACKGROUND_COLOR, "ffffff")
        self._level_sizes = handle.level_dimensions

    def number(self, name: str) -> float | None:
        value = self.properties.get(f"openslide.{name}")
        return float(value) if value else None

    @property
    def fingerprint(self) -> str:
        return f"{self.path.stat().st_size}-{self.properties.get(openslide.PROPERTY_NAME_QUICKHASH1, '')}"

    def read(self, level: int, x: int, y: int, width: int, height: int) -> tuple[np.ndarray, np.ndarray]:
        """RGB on the slide's background, and the darkest channel, in which unscanned areas are white.

        The position is in level-0 pixels and the size in the level's own.
        """
        # OpenSlide's downsample is the mean of two axes, which drifts along a long slide, and it blurs a
        # read that starts between pixels. So the start is found for each axis, on a whole pixel.
        left, top = (
            round(round(start * here / base) * self.downsamples[level])
            for start, here, base in zip((x, y), self._level_sizes[level], self.size, strict=True)
        )
        region = self._handle.read_region((left, top), level, (width, height))
        red, green, blue, alpha = cv2.split(np.asarray(region))
        darkest = cv2.min(cv2.min(red, green), blue)
        if alpha.min() == 255:
            return cv2.merge([red, green, blue]), darkest
        flat = Image.alpha_composite(Image.new("RGBA", region.size, self._background), region)
        return np.asarray(flat.convert("RGB")), 255 - cv2.multiply(255 - darkest, alpha, scale=1 / 255)


@contextmanager
def open_slide(path: Path) -> Iterator[Slide]:
    """Any failure of OpenSlide inside the block spoils the handle, so it ends the block."""
    try:
        with openslide.OpenSlide(path) as handle:
            yield Slide(path, handle)
    except openslide.OpenSlideUnsupportedFormatError:
        raise DamagedSlideError(
            f"{path} is damaged, or not a slide that OpenSlide reads (a TIFF must be tiled). "
            "Copy or export it from the scanner again."
        ) from None
    except openslide.OpenSlideError as error:
        raise DamagedSlideError(f"{path} is damaged ({error}). Copy it from the scanner again.") from None


def is_slide(path: Path) -> bool:
    """Whether a file is a whole slide rather than one image."""
    suffix = path.suffix.lower()
    if suffix in SLIDE_SUFFIXES:
        return True
    if suffix not in {*TIFF_SUFFIXES, ".dcm"} or not openslide.OpenSlide.detect_format(path):
        return False
    try:
        with open_slide(path) as slide:
            return len(slide.downsamples) > 1 or slide.size[0] * slide.size[1] > MAX_PIXELS
    except DamagedSlideError:
        return suffix in TIFF_SUFFIXES


def holds_slides(source: Path) -> bool:
    """Whether a file is a slide, or a folder with no manifest has one in it."""
    if source.is_dir():
        return not (source / "manifest.csv").exists() and any(map(is_slide, list_files(source)))
    return is_slide(source)


def find_slides(sources: Sequence[Path]) -> list[Path]:
    """The named files, and the slides under the named folders. A slide's name is its file's."""
    found: list[Path] = []
    for source in sources:
        if not source.exists():
            raise UserError(f"{source}: there is no such file or folder.")
        inside = slides_in(source) if source.is_dir() else [source]
        if not inside:
            suffixes = some_of(sorted(SLIDE_SUFFIXES | TIFF_SUFFIXES), 20)
            raise UserError(f"{source} holds no slide. Expected DICOM slides, or files ending in {suffixes}.")
        found += inside
    by_name = defaultdict(list)
    for path in {path.resolve(): path for path in found}.values():
        by_name[fold(path.stem)].append(path)
    for paths in by_name.values():
        if len(paths) > 1:
            raise UserError(
                f"{some_of(paths)} have the same name, and tiles are traced to their slide by its name. "
                "Rename one."
            )
    return [paths[0] for paths in by_name.values()]


def slides_in(folder: Path) -> list[Path]:
    files = list_files(folder)
    slides = [path for path in files if path.suffix.lower() in SLIDE_SUFFIXES | TIFF_SUFFIXES]
    # A DICOM slide is a file for each level, and any of them opens the whole.
    series: dict[str, Path] = {}
    for path in files:
        if path.suffix.lower() == ".dcm" and openslide.OpenSlide.detect_format(path):
            import pydicom  # slow to import, and seldom needed here

            header = pydicom.dcmread(path, specific_tags=["SeriesInstanceUID"], stop_before_pixels=True)
            series.setdefault(str(header.get("SeriesInstanceUID")), path)
    return sorted([*slides, *series.values()])
