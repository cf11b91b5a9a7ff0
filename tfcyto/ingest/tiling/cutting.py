"""`tfcyto tile`: slides to tile images and their manifest, or to a preview that helps in choosing a scale."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import pandas as pd

from tfcyto.arguments import PathLike, TableLike, as_path, as_paths
from tfcyto.errors import UserError
from tfcyto.files import safe_name
from tfcyto.ingest.id_tables import SLIDE_COLUMNS, as_names, check_choice, check_kept_names
from tfcyto.ingest.results import ManifestResult
from tfcyto.ingest.tiling.annotations import match_annotations
from tfcyto.ingest.tiling.cut_slides import PREVIEWS, RECORD, Record
from tfcyto.ingest.tiling.locators import GRID, Locator
from tfcyto.ingest.tiling.measuring import measure_slides
from tfcyto.ingest.tiling.pictures import draw_preview, save_picture
from tfcyto.ingest.tiling.readers.formats import BadSlideError
from tfcyto.ingest.tiling.scale import MeasuredSlide, Tiling, choose_mpp, require_detail, same_scale
from tfcyto.ingest.tiling.slide_table import read_slide_table
from tfcyto.ingest.tiling.slides import find_slides, name_slides
from tfcyto.ingest.tiling.tile_folder import FIRST_COLUMNS, FORMATS, LAST_COLUMNS, TileFolder
from tfcyto.ingest.tiling.tile_labels import CONFLICT, LabelRule, apply_labels, plan_labels
from tfcyto.notebook import Displayable, Overview
from tfcyto.output_folder import MANIFEST, OwnTables, read_record, resumable_folder
from tfcyto.progress import Progress, note, reporting, warn
from tfcyto.wording import count

SUMMARY = "summary.csv"


@dataclass(frozen=True, repr=False)
class Tiled(ManifestResult):
    tiles: pd.DataFrame  # the manifest's rows
    summary: pd.DataFrame  # a row for each slide: its counts by reason, or its problem
    failed: dict[str, str]

    @property
    def conflicts(self) -> int:
        """How many tiles have no label because their annotations disagree."""
        return sum(text.startswith(CONFLICT) for text in self.tiles["label_note"])

    def overview(self) -> Overview:
        headline = f"{count(len(self.tiles), 'tile')} from {count(self.tiles['slide'].nunique(), 'slide')}."
        failures = f" {count(len(self.failed), 'slide')} could not be read." if self.failed else ""
        return Overview(headline=headline + failures, table=self.summary, files={"Manifest": self.manifest})


class Previews(Displayable, list[Path]):
    """The pictures that `preview_slides` drew."""

    def overview(self) -> Overview:
        return Overview(
            headline=f"Previews of {count(len(self), 'slide')}.",
            table=pd.DataFrame({"picture": [picture.name for picture in self]}),
            files={"Folder": self[0].parent if self else None},
        )


def tile_slides(
    sources: PathLike | Iterable[PathLike],
    out: PathLike,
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
    slides_table: "TableLike | None" = None,
    keep: str | Sequence[str] = (),
    keep_anyway: str | Sequence[str] = (),
    exact_ids: bool = False,
    annotations: PathLike | None = None,
    min_cover: float | None = None,
    priority: str | Sequence[str] = (),
    unclassified: str = "",
    from_slide: str | Sequence[str] = (),
    use_detections: bool = False,
    relabel: bool = False,
    workers: int | None = None,
    progress: Progress = False,
) -> Tiled:
    """Cuts whole slides into tiles and lists them in a manifest, like the command `tfcyto tile`.

    Call it again to continue, to add slides or to apply new annotations. Finished slides are not cut again, and
    they keep the labels and columns that the new call does not replace.

    Args:
        sources: Whole slides, or folders of them.
        out: The folder for the tiles and `manifest.csv`.
        mpp: The scale of the tiles, in µm per pixel. The default is 0.5.
        magnification: The scale as an objective, in place of `mpp`. 20 is 0.5 µm per pixel.
        deepzoom_level: The scale as a DeepZoom level, in place of `mpp`.
        slide_mpp: The µm per pixel of slides that do not state their own.
        size: The side of a tile, in pixels.
        overlap: The number of pixels that neighbouring tiles share.
        min_sharpness: Tiles that are less sharp than this are dropped. 0 keeps all.
        locator: Decides where the tiles are cut. The default is a grid.
        image_format: `"png"` or `"jpeg"`.
        slides_table: A table or DataFrame with a row for each slide, and the columns `slide`, `patient`, `site`
            and `slide_label` (the diagnosis). Only `slide` is required.
        keep: Other columns of that table to copy to the manifest.
        keep_anyway: Columns to copy although they look like names, dates or ids.
        exact_ids: Patient ids such as 007 and 7 are different people.
        annotations: A QuPath, ASAP or ImageScope file, or a folder of files that are named after the slides.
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
        tiles, and `failed` says why any slide could not be read.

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
    out, keep, keep_anyway = as_path(out), as_names(keep), as_names(keep_anyway)
    with reporting(progress):
        paths, folder = find_slides(as_paths(sources)), TileFolder(out)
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
        require_detail(slides, mpp)
        tiling = Tiling(mpp, size, overlap, min_sharpness)
        files = match_annotations(as_path(annotations), paths) if annotations else {}
        # From here on, each slide goes by the name that the folder already knows it by.
        stored = folder.as_stored(slides)
        records = {name: {} if relabel else folder.last_record(slide.name) for name, slide in stored.items()}
        plans = plan_labels(slides, records, files, table, rule)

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
    sources: PathLike | Iterable[PathLike],
    out: PathLike,
    *,
    mpp: float | None = None,
    magnification: float | None = None,
    deepzoom_level: int | None = None,
    slide_mpp: float | None = None,
    size: int = Tiling.size,
    slides_table: "TableLike | None" = None,
    workers: int | None = None,
    progress: Progress = False,
) -> Previews:
    """Draws one spot of each slide at several scales, like the command `tfcyto tile --preview`.

    Use it to choose a scale. It cuts no tiles, so you can give the same `out` to `tile_slides` afterwards.

    Args:
        sources: Whole slides, or folders of them.
        out: The pictures are written to `previews/` in this folder.
        mpp: The scale to try, in µm per pixel. Finer and coarser scales are drawn beside it. The default is 0.5.
        magnification: The scale as an objective, in place of `mpp`. 20 is 0.5 µm per pixel.
        deepzoom_level: The scale as a DeepZoom level, in place of `mpp`.
        slide_mpp: The µm per pixel of slides that do not state their own.
        size: The side of a tile, in pixels.
        slides_table: A table or DataFrame whose column `slide_mpp` corrects the scale of each `slide`.
        workers: The number of threads. The default is one for each core, up to 8.
        progress: `True` prints what is happening. A function is called with each `Event`.

    Returns:
        A list with the path of each picture.

    Example:
        >>> import tfcyto
        >>> tfcyto.preview_slides("new-patient.svs", "trial")[0].name
        'new-patient_256px_0.5mpp.png'
    """
    with reporting(progress):
        paths, out = find_slides(as_paths(sources)), as_path(out)
        table = read_slide_table(slides_table, paths, exact_ids=True)
        slides, failed = measure_slides(paths, table.mpp, slide_mpp)
        if not slides:
            raise UserError("\n".join(failed.values()))
        tiling = Tiling(choose_mpp(slides, mpp, magnification, deepzoom_level), size)
        written = Previews()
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
            f"{name} was cut from only the first of its focal planes or colours. To cut it from all of them, "
            f"delete {folder}, and run the command again with --slides and --annotations."
        )
    if not counts["kept"]:
        warn(
            f"{name} gave no tiles: {counts['empty']:,} are empty and {counts['blurred']:,} blurred. "
            "Look at its picture in overviews/."
        )
    elif counts["blurred"] > counts["kept"]:
        warn(
            f"Most tiles of {name} that hold cells are blurred, and were dropped. "
            "Scan it again, or lower --min-sharpness."
        )
