"""The nuclei that a person marked, and the area in which a nucleus with no mark counts as no nucleus."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import shapely
from scipy.spatial import KDTree

from tfcyto.ingest.tiling.marks import CELL_AREA, Marks, marked_cells, read_marks, split_pieces
from tfcyto.ingest.tiling.qupath import Origin
from tfcyto.ingest.tiling.readers.photograph import is_photograph
from tfcyto.ingest.tiling.readers.slide import open_slide
from tfcyto.ingest.tiling.scale import MeasuredSlide
from tfcyto.progress import warn
from tfcyto.spelling import spelling_key
from tfcyto.wording import count, some_of

REGION_CLASS = "region*"  # QuPath's class for an area that is not itself a finding
# In µm. With no outline, what counts is the space between marks that are near each other, and a rim around them.
BRIDGED_GAP, RIM = 160.0, 20.0
SAME_NUCLEUS = 2.0  # µm between two marks, such as a point and an outline of one nucleus


@dataclass(frozen=True, eq=False)
class MarkedFile:
    """Positions are in level-0 pixels."""

    slide: MeasuredSlide
    points: pd.DataFrame  # x, y and label
    area: shapely.Geometry
    is_guessed: bool  # nobody outlined the area, which was taken from where the marks are

    @property
    def geometries(self) -> np.ndarray:
        return shapely.points(self.points[["x", "y"]].to_numpy(float))


def read_marked_files(
    source: Path, slides: Sequence[MeasuredSlide], *, partly_marked: bool, use_detections: bool
) -> list[MarkedFile]:
    marks = read_marks(source, slides)
    files = {
        part.name: _marked_file(part, marks[part.name], partly_marked, use_detections)
        for slide in slides
        for part in slide.parts
        if part.name in marks
    }
    if empty := [name for name, file in files.items() if not file.area.area]:
        warn(f"No nucleus is marked on {some_of(empty)}, so {count(len(empty), 'file')} will not be used.")
    return [file for file in files.values() if file.area.area]


def _marked_file(slide: MeasuredSlide, marks: Marks, partly_marked: bool, use_detections: bool) -> MarkedFile:
    drawn, ignored = marks.trusted(use_detections)
    cell_area = CELL_AREA / slide.mpp**2
    points = _without_repeats(marked_cells(drawn, cell_area), slide)
    geometries = shapely.points(points[["x", "y"]].to_numpy(float))
    with open_slide(slide.path) as opened:
        left, top, width, height = opened.bounds
    whole = shapely.box(left, top, left + width, top + height)

    regions = _outlined_regions(marks, geometries, cell_area)
    is_guessed = not regions and (partly_marked or not is_photograph(slide.path))
    if regions:
        area = shapely.union_all(regions)
    elif is_guessed or points.empty:
        reach = BRIDGED_GAP / 2 / slide.mpp
        area = shapely.union_all(shapely.buffer(geometries, reach, quad_segs=4)).buffer(
            RIM / slide.mpp - reach
        )
    else:
        area = whole
    area = (area & whole) - shapely.union_all(ignored)
    shapely.prepare(area)
    is_inside = shapely.intersects(area, geometries)
    if outside := int(np.sum(~is_inside)):
        warn(
            f"Left out {count(outside, 'mark')} of {slide.name}. They lie beyond its edge, outside the outlined "
            "regions, or in an area that is marked to be ignored."
        )
    return MarkedFile(slide, points[is_inside], area, is_guessed)


def _outlined_regions(marks: Marks, points: np.ndarray, cell_area: float) -> list[shapely.Geometry]:
    """Outlines of the class Region*, and outlines with no class that hold marks and are too large for a cell."""
    drawn = [each for each in marks.annotations if each.origin == Origin.PERSON]
    named = split_pieces([each.geometry for each in drawn if spelling_key(each.label) == REGION_CLASS])[0]
    plain = split_pieces([each.geometry for each in drawn if not each.label])[0]
    plain = plain[shapely.area(plain) >= cell_area]
    with_marks = np.unique(shapely.STRtree(points).query(plain, "contains")[0])
    return [*named[shapely.area(named) > 0], *plain[with_marks]]


def _without_repeats(points: pd.DataFrame, slide: MeasuredSlide) -> pd.DataFrame:
    """A second mark on one nucleus would always count as a miss."""
    pairs = KDTree(points[["x", "y"]].to_numpy(float)).query_pairs(
        SAME_NUCLEUS / slide.mpp, output_type="ndarray"
    )
    if repeats := len(np.unique(pairs[:, 1])):
        warn(
            f"Left out {count(repeats, 'mark')} of {slide.name}, for lying within {SAME_NUCLEUS:g} µm of another."
        )
    return points[~np.isin(np.arange(len(points)), pairs[:, 1])]
