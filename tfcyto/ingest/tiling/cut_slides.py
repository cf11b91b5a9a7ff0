"""From tiles back to the slides that `tfcyto tile` cut them from, and to how it cut them."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tfcyto.output_folder import read_record

RECORD = "tiling.json"
SLIDE_RECORD = "slide.json"
PREVIEWS = "previews"

Record = dict[str, Any]  # a slide's slide.json


@dataclass(frozen=True)
class CutSlide:
    name: str
    folder: Path
    files: list[Path]  # every usable tile, labelled or not
    fingerprint: str
    patient: str
    label: str


def cut_slide(folder: Path) -> CutSlide | None:
    """`folder` holds one slide's tiles. None if `tile` did not make it."""
    if not (record := read_record(folder / SLIDE_RECORD)):
        return None
    columns, files = record.get("columns", {}), [folder / Path(path).name for path in record["tiles"]["path"]]
    known = (columns.get(name, "") for name in ("patient", "slide_label"))
    return CutSlide(record["slide"], folder, files, record["fingerprint"], *known)


def tiling_of(files: Iterable[Path]) -> dict[str, Any] | None:
    """The settings that cut all of these images. None if they are not all tiles, or were cut in several ways."""
    records = [
        read_record(home / RECORD) for home in {folder.parent.parent for folder in {f.parent for f in files}}
    ]
    return records[0] if records and records[0] and all(each == records[0] for each in records) else None
