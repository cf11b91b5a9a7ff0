"""The verdict on new patients in sentences, and what a reader must know beside it."""

from collections.abc import Iterator

import numpy as np

from tfcyto.analysis.comparison import Comparison, Evaluation
from tfcyto.analysis.intervals import ALPHA, JACKKNIFE, number
from tfcyto.analysis.pairs import Pair
from tfcyto.analysis.sources import Results
from tfcyto.config.metrics import LOWER_IS_BETTER, METRICS
from tfcyto.report.rule_words import rule_cautions
from tfcyto.report.wording import measure_of, named, p_text, title_of, unit_of
from tfcyto.wording import count, some_of

MOST_SENTENCES = 6
UNGROUPED = (
    "Images were declared independent (group: none). If any patient gave more than one, the same patients "
    "were trained and tested on, and these results overstate how the models would do on new patients."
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
    return [f"{lead}. The table of differences has them all.", *(leaders if answered else every[:1])]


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
            f"{where}{name} scored {found.value:.3f} ({measure}) on these images. What it would score on "
            f"new {unit_of(evaluation)} cannot be answered: {found.reason}."
        )
    return (
        f"{where}{'on' if where else 'On'} new {unit_of(evaluation)} like these, the {measure} of {name} "
        f"is estimated at {found.value:.3f} (95% CI {found.low:.3f} to {found.high:.3f})."
    )


def _prefix(evaluation: Evaluation) -> str:
    return f"{title_of(evaluation)}: " if evaluation.sets else ""


def pair_sentence(pair: Pair, evaluation: Evaluation) -> str:
    where = "Trained on {} and tested on {}: ".format(*evaluation.sets) if evaluation.sets else ""
    caveat = ""
    if not pair.difference.reason and not pair.paired:
        caveat = " The two were tested on different splits, so the test is unpaired and less sensitive."
    elif not pair.difference.reason and pair.left_out:
        caveat = f" This rests on the {count(pair.difference.fits, 'test part')} that both arms finished."
    return where + _claim(pair, measure_of(evaluation)) + caveat


def _claim(pair: Pair, measure: str) -> str:
    a, b, found = named(pair.a), named(pair.b), pair.difference
    on = "on new patients" if pair.grouped else "on new images, with no regard to patients"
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
            f"No difference shown between {a} and {b} {on}, once the number of comparisons is allowed for "
            f"{figures}. For this pair alone, {allowed}."
        )
    return f"No difference shown between {a} and {b} {on}: {allowed} {figures}."


def _gap(difference: float) -> str:
    return f"{number(abs(difference))} {'lower' if difference < 0 else 'higher'}"


def comparison_notes(comparison: Comparison) -> list[str]:
    """What a reader must know beside the verdict."""
    results = comparison.results
    notes = [] if comparison.results.grouped else [UNGROUPED]
    if comparison.results.score_columns:
        notes += _score_table_notes(comparison)
    else:
        notes += progress_notes(results)
        if not results.scheme.decides_patients:
            notes.append("No class is known as the positive one. Add --positive CLASS for its sensitivity.")
        notes += rule_cautions(results)
    chosen = results.settings
    if chosen and (chosen.metric, chosen.level) != (comparison.metric, comparison.level):
        notes.append(
            f"The study chose {METRICS[chosen.metric]} by {chosen.level} before it ran. A verdict on a measure "
            "picked afterwards is exploratory."
        )
    for evaluation in comparison.evaluations:
        notes += [_prefix(evaluation) + note for note in _checks(evaluation)]
    if any(found.method == JACKKNIFE for found in comparison.estimates):
        notes.append(
            "On a single test set, intervals allow for other test patients and for the seeds that were run. "
            "They are about models trained on this training set, and do not allow for another."
        )
    if any(pair.difference.method == JACKKNIFE and pair.difference.fits == 1 for pair in comparison.pairs):
        notes.append(
            "Each arm was trained once, so the verdict does not allow for luck with the training seed. Run at "
            "least three repeats."
        )
    return notes


def progress_notes(results: Results) -> Iterator[str]:
    for path, (record, fits) in results.studies.items():
        where = f"{path}: " if results.several_sources else ""
        if record.design == "final":
            yield f"{where}This study trained a final model and has no test part, so there is nothing to score."
        if len(fits) < record.planned_fits:
            yield (
                f"{where}The study is not finished: {len(fits):,} of {count(record.planned_fits, 'fit')} "
                "have ended. Stopping it because of what these results show would make the p-values too small."
            )
        for arm, failed in fits[fits["status"] == "failed"].groupby("arm", sort=False):
            yield (
                f"{where}{count(len(failed), 'fit')} of {arm} failed. Its scores are those of the fits that did not, "
                "which may flatter it."
            )


def _score_table_notes(comparison: Comparison) -> Iterator[str]:
    if comparison.results.unscored_rows:
        yield f"Left out for having no {comparison.metric}: {count(comparison.results.unscored_rows, 'row')}."
    yield "Runs with the same repeat number are taken to share a split. Scores cannot show that they do."
    for evaluation in comparison.evaluations:
        if evaluation.partial_repeats:
            yield f"Left out for lacking a fold: {count(evaluation.partial_repeats, 'repeat')}."


def _checks(evaluation: Evaluation) -> Iterator[str]:
    skipped = [
        f"{found.skipped} of {found.skipped + found.fits} for {name}"
        for name, found in evaluation.estimates.items()
        if found.skipped and found.fits
    ]
    if skipped:
        yield f"Test parts that lack a class needed for {measure_of(evaluation)} were skipped: {some_of(skipped, 4)}."
    if copied := list(filter(evaluation.has_copied_repeats, evaluation.arms)):
        yield f"Some repeats of {some_of(copied)} have the very same predictions, and count as one."
    if arm := next(filter(evaluation.reused_divisions, evaluation.arms), None):
        repeats, divisions = len(evaluation.whole_repeats[arm]), evaluation.reused_divisions(arm)
        yield (
            f"The {repeats} repeats use only {count(divisions, 'division')} "
            "of the patients. A test part that comes up again counts once in the intervals."
        )
    if evaluation.scores is not None:
        runs = evaluation.by_repeat()
        if constant := [arm for arm in runs if runs[arm].count() > 1 and runs[arm].nunique() == 1]:
            yield f"Every repeat of {some_of(constant)} has the same score. Check that the seeds differed."
