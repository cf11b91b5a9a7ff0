"""What each slide is called, and which one a table or an annotation file means."""

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath, PureWindowsPath

from tfcyto.data.images import SLIDE_SUFFIXES
from tfcyto.data.patient_ids import is_no_patient
from tfcyto.errors import UserError
from tfcyto.files import is_clutter
from tfcyto.ingest.tiling.readers.formats import TIFF_SUFFIXES
from tfcyto.ingest.tiling.readers.photograph import is_photograph
from tfcyto.ingest.tiling.readers.recognising import dicom_level, may_be_read
from tfcyto.iterables import grouped
from tfcyto.spelling import spelling_key
from tfcyto.wording import some_of

MOST_FOLDERS = 3  # in the name of a photograph
# What exports call any folder or slide, and a UID, which no person would use as a name.
_NO_NAME = re.compile(
    r"dicoms?|dcm|slides?|scans?|series|images?|data|wsi|exports?|anonym\w*|removed|(.*\D)?\d+(\.\d+){4,}",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class SlideName:
    name: str  # in the tile folder
    others: tuple[str, ...]  # what else a table or an annotation file may call it


def name_slides(slides: Sequence[Path]) -> dict[Path, SlideName]:
    """A slide is called after its file.

    A DICOM slide takes the best of its names that no other slide has, and a photograph as many of its folders
    as it needs to be told apart.
    """
    dicom = _dicom_names(slides)
    choices = {path: dicom[path][0] if path in dicom else _file_names(path) for path in slides}
    takers = Counter(name for each in choices.values() for name in set(map(spelling_key, each)))
    names = {}
    for path, each in choices.items():
        name = next((name for name in each if takers[spelling_key(name)] == 1), each[0])
        files = dicom[path][1] if path in dicom else [path.name, plain_stem(path)]
        with_folders = path_ends(path.absolute()) if is_photograph(path) else []
        names[path] = SlideName(name, (*each, *files, *with_folders))
    for paths in grouped(names, lambda path: spelling_key(names[path].name)).values():
        if len(paths) > 1:
            folder = " A DICOM slide is named after its folder." if dicom.keys() & set(paths) else ""
            raise UserError(
                f"{some_of(paths)} have the same name, and tiles are traced to their slide by its name. "
                f"Rename one.{folder}"
            )
    return names


class SlideFinder:
    """Gives a slide's own name for any name or path that means that slide only, and "" for any other text."""

    def __init__(self, slides: Sequence[Path]) -> None:
        names = name_slides(slides)
        self.paths = {each.name: path for path, each in names.items()}
        meanings = defaultdict(set)
        for each in names.values():
            for other in each.others:
                meanings[spelling_key(other)].add(each.name)
        self._names = {other: min(meant) for other, meant in meanings.items() if len(meant) == 1}
        self._names |= {spelling_key(name): name for name in self.paths}

    def __call__(self, text: str) -> str:
        # A container's id may hold a slash, and a path to a DICOM file may be told apart only by its folder.
        path = PureWindowsPath(text)
        folder = [path.parent.name] if path.suffix.lower() == ".dcm" else []
        for choice in [text, *folder, *path_ends(path)]:
            if name := self._names.get(spelling_key(choice)):
                # Cameras give the same names to the photographs of every slide, so the folder must agree.
                lacks_folder = choice == path.name and path.parent.name
                return "" if lacks_folder and is_photograph(self.paths[name]) else name
        return ""


def path_ends(path: PurePath) -> list[str]:
    """'a/b/c', 'b/c' and 'c'."""
    parts = path.parts[bool(path.anchor) :][-MOST_FOLDERS - 1 :]
    return ["/".join(parts[start:]) for start in range(len(parts))]


def plain_stem(path: Path) -> str:
    return spelling_key(path.stem).removesuffix(".ome")


def _file_names(path: Path) -> list[str]:
    # A slide saved with no ending may still have a dot in its name.
    stem = path.stem if re.fullmatch(r"\.[a-z]\w*", path.suffix, re.IGNORECASE) else path.name
    if is_photograph(path):
        return path_ends(path.absolute().with_name(stem))[::-1]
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
