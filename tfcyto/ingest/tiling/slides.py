"""Finding whole slides and photographs among files. Every file that is skipped is reported."""

import re
from collections.abc import Sequence
from pathlib import Path

from tfcyto.data.images import IMAGE_SUFFIXES, SLIDE_SUFFIXES, list_files
from tfcyto.errors import UserError
from tfcyto.files import require_exists
from tfcyto.ingest.tiling.cut_slides import PREVIEWS, RECORD
from tfcyto.ingest.tiling.readers.formats import (
    DOCUMENT_SUFFIXES,
    PICTURE_SUFFIXES,
    TIFF_SUFFIXES,
    explain_unknown,
    is_dicom,
)
from tfcyto.ingest.tiling.readers.photograph import is_photograph
from tfcyto.ingest.tiling.readers.recognising import (
    dicom_level,
    is_huge_tiff,
    is_readable_kind,
    is_slide,
    one_file_a_slide,
)
from tfcyto.ingest.tiling.scale import MOST_LISTED
from tfcyto.ingest.tiling.slide_names import name_slides, plain_stem
from tfcyto.progress import note, warn
from tfcyto.wording import count, some_of

SLIDE_BYTES = 10 * 1024**2  # a file of an unknown kind and this size may well be a slide
_OUR_FILES = (RECORD, "worklist.html")  # in folders whose pictures tfcyto made
_OUR_PREVIEW = re.compile(r".*_\d+px_[\d.]+mpp\.png")
_VMS_PARTS = (".jpg", ".opt", ".ngr")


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


def may_hold_photographs(source: Path) -> bool:
    """Only the user can say whether such pictures are to be cut up, or are single images."""
    return not (source / "manifest.csv").exists() if source.is_dir() else is_photograph(source)


def find_slides(sources: Sequence[Path]) -> list[Path]:
    """A file for each slide that is named or lies under a named folder, even if its format is not read.

    A folder's photographs count only if it holds no whole slide, beside which they are labels and thumbnails.
    """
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
    stems = {path: (path.parent, plain_stem(path)) for path in slides}
    readable = set(filter(is_readable_kind, slides))
    taken = {stems[path] for path in readable}
    originals = [path for path in slides if path not in readable and stems[path] in taken]
    slides = [path for path in slides if path not in originals]
    name_slides(slides)
    others = [path for path in others if path.resolve() not in found]
    documents = [path for path in others if path.suffix.lower() in DOCUMENT_SUFFIXES]
    pictures = list(filter(is_photograph, others))
    unknown = sorted(set(others) - {*documents, *pictures})
    for tell, files, reason in (
        (note, documents, "tables, annotations or documents"),
        (warn, unknown, "not slides"),
        (warn, pictures, "pictures beside whole slides; to cut them, give them in a folder of their own"),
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
    files = _files_in(folder)
    ours = {path.parent for path in files if path.name in _OUR_FILES}
    has_slides = any(map(is_slide, files))
    for path in files:
        if is_photograph(path):
            is_preview = path.parent.name == PREVIEWS and _OUR_PREVIEW.fullmatch(path.name)
            if not is_preview and ours.isdisjoint(path.parents):
                (others if has_slides else slides).append(path)
            continue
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
    return f"Expected photographs, DICOM slides, tiled TIFFs, or files ending in {endings}.{held}"
