"""Saying which rule and threshold were used, in a study's results and in decisions about new patients."""

from collections.abc import Iterable, Iterator

import pandas as pd

from tfcyto.analysis.classes import ClassScheme, ask_for_grades
from tfcyto.analysis.cross_fitting import GROUP, IMAGE, CrossFitted, Decisions
from tfcyto.analysis.pooling import UNKNOWN
from tfcyto.analysis.rule import Rule
from tfcyto.analysis.sources import Results
from tfcyto.analysis.thresholds import positives_needed
from tfcyto.config.aggregates import parse_aggregate
from tfcyto.iterables import grouped
from tfcyto.report.wording import one
from tfcyto.wording import count


def aggregate_words(aggregates: Iterable[str], parts: str = "image") -> str:
    """Completes 'the score is ...'. Several aggregates are the powers that `auto` chose in different folds."""
    kinds, numbers = zip(*sorted(set(map(parse_aggregate, aggregates))), strict=True)
    number = numbers[0]
    if kinds[0] == "top" and number == 1:
        return f"the probability of the most suspicious {parts}"
    if kinds[0] != "power":
        return f"the mean probability of the {number:g}{'%' * (kinds[0] == 'share')} most suspicious {parts}s"
    if numbers == (1,):
        return f"the mean probability over all the {parts}s"
    powers = " or ".join(map(str, numbers))
    return (
        f"a power mean of all the {parts}s' probabilities (power {powers}), "
        f"which gives more weight to suspicious {parts}s"
    )


def point_name(target: float | None) -> str:
    return "Youden's point" if target is None else f"a target sensitivity of {100 * target:g}%"


def value_range(values: Iterable[float | None]) -> str:
    known = pd.Series(list(values), dtype=float).dropna()
    ends = dict.fromkeys(f"{value:.3g}" for value in (known.min(), known.max()))
    return " to ".join(ends) if len(known) else "–"


def _too_few_for_target(rules: Iterable[Rule], target: float | None) -> Iterator[str]:
    found = [rule.worst_threshold.positives for rule in rules if rule.worst_threshold]
    if target is None or not found or min(found) >= positives_needed(target):
        return
    yield (
        f"A threshold for a sensitivity of {100 * target:g}% needs at least {positives_needed(target)} positive "
        f"patients, but there were only {min(found)}. Expect about {min(found) / (min(found) + 1):.0%}."
    )


def _rules(arms: Iterable[CrossFitted], level: str) -> list[Rule]:
    return [rule for arm in arms for rule in arm.rules(level)]


def rule_cautions(results: Results) -> Iterator[str]:
    arms, scheme = results.tested_arms, results.scheme
    unlabelled, patients = max((arm.unlabelled for arm in arms), default=(0, 0))
    if unlabelled and scheme.decides_patients:
        shown = any(arm.by_patient for arm in arms)
        yield (
            f"{unlabelled:,} of the {count(patients, 'patient')} have {arms[0].predictions.unit.noun}s of several "
            "classes. The classes have no known order, so such a patient has no worst class, and "
            + ("is left out of the results by patient. " if shown else "there are no results by patient. ")
            + ask_for_grades(scheme.names)
        )
    elif arms and scheme.multiclass and not scheme.grades:
        yield f"Weighted kappa is left out, because the classes have no known order. {ask_for_grades(scheme.names)}"
    for target in {arm.target for arm in arms} - {None}:
        yield from _too_few_for_target(_rules((arm for arm in arms if arm.target == target), IMAGE), target)


def describe_decisions(results: Results) -> list[str]:
    """Whole sentences, fit for a methods section."""
    arms, scheme = results.tested_arms, results.scheme
    if not arms:
        return []
    by_patient = [arm for arm in arms if arm.by_patient and scheme.decides_patients]
    by_row, sentences = [arm for arm in arms if arm.by_row], []
    for parts, own in grouped(by_patient, lambda arm: arm.predictions.unit.noun).items():
        first, *rest = _patients(scheme, own, parts)
        differs = any(unit.noun != parts for unit in results.units)
        sentences += [f"Where the models scored {parts}s: {first}" if differs else first, *rest]
    sentences += [
        _rows(results, own, noun) for noun, own in grouped(by_row, lambda arm: arm.noun(IMAGE)).items()
    ]
    aimed = [arm for arm in by_row if arm.target]
    rules = [*_rules(by_patient, GROUP), *_rules(aimed, IMAGE)]
    if any(rule.has_threshold for rule in rules):
        chose = any(rule.automatic for rule in rules)
        sentences.append(
            f"{'The power and each threshold were' if chose else 'Each threshold was'} chosen on "
            f"{_whose(results, by_patient, aimed)}, and never on the patient being judged."
        )
    return sentences


def _thresholds(arms: list[CrossFitted], level: str) -> str:
    points = " or ".join(dict.fromkeys(point_name(arm.target) for arm in arms))
    values = value_range(rule.threshold(arm.target) for arm in arms for rule in arm.rules(level))
    return f"a threshold set for {points} ({values}{' over the fits' * (' to ' in values)})"


