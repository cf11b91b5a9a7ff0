"""Reading the graded images that `severity` scores."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tfcyto.analysis.trend import order_strata
from tfcyto.config.schema import DataSettings
from tfcyto.data.bags import BAG
from tfcyto.data.manifest import Manifest, load_manifest
from tfcyto.data.patient_ids import find_patient_column
from tfcyto.data.sources import Source, read_source
from tfcyto.data.vocabulary import likely_group_columns
from tfcyto.dataframes import name_dataframes
from tfcyto.errors import UserError
from tfcyto.inference.bags import choose_bag_column
from tfcyto.inference.severity.curves import Curve
from tfcyto.spelling import unify_spellings
from tfcyto.tables import require_column
from tfcyto.wording import some_of


def graded_images(
    data: Path,
    strata: str,
    order: Sequence[str],
    group: str | None,
    exact_ids: bool,
    curves: list[Curve],
    bag: str | None,
) -> Manifest:
    """A manifest whose classes are the strata, mildest first."""
    source = read_source(data, strata)
    grades = unify_spellings(source.rows[require_column(source.rows, strata, source.path)])
    names = order_strata(sorted(set(grades) - {""}), order)
    if len(names) < 2:
        raise UserError(
            f"{source.path}: a trend needs two or more strata, and '{strata}' has {some_of(names) or 'none'}."
        )
    if not group and not find_patient_column(source.rows):
        likely = likely_group_columns(source.rows)
        raise UserError(
            f"{source.path} does not say which patient each image is from, and the confidence intervals need that. "
            f"Give --group {likely[0] if likely else 'COLUMN'}, or --group none if each patient gave one image."
        )
    classes: dict[str, list[str]] = {name: [] for name in names}
    heading, on_bags = _bag_column(source, curves, bag)
    settings = DataSettings(
        path=str(data),
        label=strata,
        group=group,
        bag=heading,
        classes=classes,
        positive=names[-1],
        exact_ids=exact_ids,
    )
    manifest = load_manifest(settings)
    # The manifest's own notes and reasons speak of a study's labels, settings and splits.
    patients = (
        f"The patients are taken from the column '{manifest.grouped_by}'."
        if manifest.grouped_by
        else f"Each {'bag' if heading else 'image'} counts as a different patient."
    )
    excluded, ungraded = manifest.excluded, source.rows["path"][grades == ""]
    reasons = excluded["reason"].mask(excluded["path"].isin(ungraded), "no stratum")
    reasons = reasons.mask(excluded["value"] != "", "stratum is not in --order")
    notes = [patients, *on_bags, *map(name_dataframes, source.notes)]
    return replace(manifest, notes=notes, excluded=excluded.assign(reason=reasons))


def _bag_column(source: Source, curves: list[Curve], chosen: str | None) -> tuple[str | None, list[str]]:
    """The column that forms the bag models' bags, if there are any, and a note on it."""
    owns = [curve.predictor.card.bag_column or BAG for curve in curves if curve.predictor.has_bags]
    if chosen and not owns:
        raise UserError(
            "--bag is only for a model that was trained on bags. For the column of patients, use --group."
        )
    found = dict(choose_bag_column(source, own, chosen) for own in owns)
    if len(found) > 1:
        raise UserError(
            f"These models need different bags: {some_of(map(repr, found))}. Choose one with --bag, or score them "
            "in separate runs."
        )
    return next(iter(found), None), list(found.values())
