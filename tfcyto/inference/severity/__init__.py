"""`tfcyto severity`: models' probabilities on a graded data set, and whether they rise with the grade."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from tfcyto.analysis.pooling import minmax_ensemble
from tfcyto.arguments import PathLike, TableLike, as_path
from tfcyto.data.bags import BAG
from tfcyto.data.manifest import Manifest
from tfcyto.data.seen_once import ImagesSeenOnce
from tfcyto.data.value_range import contrast_caution
from tfcyto.errors import UserError
from tfcyto.files import require_new
from tfcyto.inference.bags import members_in_order
from tfcyto.inference.batch import Batch, from_cache
from tfcyto.inference.ensemble import share_engines
from tfcyto.inference.severity.curves import Curve, Models, minmax_pairs, open_curves, shared_positive
from tfcyto.inference.severity.graded import graded_images
from tfcyto.inference.unfamiliar import describe_curves
from tfcyto.progress import Progress, reporting
from tfcyto.report.severity import Severity, summarise, write_severity
from tfcyto.spelling import spelling_key
from tfcyto.tables import find_column
from tfcyto.wording import count, some_of


def score_severity(
    models: Models,
    data: TableLike,
    strata: str,
    *,
    arms: str | Sequence[str] = (),
    train_sets: str | Sequence[str] = (),
    minmax: Sequence[str] | None = None,
    order: Sequence[str] = (),
    group: str | None = None,
    bag: str | None = None,
    positive: str | None = None,
    same_patients: bool = True,
    exact_ids: bool = False,
    aggregate: str | None = None,
    out: PathLike | None = None,
    progress: Progress = False,
) -> Severity:
    """Tests whether models give higher probabilities to sicker patients, like the command `tfcyto severity`.

    Args:
        models: A saved model, a study folder, a study's result or a `Predictor`, or a list of these. Each gets
            a curve. A study gets one for each arm and training set.
        data: A table or DataFrame of graded images, or a folder that holds a folder for each grade.
        strata: The column of grades. For folders, give `"label"`.
        arms: Show only these arms.
        train_sets: Show only the models of these training sets of an external study.
        minmax: The names of two arms or curves. Their min-max ensemble is added as a curve.
        order: A list of the grades, mildest first, if their names do not give the order.
        group: The column of patients, or `"none"` if each patient has one image.
        bag: For models that were trained on bags, the column that forms them. The default is the study's.
        positive: The class whose probability is shown. The default is the model's positive class.
        same_patients: A patient who has the same id as a patient in the study is the same person.
        exact_ids: Patient ids such as 001 and 1 are different people.
        aggregate: How a patient's images become one score, such as `"mean"`. The default is the study's.
        out: A new folder for the page and its tables. Without it, no result is saved.
        progress: `True` prints what is happening. A function is called with each `Event`.

    Returns:
        A result with the DataFrames `means` (each grade's mean score), `tests` (the test of trend), `patients`,
        `images` and `excluded`, and the `page` to open in a browser.

    Example:
        >>> import tfcyto
        >>> severity = tfcyto.score_severity("runs/tiny", "graded", "stratum", same_patients=False)
        >>> list(severity.means["stratum"])
        ['CT-0', 'CT-1', 'CT-2']
    """
    with reporting(progress):
        if folder := None if out is None else as_path(out):
            require_new(folder)
        curves = open_curves(models, _names(arms), _names(train_sets), aggregate)
        for curve in curves:
            curve.predictor.require_images("`severity`")
        positive = shared_positive(curves, positive)
        ensembles = minmax_pairs(curves, _names(minmax)) if minmax else {}
        manifest = graded_images(as_path(data), strata, _names(order), group, exact_ids, curves, bag)
        severity = _score(curves, ensembles, manifest, positive, same_patients, exact_ids)
        return replace(severity, page=write_severity(folder, severity)) if folder else severity


def _score(
    curves: list[Curve],
    ensembles: dict[str, tuple[str, str]],
    manifest: Manifest,
    positive: str,
    same_patients: bool,
    exact_ids: bool,
) -> Severity:
    notes = manifest.notes + _window_notes(curves, manifest)
    left_out = manifest.excluded["reason"].value_counts()
    notes += [f"{count(n, 'row')} left out, for this reason: {why}." for why, n in left_out.items()]
    forms = [form for curve in curves for form in curve.predictor.ensemble.preprocessings]
    notes += filter(None, [contrast_caution(manifest.files, forms)])
    with ImagesSeenOnce() as cache:
        facts, pixels = cache.load(manifest.files, forms)
        patients, is_new = (
            list(manifest.table["group"]),
            not ((manifest.grouped_by or manifest.bag_column) and same_patients),
        )
        batches = [
            curve.predictor.cached_batch(
                facts,
                from_cache(pixels),
                patients,
                new_patients=is_new,
                exact_ids=exact_ids,
                bags=list(manifest.table[BAG]) if curve.predictor.has_bags else None,
            )
            for curve in curves
        ]
        trained_on = _trained_on(batches, manifest, notes)
        kept = np.flatnonzero(~trained_on)
        columns = ["path", "group", "label", *[BAG] * bool(manifest.bag_column)]
        table = manifest.table.iloc[kept][columns].rename(columns={"label": "stratum"})
        if table["stratum"].nunique() < 2:
            raise UserError(
                f"The models were trained on the patients of {trained_on.sum():,} of the {len(facts):,} images in "
                f"{manifest.source}, which leaves fewer than two strata. Give a graded set of new patients. "
                "If equal ids here and in the study are different people, add --new-patients."
            )
        share_engines([curve.predictor.ensemble for curve in curves])
        cases, answers, marks = {}, {}, {}
        for curve, batch in zip(curves, batches, strict=True):
            cases[curve.name], found = _predict(
                curve, table, facts["pixel_hash"].iloc[kept], batch.take(kept)
            )
            marks[curve.name] = curve.predictor.unfamiliar(batch.take(kept), f"Checking {curve.name}")
            answers[curve.name] = pd.DataFrame(found, columns=[*map(spelling_key, curve.predictor.classes)])
    column = spelling_key(positive)
    scores = {name: cases[name].assign(probability=each[column].to_numpy()) for name, each in answers.items()}
    aggregates = {curve.name: curve.predictor.rules.for_patient().aggregate for curve in curves}
    nouns = {curve.name: curve.predictor.noun for curve in curves}
    for name, (first, second) in ensembles.items():
        # The ensemble is made of the two models' answers alone: it never sees a stratum.
        classes = list(answers[first])
        votes, at = np.array([answers[first], answers[second][classes]]), classes.index(column)
        scores[name] = cases[first].assign(probability=minmax_ensemble(votes, at)[:, at])
        aggregates[name], nouns[name] = aggregates[first], nouns[first]
    seen = manifest.table[["path"]][trained_on].assign(reason="a model was trained on this patient")
    excluded = pd.concat([manifest.excluded, seen], ignore_index=True)
    cautions, remarks = describe_curves(marks)
    severity = summarise(scores, manifest.classes, positive, excluded, notes + remarks, aggregates, nouns)
    return replace(severity, cautions=cautions)


def _predict(
    curve: Curve, table: pd.DataFrame, content: pd.Series, batch: Batch
) -> tuple[pd.DataFrame, np.ndarray]:
    """The path, group and stratum of each image, or of each bag; and its probabilities."""
    predictor, task, columns = curve.predictor, f"Scoring {curve.name}", ["path", "group", "stratum"]
    if not predictor.has_bags:
        chunks = predictor.in_chunks(batch, task)
        return table[columns], np.concatenate([predictor.predict(chunk) for _, chunk in chunks])
    members = members_in_order(table[BAG], content)
    bags = table.iloc[[rows[0] for rows in members]]
    found = [answer.probabilities for answer in predictor.predict_bags(batch, members, task=task)]
    return bags.assign(path=bags[BAG])[columns], np.array(found)


def _names(given: str | Sequence[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def _window_notes(curves: list[Curve], manifest: Manifest) -> list[str]:
    heading = find_column(manifest.table, "window")
    windows = set(manifest.table[heading]) - {""} if heading else set()
    return [
        f"{curve.name} was trained on the CT window {window}, but these slices have {some_of(sorted(windows))}."
        for curve in curves
        if (window := curve.predictor.card.window) and windows - {window}
    ]


def _trained_on(batches: list[Batch], manifest: Manifest, notes: list[str]) -> np.ndarray:
    """The images of patients that any model learned from. All curves then share the same patients."""
    patients = manifest.table["group"]
    seen, held_out = (
        pd.Series(np.any([[getattr(each, how) for each in batch.selections] for batch in batches], axis=0))
        .groupby(patients)
        .transform("any")
        for how in ("seen", "held_out")
    )
    if seen.any():
        left_out = f"{count(patients[seen].nunique(), 'patient')} ({count(seen.sum(), 'image')})"
        notes.append(f"The curves leave out {left_out} that a model was trained on.")
    if known := patients[held_out & ~seen].nunique():
        notes.append(
            f"For {count(known, 'patient')} from a study, only the models that were not trained on them were used."
        )
    if seen.any() or known:
        notes.append(
            "A study's patients are recognised by their images or their ids. If other people here have the same "
            "ids, add --new-patients."
        )
    return seen.to_numpy()
