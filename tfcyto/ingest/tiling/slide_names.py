"""What each slide is called: in the tile folder, in a table of slides, and by its annotation file."""

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from tfcyto.data.images import SLIDE_SUFFIXES
from tfcyto.data.patient_ids import is_no_patient
from tfcyto.errors import UserError
from tfcyto.files import is_clutter
from tfcyto.ingest.tiling.readers.dicom_slides import dicom_level
from tfcyto.ingest.tiling.readers.formats import TIFF_SUFFIXES
from tfcyto.ingest.tiling.readers.recognising import may_be_read
from tfcyto.spelling import spelling_key
from tfcyto.wording import some_of

# What exports call any folder or slide, and a UID, which no person would use as a name.
_NO_NAME = re.compile(
    r"dicoms?|dcm|slides?|scans?|series|images?|data|wsi|exports?|anonym\w*|removed|(.*\D)?\d+(\.\d+){4,}",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class SlideName:
    name: str
    others: tuple[str, ...]  # what else a table or an annotation file may call it


def name_slides(slides: Sequence[Path]) -> dict[Path, SlideName]:
    """A slide is called after its file. A DICOM slide takes the best of its names that no other slide has."""
    dicom = _dicom_names(slides)
    choices = {path: dicom[path][0] if path in dicom else _file_names(path) for path in slides}
    takers = Counter(name for each in choices.values() for name in set(map(spelling_key, each)))
    names, by_name = {}, defaultdict(list)
    for path, each in choices.items():
        name = next((name for name in each if takers[spelling_key(name)] == 1), each[0])
        files = dicom[path][1] if path in dicom else [path.name, plain_stem(path)]
        names[path] = SlideName(name, (*each, *files))
        by_name[spelling_key(name)].append(path)
    for paths in by_name.values():
        if len(paths) > 1:
            folder = " A DICOM slide is called after its folder." if dicom.keys() & set(paths) else ""
            raise UserError(
                f"{some_of(paths)} have the same name, and tiles are traced to their slide by its name. "
                f"Rename one.{folder}"
            )
    return names


def slides_by_any_name(slides: Sequence[Path]) -> dict[str, str]:
    """From each folded name that means one slide only, to that slide's own name."""
    meanings = defaultdict(set)
    names = name_slides(slides).values()
    for each in names:
        for other in each.others:
            meanings[spelling_key(other)].add(each.name)
    sure = {other: min(meant) for other, meant in meanings.items() if len(meant) == 1}
    return sure | {spelling_key(each.name): each.name for each in names}


def plain_stem(path: Path) -> str:
    return spelling_key(path.stem).removesuffix(".ome")


def _file_names(path: Path) -> list[str]:
    # A slide saved with no ending may still have a dot in its name.
    stem = path.stem if re.fullmatch(r"\.[a-z]\w*", path.suffix, re.IGNORECASE) else path.name
    # The name of a file that is only going to be reported must not stop the run.
    return [stem] if may_be_read(path) else [stem, path.name, str(path)]


def _dicom_names(paths: Iterable[Path]) -> dict[Path, tuple[list[str], list[str]]]:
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
        may_be_slide = path.is_dir() or path.suffix.lower() in SLIDE_SUFFIXES | TIFF_SUFFIXES
        if level := dicom_level(path):
            found[level.series].append(path)
        elif may_be_slide and not is_clutter(path.name):
            found["other"].append(path)
    return found
