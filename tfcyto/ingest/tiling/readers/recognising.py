"""Whether a file is a whole slide, from its name and its header, and which files make one DICOM slide."""

import functools
import warnings
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import openslide
import tifffile

from tfcyto.data.images import IMAGE_SUFFIXES, MAX_PIXELS, SLIDE_SUFFIXES
from tfcyto.ingest.tiling.readers import formats
from tfcyto.ingest.tiling.readers.formats import TIFF_SUFFIXES, file_start, is_dicom
from tfcyto.ingest.tiling.readers.tiff_layout import page_size, resolution_mpp
from tfcyto.ingest.tiling.scale import is_plausible
from tfcyto.iterables import grouped
from tfcyto.parallel import uninterrupted

WHOLE_SLIDE_CLASS = "1.2.840.10008.5.1.4.1.1.77.1.6"
_TAGS = ["SOPInstanceUID", "SeriesInstanceUID", "ContainerIdentifier", "TotalPixelMatrixColumns"]


@dataclass(frozen=True)
class DicomLevel:
    """A DICOM slide has a file for each level, of which any opens the whole."""

    instance: str
    series: str
    container: str  # the glass slide's own id
    width: int


def is_slide(path: Path) -> bool:
    """Whether a file is a whole slide rather than one image, whether or not it can be read."""
    is_dicom_slide = is_dicom(path) and WHOLE_SLIDE_CLASS.encode() in file_start(path)
    is_unread_kind = path.suffix.lower() in formats.UNREAD_FORMATS
    return is_readable_kind(path) or is_unread_kind or is_dicom_slide or is_huge_tiff(path)


def may_be_read(path: Path) -> bool:
    return path.suffix.lower() in TIFF_SUFFIXES | IMAGE_SUFFIXES or is_readable_kind(path)


def is_readable_kind(path: Path) -> bool:
    """Whether a file is a slide in a format that is read. It may still be damaged."""
    suffix = path.suffix.lower()
    if suffix in SLIDE_SUFFIXES:
        return True
    if suffix in formats.PICTURE_SUFFIXES | formats.DOCUMENT_SUFFIXES | {".vsi"}:
        return False
    if not (start := file_start(path)):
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


def dicom_level(path: Path) -> DicomLevel | None:
    """None for a file that is not part of a DICOM slide."""
    return _read_level(path.absolute(), path.stat().st_mtime_ns) if is_dicom(path) else None


def one_file_a_slide(paths: Iterable[Path]) -> tuple[list[Path], list[Path]]:
    """The first file of each slide, and files that repeat one of those slides in another folder."""
    levels = {path: level for path in paths if (level := dicom_level(path))}
    slides, repeats = [], []
    for series in grouped(levels, lambda path: (levels[path].series, levels[path].container)).values():
        folders = grouped(series, lambda path: path.absolute().parent.resolve()).values()
        finest = [max((levels[path] for path in files), key=lambda level: level.width) for files in folders]
        # Images of one size that are not the same image are different slides, whatever their ids say.
        wanted = {level for level in finest if level.width == max(each.width for each in finest)}
        for files, level in zip(folders, finest, strict=True):
            if level in wanted:
                slides.append(files[0])
                wanted.remove(level)
            else:
                repeats += files
    return slides, repeats


@functools.lru_cache(65_536)
def _read_level(path: Path, _modified: int) -> DicomLevel | None:
    import pydicom  # slow to import, and seldom needed here

    try:
        with warnings.catch_warnings(action="ignore"):
            if pydicom.filereader.read_file_meta_info(path).MediaStorageSOPClassUID != WHOLE_SLIDE_CLASS:
                return None
            header = pydicom.dcmread(path, specific_tags=[*_TAGS], stop_before_pixels=True)
            instance, series, container, width = (str(header.get(tag) or "") for tag in _TAGS)
            return DicomLevel(instance, series, container.strip(), int(width)) if width else None
    except Exception:  # a broken header fails in pydicom with almost any error; opening the slide reports it
        return None
