"""`tfcyto tile`: slides to tile images and their manifest."""

import dataclasses
import json
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from tfcyto.errors import UserError, count, some_of
from tfcyto.files import safe_name, write_text
from tfcyto.ingest.encoding import encode_jpeg, encode_png
from tfcyto.ingest.id_tables import SLIDE_COLUMNS, check_kept_names
from tfcyto.ingest.output import MANIFEST, PREVIEWS, SUMMARY, OwnTables, read_record, resumable_folder
from tfcyto.ingest.tiling.annotations import match_annotations
from tfcyto.ingest.tiling.dicom_slides import dicom_level
from tfcyto.ingest.tiling.grid import Tiling
from tfcyto.ingest.tiling.pictures import write_overview, write_preview
from tfcyto.ingest.tiling.scale import MeasuredSlide, choose_mpp, measure_slides, same_scale, too_coarse
from tfcyto.ingest.tiling.scan import scanning
from tfcyto.ingest.tiling.slide_labels import Record, apply_labels, plan_labels
from tfcyto.ingest.tiling.slide_table import read_slide_table
from tfcyto.ingest.tiling.slides import DamagedSlideError, find_slides, name_slides
from tfcyto.ingest.tiling.tile_labels import LabelRule
from tfcyto.progress import note, warn
from tfcyto.tables import spelling_key

RECORD = "tiling.json"
SLIDE_RECORD = "slide.json"
UNFINISHED_RECORD = "unfinished.json"  # holds a slide's labels while it is cut again
FORMATS = {"png": (".png", encode_png), "jpeg": (".jpg", encode_jpeg)}
FIRST_COLUMNS = ("path", "label", "slide", "x", "y", "mpp", "tile_size", "extent")
LAST_COLUMNS = ("cover", "sharpness", "crowded", "label_note")
COUNTS = ("kept", "crowded", "blurred", "empty")


@dataclass(frozen=True)
class Tiled:
    manifest: Path
    tiles: pd.DataFrame
    summary: pd.DataFrame  # a row for each slide: its counts by reason, or its problem
    failed: dict[str, str]


