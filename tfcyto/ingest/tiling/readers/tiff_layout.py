"""What the pages of a tiled TIFF are: pyramid levels, focal planes or colour channels."""

import contextlib
import logging
import math
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import tifffile

from tfcyto.ingest.tiling.readers.formats import BadSlideError, damaged, not_read

Page = tifffile.TiffPage | tifffile.TiffFrame

MAX_PAGES = 1000  # of one level: its focal planes times its channels
MICRONS = {"µm": 1, "μm": 1, "um": 1, "nm": 1e-3, "mm": 1e3, "cm": 1e4, "m": 1e6, "Å": 1e-4, "in": 25_400}
_FLUORESCENCE = re.compile(r"dapi|hoechst|fitc|tritc|gfp|\bcy ?\d|alexa|opal|texas", re.IGNORECASE)
_NOT_THE_SPECIMEN = re.compile(r"label|macro|overview|thumbnail", re.IGNORECASE)

# What it logs about an odd file would reach the terminal. What matters is raised as an error.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


@dataclass(frozen=True)
class TiffLayout:
    levels: list[np.ndarray]  # the largest first; each holds its pages as focal planes × channels
    colours: list[int]  # which of a plane's samples are red, green and blue
    named_planes: bool  # whether the file itself says that its pages are focal planes
    mpp: tuple[float, float] | None  # from an OME or Aperio header

    @property
    def first(self) -> tifffile.TiffPage:
        return self.levels[0][0, 0].keyframe


def read_layout(tiff: tifffile.TiffFile, path: Path) -> TiffLayout:
    images = _ome_images(tiff, path)
    tiled = [each for each in tiff.series if each.keyframe.is_tiled]
    if not tiled:
        raise not_read(path, "is a TIFF that is stored in strips and not in tiles")
    main = max(tiled, key=lambda each: math.prod(page_size(each.keyframe)))
    image = None
    if main.kind == "ome" and len(images) >= len(tiff.series):
        image = images[tiff.series.index(main)]
        _refuse_several_areas(image, images, path)
    by_size = _pages_by_size([main] if main.kind == "ome" else tiled, main, path)
    pages = by_size[page_size(main.keyframe)]
    order, named_planes = _arrange(main, len(pages), path)
    whole_levels = (each for _, each in sorted(by_size.items(), reverse=True) if len(each) == len(pages))
    levels = [np.fromiter(each, object)[order] for each in whole_levels]
    channels = [] if image is None else image.findall("{*}Pixels/{*}Channel")
    colours = _colours(main.keyframe, order.shape[1] * main.keyframe.samplesperpixel, channels, path)
    return TiffLayout(levels, colours, named_planes, _mpp(image, tiff))


def page_size(page: tifffile.TiffPage) -> tuple[int, int]:
    return page.imagewidth, page.imagelength


def resolution_mpp(page: tifffile.TiffPage) -> tuple[float, float] | None:
    unit = {tifffile.RESUNIT.CENTIMETER: 1e4, tifffile.RESUNIT.INCH: 25_400}.get(page.resolutionunit)  # type: ignore[call-overload]
    across, down = page.resolution
    return (unit / across, unit / down) if unit and across and down and "XResolution" in page.tags else None


def _ome_images(tiff: tifffile.TiffFile, path: Path) -> list[ElementTree.Element]:
    try:
        root = ElementTree.fromstring(tiff.ome_metadata or "")
    except ElementTree.ParseError:
        return []
    if len({each.text for each in root.iterfind(".//{*}TiffData/{*}UUID")}) > 1:
        raise not_read(path, "is one part of an OME-TIFF that is spread over several files")
    for pixels in root.iterfind("{*}Image/{*}Pixels"):
        if math.prod(int(pixels.get(f"Size{axis}", 1)) for axis in "ZCT") > MAX_PAGES:
            raise not_read(path, f"has more than {MAX_PAGES:,} planes and channels", "Export fewer of them.")
    return root.findall("{*}Image")


def _refuse_several_areas(main: ElementTree.Element, images: list[ElementTree.Element], path: Path) -> None:
    """A second image at the same scale is more of the specimen. Labels and pyramid levels have other scales."""

    def size(image: ElementTree.Element) -> tuple[int, int]:
        (pixels,) = image.findall("{*}Pixels")
        return int(pixels.get("SizeX", 1)), int(pixels.get("SizeY", 1))

    def is_area(image: ElementTree.Element) -> bool:
        if image is main or _NOT_THE_SPECIMEN.search(image.get("Name", "")):
            return False
        same_scale = _ome_mpp(main) is not None and _ome_mpp(image) == _ome_mpp(main)
        return size(image) == size(main) or (same_scale and not _is_reduction(size(image), size(main)))

    if areas := sum(map(is_area, images)):
        raise _only_one_image(path, f"{areas + 1} separate scanned areas")


