"""The rule by which annotations, or a slide's own label, become the labels of tiles."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass

import numpy as np
import pandas as pd
import shapely

from tfcyto.errors import UserError
from tfcyto.ingest.tiling.annotations import Annotation, without
from tfcyto.ingest.tiling.cut_slides import Record
from tfcyto.spelling import spelling_key

NOT_ANNOTATED = "not annotated"
IGNORED = "marked to be ignored"
CONFLICT = "conflict"
BY_PRIORITY = "by priority"
FROM_SLIDE = "the slide's label"
MIN_COVER = 0.5
SLIVER = 0.01  # of the largest piece of the same annotation: a brush leaves such crumbs


@dataclass(frozen=True)
class LabelRule:
    min_cover: float | None = None  # MIN_COVER unless given
    priority: Sequence[str] = ()  # the first of these wins a conflict
    unclassified: str = ""  # the label of annotations that have no class
    from_slide: Sequence[str] = ()  # slide labels that unannotated tiles take, or "all"
    use_detections: bool = False  # a person has checked the classes of QuPath's detections

    def __post_init__(self) -> None:
        if self.min_cover is not None and not 0 < self.min_cover <= 1:
            raise UserError(f"--min-cover is {self.min_cover:g}. Expected a share above 0 and up to 1.")

    def over(self, earlier: "LabelRule") -> "LabelRule":
        """This rule, with the earlier one's choices wherever it makes none."""
        return LabelRule(**{name: value or getattr(earlier, name) for name, value in asdict(self).items()})


def label_tiles(
    corners: np.ndarray,
    extent: int,
    annotations: Sequence[Annotation],
    slide_label: str,
    rule: LabelRule,
    ignored: Sequence[shapely.Geometry] = (),
) -> tuple[pd.DataFrame, int]:
    """`label` and `label_note` for tiles at these corners, and how many annotations touch none of them."""
    tiles = shapely.STRtree(shapely.box(*corners.T, *(corners + extent).T))
    by_label = defaultdict(list)
    for each in without(annotations, ignored) if ignored else annotations:
        by_label[each.label].append(each.geometry)
    claims = defaultdict(list)
    min_cover = rule.min_cover or MIN_COVER
    for label in sorted(by_label):
        for tile in _claimed(tiles, extent, by_label[label], min_cover):
            claims[tile].append(label)
    rows = [_unclaimed(slide_label, rule)] * len(corners)
    if ignored:
        hidden = _covered_area(tiles, _polygons(ignored))
        for tile in np.flatnonzero(hidden > (1 - min_cover) * extent**2 + 1):
            rows[tile] = ("", IGNORED)
    for tile, labels in claims.items():
        rows[tile] = _settle(labels, rule.priority)
    touching = tiles.query(np.array([each.geometry for each in annotations], object), "intersects")[0]
    return pd.DataFrame(rows, columns=["label", "label_note"]), len(annotations) - len(set(touching))


def relabel_tiles(before: pd.DataFrame, slide_label: str, rule: LabelRule) -> pd.DataFrame:
    """With no annotations to hand, what they gave the tiles before stays. Their notes recall the conflicts."""

    def again(label: str, note: str) -> tuple[str, str]:
        if note in (NOT_ANNOTATED, FROM_SLIDE) or not (label or note):
            return _unclaimed(slide_label, rule)
        settled = _settle(_rivals(note), rule.priority) if _rivals(note) else None
        return settled if settled and settled[0] else (label, note)

    return pd.DataFrame(map(again, before["label"], before["label_note"]), columns=["label", "label_note"])


def rule_behind(record: Record) -> LabelRule:
    """The rule that labelled a slide or, if its record does not hold that, as much as the results show."""
    if "rule" in record:
        return LabelRule(**record["rule"])
    tiles = record.get("tiles", {})
    rows = set(zip(tiles.get("label", []), tiles.get("label_note", []), strict=True))
    beaten: dict[str, set[str]] = defaultdict(set)
    for label, note in rows:
        if label and _rivals(note):
            beaten[label] |= set(_rivals(note)) - {label}
    # A winner that no other has beaten comes first.
    priority: list[str] = []
    while left := sorted(beaten.keys() - set(priority)):
        priority.append(min(left, key=lambda label: sum(label in beaten[other] for other in left)))
    inherited = sorted(label for label, note in rows if note == FROM_SLIDE)
    return LabelRule(priority=priority, from_slide=inherited)


def _rivals(note: str) -> list[str]:
    kind, _, labels = note.partition(": ")
    return labels.split(" / ") if kind in (CONFLICT, BY_PRIORITY) else []


def _unclaimed(slide_label: str, rule: LabelRule) -> tuple[str, str]:
    inherits = slide_label and {"all", spelling_key(slide_label)} & set(map(spelling_key, rule.from_slide))
    return (slide_label, FROM_SLIDE) if inherits else ("", NOT_ANNOTATED)


def _polygons(geometries: Sequence[shapely.Geometry]) -> np.ndarray:
    pieces = shapely.get_parts(shapely.get_parts(geometries))
    return pieces[shapely.get_dimensions(pieces) == 2]


def _settle(labels: list[str], priority: Sequence[str]) -> tuple[str, str]:
    if len(labels) == 1:
        return labels[0], ""
    spelling = {spelling_key(label): label for label in labels}
    winner = next((spelling[spelling_key(each)] for each in priority if spelling_key(each) in spelling), None)
    if winner is None:
        return "", f"{CONFLICT}: {' / '.join(labels)}"
    return winner, f"{BY_PRIORITY}: {' / '.join(labels)}"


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
    covered = _covered_area(tiles, pieces[kind == 2]) >= min_cover * extent**2
    return np.union1d(marked, np.flatnonzero(covered))


def _covered_area(tiles: shapely.STRtree, polygons: np.ndarray) -> np.ndarray:
    regions = shapely.get_parts(shapely.disjoint_subset_union_all(polygons))
    shapely.prepare(regions)
    region, tile = tiles.query(regions, "intersects")
    boxes = tiles.geometries[tile]
    areas = shapely.area(boxes)
    partly = ~shapely.contains(regions[region], boxes)
    areas[partly] = shapely.area(shapely.intersection(regions[region[partly]], boxes[partly]))
    return np.bincount(tile, areas, minlength=len(tiles.geometries)) + 1e-6
