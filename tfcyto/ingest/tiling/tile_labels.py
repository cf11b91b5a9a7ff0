"""How annotations, or a slide's own label, become the labels of tiles.

What an earlier run gave a slide stays until a later one replaces it.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import shapely

from tfcyto.data.bags import FROM_SLIDE
from tfcyto.errors import UserError
from tfcyto.ingest.id_tables import check_known
from tfcyto.ingest.tiling.annotations import Annotation
from tfcyto.ingest.tiling.claims import Claims, claim_cells, claim_tiles
from tfcyto.ingest.tiling.cut_slides import Record, files_of, tiles_by_file
from tfcyto.ingest.tiling.marks import CELL_AREA, Marks, as_annotations, marked_cells
from tfcyto.ingest.tiling.scale import MeasuredSlide
from tfcyto.ingest.tiling.slide_table import SlideTable
from tfcyto.progress import warn
from tfcyto.spelling import spelling_key, unify_spellings
from tfcyto.wording import count

NOT_ANNOTATED = "not annotated"
IGNORED = "marked to be ignored"
CONFLICT = "conflict"
BY_PRIORITY = "by priority"
MIN_COVER = 0.5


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
class FileLabels:
    """What this run's annotations say of one slide or photograph."""

    drawn: list[Annotation]
    ignored: list[shapely.Geometry]
    points: np.ndarray  # where --at-points cuts, with or without a label


@dataclass(frozen=True)
class LabelPlan:
    """How one slide is to be labelled."""

    columns: dict[str, str]
    rule: LabelRule
    marks: dict[str, FileLabels]  # by photograph, for the files that have annotations in this run


def plan_labels(
    slides: Sequence[MeasuredSlide],
    earlier: Mapping[str, Record],
    marks: Mapping[str, Marks],
    table: SlideTable,
    rule: LabelRule,
    at_points: bool = False,
) -> dict[str, LabelPlan]:
    """Everything is read before the long work, so that a bad file is found at once."""
    plans, unclassified = {}, Counter[Path]()
    for slide in slides:
        record = earlier.get(slide.name, {})
        own_rule, files = rule.over(_rule_behind(record)), {}
        for part in (part for part in slide.parts if part.name in marks):
            found, ignored = marks[part.name].trusted(own_rule.use_detections)
            found, points = _as_points(found, part.mpp) if at_points else (found, np.zeros((0, 2)))
            drawn = [
                replace(each, label=label) for each in found if (label := each.label or own_rule.unclassified)
            ]
            unclassified[marks[part.name].source] += len(found) - len(drawn)
            files[part.photograph] = FileLabels(drawn, ignored, points)
        columns = record.get("columns", {}) | table.rows.get(slide.name, {})
        plans[slide.name] = LabelPlan(columns, own_rule, files)
    for file, unused in (+unclassified).items():
        what = f"{count(unused, 'annotation')} with no class in {file}"
        outcome = f"No label comes from {what}" if at_points else f"Skipped {what}"
        warn(f"{outcome}. Classify them, or name their class with --unclassified.")
    all_drawn = [file.drawn for plan in plans.values() for file in plan.marks.values()]
    labels = pd.Series([each.label for drawn in all_drawn for each in drawn], dtype=str)
    spelling = dict(zip(labels, unify_spellings(labels), strict=True))
    if marks:
        check_known("--priority", rule.priority, sorted(set(spelling.values())))
    elif rule.min_cover or rule.unclassified or rule.use_detections:
        warn("--min-cover, --unclassified and --use-detections change nothing without --annotations.")
    slide_labels = sorted({plan.columns.get("slide_label", "") for plan in plans.values()} - {""})
    if rule.from_slide and not slide_labels:
        raise UserError("--from-slide needs a --slides table with a `slide_label` column.")
    check_known("--from-slide", rule.from_slide, [*slide_labels, "all"])
    for drawn in all_drawn:
        drawn[:] = [Annotation(spelling[each.label], each.geometry) for each in drawn]
    return plans


