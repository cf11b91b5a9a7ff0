"""The folder that `tfcyto tile` fills. Each finished slide has a record in it, so that a run can go on."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from tfcyto.errors import UserError
from tfcyto.files import atomic, safe_name, write_text
from tfcyto.ingest.encoding import encode_jpeg, encode_png
from tfcyto.ingest.tiling.cut_slides import (
    DETECTOR,
    SLIDE_RECORD,
    Record,
    files_of,
    remember_sources,
    sources_of,
)
from tfcyto.ingest.tiling.locators import Locator
from tfcyto.ingest.tiling.photograph_rows import Member, may_be_joined
from tfcyto.ingest.tiling.pictures import write_overview
from tfcyto.ingest.tiling.readers.formats import BadSlideError
from tfcyto.ingest.tiling.readers.recognising import dicom_level
from tfcyto.ingest.tiling.scale import MeasuredSlide, Tiling, same_scale
from tfcyto.ingest.tiling.slide_names import name_slides
from tfcyto.ingest.tiling.slide_pass import open_pass
from tfcyto.ingest.tiling.slide_table import SlideTable
from tfcyto.iterables import grouped
from tfcyto.output_folder import read_record
from tfcyto.progress import warn
from tfcyto.wording import some_of

UNFINISHED_RECORD = "unfinished.json"  # holds a slide's labels while it is cut again
FORMATS = {"png": (".png", encode_png), "jpeg": (".jpg", encode_jpeg)}


class TileFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def of_slide(self, name: str) -> Path:
        return self.path / "tiles" / safe_name(name)

    def last_record(self, name: str) -> Record:
        folder = self.of_slide(name)
        return read_record(folder / SLIDE_RECORD) or read_record(folder / UNFINISHED_RECORD)

    def records(self) -> list[Record]:
        """Of the finished slides of all runs."""
        return [read_record(file) for file in sorted(self.path.glob(f"tiles/*/{SLIDE_RECORD}"))]

    def finished_record(self, slide: MeasuredSlide) -> Record:
        """Empty unless all of the slide's files were cut to the end, and all of its tiles are still there."""
        record = read_record(self.of_slide(slide.name) / SLIDE_RECORD)
        has_all_files = len(files_of(record)) == len(slide.parts)
        is_whole = has_all_files and all((self.path / each).exists() for each in record["tiles"]["path"])
        return record if is_whole else {}

    def recall(self, paths: Sequence[Path], table: SlideTable) -> tuple[SlideTable, dict[str, float]]:
        """The table with the photographs that earlier runs joined, and the scale that each file was cut at."""
        names = {path.resolve(): each.name for path, each in name_slides(paths).items()}
        joined = {
            names[path]: Member(record["slide"], photograph)
            for record in (self.records() if not table.rows and any(map(may_be_joined, paths)) else [])
            for photograph, path in sources_of(record).items()
            if photograph and path in names
        }
        table, scales = replace(table, joined=joined | table.joined), {}
        for slide, files in grouped(names.values(), table.slide_of).items():
            known = files_of(self.last_record(slide))
            for name in files:
                if file := known.get(table.joined[name].photograph if name in table.joined else ""):
                    scales[name] = file["slide_mpp"]
        return table, scales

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
        given = {part.photograph: part for part in slide.parts}
        if "photographs" in record and (lacking := sorted(record["photographs"].keys() - given.keys())):
            raise UserError(
                f"{self.of_slide(slide.name)} holds tiles of photographs that are not part of {slide.name} now: "
                f"{some_of(lacking)}. Give them too, or delete that folder to cut the slide without them."
            )
        if not all(
            name in given
            and _is_same_slide(file, given[name])
            and same_scale(file["slide_mpp"], given[name].mpp)
            for name, file in files_of(record).items()
        ):
            raise UserError(
                f"{self.of_slide(slide.name)} holds tiles of another slide called {slide.name}, or of this one at "
                f"another scale. To cut {slide.path} in its place, delete that folder. To keep both, rename "
                "the slide."
            )

    def refuse_if_regrouped(self, slides: Sequence[MeasuredSlide]) -> None:
        """A photograph that an earlier run cut as part of another slide would be in the manifest twice."""
        if not any(may_be_joined(part.path) for slide in slides for part in slide.parts):
            return
        owners = defaultdict(list)
        for record in self.records():
            for photograph, file in files_of(record).items():
                owners[file["fingerprint"]].append((record["slide"], photograph))
        for name, part in ((slide.name, part) for slide in slides for part in slide.parts):
            cut_as = dict(owners[part.fingerprint])
            if cut_as and name not in cut_as and (part.photograph or any(cut_as.values())):
                raise UserError(
                    f"{part.path} now belongs to the slide {name}, but {self.path} already holds its tiles "
                    f"under the slide {some_of(cut_as)}. Give --out a new name."
                )

    def keep_detector(self, data: bytes) -> None:
        with atomic(self.path / DETECTOR) as partial:
            partial.write_bytes(data)

    def cut(
        self, slide: MeasuredSlide, tiling: Tiling, locator: Locator, image_format: str, workers: int | None
    ) -> Record:
        """Write the slide's tiles and its overviews. It does not count as cut until `finish`."""
        folder = self.of_slide(slide.name)
        folder.mkdir(parents=True, exist_ok=True)
        if (folder / SLIDE_RECORD).exists():
            (folder / SLIDE_RECORD).replace(folder / UNFINISHED_RECORD)
        try:
            cuts = [
                self._cut_file(folder, part, tiling, locator, image_format, workers) for part in slide.parts
            ]
        except BadSlideError:
            ours = re.compile(rf"{re.escape(folder.name)}(_.+)?_x-?\d+_y-?\d+{FORMATS[image_format][0]}")
            for file in (each for each in folder.iterdir() if ours.fullmatch(each.name)):
                file.unlink()
            raise
        record = cuts[0] | {
            "slide": slide.name,
            "fingerprint": slide.fingerprint,
            "counts": {name: sum(cut["counts"][name] for cut in cuts) for name in cuts[0]["counts"]},
            "tiles": {
                name: [cell for cut in cuts for cell in cut["tiles"][name]] for name in cuts[0]["tiles"]
            },
        }
        if slide.photographs:
            record["photographs"] = {
                part.photograph: {name: cut[name] for name in ("fingerprint", "slide_mpp", "extent")}
                for part, cut in zip(slide.parts, cuts, strict=True)
            }
        return record

    def finish(self, slide: MeasuredSlide, record: Record) -> None:
        folder = self.of_slide(slide.name)
        remember_sources(record, {part.photograph: part.path for part in slide.parts})
        write_text(folder / SLIDE_RECORD, json.dumps(record))
        (folder / UNFINISHED_RECORD).unlink(missing_ok=True)

    def _cut_file(
        self,
        folder: Path,
        part: MeasuredSlide,
        tiling: Tiling,
        locator: Locator,
        image_format: str,
        workers: int | None,
    ) -> Record:
        suffix, encode = FORMATS[image_format]
        names = [folder.name, safe_name(part.photograph)] if part.photograph else [folder.name]

        def save(x: int, y: int, pixels: np.ndarray) -> str:
            name = f"{'_'.join(names)}_x{x}_y{y}{suffix}"
            (folder / name).write_bytes(encode(pixels))
            return f"tiles/{folder.name}/{name}"

        with open_pass(part, tiling, locator=locator, workers=workers) as run, run.tiles(save) as tiles:
            rows = [{"path": tile.product, **tile.row} for tile in tiles]
            write_overview(run, self.path / "overviews" / f"{'/'.join(names)}.jpg")
        rows.sort(key=lambda row: (row["y"], row["x"]))
        return {
            "fingerprint": part.fingerprint,
            "slide_mpp": part.mpp,
            "extent": run.reader.extent,
            "planes": run.reader.slide.planes,
            "are_cells": run.are_cells,
            "counts": run.counts(),
            "tiles": {name: [row[name] for row in rows] for name in ("path", *run.columns)},
        }


def _is_same_slide(record: Record, slide: MeasuredSlide) -> bool:
    known = record.get("fingerprint", "")
    # Any file of a DICOM slide may have been the one given.
    if known and dicom_level(slide.path):
        return _content(known) == _content(slide.fingerprint)
    return bool(known == slide.fingerprint)


def _content(fingerprint: str) -> str:
    """A fingerprint less the size of the file. It is empty for a slide that OpenSlide cannot hash."""
    return fingerprint.partition("-")[2]


def warn_of_gaps_and_twins(records: Sequence[Record]) -> None:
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
    photographs = [
        (file["fingerprint"], f"{each['slide']}/{name}")
        for each in records
        for name, file in each.get("photographs", {}).items()
    ]
    for copies in grouped(photographs, lambda each: each[0]).values():
        if len(copies) > 1:
            warn(
                f"{some_of(name for _, name in copies)} are one photograph, whose tiles count more than once."
            )