def _only_one_image(path: Path, what: str) -> BadSlideError:
    return BadSlideError(
        f"{path} holds {what}, and tfcyto reads one image from a file. Save each as its own OME-TIFF, "
        "for example in QuPath with File > Export images."
    )


def _is_reduction(size: tuple[int, int], whole: tuple[int, int]) -> bool:
    return size[0] < whole[0] and abs(size[0] / whole[0] - size[1] / whole[1]) <= 2 / min(whole)


def _pages_by_size(
    series: list[tifffile.TiffPageSeries], main: tifffile.TiffPageSeries, path: Path
) -> dict[tuple[int, int], list[Page]]:
    """The pages that show the main image, at full size or as a level of its pyramid."""
    whole, found = page_size(main.keyframe), defaultdict(list)
    for level in (level for each in series for level in each.levels):
        key, size = level.keyframe, page_size(level.keyframe)
        alike = key.dtype == main.dtype and key.samplesperpixel == main.keyframe.samplesperpixel
        in_pyramid = key.is_reduced or key.parent.is_svs or any(level is each for each in main.levels)
        if key.is_tiled and alike and (size == whole or (in_pyramid and _is_reduction(size, whole))):
            for page in level:
                if page is None:
                    raise damaged(path, "some of its planes are missing")
                found[size].append(page)
    return found


def _arrange(main: tifffile.TiffPageSeries, pages: int, path: Path) -> tuple[np.ndarray, bool]:
    """The pages' numbers as focal planes × channels, and whether the file says which are which."""
    if pages > MAX_PAGES:
        raise not_read(path, f"has more than {MAX_PAGES:,} planes and channels", "Export fewer of them.")
    axes: dict[str, int] = {}
    for axis, length in zip(main.axes, main.shape, strict=True):
        if length > 1 and math.prod(axes.values()) < pages:
            axes[axis] = length
    if "T" in axes:
        raise _only_one_image(path, "a series of images in time")
    # Red, green and blue are called samples where a header describes them as one channel.
    axes = {axis.replace("S", "C"): length for axis, length in axes.items()}
    if math.prod(axes.values()) == pages and set(axes) <= {"Z", "C"}:
        order = np.arange(pages).reshape(list(axes.values()))
        return (order.T if list(axes) == ["C", "Z"] else order).reshape(axes.get("Z", 1), -1), True
    if main.keyframe.samplesperpixel == 1 and pages % 3 == 0:
        raise BadSlideError(
            f"{path} has {pages} grey pages, and does not say whether they are colours or focal planes. "
            "Export it as an OME-TIFF, which records that."
        )
    return np.arange(pages)[:, None], False


def _colours(
    page: tifffile.TiffPage, samples: int, channels: list[ElementTree.Element], path: Path
) -> list[int]:
    names = [each.get("Name", "").casefold() for each in channels]
    brightfield = "Export it as a bright-field image in red, green and blue."
    if any(map(_FLUORESCENCE.search, names)):
        raise not_read(path, "is a fluorescence image", brightfield)
    is_grey = page.photometric == tifffile.PHOTOMETRIC.MINISBLACK
    if samples == page.samplesperpixel and (samples < 3 or not is_grey):
        return [0, 0, 0] if samples < 3 else [0, 1, 2]
    if len(channels) == samples:
        # OME packs a colour as red, green, blue and alpha in one signed number.
        tints = [int(each.get("Color", -1)) >> 8 & 0xFFFFFF for each in channels]
        initials = [name[:1] if name in ("red", "green", "blue") else name for name in names]
        with contextlib.suppress(ValueError):
            return [initials.index(each) for each in "rgb"]
        with contextlib.suppress(ValueError):
            return [tints.index(each) for each in (0xFF0000, 0xFF00, 0xFF)]
    if samples != 3:
        raise not_read(path, f"is an image of {samples} channels", brightfield)
    return [0, 1, 2]


def _mpp(image: ElementTree.Element | None, tiff: tifffile.TiffFile) -> tuple[float, float] | None:
    if aperio := re.search(r"\|MPP = (\d*\.?\d+)", tiff.pages.first.description):
        return float(aperio[1]), float(aperio[1])
    return None if image is None else _ome_mpp(image)


def _ome_mpp(image: ElementTree.Element) -> tuple[float, float] | None:
    sizes = [
        float(size.replace(",", ".")) * MICRONS[unit]
        for pixels in image.iterfind("{*}Pixels")
        for axis in "XY"
        if (size := pixels.get(f"PhysicalSize{axis}"))
        and (unit := pixels.get(f"PhysicalSize{axis}Unit", "µm")) in MICRONS
    ]
    return (sizes[0], sizes[-1]) if sizes else None