def tile_slides(
    sources: Sequence[Path],
    out: Path,
    *,
    mpp: float | None = None,
    magnification: float | None = None,
    deepzoom_level: int | None = None,
    slide_mpp: float | None = None,
    size: int = Tiling.size,
    overlap: int = 0,
    min_sharpness: float = Tiling.min_sharpness,
    image_format: str = "png",
    slides_table: Path | None = None,
    keep: Sequence[str] = (),
    keep_anyway: Sequence[str] = (),
    exact_ids: bool = False,
    annotations: Path | None = None,
    rule: LabelRule | None = None,
    relabel: bool = False,
    workers: int | None = None,
) -> Tiled:
    """Finished slides in `out` are not cut again.

    They keep the labels and columns that this call does not replace, unless it says `relabel`.
    """
    paths = find_slides(sources)
    check_kept_names([*keep, *keep_anyway], [*FIRST_COLUMNS, *SLIDE_COLUMNS, *LAST_COLUMNS])
    table = read_slide_table(slides_table, paths, keep, keep_anyway=keep_anyway, exact_ids=exact_ids)
    records = {each.name: _last_record(out, each.name) for each in name_slides(paths).values()}
    known_mpp = {name: each["slide_mpp"] for name, each in records.items() if each and slide_mpp is None}
    slides, failed = measure_slides(paths, known_mpp | table.mpp, slide_mpp)
    if not slides:
        raise UserError("\n".join(failed.values()))
    mpp = choose_mpp(slides, mpp, magnification, deepzoom_level)
    # A DeepZoom level is a slightly different scale on each slide that is added later.
    earlier = read_record(out / RECORD).get("mpp")
    mpp = earlier if deepzoom_level is not None and earlier and same_scale(earlier, mpp) else mpp
    if coarse := too_coarse(slides, mpp):
        enough = max(slide.mpp for slide in slides)
        raise UserError("\n".join([*coarse.values(), f"Use --mpp {enough:.4g} or more."]))
    tiling = Tiling(mpp, size, overlap, min_sharpness)
    files = match_annotations(annotations, paths) if annotations else {}
    # From here on, each slide goes by the name that the folder already knows it by.
    stored = _as_stored(slides, paths, out)
    records = {name: {} if relabel else _last_record(out, slide.name) for name, slide in stored.items()}
    plans = plan_labels(slides, records, files, table, rule or LabelRule())

    with resumable_folder(out, RECORD, {**dataclasses.asdict(tiling), "format": image_format}):
        own = OwnTables(out)
        for name in (MANIFEST, SUMMARY):
            own.refuse_if_edited(out / name)
        for slide in stored.values():
            _refuse_if_replaced(slide, _slide_folder(out, slide.name))
        for problem in failed.values():
            warn(problem)
        for number, (name, slide) in enumerate(stored.items(), 1):
            folder = _slide_folder(out, slide.name)
            record = read_record(folder / SLIDE_RECORD)
            resumed = bool(record) and all((out / path).exists() for path in record["tiles"]["path"])
            try:
                record = record if resumed else _cut(slide, tiling, image_format, out, workers)
            except DamagedSlideError as error:
                failed[slide.name] = str(error)
                warn(str(error))
                continue
            kept = count(record["counts"]["kept"], "tile")
            note(f"[{number}/{len(slides)}] {slide.name}: {kept}{', cut earlier' if resumed else ''}")
            _warn_of_poor_tiles(record, slide, folder)
            apply_labels(record, records[name], plans[name])
            write_text(folder / SLIDE_RECORD, json.dumps(record))
            (folder / UNFINISHED_RECORD).unlink(missing_ok=True)
        finished = [read_record(file) for file in sorted(out.glob(f"tiles/*/{SLIDE_RECORD}"))]
        _warn_of_gaps_and_twins(finished)
        tiles, summary = _manifest(finished, tiling), _summary(finished, failed)
        own.write(tiles, out / MANIFEST)
        own.write(summary, out / SUMMARY)
    return Tiled(out / MANIFEST, tiles, summary, failed)


def preview_slides(
    sources: Sequence[Path],
    out: Path,
    *,
    mpp: float | None = None,
    magnification: float | None = None,
    deepzoom_level: int | None = None,
    slide_mpp: float | None = None,
    size: int = Tiling.size,
    slides_table: Path | None = None,
    workers: int | None = None,
) -> list[Path]:
    """A picture for each slide of one spot at several scales. It leaves `out` free for tiling."""
    paths = find_slides(sources)
    slides, failed = measure_slides(
        paths, read_slide_table(slides_table, paths, exact_ids=True).mpp, slide_mpp
    )
    if not slides:
        raise UserError("\n".join(failed.values()))
    tiling = Tiling(choose_mpp(slides, mpp, magnification, deepzoom_level), size)
    written = []
    for slide in slides:
        picture = out / PREVIEWS / f"{safe_name(slide.name)}_{tiling.size}px_{tiling.mpp:g}mpp.png"
        try:
            if not picture.exists():
                write_preview(slide, tiling, picture, workers)
            written.append(picture)
        except DamagedSlideError as error:
            failed[slide.name] = str(error)
    for problem in failed.values():
        warn(problem)
    return written


def _slide_folder(out: Path, slide: str) -> Path:
    return out / "tiles" / safe_name(slide)


def _last_record(out: Path, slide: str) -> Record:
    folder = _slide_folder(out, slide)
    return read_record(folder / SLIDE_RECORD) or read_record(folder / UNFINISHED_RECORD)


def _as_stored(slides: Sequence[MeasuredSlide], paths: Sequence[Path], out: Path) -> dict[str, MeasuredSlide]:
    """A DICOM slide has several names. Cut again under another, its tiles would be in the manifest twice."""
    names, stored = name_slides(paths), {}
    taken = {slide.name for slide in slides}
    for slide in slides:
        others = [] if _last_record(out, slide.name) else sorted(set(names[slide.path].others) - taken)
        same = (name for name in others if _is_same_slide(_last_record(out, name), slide))
        stored[slide.name] = dataclasses.replace(slide, name=next(same, slide.name))
    return stored


