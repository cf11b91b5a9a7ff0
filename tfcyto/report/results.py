"""The report's sections on what the models scored. Call them inside `plot_style`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np
import pandas as pd

from tfcyto.analysis.comparison import Comparison, Evaluation
from tfcyto.analysis.curves import confusion_counts
from tfcyto.analysis.predictions import ArmPredictions
from tfcyto.analysis.rule import Rule
from tfcyto.analysis.sources import Results
from tfcyto.analysis.study_rules import StudyRules
from tfcyto.analysis.units import study_unit
from tfcyto.data.draws import Draws
from tfcyto.folder.study_folder import StudyFolder
from tfcyto.report import comparison_plots, performance_plots, result_tables
from tfcyto.report.matrix import Matrix
from tfcyto.report.page import Section
from tfcyto.report.plots import COLOURS, Plot
from tfcyto.report.random_sample import random_sample_tables
from tfcyto.report.result_tables import (
    MAIN_METRICS,
    Details,
    calibrated_levels,
    details,
    leading_arms,
    metric_table,
    name_at,
)
from tfcyto.report.rule_words import aggregate_words, point_name, value_range
from tfcyto.report.seed_tables import NO_SEEDS, SEEDS_CAUTION
from tfcyto.report.site_tables import site_tables
from tfcyto.report.table import Table
from tfcyto.report.wording import measure_of, named, sets_suffix, title_of, unit_of
from tfcyto.wording import count, some_of

Block = TypeVar("Block")

LEAST_OPEN_REPEATS = 5
MOST_OPEN_ROWS = 12
ALWAYS_OPEN = ("results", "clinical_by_image", "clinical_by_bag", "clinical_by_group", "seeds")
ALWAYS_FOLDED = ("calibration", "nemenyi")
CHOSEN_THRESHOLDS = (
    "Those patients' images were chosen for labelling. On all of a patient's images, these thresholds may give "
    "another sensitivity and specificity."
)


def matrix_blocks(study: StudyFolder, results: Results) -> list[object]:
    """An external study's train × test matrix, as tables and heat maps."""
    matrix = Matrix(study, results)
    maps = comparison_plots.matrix_maps(matrix, results.factors, len(study.record.classes))
    blocks = [matrix.scores(), *maps, matrix.drops(), *matrix.notes, matrix.by_class()]
    caution = " ".join(f"{name}: {draws.caution}" for name, draws in results.draws.items())
    return [with_caution(block, caution) for block in blocks]


def with_caution(block: Block, caution: str) -> Block:
    """Every table and figure gets it, because each is also saved by itself."""
    if isinstance(block, Section):
        return replace(block, blocks=[with_caution(each, caution) for each in block.blocks])
    if isinstance(block, Plot) and caution:
        return replace(block, caption=f"{block.caption} {caution}")
    return block.with_caution(caution) if isinstance(block, Table) else block


def result_sections(comparison: Comparison, by: Sequence[str]) -> list[Section]:
    """Three sections; or, for an external study, one for each training and test set."""
    sections = []
    for evaluation in comparison.evaluations:
        own = [Section("Results", list(_headline(evaluation)))]
        if evaluation.ranked:
            further = details(evaluation, by)
            own.append(Section("Clinical results", list(_clinical(evaluation, further))))
            over_seeds = _folded_if_few(evaluation, _seeds(evaluation, further))
            own.append(Section("Over training seeds", over_seeds))
        own = [with_caution(section, evaluation.draws.caution) for section in own]
        if fair := list(random_sample_tables(evaluation)):
            own.insert(0, Section("The random sample", list(fair)))
        sections += [_as_one(evaluation, own)] if evaluation.sets else own
    return sections


def _as_one(evaluation: Evaluation, sections: list[Section]) -> Section:
    suffix = sets_suffix(evaluation)

    def renamed(block: object) -> object:
        if isinstance(block, Section):
            return replace(block, blocks=list(map(renamed, block.blocks)))
        if isinstance(block, Table):
            block = replace(block, folded=block.folded or block.name not in ("results", "differences"))
        return replace(block, name=block.name + suffix) if isinstance(block, Table | Plot) else block

    return Section(title_of(evaluation), [renamed(block) for section in sections for block in section.blocks])


def _folded_if_few(evaluation: Evaluation, blocks: Iterator[object]) -> list[object]:
    repeats = int(evaluation.by_repeat().count().max())
    summary = f"With only {count(repeats, 'repeat')}, statistics over seeds say little. Click to see them."
    return list(blocks) if repeats >= LEAST_OPEN_REPEATS else [Section(summary, list(blocks))]


