"""Finding whole slides among files, and what each is called. Every file that is skipped is reported."""

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from tfcyto.data.images import IMAGE_SUFFIXES, SLIDE_SUFFIXES, list_files
from tfcyto.data.patient_ids import is_no_patient
from tfcyto.errors import UserError
from tfcyto.files import is_clutter, require_exists
from tfcyto.ingest.tiling.readers.formats import (
    DOCUMENT_SUFFIXES,
    PICTURE_SUFFIXES,
    TIFF_SUFFIXES,
    explain_unknown,
    is_dicom,
)
from tfcyto.ingest.tiling.readers.recognising import (
    dicom_level,
    is_huge_tiff,
    is_readable_kind,
    is_slide,
    may_be_read,
    one_file_a_slide,
)
from tfcyto.iterables import grouped
from tfcyto.progress import note, warn
from tfcyto.spelling import spelling_key
from tfcyto.wording import count, some_of

SLIDE_BYTES = 10 * 1024**2  # a file of an unknown kind and this size may well be a slide
MOST_LISTED = 20
_VMS_PARTS = (".jpg", ".opt", ".ngr")
# What exports call any folder or slide, and a UID, which no person would use as a name.
_NO_NAME = re.compile(
    r"dicoms?|dcm|slides?|scans?|series|images?|data|wsi|exports?|anonym\w*|removed|(.*\D)?\d+(\.\d+){4,}",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class SlideName:
    name: str  # in the tile folder
    others: tuple[str, ...]  # what else a table or an annotation file may call it


def holds_slides(source: Path) -> bool:
    """Whether a file is a slide, or a folder with no manifest is one of slides."""
    if not source.is_dir():
        return is_slide(source)
    if (source / "manifest.csv").exists():
        return False
    files = _files_in(source)
    # Images are often kept beside the scanner's file that they were exported from.
    has_images = any(path.suffix.lower() in IMAGE_SUFFIXES and not is_huge_tiff(path) for path in files)
    return any(map(is_readable_kind if has_images else is_slide, files))


def find_slides(sources: Sequence[Path]) -> list[Path]:
    """A file for each slide that is named or lies under a named folder, even if its format is not read."""
    found: dict[Path, Path] = {}
    others: list[Path] = []
    for source in sources:
        require_exists(source)
        slides, rest = _sort_out(source) if source.is_dir() else ([source], [])
        if not slides:
            raise UserError(f"{source} holds no slide. {_what_instead(rest)}")
        found |= {path.resolve(): path for path in slides}
        others += rest
    firsts, repeats = one_file_a_slide(found.values())
    kept = set(firsts)
    slides = [path for path in found.values() if path in kept or not dicom_level(path)]
    # A converted copy often lies beside the scanner's own file.
    stems = {path: (path.parent, _plain_stem(path)) for path in slides}
    readable = set(filter(is_readable_kind, slides))
    taken = {stems[path] for path in readable}
    originals = [path for path in slides if path not in readable and stems[path] in taken]
    slides = [path for path in slides if path not in originals]
    name_slides(slides)
    others = [path for path in others if path.resolve() not in found]
    documents = [path for path in others if path.suffix.lower() in DOCUMENT_SUFFIXES]
    for tell, files, reason in (
        (note, documents, "tables, annotations or documents"),
        (warn, [path for path in others if path.suffix.lower() not in DOCUMENT_SUFFIXES], "not slides"),
        (warn, originals, "their format is not read, but a slide with the same name is"),
        (warn, repeats, "parts or copies of a DICOM slide that is read from another folder"),
    ):
        if files:
            tell(f"Skipped {count(len(files), 'file')} ({reason}): {some_of(files, MOST_LISTED)}.")
    return slides


def _files_in(folder: Path) -> list[Path]:
    """Less the files that are part of a slide beside them. A Zarr folder counts as one file."""
    files = list_files(folder)
    parts = {path.with_suffix("") for path in files if path.suffix.lower() == ".mrxs"}
    parts |= {path.with_name(f"_{path.stem}_") for path in files if path.suffix.lower() == ".vsi"}
    parts |= {path.with_name(f"{path.stem}_files") for path in files if path.suffix.lower() == ".dzi"}
    indexes = tuple(str(path.with_suffix("")) for path in files if path.suffix.lower() in (".vms", ".vmu"))
    files = [
        path for path in files if path.suffix.lower() not in _VMS_PARTS or not str(path).startswith(indexes)
    ]
    folders = {path.parent for path in files}
    inside = {each for each in folders if parts.intersection([each, *each.parents])}
    stores = {each: up for each in folders for up in [each, *each.parents] if up.suffix.lower() == ".zarr"}
    return list(dict.fromkeys(stores.get(path.parent, path) for path in files if path.parent not in inside))


def _sort_out(folder: Path) -> tuple[list[Path], list[Path]]:
    """What is or may be a slide, and everything else."""
    slides: list[Path] = []
    others: list[Path] = []
    for path in _files_in(folder):
        suffix = path.suffix.lower()
        unknown = suffix not in PICTURE_SUFFIXES | DOCUMENT_SUFFIXES and not is_dicom(path)
        # A link to a missing file has no size, and must be reported like a slide that will not open.
        large = unknown and (not path.exists() or path.stat().st_size >= SLIDE_BYTES)
        (slides if suffix in TIFF_SUFFIXES or large or is_slide(path) else others).append(path)
    return slides, others


def _what_instead(files: list[Path]) -> str:
    if pictures := [path for path in files if path.suffix.lower() in PICTURE_SUFFIXES]:
        return str(explain_unknown(pictures[0]))
    if any(map(is_dicom, files)):
        return "Its DICOM files are not microscope slides. For CT scans, use `tfcyto slices`."
    held = f" It holds {some_of(path.name for path in files)}." if files else ""
    endings = some_of(sorted(SLIDE_SUFFIXES), 20)
    return f"Expected DICOM slides, tiled TIFFs, or files ending in {endings}.{held}"


def name_slides(slides: Sequence[Path]) -> dict[Path, SlideName]:
    """A slide is called after its file. A DICOM slide takes the best of its names that no other slide has."""
    dicom = _dicom_names(slides)
    choices = {path: dicom[path][0] if path in dicom else _file_names(path) for path in slides}
    takers = Counter(name for each in choices.values() for name in set(map(spelling_key, each)))
    names = {}
    for path, each in choices.items():
        name = next((name for name in each if takers[spelling_key(name)] == 1), each[0])
        files = dicom[path][1] if path in dicom else [path.name, _plain_stem(path)]
        names[path] = SlideName(name, (*each, *files))
    for paths in grouped(names, lambda path: spelling_key(names[path].name)).values():
        if len(paths) > 1:
            folder = " A DICOM slide is named after its folder." if dicom.keys() & set(paths) else ""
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


def _plain_stem(path: Path) -> str:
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
