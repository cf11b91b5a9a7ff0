"""Labelling the slides of a tile folder. What an earlier run gave a slide stays until a later one replaces it."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import shapely

from tfcyto.errors import UserError
from tfcyto.ingest.id_tables import check_known
from tfcyto.ingest.tiling.annotations import Annotation, read_annotations
from tfcyto.ingest.tiling.cut_slides import Record
from tfcyto.ingest.tiling.qupath import SCREENING_CLASSES, Origin
from tfcyto.ingest.tiling.scale import MeasuredSlide
from tfcyto.ingest.tiling.slide_table import SlideTable
from tfcyto.ingest.tiling.tile_labels import LabelRule, label_tiles, relabel_tiles, rule_behind
from tfcyto.progress import note, warn
from tfcyto.spelling import spelling_key, unify_spellings
from tfcyto.wording import count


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
        own_rule = rule.over(rule_behind(record))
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
        labels = relabel_tiles(before.fillna(""), slide_label, plan.rule)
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
            f"{file}: {count(guesses, 'object')} from screening not used, as a model must not learn from its own "
            f"guesses. To use one, give it a class other than {' or '.join(map(repr, SCREENING_CLASSES))}."
        )
    if Origin.DETECTOR not in trusted and (detected := sum(each.origin == Origin.DETECTOR for each in found)):
        warn(
            f"{file}: {count(detected, 'detection')} not used, as their classes may be a program's guesses. "
            "If a person classified or checked them, add --use-detections."
        )
    found = [each for each in found if each.origin in trusted]
    starred = [each for each in found if each.is_starred]
    if starred:
        note(f"{file}: {count(len(starred), 'annotation')} in a class that ends in *, which is not a label.")
    found = [each for each in found if not each.is_starred]
    drawn = [Annotation(label, each.geometry) for each in found if (label := each.label or rule.unclassified)]
    if unused := len(found) - len(drawn):
        warn(
            f"{file}: {count(unused, 'annotation')} with no class, and so not used. "
            "Classify them, or name their class with --unclassified."
        )
    return drawn, [each.geometry for each in starred if "ignore*" in spelling_key(each.label)]
