"""From tiles back to the slides that `tfcyto tile` cut them from, and to how it cut them."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from tfcyto.data.cache import slide_places_folder
from tfcyto.files import write_text
from tfcyto.output_folder import read_record

RECORD = "tiling.json"
SLIDE_RECORD = "slide.json"
PREVIEWS = "previews"
DETECTOR = "detector.safetensors"

Record = dict[str, Any]  # a slide's slide.json


@dataclass(frozen=True)
class CutSlide:
    name: str
    folder: Path
    files: list[Path]  # every usable tile, labelled or not
    fingerprint: str
    patient: str
    label: str
    sources: dict[str, Path]  # the files that were cut, by photograph; "" for a slide that is one file


def cut_slide(folder: Path) -> CutSlide | None:
    """`folder` holds one slide's tiles. None if `tile` did not make it."""
    if not (record := read_record(folder / SLIDE_RECORD)):
        return None
    columns, files = record.get("columns", {}), [folder / Path(path).name for path in record["tiles"]["path"]]
    patient, label = (columns.get(name, "") for name in ("patient", "slide_label"))
    return CutSlide(record["slide"], folder, files, record["fingerprint"], patient, label, sources_of(record))


def files_of(record: Record) -> dict[str, Record]:
    """The `fingerprint`, `slide_mpp` and `extent` of each of a slide's files, by photograph."""
    return record.get("photographs") or ({"": record} if record else {})


def remember_sources(record: Record, sources: Mapping[str, Path]) -> None:
    """In the user's own cache. A path may hold a patient's name, and a folder of tiles may be shared."""
    places = {name: str(path.resolve()) for name, path in sources.items()}
    with suppress(OSError):  # the tiles are whole without it, and whatever needs a slide asks for its place
        slide_places_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        write_text(_sources_file(record), json.dumps(places))


def sources_of(record: Record) -> dict[str, Path]:
    """Where a slide's files were when `tile` was last given them on this computer, by photograph."""
    return {name: Path(path) for name, path in read_record(_sources_file(record)).items()}


def _sources_file(record: Record) -> Path:
    identity = json.dumps([record["slide"], record["fingerprint"]])
    return slide_places_folder() / f"{hashlib.sha256(identity.encode()).hexdigest()[:32]}.json"


def tiles_by_file(record: Record) -> dict[str, pd.DataFrame]:
    """The rows of each of a slide's files, by photograph."""
    tiles = pd.DataFrame(record.get("tiles", {}))
    if "photograph" not in tiles:
        return dict.fromkeys(files_of(record), tiles)
    rows = tiles.groupby("photograph").indices
    return {name: tiles.iloc[rows.get(name, [])] for name in files_of(record)}


def tiling_of(files: Iterable[Path]) -> dict[str, Any] | None:
    """The settings that cut all of these images. None if they are not all tiles, or were cut in several ways."""
    records = [
        read_record(home / RECORD) for home in {folder.parent.parent for folder in {f.parent for f in files}}
    ]
    return records[0] if records and records[0] and all(each == records[0] for each in records) else None
