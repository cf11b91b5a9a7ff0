"""`tfcyto tile`: slides to tile images and their manifest, or to a preview that helps in choosing a scale."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import pandas as pd

from tfcyto.errors import UserError
from tfcyto.files import safe_name
from tfcyto.ingest.id_tables import SLIDE_COLUMNS, check_choice, check_kept_names
from tfcyto.ingest.tiling.annotations import match_annotations
from tfcyto.ingest.tiling.cut_slides import PREVIEWS, RECORD, Record
from tfcyto.ingest.tiling.locators import GRID, Locator
from tfcyto.ingest.tiling.measuring import measure_slides
from tfcyto.ingest.tiling.pictures import draw_preview, save_picture
from tfcyto.ingest.tiling.readers.formats import BadSlideError
from tfcyto.ingest.tiling.scale import MeasuredSlide, Tiling, choose_mpp, same_scale, too_coarse
from tfcyto.ingest.tiling.slide_table import read_slide_table
from tfcyto.ingest.tiling.slides import find_slides, name_slides
from tfcyto.ingest.tiling.tile_folder import FIRST_COLUMNS, FORMATS, LAST_COLUMNS, TileFolder
from tfcyto.ingest.tiling.tile_labels import CONFLICT, LabelRule, apply_labels, plan_labels
from tfcyto.output_folder import MANIFEST, OwnTables, read_record, resumable_folder
from tfcyto.progress import note, warn
from tfcyto.wording import count

SUMMARY = "summary.csv"


@dataclass(frozen=True)
class Tiled:
    manifest: Path
    tiles: pd.DataFrame
    summary: pd.DataFrame  # a row for each slide: its counts by reason, or its problem
    failed: dict[str, str]

    @property
    def conflicts(self) -> int:
        """How many tiles have no label because their annotations disagree."""
        return sum(text.startswith(CONFLICT) for text in self.tiles["label_note"])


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
    locator: Locator = GRID,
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
    check_choice("image_format", image_format, FORMATS)
    paths, folder = find_slides(sources), TileFolder(out)
    check_kept_names([*keep, *keep_anyway], [*FIRST_COLUMNS, *SLIDE_COLUMNS, *LAST_COLUMNS])
    table = read_slide_table(slides_table, paths, keep, keep_anyway=keep_anyway, exact_ids=exact_ids)
    records = {each.name: folder.last_record(each.name) for each in name_slides(paths).values()}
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
    stored = folder.as_stored(slides)
    records = {name: {} if relabel else folder.last_record(slide.name) for name, slide in stored.items()}
    plans = plan_labels(slides, records, files, table, rule or LabelRule())

    settings = {**asdict(tiling), "format": image_format, **locator.settings()}
    with resumable_folder(out / RECORD, settings, is_leftover=lambda entry: entry.name == PREVIEWS):
        own = OwnTables(out)
        for name in (MANIFEST, SUMMARY):
            own.refuse_if_edited(name)
        for slide in stored.values():
            folder.refuse_if_replaced(slide)
        for problem in failed.values():
            warn(problem)
        for number, (name, slide) in enumerate(stored.items(), 1):
            finished = folder.finished_record(slide.name)
            try:
                record = finished or folder.cut(slide, tiling, locator, image_format, workers)
            except BadSlideError as error:
                failed[slide.name] = str(error)
                warn(str(error))
                continue
            kept = count(record["counts"]["kept"], "tile")
            note(f"[{number}/{len(slides)}] {slide.name}: {kept}{', cut earlier' if finished else ''}")
            _warn_of_poor_tiles(record, slide, folder.of_slide(slide.name))
            apply_labels(record, records[name], plans[name])
            folder.finish(slide.name, record)
        tiles, summary = folder.tables(tiling, failed)
        own.write(tiles, MANIFEST)
        own.write(summary, SUMMARY, for_people=True)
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
    table = read_slide_table(slides_table, paths, exact_ids=True)
    slides, failed = measure_slides(paths, table.mpp, slide_mpp)
    if not slides:
        raise UserError("\n".join(failed.values()))
    tiling = Tiling(choose_mpp(slides, mpp, magnification, deepzoom_level), size)
    written = []
    for slide in slides:
        picture = out / PREVIEWS / f"{safe_name(slide.name)}_{tiling.size}px_{tiling.mpp:g}mpp.png"
        try:
            if not picture.exists():
                save_picture(draw_preview(slide, tiling, workers), picture)
            written.append(picture)
        except BadSlideError as error:
            failed[slide.name] = str(error)
    for problem in failed.values():
        warn(problem)
    return written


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
