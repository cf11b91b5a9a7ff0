"""The folder that `tfcyto tile` fills. Each finished slide has a record in it, so that a run can go on."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from tfcyto.errors import UserError
from tfcyto.files import safe_name, write_text
from tfcyto.ingest.encoding import encode_jpeg, encode_png
from tfcyto.ingest.tiling.cut_slides import SLIDE_RECORD, Record
from tfcyto.ingest.tiling.locators import Locator
from tfcyto.ingest.tiling.pictures import write_overview
from tfcyto.ingest.tiling.readers.formats import BadSlideError
from tfcyto.ingest.tiling.readers.recognising import dicom_level
from tfcyto.ingest.tiling.scale import MeasuredSlide, Tiling, same_scale
from tfcyto.ingest.tiling.slide_pass import open_pass
from tfcyto.iterables import grouped
from tfcyto.output_folder import read_record
from tfcyto.progress import warn
from tfcyto.spelling import spelling_key
from tfcyto.wording import some_of

UNFINISHED_RECORD = "unfinished.json"  # holds a slide's labels while it is cut again
FORMATS = {"png": (".png", encode_png), "jpeg": (".jpg", encode_jpeg)}
FIRST_COLUMNS = ("path", "label", "slide", "x", "y", "mpp", "tile_size", "extent")
LAST_COLUMNS = ("cover", "sharpness", "crowded", "label_note")
COUNTS = ("kept", "crowded", "blurred", "empty")


class TileFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def of_slide(self, name: str) -> Path:
        return self.path / "tiles" / safe_name(name)

    def last_record(self, name: str) -> Record:
        folder = self.of_slide(name)
        return read_record(folder / SLIDE_RECORD) or read_record(folder / UNFINISHED_RECORD)

    def finished_record(self, name: str) -> Record:
        """Empty unless the slide was cut to the end, and all of its tiles are still there."""
        record = read_record(self.of_slide(name) / SLIDE_RECORD)
        is_whole = record and all((self.path / each).exists() for each in record["tiles"]["path"])
        return record if is_whole else {}

    def as_stored(self, slides: Sequence[MeasuredSlide]) -> dict[str, MeasuredSlide]:
        """A DICOM slide has several names. Cut again under another, its tiles would be in the manifest twice."""
        taken, stored = {slide.name for slide in slides}, {}
        for slide in slides:
            others = [] if self.last_record(slide.name) else sorted(set(slide.other_names) - taken)
            same = (name for name in others if _is_same_slide(self.last_record(name), slide))
            stored[slide.name] = replace(slide, name=next(same, slide.name))
        return stored

    def refuse_if_replaced(self, slide: MeasuredSlide) -> None:
        record = self.last_record(slide.name)
        if record and not (_is_same_slide(record, slide) and same_scale(record["slide_mpp"], slide.mpp)):
            raise UserError(
                f"{self.of_slide(slide.name)} holds tiles of another slide called {slide.name}, or of this one at "
                f"another scale. To cut {slide.path} in its place, delete that folder. To keep both, rename "
                "the slide."
            )

    def cut(
        self, slide: MeasuredSlide, tiling: Tiling, locator: Locator, image_format: str, workers: int | None
    ) -> Record:
        """Write the slide's tiles and its overview. It does not count as cut until `finish`."""
        folder = self.of_slide(slide.name)
        folder.mkdir(parents=True, exist_ok=True)
        if (folder / SLIDE_RECORD).exists():
            (folder / SLIDE_RECORD).replace(folder / UNFINISHED_RECORD)
        suffix, encode = FORMATS[image_format]

        def save(x: int, y: int, pixels: np.ndarray) -> str:
            name = f"{folder.name}_x{x}_y{y}{suffix}"
            (folder / name).write_bytes(encode(pixels))
            return f"tiles/{folder.name}/{name}"

        try:
            with open_pass(slide, tiling, locator=locator, workers=workers) as run, run.tiles(save) as tiles:
                rows = [{"path": tile.product, **tile.row} for tile in tiles]
                write_overview(run, self.path / "overviews" / f"{folder.name}.jpg")
        except BadSlideError:
            ours = re.compile(rf"{re.escape(folder.name)}_x-?\d+_y-?\d+{suffix}")
            for file in (each for each in folder.iterdir() if ours.fullmatch(each.name)):
                file.unlink()
            raise
        rows.sort(key=lambda row: (row["y"], row["x"]))
        return {
            "slide": slide.name,
            "fingerprint": slide.fingerprint,
            "slide_mpp": slide.mpp,
            "extent": run.reader.extent,
            "planes": run.reader.slide.planes,
            "counts": run.counts(),
            "tiles": {name: [row[name] for row in rows] for name in ("path", *run.columns)},
        }

    def finish(self, name: str, record: Record) -> None:
        folder = self.of_slide(name)
        write_text(folder / SLIDE_RECORD, json.dumps(record))
        (folder / UNFINISHED_RECORD).unlink(missing_ok=True)

    def tables(self, tiling: Tiling, failed: dict[str, str]) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The manifest and the summary, of the slides of all runs."""
        records = [read_record(file) for file in sorted(self.path.glob(f"tiles/*/{SLIDE_RECORD}"))]
        _warn_of_gaps_and_twins(records)
        return _manifest(records, tiling), _summary(records, failed)


def _is_same_slide(record: Record, slide: MeasuredSlide) -> bool:
    known = record.get("fingerprint", "")
    # Any file of a DICOM slide may have been the one given.
    if known and dicom_level(slide.path):
        return _content(known) == _content(slide.fingerprint)
    return bool(known == slide.fingerprint)


def _content(fingerprint: str) -> str:
    """A fingerprint less the size of the file. It is empty for a slide that OpenSlide cannot hash."""
    return fingerprint.partition("-")[2]


def _warn_of_gaps_and_twins(records: Sequence[Record]) -> None:
    """What shows only when the slides of all runs are put together."""
    bare = [each["slide"] for each in records if "patient" not in each["columns"]]
    if 0 < len(bare) < len(records):
        warn(
            f"No patient is known for {some_of(bare)}, so a study will leave them out. Give --slides for them."
        )
    by_content = grouped(records, lambda each: _content(each["fingerprint"]))
    for twins in (twins for content, twins in by_content.items() if content and len(twins) > 1):
        names = [each["slide"] for each in twins]
        warn(
            f"{some_of(names)} look like one slide under several names, whose tiles would count more than once. "
            "If so, keep only one of their folders in tiles/, and run the command again without the others."
        )


def _manifest(records: Sequence[Record], tiling: Tiling) -> pd.DataFrame:
    parts = [
        pd.DataFrame(each["tiles"]).assign(slide=each["slide"], extent=each["extent"], **each["columns"])
        for each in records
        if each["tiles"]["path"]
    ]
    ours = [*FIRST_COLUMNS, *LAST_COLUMNS]
    tiles = pd.concat(parts, ignore_index=True) if parts else pd.DataFrame(columns=ours)
    theirs = [name for name in tiles if name not in ours]
    tiles = tiles.assign(mpp=tiling.mpp, tile_size=tiling.size).fillna(dict.fromkeys(theirs, ""))
    return tiles[[*FIRST_COLUMNS, *theirs, *LAST_COLUMNS]]


def _summary(records: Sequence[Record], failed: dict[str, str]) -> pd.DataFrame:
    rows = {
        each["slide"]: {**each["counts"], "labelled": sum(map(bool, each["tiles"]["label"])), "problem": ""}
        for each in records
    }
    for name, problem in failed.items():
        rows[name] = rows.get(name, dict.fromkeys([*COUNTS, "labelled"], 0)) | {"problem": problem}
    return pd.DataFrame([{"slide": name, **rows[name]} for name in sorted(rows, key=spelling_key)])
