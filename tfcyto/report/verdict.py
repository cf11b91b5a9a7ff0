"""The verdict on new patients in sentences, and what a reader must know beside it."""

from collections.abc import Iterator

import numpy as np

from tfcyto.analysis.comparison import Comparison, Evaluation
from tfcyto.analysis.cross_fitting import IMAGE
from tfcyto.analysis.intervals import ALPHA, JACKKNIFE, number
from tfcyto.analysis.pairs import Pair
from tfcyto.analysis.sources import Results
from tfcyto.config.metrics import LOWER_IS_BETTER, METRICS
from tfcyto.report.draws import draw_notes, random_sample_notes
from tfcyto.report.rule_words import rule_cautions
from tfcyto.report.sites import site_notes
from tfcyto.report.wording import case_noun, measure_of, metric_by, named, p_text, title_of, unit_of
from tfcyto.wording import count, some_of

MOST_SENTENCES = 6
UNGROUPED = (
    "The {noun}s were treated as independent (group: none). If any patient gave more than one {noun}, that patient "
    "may have been in both the training part and the test part. The results are then too optimistic for new patients."
)
INHERITED = (
    "Images took the label of their {owner}, although an image from a {owner} with a finding may itself be normal. "
    "So the results are by patient, and no image is scored against such a label. To learn directly from a diagnosis "
    "for each {owner}, use `tfcyto kfold --config slide_labels.yaml`."
)


def verdict_sentences(comparison: Comparison) -> list[str]:
    """A sentence for each pair if they are few; otherwise a count, and the sentences that matter most."""
    if not comparison.has_scores:
        reason = next((found.reason for found in comparison.estimates), "no fit has finished")
        return [f"There is no result: {reason}."]
    if not comparison.pairs:
        scores = map(_alone, comparison.evaluations)
        return [*scores, "There is one arm, so there is nothing to compare it with."]
    every = [pair_sentence(pair, each) for each in comparison.evaluations for pair in each.pairs]
    if len(every) <= MOST_SENTENCES:
        return every
    answered = [pair for pair in comparison.pairs if not pair.difference.reason]
    shown = sum(pair.significant for pair in answered)
    lead = (
        f"Of {len(every)} comparisons on {measure_of(comparison)}, {shown or 'none'} show{'s' * (shown < 2)} a "
        f"difference on new {unit_of(*comparison.evaluations)} after Holm's adjustment"
    )
    if len(answered) < len(every):
        lead += f", and {len(every) - len(answered)} cannot be answered"
    leaders = (_leader(each) for each in comparison.evaluations if len(each.ranked) > 1)
    return [f"{lead}. The table of differences lists them all.", *(leaders if answered else every[:1])]


def _leader(evaluation: Evaluation) -> str:
    """How the baseline, or else the best arm, stands against the others."""
    arm = evaluation.baseline or evaluation.ranked[0]
    pairs = [pair for pair in evaluation.pairs if arm in (pair.a, pair.b)]
    answered = [pair for pair in pairs if not pair.difference.reason]
    outcomes = {
        "it beats {}": sum(pair.better == arm for pair in answered),
        "it is beaten by {}": sum(pair.better not in (arm, None) for pair in answered),
        "no difference is shown from {}": sum(not pair.significant for pair in answered),
        "there is no answer for {}": len(pairs) - len(answered),
    }
    summary = "; ".join(words.format(times) for words, times in outcomes.items() if times)
    role = "is the baseline" if evaluation.baseline else f"has the best mean {measure_of(evaluation)}"
    return f"{_prefix(evaluation)}{named(arm)} {role}. Of the {count(len(pairs), 'other arm')}, {summary}."