def apply_labels(record: Record, earlier: Record, plan: LabelPlan) -> None:
    """Fill in the record's labels and columns. `earlier` is the slide's last record, if it has one."""
    slide_label, rule = plan.columns.get("slide_label", ""), plan.rule
    labels, unmatched, missed = [], dict(earlier.get("unmatched", {})), 0
    before = tiles_by_file(earlier)
    for photograph, tiles in tiles_by_file(record).items():
        marks, file = plan.marks.get(photograph), files_of(record)[photograph]
        if marks is None:
            known = before.get(photograph, pd.DataFrame()).reindex(columns=["x", "y", "label", "label_note"])
            known = known.set_index(["x", "y"]).reindex(pd.MultiIndex.from_frame(tiles[["x", "y"]]))
            rows = _relabel_tiles(known.astype(object).fillna(""), slide_label, rule)
        elif record.get("are_cells"):
            centres = tiles[["centre_x", "centre_y"]].to_numpy(float)
            claims = claim_cells(centres, file["slide_mpp"], marks.drawn, marks.ignored)
            rows = _settled(claims, len(tiles), slide_label, rule)
            unmatched[photograph] = list(map(_place_and_label, claims.missed))
        else:
            corners = tiles[["x", "y"]].to_numpy(int)
            rows, bare = label_tiles(corners, file["extent"], marks.drawn, slide_label, rule, marks.ignored)
            missed += bare
        labels.append(rows.set_axis(tiles.index))
    if missed:
        drawn = count(sum(len(each.drawn) for each in plan.marks.values()), "annotation")
        warn(
            f"{record['slide']}: no kept tile lies under {missed:,} of its {drawn}. "
            "They mark empty or blurred areas, or were drawn on another slide."
        )
    record["tiles"].update(pd.concat(labels).sort_index().to_dict("list"))
    record.update(columns=plan.columns, rule=asdict(rule), unmatched=unmatched)


def label_tiles(
    corners: np.ndarray,
    extent: int,
    annotations: Sequence[Annotation],
    slide_label: str,
    rule: LabelRule,
    ignored: Sequence[shapely.Geometry] = (),
) -> tuple[pd.DataFrame, int]:
    """`label` and `label_note` for tiles at these corners, and how many annotations touch none of them."""
    claims = claim_tiles(corners, extent, annotations, ignored, rule.min_cover or MIN_COVER)
    return _settled(claims, len(corners), slide_label, rule), len(claims.missed)


def _as_points(annotations: list[Annotation], mpp: float) -> tuple[list[Annotation], np.ndarray]:
    """With a point in place of each cell's outline, so that cells that overlap keep their own labels."""
    cells = marked_cells(annotations, CELL_AREA / mpp**2)
    regions = [each for number, each in enumerate(annotations) if number not in cells.index]
    return [*as_annotations(cells), *regions], cells[["x", "y"]].to_numpy()


def _place_and_label(mark: Annotation) -> tuple[int, int, str]:
    point = mark.geometry.point_on_surface()
    return round(point.x), round(point.y), mark.label


def _settled(claims: Claims, tiles: int, slide_label: str, rule: LabelRule) -> pd.DataFrame:
    rows = [_unclaimed(slide_label, rule)] * tiles
    for tile in claims.ignored:
        rows[tile] = ("", IGNORED)
    for tile, labels in claims.labels.items():
        rows[tile] = _settle(labels, rule.priority)
    return pd.DataFrame(rows, columns=["label", "label_note"])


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


def _settle(labels: list[str], priority: Sequence[str]) -> tuple[str, str]:
    if len(labels) == 1:
        return labels[0], ""
    spelling = {spelling_key(label): label for label in labels}
    winner = next((spelling[spelling_key(each)] for each in priority if spelling_key(each) in spelling), None)
    if winner is None:
        return "", f"{CONFLICT}: {' / '.join(labels)}"
    return winner, f"{BY_PRIORITY}: {' / '.join(labels)}"
