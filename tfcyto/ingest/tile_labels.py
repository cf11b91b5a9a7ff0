"""The rule by which annotations, or a slide's own label, become the labels of tiles."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import shapely

from tfcyto.errors import UserError
from tfcyto.ingest.annotations import Annotation
from tfcyto.tables import fold

NOT_ANNOTATED = "not annotated"
CONFLICT = "conflict"
FROM_SLIDE = "the slide's label"
SLIVER = 0.01  # of the largest piece of the same annotation: a brush leaves such crumbs


@dataclass(frozen=True)
class LabelRule:
    min_cover: float = 0.5
    priority: Sequence[str] = ()  # the first of these wins a conflict
    unclassified: str = ""  # the label of annotations that have no class
    from_slide: Sequence[str] = ()  # slide labels that unannotated tiles take, or "all"

    def __post_init__(self) -> None:
        if not 0 < self.min_cover <= 1:
            raise UserError(f"--min-cover is {self.min_cover:g}. Expected a share above 0 and up to 1.")


def label_tiles(
    corners: np.ndarray, extent: int, annotations: Sequence[Annotation], slide_label: str, rule: LabelRule
) -> tuple[pd.DataFrame, int]:
    """`label` and `label_note` for tiles at these corners, and how many annotations touch none of them."""
    tiles = shapely.STRtree(shapely.box(*corners.T, *(corners + extent).T))
    by_label = defaultdict(list)
    for each in annotations:
        by_label[each.label].append(each.geometry)
    claims: list[list[str]] = [[] for _ in corners]
    for label in sorted(by_label):
        for tile in _claimed(tiles, extent, by_label[label], rule.min_cover):
            claims[tile].append(label)
    inherits = slide_label and {"all", fold(slide_label)} & set(map(fold, rule.from_slide))
    unclaimed = (slide_label, FROM_SLIDE) if inherits else ("", NOT_ANNOTATED)
    rows = [_settle(each, rule.priority) if each else unclaimed for each in claims]
    touching = tiles.query(np.array([each.geometry for each in annotations], object), "intersects")[0]
    return pd.DataFrame(rows, columns=["label", "label_note"]), len(annotations) - len(set(touching))


def _settle(labels: list[str], priority: Sequence[str]) -> tuple[str, str]:
    if len(labels) == 1:
        return labels[0], ""
    spelling = {fold(label): label for label in labels}
    winner = next((spelling[fold(each)] for each in priority if fold(each) in spelling), None)
    if winner is None:
        return "", f"{CONFLICT}: {' / '.join(labels)}"
    return winner, f"by priority: {' / '.join(labels)}"


def _claimed(
    tiles: shapely.STRtree, extent: int, geometries: list[shapely.Geometry], min_cover: float
) -> np.ndarray:
    """The tiles that one class's annotations label."""
    # Twice, for a collection that holds multi-part shapes.
    pieces, owner = shapely.get_parts(geometries, return_index=True)
    pieces, outer = shapely.get_parts(pieces, return_index=True)
    area, kind = shapely.area(pieces), shapely.get_dimensions(pieces)
    largest = pd.Series(area).groupby(owner[outer]).transform("max").to_numpy()
    cells = pieces[(kind == 2) & (area < extent**2) & (area >= SLIVER * largest)]
    centres = shapely.centroid(cells)
    centres = np.where(shapely.contains(cells, centres), centres, shapely.point_on_surface(cells))
    # Nudged, so that a point on the line between two tiles belongs to the one that starts there.
    points = shapely.points(shapely.get_coordinates([*centres, *pieces[kind == 0]]) + 1e-6)
    marked = tiles.query(np.concatenate([points, pieces[kind == 1]]), "intersects")[1]
    return np.union1d(
        marked, np.flatnonzero(_covered_area(tiles, pieces[kind == 2]) >= min_cover * extent**2)
    )


def _covered_area(tiles: shapely.STRtree, polygons: np.ndarray) -> np.ndarray:
    regions = shapely.get_parts(shapely.disjoint_subset_union_all(polygons))
    shapely.prepare(regions)
    region, tile = tiles.query(regions, "intersects")
    boxes = tiles.geometries[tile]
    areas = shapely.area(boxes)
    partly = ~shapely.contains(regions[region], boxes)
    areas[partly] = shapely.area(shapely.intersection(regions[region[partly]], boxes[partly]))
    return np.bincount(tile, areas, minlength=len(tiles.geometries)) + 1e-6
