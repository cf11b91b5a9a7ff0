"""How annotations, or a slide's own label, become the labels of tiles.

What an earlier run gave a slide stays until a later one replaces it.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import shapely

from tfcyto.data.bags import FROM_SLIDE
from tfcyto.errors import UserError
from tfcyto.ingest.id_tables import check_known
from tfcyto.ingest.tiling.annotations import Annotation, read_annotations, without
from tfcyto.ingest.tiling.cut_slides import Record
from tfcyto.ingest.tiling.qupath import SCREENING_CLASSES, Origin
from tfcyto.ingest.tiling.scale import MeasuredSlide
from tfcyto.ingest.tiling.slide_table import SlideTable
from tfcyto.iterables import grouped
from tfcyto.progress import note, warn
from tfcyto.spelling import spelling_key, unify_spellings
from tfcyto.wording import count

NOT_ANNOTATED = "not annotated"
IGNORED = "marked to be ignored"
CONFLICT = "conflict"
BY_PRIORITY = "by priority"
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


@dataclass(frozen=True)
class LabelPlan:
    """How one slide is to be labelled."""

    columns: dict[str, str]
    rule: LabelRule
    drawn: list[Annotation] | None  # None if this run has no annotation file for it
    ignored: list[shapely.Geometry]


def plan_labels(
    slides: Sequence[MeasuredSlide],
    earlier: Mapping[str, Record],
    files: Mapping[str, Path],
    table: SlideTable,
    rule: LabelRule,
) -> dict[str, LabelPlan]:
    """Everything is read before the long work, so that a bad file is found at once."""
    plans = {}
    for slide in slides:
        record = earlier.get(slide.name, {})
        own_rule = rule.over(_rule_behind(record))
        drawn, ignored = _read(files[slide.name], slide, own_rule) if slide.name in files else (None, [])
        columns = record.get("columns", {}) | table.rows.get(slide.name, {})
        plans[slide.name] = LabelPlan(columns, own_rule, drawn, ignored)
    labels = pd.Series([each.label for plan in plans.values() for each in plan.drawn or []], dtype=str)
    spelling = dict(zip(labels, unify_spellings(labels), strict=True))
    if files:
        check_known("--priority", rule.priority, sorted(set(spelling.values())))
    elif rule.min_cover or rule.unclassified or rule.use_detections:
        warn("--min-cover, --unclassified and --use-detections change nothing without --annotations.")
    slide_labels = sorted({plan.columns.get("slide_label", "") for plan in plans.values()} - {""})
    if rule.from_slide and not slide_labels:
        raise UserError("--from-slide needs a --slides table with a `slide_label` column.")
    check_known("--from-slide", rule.from_slide, [*slide_labels, "all"])
    for plan in plans.values():
        if plan.drawn:
            plan.drawn[:] = [Annotation(spelling[each.label], each.geometry) for each in plan.drawn]
    return plans


def apply_labels(record: Record, earlier: Record, plan: LabelPlan) -> None:
    """Fill in the record's labels and columns. `earlier` is the slide's last record, if it has one."""
    tiles, slide_label = record["tiles"], plan.columns.get("slide_label", "")
    corners = np.column_stack([tiles["x"], tiles["y"]])
    if plan.drawn is None and earlier:
        before = pd.DataFrame(earlier["tiles"], columns=["x", "y", "label", "label_note"])
        before = before.set_index(["x", "y"]).reindex(list(zip(tiles["x"], tiles["y"], strict=True)))
        labels = _relabel_tiles(before.fillna(""), slide_label, plan.rule)
    else:
        drawn = plan.drawn or []
        labels, missed = label_tiles(corners, record["extent"], drawn, slide_label, plan.rule, plan.ignored)
        if missed:
            warn(
                f"{record['slide']}: no kept tile lies under {missed:,} of its {count(len(drawn), 'annotation')}. "
                "They mark empty or blurred areas, or were drawn on another slide."
            )
    tiles.update(labels.to_dict("list"))
    record.update(columns=plan.columns, rule=asdict(plan.rule))


def _read(
    file: Path, slide: MeasuredSlide, rule: LabelRule
) -> tuple[list[Annotation], list[shapely.Geometry]]:
    """The annotations that give labels, and the areas that are marked to be ignored."""
    found = read_annotations(file, slide.origin)
    trusted = {Origin.PERSON, Origin.DETECTOR} if rule.use_detections else {Origin.PERSON}
    if guesses := sum(each.origin == Origin.SCREENING for each in found):
        note(
            f"Skipped {count(guesses, 'object')} from screening in {file}, because a model must not learn from its own "
            f"predictions. To use one, give it a class other than {' or '.join(map(repr, SCREENING_CLASSES))}."
        )
    if Origin.DETECTOR not in trusted and (detected := sum(each.origin == Origin.DETECTOR for each in found)):
        warn(
            f"Skipped {count(detected, 'detection')} in {file}, because a program may have chosen the classes. "
            "If a person classified or checked them, add --use-detections."
        )
    found = [each for each in found if each.origin in trusted]
    starred = [each for each in found if each.is_starred]
    if starred:
        note(
            f"{file} has {count(len(starred), 'annotation')} in a class that ends in *. Such a class is not a label."
        )
    found = [each for each in found if not each.is_starred]
    drawn = [Annotation(label, each.geometry) for each in found if (label := each.label or rule.unclassified)]
    if unused := len(found) - len(drawn):
        warn(
            f"Skipped {count(unused, 'annotation')} with no class in {file}. "
            "Classify them, or name their class with --unclassified."
        )
    return drawn, [each.geometry for each in starred if "ignore*" in spelling_key(each.label)]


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
    by_label = grouped(without(annotations, ignored) if ignored else annotations, lambda each: each.label)
    claims = defaultdict(list)
    min_cover = rule.min_cover or MIN_COVER
    for label in sorted(by_label):
        for tile in _claimed(tiles, extent, [each.geometry for each in by_label[label]], min_cover):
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


def _relabel_tiles(before: pd.DataFrame, slide_label: str, rule: LabelRule) -> pd.DataFrame:
    """With no annotations to hand, what they gave the tiles before stays. Their notes recall the conflicts."""

    def again(label: str, why: str) -> tuple[str, str]:
        if why in (NOT_ANNOTATED, FROM_SLIDE) or not (label or why):
            return _unclaimed(slide_label, rule)
        settled = _settle(_rivals(why), rule.priority) if _rivals(why) else None
        return settled if settled and settled[0] else (label, why)

    return pd.DataFrame(map(again, before["label"], before["label_note"]), columns=["label", "label_note"])


def _rule_behind(record: Record) -> LabelRule:
    """The rule that labelled a slide or, if its record does not hold that, as much as the results show."""
    if "rule" in record:
        return LabelRule(**record["rule"])
    tiles = record.get("tiles", {})
    rows = set(zip(tiles.get("label", []), tiles.get("label_note", []), strict=True))
    beaten: dict[str, set[str]] = defaultdict(set)
    for label, why in rows:
        if label and _rivals(why):
            beaten[label] |= set(_rivals(why)) - {label}
    # A winner that no other has beaten comes first.
    priority: list[str] = []
    while left := sorted(beaten.keys() - set(priority)):
        priority.append(min(left, key=lambda label: sum(label in beaten[other] for other in left)))
    inherited = sorted(label for label, why in rows if why == FROM_SLIDE)
    return LabelRule(priority=priority, from_slide=inherited)


def _rivals(why: str) -> list[str]:
    kind, _, labels = why.partition(": ")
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