def _folded_if_long(table: Table) -> Table:
    long = len(table.shown) > MOST_OPEN_ROWS and table.name not in ALWAYS_OPEN
    return replace(table, folded=long or table.name.startswith(ALWAYS_FOLDED))


def _headline(evaluation: Evaluation) -> Iterator[object]:
    yield _folded_if_long(result_tables.arm_scores(evaluation))
    yield from map(_folded_if_long, site_tables(evaluation))
    if evaluation.picked:
        times = some_of([f"{named(arm)} in {folds}" for arm, folds in evaluation.times_picked.items()], 3)
        yield f"Of {count(len(evaluation.picked), 'fold')}, the best arm on the validation part was {times}."
    if evaluation.pairs:
        yield _folded_if_long(result_tables.differences(evaluation, evaluation.pairs))
    if answered := [pair for pair in result_tables.leading_pairs(evaluation) if not pair.difference.reason]:
        yield comparison_plots.forest(answered, measure_of(evaluation), unit_of(evaluation))


def _clinical(evaluation: Evaluation, further: Details) -> Iterator[object]:
    scheme, coloured = evaluation.results.scheme, leading_arms(evaluation)
    classes, tables = scheme.in_order, {each.name: each for each in further.clinical}
    levels = {
        level: {name: arm for name, arm in evaluation.at(level).items() if arm.fits}
        for level in evaluation.levels
    }
    leading = "the baseline and the best arms" if evaluation.baseline else "the best arms"
    which = leading if len(coloured) < len(evaluation.ranked) else ""
    yield from (
        _folded_if_long(tables.pop(f"clinical_by_{evaluation.level_name(level)}")) for level in levels
    )
    how = (
        "The legend gives the area under each curve, with its 95% confidence interval. The shaded bands are "
        f"pointwise 95% confidence intervals over {unit_of(evaluation)}, for the models as they were trained."
    )
    dot = (
        " A dot marks the operating point in the tables. It can lie off the curve, because its thresholds "
        "were set on other patients, and the curve is a mean over test parts."
    )
    over = " and classes" * (len(classes) > 2)
    caption = f"ROC and precision–recall curves, averaged over test parts{over}. {how}{'' if over else dot}"
    by_title = {f"by {evaluation.noun(level)}": arms for level, arms in levels.items()}
    yield performance_plots.curves(
        by_title, coloured, "roc_pr", caption + f" The coloured lines are {which}." * bool(which)
    )
    if 2 < len(classes) <= len(COLOURS):
        best = evaluation.ranked[0]
        alone = {name: evaluation.arms[best].one_against_rest(scheme.names.index(name)) for name in classes}
        caption = f"The curves of each class against all the others, for {best}. {how}{dot}"
        yield performance_plots.curves(
            {f"by {evaluation.noun(evaluation.level)}": alone}, classes, "roc_pr_by_class", caption
        )
    for level, arms in levels.items():
        yield from _confusion(evaluation, level, arms, coloured, which)
    calibrations = {
        f"by {evaluation.noun(level)}": tables.pop(name_at("calibration", evaluation, level))
        for level in calibrated_levels(evaluation)
    }
    about = repr(scheme.positive) if scheme.positive else "the most likely class"
    caption = (
        f"Calibration: the predicted probability of {about}, against how often that class was the true one. Bars "
        f"are 95% confidence intervals over {unit_of(evaluation)}. Well-calibrated points lie on the dotted line."
    )
    yield from map(_folded_if_long, tables.values())
    if calibrations:
        bands = {title: table.numbers for title, table in calibrations.items()}
        yield performance_plots.calibration(bands, coloured, caption)
    yield from map(_folded_if_long, calibrations.values())


