"""`tfcyto tile`: slides to tile images and their manifest."""

import dataclasses
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tfcyto.console import note, warn
from tfcyto.errors import UserError, count
from tfcyto.files import safe_name, write_text
from tfcyto.ingest.annotations import Annotation, match_annotations, read_annotations
from tfcyto.ingest.encoding import encode_jpeg, encode_png
from tfcyto.ingest.grid import Tiling
from tfcyto.ingest.id_tables import SLIDE_COLUMNS, SlideTable, check_kept_names, check_known, read_slide_table
from tfcyto.ingest.output import MANIFEST, PREVIEWS, SUMMARY, OwnTables, read_record, resumable_folder
from tfcyto.ingest.pictures import write_overview, write_preview
from tfcyto.ingest.scale import MeasuredSlide, choose_mpp, measure_slides, same_scale, too_coarse
from tfcyto.ingest.scan import scanning
from tfcyto.ingest.slides import DamagedSlideError, find_slides, open_slide
from tfcyto.ingest.tile_labels import LabelRule, label_tiles
from tfcyto.tables import fold, unify_spellings

RECORD = "tiling.json"
SLIDE_RECORD = "slide.json"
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
    workers: int | None = None,
) -> Tiled:
    """Finished slides in `out` are not cut again: those given here are labelled afresh, and the rest stay."""
    rule = rule or LabelRule()
    paths = find_slides(sources)
    check_kept_names([*keep, *keep_anyway], [*FIRST_COLUMNS, *SLIDE_COLUMNS, *LAST_COLUMNS])
    table = read_slide_table(slides_table, paths, keep, keep_anyway=keep_anyway, exact_ids=exact_ids)
    slides, failed = measure_slides(paths, table.mpp, slide_mpp)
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
    drawn = _read_all(match_annotations(annotations, paths) if annotations else {}, slides, table, rule)

    with resumable_folder(out, RECORD, {**dataclasses.asdict(tiling), "format": image_format}):
        own = OwnTables(out)
        for name in (MANIFEST, SUMMARY):
            own.refuse_if_edited(out / name)
        for slide in slides:
            _refuse_if_replaced(slide, _slide_folder(out, slide.name))
        for problem in failed.values():
            warn(problem)
        for number, slide in enumerate(slides, 1):
            record_file = _slide_folder(out, slide.name) / SLIDE_RECORD
            record = read_record(record_file)
            resumed = bool(record) and all((out / path).exists() for path in record["tiles"]["path"])
            try:
                record = record if resumed else _cut(slide, tiling, image_format, out, workers)
            except DamagedSlideError as error:
                failed[slide.name] = str(error)
                warn(str(error))
                continue
            kept = count(record["counts"]["kept"], "tile")
            note(f"[{number}/{len(slides)}] {slide.name}: {kept}{', cut earlier' if resumed else ''}")
            _label(record, drawn.get(slide.name, []), table, rule)
            write_text(record_file, json.dumps(record))
        records = [read_record(file) for file in sorted(out.glob(f"tiles/*/{SLIDE_RECORD}"))]
        tiles, summary = _manifest(records, tiling), _summary(records, failed)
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


def _read_all(
    files: dict[str, Path], slides: Sequence[MeasuredSlide], table: SlideTable, rule: LabelRule
) -> dict[str, list[Annotation]]:
    """Every slide's labelled annotations, read before the long work so that a bad file is found at once."""
    drawn = {}
    for slide in (each for each in slides if each.name in files):
        with open_slide(slide.path) as opened:
            found = read_annotations(files[slide.name], opened.bounds[:2])
        drawn[slide.name] = [(label, each) for each in found if (label := each.label or rule.unclassified)]
        if unused := len(found) - len(drawn[slide.name]):
            warn(
                f"{files[slide.name]}: {count(unused, 'annotation')} with no class, and so not used. "
                "Classify them, or name their class with --unclassified."
            )
    labels = pd.Series([label for each in drawn.values() for label, _ in each], dtype=str)
    spelling = dict(zip(labels, unify_spellings(labels), strict=True))
    if files:
        check_known("--priority", rule.priority, sorted(set(spelling.values())))
    slide_labels = sorted({table.label(name) for name in table.rows} - {""})
    if rule.from_slide and not slide_labels:
        raise UserError("--from-slide needs a --slides table with a `slide_label` column.")
    check_known("--from-slide", rule.from_slide, [*slide_labels, "all"])
    return {
        name: [Annotation(spelling[label], each.geometry) for label, each in found]
        for name, found in drawn.items()
    }


def _refuse_if_replaced(slide: MeasuredSlide, folder: Path) -> None:
    record = read_record(folder / SLIDE_RECORD)
    if record and (record["fingerprint"], record["slide_mpp"]) != (slide.fingerprint, slide.mpp):
        raise UserError(
            f"{folder} holds tiles of another slide called {slide.name}, or of this one with another size of "
            f"pixel. To cut {slide.path} in its place, delete that folder; to keep both, rename the slide."
        )


def _cut(slide: MeasuredSlide, tiling: Tiling, image_format: str, out: Path, workers: int | None) -> dict:
    folder = _slide_folder(out, slide.name)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / SLIDE_RECORD).unlink(missing_ok=True)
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
        "counts": scan.counts(),
        "tiles": {
            key: [row[key] for row in rows] for key in ("path", "x", "y", "cover", "sharpness", "crowded")
        },
    }


def _label(record: dict[str, Any], drawn: list[Annotation], table: SlideTable, rule: LabelRule) -> None:
    name, tiles, counts = record["slide"], record["tiles"], record["counts"]
    corners = np.column_stack([tiles["x"], tiles["y"]])
    labels, missed = label_tiles(corners, record["extent"], drawn, table.label(name), rule)
    columns = table.rows.get(name, {})
    if (any(tiles.get("label", ())) and not any(labels["label"])) or (record.get("columns") and not columns):
        warn(
            f"{name} no longer has the labels or patient of the last run. Give --annotations and --slides again."
        )
    tiles.update(labels.to_dict("list"))
    record["columns"] = columns
    if not counts["kept"]:
        warn(
            f"{name} gave no tiles: {counts['empty']:,} are empty and {counts['blurred']:,} blurred. "
            "Look at its picture in overviews/."
        )
    elif counts["blurred"] > counts["kept"]:
        warn(f"{name}: most of its cells are blurred. Scan it again, or lower --min-sharpness.")
    if missed:
        warn(
            f"{name}: no kept tile lies under {missed:,} of its {count(len(drawn), 'annotation')}. They mark "
            "empty or blurred areas, or were drawn on another slide."
        )


def _manifest(records: Sequence[dict[str, Any]], tiling: Tiling) -> pd.DataFrame:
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


def _summary(records: Sequence[dict[str, Any]], failed: dict[str, str]) -> pd.DataFrame:
    rows = {
        each["slide"]: {**each["counts"], "labelled": sum(map(bool, each["tiles"]["label"])), "problem": ""}
        for each in records
    }
    for name, problem in failed.items():
        rows[name] = rows.get(name, dict.fromkeys([*COUNTS, "labelled"], 0)) | {"problem": problem}
    return pd.DataFrame([{"slide": name, **rows[name]} for name in sorted(rows, key=fold)])