def _patients(scheme: ClassScheme, arms: list[CrossFitted], parts: str) -> Iterator[str]:
    rules = _rules(arms, GROUP)
    yield f"A patient's score was {aggregate_words((rule.aggregate for rule in rules), parts)}."
    if any(rule.mixed for rule in rules):
        graded = scheme.grades and scheme.multiclass
        order = f" (in the order {', '.join(scheme.grades or [])})" if graded else ""
        yield (
            f"A patient with any {parts} labelled '{scheme.positive}' counted as '{scheme.positive}'."
            if scheme.positive
            else f"A patient's label was the worst of their {parts}s' labels{order}."
        )
    has_threshold = any(rule.has_threshold for rule in rules)
    if not has_threshold and rules[0].mixed:
        yield "No threshold could be set, because a class had too few patients."
    elif not has_threshold:
        yield "A patient was given the most likely class."
    elif scheme.positive:
        yield f"A patient was called '{scheme.positive}' if that score reached {_thresholds(arms, GROUP)}."
    else:
        yield (
            "Each grade had its own threshold, at Youden's point, on the score for that grade or a worse one. A "
            "patient was given the worst grade whose threshold was reached, if all the milder ones were reached too."
        )


def _rows(results: Results, arms: list[CrossFitted], noun: str) -> str:
    """How each image or bag was decided."""
    aimed = [arm for arm in arms if arm.target]
    balancing = [own.get("train.balance", "none") != "none" for own in results.factors.values()]
    plain, balanced = "the most likely class", any(balancing)
    if balanced:
        where = "" if all(balancing) else " in the arms that were trained with balanced classes"
        plain += f", as if all classes were equally common{where}"
    if results.settings is None:
        plain = "the class in the column `prediction`, or else the most likely class"
    elif not results.scheme.multiclass and not balanced:
        plain += ", which is a threshold of 0.5"
    if not aimed:
        return f"{one(noun)} was given {plain}."
    threshold = _thresholds(aimed, IMAGE)
    called = f"{one(noun)} was called '{results.scheme.positive}' if the probability reached {threshold}"
    return called + (f"; arms with no target gave {plain}." if len(aimed) < len(arms) else ".")


def _whose(results: Results, by_patient: list[CrossFitted], aimed: list[CrossFitted]) -> str:
    level_of, sources = dict.fromkeys(aimed, IMAGE) | dict.fromkeys(by_patient, GROUP), set()
    for sets, arms in results.arms.items():
        for arm in level_of.keys() & arms.values():
            for judged in arm.judged(level_of[arm]):
                if len(judged.rules) > 1:
                    sources.add("the other patients of the same test part")
                elif len(set(sets)) > 1:
                    sources.add("(for another data set) the training set's held-out patients")
                elif arm.predictions.folds > 1 and not arm.predictions.by_site:
                    sources.add("the held-out predictions of the other folds")
                else:
                    sources.add("the validation part")
    return " or ".join(sorted(sources, reverse=True))


def describe(decisions: Decisions, noun: str, parts: str, option: str) -> list[str]:
    """`noun` is patient or slide, `parts` is image or tile, and `option` gives a threshold by hand."""
    if not decisions.rules:
        return []
    lines = [f"A {noun}'s score is {aggregate_words((rule.aggregate for rule in decisions.rules), parts)}."]
    shown, target = value_range(decisions.thresholds), decisions.target
    rule = decisions.from_labels or max(decisions.rules, key=lambda each: each.has_threshold)
    if decisions.fixed:
        return [*lines, f"The threshold is {shown}, as given."]
    if undecided := int((decisions.predicted == UNKNOWN).sum()):
        lines.append(
            f"No threshold has been set for this score, so {count(undecided, noun)} got a score and no decision. "
            f"To set one, include {noun}s with a known diagnosis, at least two of each kind; or give {option}."
        )
    if not rule.has_threshold:
        return lines if undecided else [*lines, f"Each {noun} is given the most likely class."]
    limit = [each for each in rule.thresholds if each][-1]
    where = f"the labelled {noun}s given here" if decisions.from_labels else f"the study's held-out {noun}s"
    lines.append(
        f"The threshold ({shown}) was set for {point_name(target)} on {where}: {limit.positives:,} "
        f"positive and {count(limit.negatives, 'negative patient')}. No patient's own label was used to "
        "set the threshold that judges them."
    )
    if decisions.from_labels and (value := rule.threshold(target)) is not None:
        lines.append(f"To use it again, give --aggregate {rule.aggregate} {option} {value:.6g}.")
    if not rule.is_well_founded:
        lines.append(
            "With so few patients the threshold is uncertain. Check it on more patients before you rely on it."
        )
    return [*lines, *_too_few_for_target([rule], target)]