def _confusion(
    evaluation: Evaluation, level: str, arms: dict[str, ArmPredictions], shown: list[str], which: str
) -> Iterator[object]:
    scheme = evaluation.results.scheme
    classes = scheme.in_order
    counts = {name: confusion_counts(arm, scheme.indices(classes)) for name, arm in arms.items()}
    repeats = {name: len({fit.repeat for fit in arm.fits}) for name, arm in arms.items()}
    name, cases = name_at("confusion", evaluation, level), f"{evaluation.noun(level)}s"
    caption = (
        f"Confusion matrices{f' of {which}' * bool(which)}. Each cell gives the number of {cases}"
        f"{', as the mean over repeats' * (max(repeats.values()) > 1)}, and their share of the true class."
    )
    means = {arm: counts[arm] / repeats[arm] for arm in shown if arm in counts}
    yield performance_plots.confusion(means, classes, name, caption)
    rows = pd.MultiIndex.from_product([counts, classes], names=["Arm", "True class"])
    table = pd.DataFrame(
        np.concatenate(list(counts.values())), rows, [f"Predicted {each}" for each in classes]
    )
    caption = f"The numbers of {cases} by true and predicted class, added up over all repeats."
    yield Table(name, caption, table.reset_index(), folded=True)


def _seeds(evaluation: Evaluation, further: Details) -> Iterator[object]:
    yield SEEDS_CAUTION if further.varied else NO_SEEDS
    if further.varied:
        runs = evaluation.by_repeat().dropna(axis=1, how="all")
        yield comparison_plots.box_plots(runs, measure_of(evaluation))
    for table in further.papers:
        yield _folded_if_long(table)
        if table.name == "friedman" and further.ranking:
            yield comparison_plots.critical_difference(further.ranking)
            yield comparison_plots.nemenyi_map(further.ranking)
    if further.varied and len(evaluation.ranked) > 1 and not further.ranking:
        yield "Friedman's and Nemenyi's tests need at least three arms, and three repeats that every arm has finished."


def threshold_blocks(study: StudyFolder, results: Results, images: bool) -> Iterator[object]:
    """The thresholds for new patients, and the screening of the study's own slides."""
    record, rows, slides, figures = study.record, [], [], {}
    if (positive := record.positive) is None:
        return
    for arm, train_set in dict.fromkeys((each.arm, each.train_set) for each in study.results()):
        own = StudyRules(study, arm, train_set, results.aggregate)
        name = results.names[arm] + f", on {train_set}" * bool(train_set)
        rules = own.with_slides()
        target = results.target or rules.target
        unit = study_unit(study, train_set)
        # Where each patient has one bag, the rule for bags is the rule for patients.
        is_patient = unit.is_bag and record.datasets[train_set].grouped_by and not rules.patient
        row_noun = "patient" if is_patient else unit.noun
        row_rule = rules.image if target and not unit.inherited_from else None
        for noun, rule in [(row_noun, row_rule), ("patient", rules.patient), ("slide", rules.slide)]:
            if rule and (limit := rule.worst_threshold):
                score = "its probability" if rule is row_rule else rule.aggregate
                patients = limit.positives, limit.negatives
                rows.append([name, noun, score, point_name(target), limit.at(target), *patients])
        if rules.slide:
            start = Rule.for_slides(record.classes, [positive], results.aggregate, rules.patient)
            table, figures[name,] = own.slides.judged(start, target)
            slides.append(table.assign(arm=name))
    if rows:
        header = ["Arm", "For each", "Score", "Set for", "Threshold"]
        exact = pd.DataFrame(rows, columns=[*header, "Positive patients", "Negative patients"])
        caption = (
            "The thresholds that tfcyto predict uses for new patients. They were set on all the study's held-out "
            "patients. The last two columns give the numbers of those patients."
        )
        if results.target or results.aggregate != record.settings.data.aggregate:
            caption += " To use them, give tfcyto predict the same --aggregate and --target-sensitivity as this report."
        shown = exact.assign(Threshold=[value_range([value]) for value in exact["Threshold"]])
        trained_on = Draws.largest(results.draws.get(name, Draws()) for name in record.train_sets)
        caution = CHOSEN_THRESHOLDS * bool(trained_on.chosen)
        yield Table("thresholds", caption, shown, exact, folded=len(rows) > 12).with_caution(caution)
    if slides:
        table = pd.concat(slides, ignore_index=True)
        caption = (
            f"Screening of the study's {len(slides[0]):,} held-out slides with a known diagnosis. Every usable "
            "tile was scored, whether it had a label or not. "
            f"A slide's score was {aggregate_words(table['aggregate'], 'tile')}, and its "
            "threshold was set on other patients' slides. 95% confidence intervals are in brackets."
        )
        yield metric_table("clinical_by_slide", caption, ["arm"], figures, MAIN_METRICS)
        if images:
            yield Table(
                "slides",
                "The result for each of those slides.",
                table[["arm", *table.columns.drop("arm")]],
                folded=True,
            )
