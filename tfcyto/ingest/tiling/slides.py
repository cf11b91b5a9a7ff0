"""Finding whole slides among files, and naming them. No file is passed over without a word."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import openslide
import tifffile

from tfcyto.data.images import IMAGE_SUFFIXES, MAX_PIXELS, SLIDE_SUFFIXES, list_files
from tfcyto.errors import UserError, count, some_of
from tfcyto.ingest.tiling.dicom_slides import WHOLE_SLIDE_CLASS, dicom_level, dicom_names, one_file_a_slide
from tfcyto.ingest.tiling.slide_formats import (
    PICTURE_SUFFIXES,
    TIFF_SUFFIXES,
    UNREAD_FORMATS,
    explain_unknown,
)
from tfcyto.ingest.tiling.slide_formats import DamagedSlideError as DamagedSlideError
from tfcyto.ingest.tiling.slide_reader import TIFF_STARTS, is_plausible
from tfcyto.ingest.tiling.tiff_layout import page_size, resolution_mpp
from tfcyto.parallel import uninterrupted
from tfcyto.progress import note, warn
from tfcyto.tables import TABLE_SUFFIXES, spelling_key

DOCUMENT_SUFFIXES = frozenset(
    {
        *TABLE_SUFFIXES,
        ".xls",
        ".json",
        ".geojson",
        ".xml",
        ".ndpa",
        ".qpdata",
        ".qpproj",
        ".md",
        ".pdf",
        ".docx",
    }
)
SLIDE_BYTES = 10 * 1024**2  # a file of an unknown kind and this size may well be a slide
MOST_LISTED = 20
_VMS_PARTS = (".jpg", ".opt", ".ngr")


@dataclass(frozen=True)
class SlideName:
    name: str
    others: tuple[str, ...]  # what else a table or an annotation file may call it


def is_slide(path: Path) -> bool:
    """Whether a file is a whole slide rather than one image, whether or not it can be read."""
    is_dicom_slide = _is_dicom(path) and WHOLE_SLIDE_CLASS.encode() in _start(path)
    return (
        _is_readable_kind(path)
        or path.suffix.lower() in UNREAD_FORMATS
        or is_dicom_slide
        or _is_huge_tiff(path)
    )


def may_be_read(path: Path) -> bool:
    return path.suffix.lower() in TIFF_SUFFIXES or _is_readable_kind(path)


def holds_slides(source: Path) -> bool:
    """Whether a file is a slide, or a folder with no manifest is one of slides."""
    if not source.is_dir():
        return is_slide(source)
    if (source / "manifest.csv").exists():
        return False
    files = _files_in(source)
    # Images are often kept beside the scanner's file that they were exported from.
    has_images = any(path.suffix.lower() in IMAGE_SUFFIXES and not _is_huge_tiff(path) for path in files)
    return any(map(_is_readable_kind if has_images else is_slide, files))


def find_slides(sources: Sequence[Path]) -> list[Path]:
    """A file for each slide that is named or lies under a named folder, even if its format is not read."""
    found: dict[Path, Path] = {}
    others: list[Path] = []
    for source in sources:
        if not source.exists():
            raise UserError(f"{source}: there is no such file or folder.")
        slides, rest = _sort_out(source) if source.is_dir() else ([source], [])
        if not slides:
            raise UserError(f"{source} holds no slide. {_what_instead(rest)}")
        found |= {path.resolve(): path for path in slides}
        others += rest
    firsts, repeats = one_file_a_slide(found.values())
    kept = set(firsts)
    slides = [path for path in found.values() if path in kept or not dicom_level(path)]
    # A converted copy often lies beside the scanner's own file.
    readable = {path: (path.parent, _plain_stem(path)) for path in slides if _is_readable_kind(path)}
    taken = set(readable.values())
    originals = [
        path for path in slides if path not in readable and (path.parent, _plain_stem(path)) in taken
    ]
    slides = [path for path in slides if path not in originals]
    name_slides(slides)
    others = [path for path in others if path.resolve() not in found]
    documents = [path for path in others if path.suffix.lower() in DOCUMENT_SUFFIXES]
    for tell, files, reason in (
        (note, documents, "tables, annotations or documents"),
        (warn, [path for path in others if path.suffix.lower() not in DOCUMENT_SUFFIXES], "not slides"),
        (warn, originals, "not read, but a slide with the same name is"),
        (warn, repeats, "parts or copies of a DICOM slide that is read from another folder"),
    ):
        if files:
            tell(f"Passed over {count(len(files), 'file')} ({reason}): {some_of(files, MOST_LISTED)}.")
    return slides


def name_slides(slides: Sequence[Path]) -> dict[Path, SlideName]:
    """A slide is called after its file. A DICOM slide takes the best of its names that no other slide has."""
    dicom = dicom_names(slides)
    choices = {path: dicom[path][0] if path in dicom else _file_names(path) for path in slides}
    takers = Counter(name for each in choices.values() for name in set(map(spelling_key, each)))
    names, by_name = {}, defaultdict(list)
    for path, each in choices.items():
        name = next((name for name in each if takers[spelling_key(name)] == 1), each[0])
        files = dicom[path][1] if path in dicom else [path.name, _plain_stem(path)]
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


def _file_names(path: Path) -> list[str]:
    # A slide saved with no ending may still have a dot in its name.
    stem = path.stem if re.fullmatch(r"\.[a-z]\w*", path.suffix, re.IGNORECASE) else path.name
    # The name of a file that is only going to be reported must not stop the run.
    return [stem] if may_be_read(path) else [stem, path.name, str(path)]


def _plain_stem(path: Path) -> str:
    return spelling_key(path.stem).removesuffix(".ome")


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
        unknown = suffix not in PICTURE_SUFFIXES | DOCUMENT_SUFFIXES and not _is_dicom(path)
        # A link to a missing file has no size, and must be reported like a slide that will not open.
        large = unknown and (not path.exists() or path.stat().st_size >= SLIDE_BYTES)
        (slides if suffix in TIFF_SUFFIXES or large or is_slide(path) else others).append(path)
    return slides, others


def _what_instead(files: list[Path]) -> str:
    if pictures := [path for path in files if path.suffix.lower() in PICTURE_SUFFIXES]:
        return str(explain_unknown(pictures[0]))
    if any(map(_is_dicom, files)):
        return "Its DICOM files are not microscope slides. For CT scans, use `tfcyto slices`."
    held = f" It holds {some_of(path.name for path in files)}." if files else ""
    return (
        f"Expected DICOM slides, tiled TIFFs, or files ending in {some_of(sorted(SLIDE_SUFFIXES), 20)}.{held}"
    )


def _start(path: Path) -> bytes:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(512)
    return b""


def _is_dicom(path: Path) -> bool:
    return _start(path)[128:132] == b"DICM"


def _is_readable_kind(path: Path) -> bool:
    """Whether a file is a slide in a format that is read. It may still be damaged."""
    suffix = path.suffix.lower()
    if suffix in SLIDE_SUFFIXES:
        return True
    if suffix in PICTURE_SUFFIXES | DOCUMENT_SUFFIXES | {".vsi"} or not (start := _start(path)):
        return False
    if start[128:132] == b"DICM":
        return dicom_level(path) is not None
    if start[:4] in TIFF_STARTS and suffix in TIFF_SUFFIXES:
        return _is_tiled_slide(path)
    with uninterrupted():
        return bool(openslide.OpenSlide.detect_format(path))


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


def _is_huge_tiff(path: Path) -> bool:
    if path.suffix.lower() in TIFF_SUFFIXES:
        with suppress(Exception), tifffile.TiffFile(path) as tiff:
            width, height = page_size(tiff.pages.first)
            return width * height > MAX_PIXELS
    return False
