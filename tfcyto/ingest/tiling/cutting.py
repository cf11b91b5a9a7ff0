"""`tfcyto tile`: slides to tile images and their manifest."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import pandas as pd

from tfcyto.arguments import PathLike, TableLike, as_path, as_paths
from tfcyto.errors import UserError
from tfcyto.ingest.id_tables import SLIDE_COLUMNS, as_names, check_choice, check_kept_names
from tfcyto.ingest.results import ManifestResult
from tfcyto.ingest.tiling.cell_locators import CELL_COLUMNS, CellLocator, PointLocator
from tfcyto.ingest.tiling.cut_slides import PREVIEWS, RECORD, Record
from tfcyto.ingest.tiling.joining import join_photographs
from tfcyto.ingest.tiling.locators import GRID, Locator
from tfcyto.ingest.tiling.marks import read_marks
from tfcyto.ingest.tiling.measuring import measure_slides
from tfcyto.ingest.tiling.placing import Placing
from tfcyto.ingest.tiling.readers.formats import BadSlideError
from tfcyto.ingest.tiling.scale import MeasuredSlide, Tiling, choose_mpp, require_detail, same_scale
from tfcyto.ingest.tiling.slide_table import read_slide_table
from tfcyto.ingest.tiling.slides import find_slides
from tfcyto.ingest.tiling.tile_folder import FORMATS, TileFolder, warn_of_gaps_and_twins
from tfcyto.ingest.tiling.tile_labels import CONFLICT, LabelRule, apply_labels, plan_labels
from tfcyto.ingest.tiling.tile_tables import (
    FIRST_COLUMNS,
    LAST_COLUMNS,
    manifest_table,
    summary_table,
    unmatched_table,
)
from tfcyto.notebook import Overview
from tfcyto.output_folder import MANIFEST, OwnTables, read_record, resumable_folder
from tfcyto.progress import Progress, note, reporting, warn
from tfcyto.wording import count, some_of

SUMMARY = "summary.csv"
UNMATCHED = "unmatched.csv"


@dataclass(frozen=True, repr=False)
class Tiled(ManifestResult):
    tiles: pd.DataFrame  # the manifest's rows
    summary: pd.DataFrame  # a row for each slide: its counts by reason, or its problem
    failed: dict[str, str]
    unmatched: pd.DataFrame  # the marked points and outlines that label no cell
    noun: str  # "tile" or "cell"

    @property
    def conflicts(self) -> int:
        """How many tiles have no label because their annotations disagree."""
        return sum(text.startswith(CONFLICT) for text in self.tiles["label_note"])

    def overview(self) -> Overview:
        headline = (
            f"{count(len(self.tiles), self.noun)} from {count(self.tiles['slide'].nunique(), 'slide')}."
        )
        failures = f" {count(len(self.failed), 'slide')} could not be read." if self.failed else ""
        return Overview(headline=headline + failures, table=self.summary, files={"Manifest": self.manifest})


def tile_slides(
    sources: PathLike | Iterable[PathLike],
    out: PathLike,
    *,
    mpp: float | None = None,
    magnification: float | None = None,
    deepzoom_level: int | None = None,
    slide_mpp: float | None = None,
    size: int | None = None,
    overlap: int = 0,
    min_sharpness: float | None = None,
    cells: bool = False,
    detector: PathLike | None = None,
    at_points: bool = False,
    locator: Locator = GRID,
    image_format: str = "png",
    slides_table: "TableLike | None" = None,
    keep: str | Sequence[str] = (),
    keep_anyway: str | Sequence[str] = (),
    exact_ids: bool = False,
    annotations: "TableLike | None" = None,
    min_cover: float | None = None,
    priority: str | Sequence[str] = (),
    unclassified: str = "",
    from_slide: str | Sequence[str] = (),
    use_detections: bool = False,
    relabel: bool = False,
    workers: int | None = None,
    progress: Progress = False,
) -> Tiled:
    """Cuts slides or photographs into tiles or cells, and lists them in a manifest, like `tfcyto tile`.

    Call it again to continue, to add slides or to apply new annotations. Finished slides are not cut again, and
    they keep the labels and columns that the new call does not replace.

    Args:
        sources: Whole slides or photographs, or folders of them.
        out: The folder for the tiles and `manifest.csv`.
        mpp: The scale of the tiles, in µm per pixel. The default is 0.5.
        magnification: The scale as an objective, in place of `mpp`. 20 is 0.5 µm per pixel.
        deepzoom_level: The scale as a DeepZoom level, in place of `mpp`.
        slide_mpp: The µm per pixel of photographs, and of slides that do not state their own.
        size: The side of a tile, in pixels. The default is 256, or 96 for a cell.
        overlap: The number of pixels that neighbouring tiles share.
        min_sharpness: Tiles that are less sharp than this are dropped. 0 keeps all. The default is 0.38, or 0 with
            `at_points`.
        cells: Find the nuclei, and cut a crop centred on each, in place of a grid.
        detector: With `cells`, a file from `tfcyto detector`. The default is the detector for Papanicolaou stain.
        at_points: Cut a crop centred on each point of `annotations`, in place of a grid.
        locator: Decides where the tiles are cut. The default is a grid.
        image_format: `"png"` or `"jpeg"`.
        slides_table: A table or DataFrame with a row for each slide, and the columns `slide`, `patient`, `site`
            and `slide_label` (the diagnosis). Only `slide` is required. With a row for each `photograph`, it
            joins photographs into slides.
        keep: Other columns of that table to copy to the manifest.
        keep_anyway: Columns to copy although they look like names, dates or ids.
        exact_ids: Patient ids such as 007 and 7 are different people.
        annotations: A QuPath, ASAP or ImageScope file, or a folder of files that are named after the slides.
            Or a table or DataFrame of points, with the columns `slide`, `x`, `y` and `label`.
        min_cover: The share of a tile that an outline must cover to label it. The default is 0.5.
        priority: The labels that win when a tile has several, worst first.
        unclassified: The label for annotations that have no class.
        from_slide: On slides with these diagnoses, tiles with no annotation take the diagnosis as their label.
            `"all"` means every diagnosis.
        use_detections: Use QuPath's detections too, because a person has checked their classes.
        relabel: Forget the labels, patients and labelling options of earlier runs.
        workers: The number of threads. The default is one for each core, up to 8.
        progress: `True` prints what is happening. A function is called with each `Event`.

    Returns:
        A result that you can give as `data` to `kfold` and the other functions. `manifest` is the manifest's path,
        and `tiles` has its rows, with paths that start from `out`. `summary` counts each slide's kept and dropped
        tiles, and `failed` says why any slide could not be read. `unmatched` lists the marks that label
        no cell.

    Example:
        >>> import tfcyto
        >>> tiled = tfcyto.tile_slides("slides", "small-tiles", size=128, slides_table="slides.csv")
        >>> tiled
        <Tiled: ... tiles from ... slides. Manifest: small-tiles...manifest.csv>
        >>> "patient" in tiled.tiles
        True
    """
    check_choice("image_format", image_format, FORMATS)
    rule = LabelRule(
        min_cover=min_cover,
        priority=as_names(priority),
        unclassified=unclassified,
        from_slide=as_names(from_slide),
        use_detections=use_detections,
    )
    own_detector = as_path(detector) if detector else None
    placing = Placing(cells=cells, detector=own_detector, at_points=at_points, own_locator=locator)
    if placing.is_centred and min_cover:
        raise UserError(
            "--min-cover is only for a grid of tiles. An outline labels each cell whose centre it holds."
        )
    out, keep, keep_anyway = as_path(out), as_names(keep), as_names(keep_anyway)
    with reporting(progress):
        paths, folder = find_slides(as_paths(sources)), TileFolder(out)
        ours = [*FIRST_COLUMNS, "photograph", *CELL_COLUMNS, *SLIDE_COLUMNS, *LAST_COLUMNS]
        check_kept_names([*keep, *keep_anyway], ours)
        table = read_slide_table(slides_table, paths, keep, keep_anyway=keep_anyway, exact_ids=exact_ids)
        table, known_mpp = folder.recall(paths, table)
        files, failed = measure_slides(paths, (known_mpp if slide_mpp is None else {}) | table.mpp, slide_mpp)
        slides, failed = join_photographs(files, failed, table)
        if not slides:
            raise UserError("\n".join(failed.values()))
        mpp = choose_mpp(files, mpp, magnification, deepzoom_level)
        # A DeepZoom level is a slightly different scale on each slide that is added later.
        earlier = read_record(out / RECORD).get("mpp")
        mpp = earlier if deepzoom_level is not None and earlier and same_scale(earlier, mpp) else mpp
        require_detail(files, mpp)
        tiling = placing.tiling(mpp, size, overlap, min_sharpness)
        source = None if annotations is None else as_path(annotations, "the DataFrame of points")
        marks = read_marks(source, slides, paths) if source else {}
        # From here on, each slide goes by the name that the folder already knows it by.
        stored = folder.as_stored(slides)
        records = {name: {} if relabel else folder.last_record(slide.name) for name, slide in stored.items()}
        plans = plan_labels(slides, records, marks, table, rule, at_points)
        locator = placing.locator(out, stored, plans, records, workers)

        settings = {**asdict(tiling), "format": image_format, **locator.settings()}
        with resumable_folder(out / RECORD, settings, is_leftover=lambda entry: entry.name == PREVIEWS):
            own = OwnTables(out)
            for name in (MANIFEST, SUMMARY, UNMATCHED):
                own.refuse_if_edited(name)
            for slide in stored.values():
                folder.refuse_if_replaced(slide)
            folder.refuse_if_regrouped(list(stored.values()))
            if isinstance(locator, CellLocator):
                folder.keep_detector(locator.detector.data)
            for problem in failed.values():
                warn(problem)
            noun = "cell" if isinstance(locator, CellLocator | PointLocator) else "tile"
            for number, (name, slide) in enumerate(stored.items(), 1):
                points = {"points": locator.checksum(slide)} if isinstance(locator, PointLocator) else {}
                finished = folder.finished_record(slide)
                if plans[name].marks and finished.get("points") != points.get("points"):
                    finished = {}
                try:
                    record = finished or folder.cut(slide, tiling, locator, image_format, workers) | points
                except BadSlideError as error:
                    failed[slide.name] = str(error)
                    warn(str(error))
                    continue
                kept = count(record["counts"]["kept"], noun)
                note(f"[{number}/{len(slides)}] {slide.name}: {kept}{', cut earlier' if finished else ''}")
                _warn_of_poor_tiles(record, slide, folder.of_slide(slide.name), placing)
                apply_labels(record, records[name], plans[name])
                folder.finish(slide, record)
            return _write_tables(folder, tiling, failed, noun)


def _write_tables(folder: TileFolder, tiling: Tiling, failed: dict[str, str], noun: str) -> Tiled:
    """They cover the slides of all runs."""
    records, own = folder.records(), OwnTables(folder.path)
    warn_of_gaps_and_twins(records)
    tiles, summary = manifest_table(records, tiling), summary_table(records, failed)
    unmatched = unmatched_table(records)
    own.write(tiles, MANIFEST)
    own.write(summary, SUMMARY, for_people=True)
    if len(unmatched) or (folder.path / UNMATCHED).exists():
        own.write(unmatched, UNMATCHED, for_people=True)
    if noun == "cell" and (blurred := int(summary["blurred"].sum())):
        warn(
            f"Dropped {count(blurred, 'blurred cell')}, which the overviews show in orange. "
            "To keep every cell, give --min-sharpness 0 and a new --out."
        )
    if len(unmatched):
        by_label = (f"{label} {number:,}" for label, number in unmatched["label"].value_counts().items())
        warn(
            f"No cell was cut for {count(len(unmatched), 'mark')} ({some_of(by_label)}). They are listed in "
            f"{folder.path / UNMATCHED}. A study on these crops does not count such cells as missed."
        )
    return Tiled(folder.path / MANIFEST, tiles, summary, failed, unmatched, noun)


def _warn_of_poor_tiles(record: Record, slide: MeasuredSlide, folder: Path, placing: Placing) -> None:
    name, counts = record["slide"], record["counts"]
    if slide.is_stack and "planes" not in record:
        warn(
            f"{name} was cut from only the first of its focal planes or colours. To cut it from all of them, "
            f"delete {folder}, and run the command again with --slides and --annotations."
        )
    if placing.is_centred and not counts["kept"] + counts["blurred"]:
        if placing.cells:
            warn(f"No nucleus was found on {name}. Check its scale, and look at its picture in overviews/.")
    elif not counts["kept"]:
        warn(
            f"{name} gave no tiles: {counts['empty']:,} are empty and {counts['blurred']:,} blurred. "
            "Look at its picture in overviews/."
        )
    elif counts["blurred"] > counts["kept"]:
        warn(
            f"Most tiles of {name} that hold cells are blurred, and were dropped. "
            "Scan it again, or lower --min-sharpness."
        )
