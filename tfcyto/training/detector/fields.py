"""Fields: the pieces of slides in which the nuclei are marked, at the detector's scale."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import shapely

from tfcyto.errors import UserError
from tfcyto.ingest.encoding import resized
from tfcyto.ingest.nuclei.detector import MARGIN
from tfcyto.ingest.tiling.readers.slide import open_slide
from tfcyto.ingest.tiling.scale import Tiling
from tfcyto.ingest.tiling.tile_reader import TileReader
from tfcyto.training.detector.marked import MarkedFile

# In the detector's pixels. Smaller fields are used only where there are too few slides to hold some out.
SIDES, LEAST_FIELDS = (512, 256, 128), 10
MOST_PIXELS = 500_000_000  # which take 2 GB


@dataclass(frozen=True, eq=False)
class Field:
    """It has a margin of context, which is not `marked`, though the points in it are listed."""

    pixels: np.ndarray
    marked: np.ndarray  # for each pixel, whether a nucleus there would have been marked
    points: np.ndarray  # N × 2, as x and y from the top left corner of the first pixel
    labels: np.ndarray

    def holds(self, points: np.ndarray) -> np.ndarray:
        """Whether each point lies in the marked part."""
        columns, rows = points.astype(int).clip(0, np.subtract(self.marked.shape[::-1], 1)).T
        return self.marked[rows, columns]


def plan_fields(files: Sequence[MarkedFile], mpp: float, need_several: bool) -> list[np.ndarray]:
    """For each file, its marked area cut into pieces."""
    for side in SIDES:
        pieces = [_cut(file.area, side * mpp / file.slide.mpp) for file in files]
        with_marks = (
            shapely.STRtree(own).query(file.geometries, "intersects")[1]
            for file, own in zip(files, pieces, strict=True)
        )
        if not need_several or sum(len(set(each)) for each in with_marks) >= LEAST_FIELDS:
            break
    _require_room(files, pieces, mpp)
    return pieces


def read_fields(file: MarkedFile, pieces: np.ndarray, mpp: float) -> list[Field]:
    slide, marks = file.slide, shapely.STRtree(file.geometries)
    points, labels = file.points[["x", "y"]].to_numpy(float), file.points["label"].to_numpy()
    fields = []
    with open_slide(slide.path) as opened:
        reader = TileReader(opened, slide.mpp, Tiling(mpp))
        level = reader.coarsest_level(mpp)
        stored, wanted = opened.downsamples[level], mpp / slide.mpp
        for piece in pieces:
            first, last = np.reshape(piece.bounds, (2, 2))
            corner = np.floor(first - MARGIN * wanted).astype(int)
            size = np.ceil((last - corner) / wanted).astype(int) + MARGIN
            stored_size = np.round(size * wanted / stored).astype(int)
            pixels = resized(
                reader.read_block(level, *corner.tolist(), *stored_size.tolist())[0], *size.tolist()
            )
            step = stored_size * stored / size  # level-0 pixels for each of the field's, across and down
            xs, ys = (corner[axis] + (np.arange(size[axis]) + 0.5) * step[axis] for axis in (0, 1))
            shapely.prepare(piece)
            marked = shapely.contains_xy(piece, xs, ys[:, None])
            near = np.sort(marks.query(shapely.box(*corner, *(corner + step * size))))
            if marked.any():
                fields.append(Field(pixels, marked, (points[near] - corner) / step, labels[near]))
    return fields


def _require_room(files: Sequence[MarkedFile], pieces: Sequence[np.ndarray], mpp: float) -> None:
    pixels = 0
    for file, own in zip(files, pieces, strict=True):
        corners = shapely.bounds(own) * file.slide.mpp / mpp
        pixels += (corners[:, 2:] - corners[:, :2] + 2 * MARGIN).prod(axis=1).sum()
    if pixels > MOST_PIXELS:
        had, most = (f"{each * mpp**2 / 1e6:,.0f} mm²" for each in (pixels, MOST_PIXELS))
        raise UserError(
            f"The marks are spread over {had}, and a detector can be trained on at most {most}. Give fewer "
            "slides, or outline the regions to use, with the class Region*."
        )


def _cut(area: shapely.Geometry, most_side: float) -> np.ndarray:
    """The area's parts in the squares of an even grid."""
    left, top, right, bottom = area.bounds
    xs, ys = (
        np.linspace(low, high, math.ceil((high - low) / most_side) + 1)
        for low, high in ((left, right), (top, bottom))
    )
    squares = shapely.box(xs[:-1], ys[:-1, None], xs[1:], ys[1:, None]).ravel()
    parts = shapely.STRtree(shapely.get_parts(area))
    square, part = parts.query(squares, "intersects")
    clipped = shapely.intersection(squares[square], parts.geometries[part])
    pieces = np.array(
        [shapely.union_all(each) for each in np.split(clipped, np.flatnonzero(np.diff(square)) + 1)]
    )
    return pieces[shapely.area(pieces) > 0]
