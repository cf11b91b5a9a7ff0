"""Whether a file is a whole slide, from its name and its header."""

from contextlib import suppress
from pathlib import Path

import openslide
import tifffile

from tfcyto.data.images import MAX_PIXELS, SLIDE_SUFFIXES
from tfcyto.ingest.tiling.readers import formats
from tfcyto.ingest.tiling.readers.dicom_slides import WHOLE_SLIDE_CLASS, dicom_level
from tfcyto.ingest.tiling.readers.formats import TIFF_SUFFIXES, file_start, is_dicom
from tfcyto.ingest.tiling.readers.tiff_layout import page_size, resolution_mpp
from tfcyto.ingest.tiling.scale import is_plausible
from tfcyto.parallel import uninterrupted


def is_slide(path: Path) -> bool:
    """Whether a file is a whole slide rather than one image, whether or not it can be read."""
    is_dicom_slide = is_dicom(path) and WHOLE_SLIDE_CLASS.encode() in file_start(path)
    return (
        is_readable_kind(path)
        or path.suffix.lower() in formats.UNREAD_FORMATS
        or is_dicom_slide
        or is_huge_tiff(path)
    )


def may_be_read(path: Path) -> bool:
    return path.suffix.lower() in TIFF_SUFFIXES or is_readable_kind(path)


def is_readable_kind(path: Path) -> bool:
    """Whether a file is a slide in a format that is read. It may still be damaged."""
    suffix = path.suffix.lower()
    if suffix in SLIDE_SUFFIXES:
        return True
    if suffix in formats.PICTURE_SUFFIXES | formats.DOCUMENT_SUFFIXES | {".vsi"} or not (
        start := file_start(path)
    ):
        return False
    if is_dicom(path):
        return dicom_level(path) is not None
    if start[:4] in formats.TIFF_STARTS and suffix in TIFF_SUFFIXES:
        return _is_tiled_slide(path)
    with uninterrupted():
        return bool(openslide.OpenSlide.detect_format(path))


def is_huge_tiff(path: Path) -> bool:
    if path.suffix.lower() in TIFF_SUFFIXES:
        with suppress(Exception), tifffile.TiffFile(path) as tiff:
            width, height = page_size(tiff.pages.first)
            return width * height > MAX_PIXELS
    return False


def _is_tiled_slide(path: Path) -> bool:
    """Some programs store even one cell's picture in tiles, so a small image must show more of a slide."""
    with suppress(Exception), tifffile.TiffFile(path) as tiff:
        tiled = [page for each in tiff.pages[:4] if (page := each.aspage()).is_tiled]
        side = max((max(page_size(page)) for page in tiled), default=0)
        if side <= 256:
            return False
        scale = resolution_mpp(tiled[0]) or (None, None)
        return side > 512 or len(tiled) > 1 or tiff.is_ome or is_plausible(scale[0])
    return False
