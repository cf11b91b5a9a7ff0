"""DICOM slides: a file for each level, of which any opens the whole. They are grouped here."""

import functools
import warnings
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from tfcyto.ingest.tiling.readers.formats import is_dicom

WHOLE_SLIDE_CLASS = "1.2.840.10008.5.1.4.1.1.77.1.6"
_TAGS = ["SOPInstanceUID", "SeriesInstanceUID", "ContainerIdentifier", "TotalPixelMatrixColumns"]


@dataclass(frozen=True)
class DicomLevel:
    instance: str
    series: str
    container: str  # the glass slide's own id
    width: int


def dicom_level(path: Path) -> DicomLevel | None:
    """None for a file that is not part of a DICOM slide."""
    return _read_level(path.absolute(), path.stat().st_mtime_ns) if is_dicom(path) else None


def one_file_a_slide(paths: Iterable[Path]) -> tuple[list[Path], list[Path]]:
    """The first file of each slide, and files that repeat one of those slides in another folder."""
    series: dict[tuple[str, str], dict[Path, dict[Path, DicomLevel]]] = defaultdict(lambda: defaultdict(dict))
    for path in paths:
        if level := dicom_level(path):
            series[level.series, level.container][path.absolute().parent.resolve()][path] = level
    slides: list[Path] = []
    repeats: list[Path] = []
    for folders in series.values():
        finest = [max(files.values(), key=lambda level: level.width) for files in folders.values()]
        # Images of one size that are not the same image are different slides, whatever their ids say.
        wanted = {level for level in finest if level.width == max(each.width for each in finest)}
        for files, level in zip(folders.values(), finest, strict=True):
            if level in wanted:
                slides.append(next(iter(files)))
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
            instance, series, container, width = (header.get(tag) or "" for tag in _TAGS)
            return (
                DicomLevel(str(instance), str(series), str(container).strip(), int(width)) if width else None
            )
    except Exception:  # a broken header fails in pydicom with almost any error; opening the slide reports it
        return None
