"""Which tiles or cells each annotation marks."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import shapely

from tfcyto.ingest.tiling.annotations import Annotation, without
from tfcyto.ingest.tiling.marks import marked_cells, split_pieces
from tfcyto.iterables import grouped


@dataclass(frozen=True)
class Claims:
    labels: dict[int, list[str]]  # by the number of each tile that has any, in sorted order
    ignored: np.ndarray  # the numbers of the tiles in areas that are marked to be ignored
    missed: list[Annotation]  # what marks no tile


def claim_tiles(
    corners: np.ndarray,
    extent: int,
    annotations: Sequence[Annotation],
    ignored: Sequence[shapely.Geometry],
    min_cover: float,
) -> Claims:
    tiles = shapely.STRtree(shapely.box(*corners.T, *(corners + extent).T))
    by_label = grouped(without(annotations, ignored) if ignored else annotations, lambda each: each.label)
    labels = defaultdict(list)
    for label in sorted(by_label):
        for tile in _claimed(tiles, extent, by_label[label], min_cover):
            labels[tile].append(label)
    hidden = _covered_area(tiles, split_pieces(ignored)[0]) if ignored else np.zeros(0)
    touching = set(tiles.query(np.array([each.geometry for each in annotations], object), "intersects")[0])
    missed = [each for number, each in enumerate(annotations) if number not in touching]
    return Claims(labels, np.flatnonzero(hidden > (1 - min_cover) * extent**2 + 1), missed)


def claim_cells(
    centres: np.ndarray, mpp: float, annotations: Sequence[Annotation], ignored: Sequence[shapely.Geometry]
) -> Claims:
    """An outline marks each cell whose centre it holds. A point marks one cell at most, and the nearest."""
    from tfcyto.ingest.nuclei.matching import MATCH_MICRONS, match_points  # SciPy is slow to import

    annotations = list(without(annotations, ignored) if ignored else annotations)
    pieces, owner = split_pieces([each.geometry for each in annotations])
    cells, kind = shapely.STRtree(shapely.points(centres)), shapely.get_dimensions(pieces)
    is_real = ~shapely.is_empty(pieces)
    outlines, points = np.flatnonzero(kind == 2), np.flatnonzero((kind == 0) & is_real)
    outline, inside = cells.query(pieces[outlines], "intersects")
    # Two marks on one pixel are about one cell, also if they disagree.
    places, place = np.unique(shapely.get_coordinates(pieces[points]).round(), axis=0, return_inverse=True)
    cell_at = np.full(len(places), -1)
    matched, nearest = match_points(places, centres, MATCH_MICRONS / mpp)
    cell_at[matched] = nearest
    is_matched = cell_at[place] >= 0
    claiming = np.concatenate([outlines[outline], points[is_matched]])
    labels = defaultdict(set)
    for piece, cell in zip(claiming, [*inside, *cell_at[place][is_matched]], strict=True):
        labels[cell].add(annotations[owner[piece]].label)
    # Each point of a set stands for a cell, but the pieces of an outline stand together.
    is_missed = is_real & ~np.isin(owner, owner[claiming])
    is_missed[points] = ~is_matched
    return Claims(
        {cell: sorted(each) for cell, each in labels.items()},
        cells.query(np.array(ignored, object), "intersects")[1],
        [Annotation(annotations[owner[piece]].label, pieces[piece]) for piece in np.flatnonzero(is_missed)],
    )


def _claimed(
    tiles: shapely.STRtree, extent: int, annotations: list[Annotation], min_cover: float
) -> np.ndarray:
    """The tiles that one class's annotations label."""
    pieces, _ = split_pieces([each.geometry for each in annotations])
    cells = marked_cells(annotations, extent**2)
    # Nudged, so that a point on the line between two tiles belongs to the one that starts there.
    points = shapely.points(cells[["x", "y"]].to_numpy() + 1e-6)
    marked = tiles.query(np.concatenate([points, pieces[shapely.get_dimensions(pieces) == 1]]), "intersects")[
        1
    ]
    return np.union1d(marked, np.flatnonzero(_covered_area(tiles, pieces) >= min_cover * extent**2))


def _covered_area(tiles: shapely.STRtree, pieces: np.ndarray) -> np.ndarray:
    polygons = pieces[shapely.get_dimensions(pieces) == 2]
    regions = shapely.get_parts(shapely.disjoint_subset_union_all(polygons))
    shapely.prepare(regions)
    region, tile = tiles.query(regions, "intersects")
    boxes = tiles.geometries[tile]
    areas = shapely.area(boxes)
    partly = ~shapely.contains(regions[region], boxes)
    areas[partly] = shapely.area(shapely.intersection(regions[region[partly]], boxes[partly]))
    return np.bincount(tile, areas, minlength=len(tiles.geometries)) + 1e-6