def _alone(evaluation: Evaluation) -> str:
    arm, found = next(iter(evaluation.estimates.items()))
    name, where, measure = named(arm), _prefix(evaluation), measure_of(evaluation)
    if np.isnan(found.value):
        return f"{where}{name} has no score: {found.reason}."
    if found.reason:
        return (
            f"{where}{name} scored {found.value:.3f} ({measure}) on this data. What it would score on "
            f"new {unit_of(evaluation)} cannot be answered: {found.reason}."
        )
    return (
        f"{where}{'on' if where else 'On'} new {unit_of(evaluation)} like these, the {measure} of {name} "
        f"is estimated at {found.value:.3f} (95% CI {found.low:.3f} to {found.high:.3f}).{_limit(evaluation)}"
    )


def _limit(evaluation: Evaluation) -> str:
    """A verdict is quoted without its notes."""
    draws = evaluation.draws
    chosen = " That holds only for images that are chosen as these were, and not for the laboratory."
    reviewed = " A review changed labels that a model had contradicted, so the scores are optimistic."
    sites = " That is a mean over these sites, each held out in turn. Another site may differ by more."
    return sites * bool(evaluation.results.sites) + chosen * bool(draws.chosen) + reviewed * draws.is_reviewed


def _prefix(evaluation: Evaluation) -> str:
    return f"{title_of(evaluation)}: " if evaluation.sets else ""


def pair_sentence(pair: Pair, evaluation: Evaluation) -> str:
    where = "Trained on {} and tested on {}: ".format(*evaluation.sets) if evaluation.sets else ""
    caveat = ""
    if not pair.difference.reason and not pair.paired:
        caveat = " They have different splits, so the test is unpaired and less likely to find a difference."
    elif not pair.difference.reason and pair.left_out:
        caveat = (
            f" This comparison uses the {count(pair.difference.fits, 'test part')} that both arms finished."
        )
    return where + _claim(pair, evaluation) + caveat + _limit(evaluation) * (not pair.difference.reason)


def _claim(pair: Pair, evaluation: Evaluation) -> str:
    a, b, found, measure = named(pair.a), named(pair.b), pair.difference, measure_of(evaluation)
    noun = evaluation.noun(IMAGE)
    on = (
        "on new patients"
        if pair.grouped or noun == "patient"
        else f"on new {noun}s, with no regard to patients"
    )
    if pair.identical:
        return f"{a} and {b} gave identical predictions, so there is no difference to test."
    if found.reason:
        return f"Whether {b} would beat {a} {on} cannot be answered: {found.reason}."
    p = f"Holm-adjusted p {p_text(pair.p, '= ')}"
    if pair.better:
        near, far = sorted([abs(found.low), abs(found.high)])
        return (
            f"{named(pair.better)} beats {a if pair.better == pair.b else b} {on}: its {measure} is "
            f"{'lower' if pair.metric in LOWER_IS_BETTER else 'higher'} by {number(abs(found.value))} "
            f"(95% CI {number(near)} to {number(far)}; {p})."
        )
    figures = f"(difference {number(found.value, signed=True)}; {p})"
    allowed = f"the {measure} of {b} could be anywhere from {_gap(found.low)} to {_gap(found.high)}"
    if found.p < ALPHA:
        return (
            f"No difference shown between {a} and {b} {on}, after adjusting for the number of comparisons "
            f"{figures}. For this pair alone, {allowed}."
        )
    return f"No difference shown between {a} and {b} {on}: {allowed} {figures}."


def _gap(difference: float) -> str:
    return f"{number(abs(difference))} {'lower' if difference < 0 else 'higher'}"


