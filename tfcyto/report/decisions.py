"""Saying what the decisions about new patients or slides rest on."""

from tfcyto.analysis.decisions import Decisions
from tfcyto.analysis.pooling import UNKNOWN
from tfcyto.report.rule_words import aggregate_words, point_name, too_few_for_target, value_range
from tfcyto.wording import count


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
        return lines if undecided else [*lines, f"Each {noun} is given the likeliest class."]
    limit = [each for each in rule.thresholds if each][-1]
    where = f"the labelled {noun}s given here" if decisions.from_labels else f"the study's held-out {noun}s"
    lines.append(
        f"The threshold ({shown}) was set for {point_name(target)} on {where}: {limit.positives:,} "
        f"positive and {count(limit.negatives, 'negative patient')}. No patient is judged by a threshold that "
        "rests on their own label."
    )
    if decisions.from_labels and (value := rule.threshold(target)) is not None:
        lines.append(f"To use it again, give --aggregate {rule.aggregate} {option} {value:.6g}.")
    if not rule.is_well_founded:
        lines.append(
            "With so few patients the threshold is uncertain. Check it on more before you rely on it."
        )
    return lines + list(filter(None, [too_few_for_target([rule], target)]))
