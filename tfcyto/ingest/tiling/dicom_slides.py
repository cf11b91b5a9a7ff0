"""DICOM slides: a file for each level, of which any opens the whole. They are grouped and named here."""

import functools
import re
import warnings
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from tfcyto.data.images import SLIDE_SUFFIXES
from tfcyto.data.patient_ids import is_no_patient
from tfcyto.files import is_clutter
from tfcyto.ingest.tiling.slide_formats import TIFF_SUFFIXES

WHOLE_SLIDE_CLASS = "1.2.840.10008.5.1.4.1.1.77.1.6"
_TAGS = ["SOPInstanceUID", "SeriesInstanceUID", "ContainerIdentifier", "TotalPixelMatrixColumns"]
# What exports call any folder or slide, and a UID, which no person would use as a name.
_NO_NAME = re.compile(
    r"dicoms?|dcm|slides?|scans?|series|images?|data|wsi|exports?|anonym\w*|removed|(.*\D)?\d+(\.\d+){4,}",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Level:
    instance: str
    series: str
    container: str  # the glass slide's own id
    width: int


def dicom_level(path: Path) -> Level | None:
    """None for a file that is not part of a DICOM slide."""
    try:
        with path.open("rb") as file:
            is_dicom = file.read(132)[128:] == b"DICM"
        return _read_level(path.absolute(), path.stat().st_mtime_ns) if is_dicom else None
    except OSError:
        return None


def one_file_a_slide(paths: Iterable[Path]) -> tuple[list[Path], list[Path]]:
    """The first file of each slide, and files that repeat one of those slides in another folder."""
    series: dict[tuple[str, str], dict[Path, dict[Path, Level]]] = defaultdict(lambda: defaultdict(dict))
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


def dicom_names(paths: Iterable[Path]) -> dict[Path, tuple[list[str], list[str]]]:
    """For those that are DICOM slides: the names that each could go by, best first, and its files' names.

    A folder of its own comes first, as people rename that to a code, and the header keeps the hospital's id.
    """
    names, contents = {}, functools.cache(_series_in)
    for path in paths:
        if not (level := dicom_level(path)):
            continue
        folder = path.absolute().parent
        files = contents(folder)
        own_folders = [folder.name] if len(files) == 1 else []
        above = [folder.parent.name] if own_folders and _NO_NAME.fullmatch(folder.name) else []
        if above and sum(each.is_dir() for each in folder.parent.iterdir()) > 1:
            above = []
        choices = [*own_folders, level.container, *above]
        good = [name for name in choices if not is_no_patient(name) and not _NO_NAME.fullmatch(name)]
        stems = [name for file in files[level.series] for name in (file.name, file.stem)]
        names[path] = [*good, path.stem if path.suffix[1:].isalpha() else path.name, *own_folders], stems
    return names


def _series_in(folder: Path) -> dict[str, list[Path]]:
    """A folder's DICOM slides by series. Folders and other slides inside it count as one more."""
    found = defaultdict(list)
    for path in sorted(folder.iterdir()):
        if level := dicom_level(path):
            found[level.series].append(path)
        elif (path.is_dir() or path.suffix.lower() in SLIDE_SUFFIXES | TIFF_SUFFIXES) and not is_clutter(
            path.name
        ):
            found["other"].append(path)
    return found


@functools.lru_cache(65_536)
def _read_level(path: Path, _modified: int) -> Level | None:
    import pydicom  # slow to import, and seldom needed here

    try:
        with warnings.catch_warnings(action="ignore"):
            if pydicom.filereader.read_file_meta_info(path).MediaStorageSOPClassUID != WHOLE_SLIDE_CLASS:
                return None
            header = pydicom.dcmread(path, specific_tags=[*_TAGS], stop_before_pixels=True)
            instance, series, container, width = (header.get(tag) or "" for tag in _TAGS)
            return Level(str(instance), str(series), str(container).strip(), int(width)) if width else None
    except Exception:  # a broken header fails in pydicom with almost any error; opening the slide reports it
        return None