def comparison_notes(comparison: Comparison) -> list[str]:
    """What a reader must know beside the verdict."""
    results = comparison.results
    nouns = dict.fromkeys(arm.predictions.independent_noun for arm in results.tested_arms)
    notes = [UNGROUPED.format(noun=noun) for noun in nouns if noun != "patient"]
    notes += inherited_label_notes(results)
    notes += draw_notes(results)
    notes += [_prefix(each) + note for each in comparison.evaluations for note in random_sample_notes(each)]
    if comparison.results.score_columns:
        notes += _score_table_notes(comparison)
    else:
        notes += progress_notes(results)
        if not results.scheme.decides_patients:
            notes.append("The positive class is not known. Add --positive CLASS to get its sensitivity.")
        notes += rule_cautions(results)
    chosen = results.settings
    if chosen and metric_by(chosen.metric, results, results.planned_level) != measure_of(comparison):
        notes.append(
            f"The study chose {METRICS[chosen.metric]} by {case_noun(results, results.planned_level)} before it ran. "
            "A verdict on a measure that is chosen afterwards is exploratory."
        )
    if any(map(results.has_unlike_cases, results.arms)):
        notes.append(
            f"Some arms gave answers for {' and others for '.join(f'{unit.noun}s' for unit in results.units)}. "
            "They are compared by patient, and have the same patients with the same diagnoses."
        )
    for evaluation in comparison.evaluations:
        notes += [_prefix(evaluation) + note for note in (*site_notes(evaluation), *_checks(evaluation))]
    if any(found.method == JACKKNIFE for found in comparison.estimates):
        notes.append(
            "On a single test set, the confidence intervals account for the choice of test patients and for the seeds "
            "that were run. They apply to models trained on this training set, and not to those trained on another."
        )
    if any(pair.difference.method == JACKKNIFE and pair.difference.fits == 1 for pair in comparison.pairs):
        notes.append(
            "Each arm was trained once, so a lucky training seed could explain the verdict. Run at least "
            "three repeats."
        )
    return notes


def inherited_label_notes(results: Results) -> list[str]:
    return [INHERITED.format(owner=unit.inherited_from) for unit in results.units if unit.inherited_from]


def progress_notes(results: Results) -> Iterator[str]:
    for path, (record, fits) in results.studies.items():
        where = f"{path}: " if results.several_sources else ""
        if record.design == "final":
            yield f"{where}This study trained a final model and has no test part, so there is nothing to score."
        if len(fits) < record.planned_fits:
            yield (
                f"{where}The study is not finished: {len(fits):,} of {count(record.planned_fits, 'fit')} "
                "have ended. Do not stop it because of these results: that would make the p-values too small."
            )
        for arm, failed in fits[fits["status"] == "failed"].groupby("arm", sort=False):
            yield (
                f"{where}{count(len(failed), 'fit')} of {arm} failed. Its scores come only from the other fits, so "
                "they may be too optimistic."
            )


def _score_table_notes(comparison: Comparison) -> Iterator[str]:
    yield from dict.fromkeys(comparison.results.score_cautions)
    if comparison.results.unscored_rows:
        yield f"Rows with no value of {comparison.metric} were left out ({comparison.results.unscored_rows:,} in all)."
    yield "Runs with the same repeat number are assumed to have the same split. A table of scores cannot confirm this."
    for evaluation in comparison.evaluations:
        if evaluation.partial_repeats:
            yield f"Repeats that lack a fold were left out ({evaluation.partial_repeats:,} in all)."


def _checks(evaluation: Evaluation) -> Iterator[str]:
    skipped = [
        f"{found.skipped} of {found.skipped + found.fits} for {name}"
        for name, found in evaluation.estimates.items()
        if found.skipped and found.fits
    ]
    if skipped and not evaluation.results.sites:  # `site_notes` names them
        yield f"Test parts that lack a class needed for {measure_of(evaluation)} were skipped: {some_of(skipped, 4)}."
    if copied := list(filter(evaluation.has_copied_repeats, evaluation.arms)):
        yield f"Some repeats of {some_of(copied)} have identical predictions, and count as one."
    drawn = (name for name in evaluation.arms if name not in evaluation.results.sites)
    if arm := next(filter(evaluation.reused_divisions, drawn), None):
        repeats, divisions = len(evaluation.whole_repeats[arm]), evaluation.reused_divisions(arm)
        yield (
            f"The {repeats} repeats use only {count(divisions, 'division')} "
            "of the patients. A test part that is used again counts only once in the confidence intervals."
        )
    if evaluation.scores is not None:
        runs = evaluation.by_repeat()
        if constant := [arm for arm in runs if runs[arm].count() > 1 and runs[arm].nunique() == 1]:
            yield f"Every repeat of {some_of(constant)} has the same score. Check that the seeds differed."