def _is_same_slide(record: Record, slide: MeasuredSlide) -> bool:
    known = record.get("fingerprint", "")
    # Any file of a DICOM slide may have been the one given.
    if known and dicom_level(slide.path):
        return _content(known) == _content(slide.fingerprint)
    return bool(known == slide.fingerprint)


def _content(fingerprint: str) -> str:
    """A fingerprint less the size of the file. It is empty for a slide that OpenSlide cannot hash."""
    return fingerprint.partition("-")[2]


def _refuse_if_replaced(slide: MeasuredSlide, folder: Path) -> None:
    record = read_record(folder / SLIDE_RECORD) or read_record(folder / UNFINISHED_RECORD)
    if record and not (_is_same_slide(record, slide) and same_scale(record["slide_mpp"], slide.mpp)):
        raise UserError(
            f"{folder} holds tiles of another slide called {slide.name}, or of this one with another size of "
            f"pixel. To cut {slide.path} in its place, delete that folder; to keep both, rename the slide."
        )


def _cut(slide: MeasuredSlide, tiling: Tiling, image_format: str, out: Path, workers: int | None) -> Record:
    folder = _slide_folder(out, slide.name)
    folder.mkdir(parents=True, exist_ok=True)
    if (folder / SLIDE_RECORD).exists():
        (folder / SLIDE_RECORD).replace(folder / UNFINISHED_RECORD)
    suffix, encode = FORMATS[image_format]

    def save(x: int, y: int, pixels: np.ndarray) -> str:
        name = f"{folder.name}_x{x}_y{y}{suffix}"
        (folder / name).write_bytes(encode(pixels))
        return f"tiles/{folder.name}/{name}"

    try:
        with scanning(slide, tiling, workers) as scan, scan.tiles(save) as tiles:
            rows = [{"path": tile.product, "x": tile.x, "y": tile.y, **tile.columns()} for tile in tiles]
            write_overview(scan, out / "overviews" / f"{folder.name}.jpg")
    except DamagedSlideError:
        ours = re.compile(rf"{re.escape(folder.name)}_x-?\d+_y-?\d+{suffix}")
        for file in (each for each in folder.iterdir() if ours.fullmatch(each.name)):
            file.unlink()
        raise
    rows.sort(key=lambda row: (row["y"], row["x"]))
    return {
        "slide": slide.name,
        "fingerprint": slide.fingerprint,
        "slide_mpp": slide.mpp,
        "extent": scan.grid.extent,
        "planes": scan.grid.slide.planes,
        "counts": scan.counts(),
        "tiles": {
            key: [row[key] for row in rows] for key in ("path", "x", "y", "cover", "sharpness", "crowded")
        },
    }


def _warn_of_poor_tiles(record: Record, slide: MeasuredSlide, folder: Path) -> None:
    name, counts = record["slide"], record["counts"]
    if slide.is_stack and "planes" not in record:
        warn(
            f"{name} was cut from the first of its focal planes or colours alone. To cut it from all of them, "
            f"delete {folder}, and run the command again with --slides and --annotations."
        )
    if not counts["kept"]:
        warn(
            f"{name} gave no tiles: {counts['empty']:,} are empty and {counts['blurred']:,} blurred. "
            "Look at its picture in overviews/."
        )
    elif counts["blurred"] > counts["kept"]:
        warn(f"{name}: most of its cells are blurred. Scan it again, or lower --min-sharpness.")


def _warn_of_gaps_and_twins(records: Sequence[Record]) -> None:
    """What shows only when the slides of all runs are put together."""
    bare = [each["slide"] for each in records if "patient" not in each["columns"]]
    if 0 < len(bare) < len(records):
        warn(
            f"No patient is known for {some_of(bare)}, so a study will leave them out. Give --slides for them."
        )
    by_content = defaultdict(list)
    for each in records:
        by_content[_content(each["fingerprint"])].append(each["slide"])
    for names in (names for content, names in by_content.items() if content and len(names) > 1):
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
