"""Arms side by side: their scores, the verdict on each pair, and what a reader must know beside it."""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from tfcyto.analysis.intervals import JACKKNIFE, Estimate, estimate
from tfcyto.analysis.predictions import ArmPredictions, Predictions
from tfcyto.analysis.rule_words import rule_cautions
from tfcyto.analysis.scoring import score
from tfcyto.analysis.sources import Evidence, Results
from tfcyto.analysis.verdict import UNGROUPED, Pair, adjust, arm_pairs, compare_pair, named
from tfcyto.config.metrics import LOWER_IS_BETTER, METRICS
from tfcyto.errors import count, some_of

MOST_SENTENCES, MOST_LEADING_ARMS = 6, 4
SCORES_ALONE = "scores alone do not say which patients were tested; give `tfcyto compare` the predictions"
NO_ORDER = "patients have images of several classes, and the classes have no known order"


def lower_is_better(metric: str) -> bool:
    """Of one of ours, or of a column in a user's table."""
    return metric in LOWER_IS_BETTER or bool(
        re.search("brier|loss|error|seconds|time", metric, re.IGNORECASE)
    )


@dataclass(frozen=True)
class Picked:
    """The arm that validation would have picked in each fold, scored on that fold's test part."""

    estimate: Estimate
    times: dict[str, int]


@dataclass
class Panel:
    """The arms on one test design. An external study has a panel for each training and test set."""

    metric: str
    level: str
    sets: dict[str, str]
    evidence: Evidence | None = None
    scores: pd.DataFrame | None = None  # in place of evidence: arm, repeat and a column for each metric
    pairs: list[Pair] = field(default_factory=list)

    @property
    def title(self) -> str:
        return "Trained on {train_set}, tested on {test_set}".format(**self.sets) if self.sets else ""

    @property
    def unit(self) -> str:
        """What the intervals are over."""
        return "patients" if all(arm.grouped for arm in self.arms.values()) else "images"

    @functools.cached_property
    def arms(self) -> dict[str, ArmPredictions]:
        """At the level of the headline."""
        return self.evidence.at(self.level) if self.evidence else {}

    @functools.cached_property
    def estimates(self) -> dict[str, Estimate]:
        if self.scores is not None:
            return {arm: Estimate(runs.mean(), reason=SCORES_ALONE) for arm, runs in self.by_repeat().items()}
        found = {name: estimate(arm, self.metric) for name, arm in self.arms.items()}
        for name, arm in self.evidence.arms.items() if self.evidence else ():
            if arm.predictions.fits and not self.arms[name].fits:
                found[name] = Estimate(reason=NO_ORDER)
        return found

    @functools.cached_property
    def ranked(self) -> list[str]:
        """The arms that have a score, the best first."""
        values = pd.Series(
            {name: found.value for name, found in self.estimates.items()}, dtype=float
        ).dropna()
        return list(values.sort_values(ascending=lower_is_better(self.metric), kind="stable").index)

    @functools.cached_property
    def whole_repeats(self) -> dict[str, dict[int, list[Predictions]]]:
        return {name: arm.whole_repeats() for name, arm in self.arms.items()}

    def by_repeat(self, metric: str | None = None) -> pd.DataFrame:
        """A row for each repeat and a column for each arm: the mean over the folds where the metric is defined."""
        metric = metric or self.metric
        if self.scores is not None:
            return self.scores.pivot(index="repeat", columns="arm", values=metric)[
                self.scores["arm"].unique()
            ]
        means = {
            name: {repeat: _mean([score(fit, metric) for fit in fits]) for repeat, fits in repeats.items()}
            for name, repeats in self.whole_repeats.items()
        }
        return pd.DataFrame(means, dtype=float).sort_index()

    @functools.cached_property
    def picked(self) -> Picked | None:
        """None unless the arms share their splits and have validation parts. Ties go to the lower Brier score."""
        arms = {name: arm for name, arm in self.arms.items() if arm.fits}
        rivals: dict[tuple, dict[str, Predictions]] = {}
        for name, arm in arms.items():
            for fit in arm.fits:
                if fit.validation and not np.isnan(score(fit.validation, self.metric)):
                    rivals.setdefault((fit.repeat, fit.fold, fit.part, fit.validation.part), {})[name] = fit
        contests = [fits for fits in rivals.values() if len(fits) == len(arms) > 1]
        if not contests:
            return None
        sign = 1 if lower_is_better(self.metric) else -1

        def merit(fit: Predictions) -> tuple[float, float]:
            assert fit.validation
            return sign * round(score(fit.validation, self.metric), 10), score(fit.validation, "brier")

        winners = [min(fits.items(), key=lambda item: merit(item[1])) for fits in contests]
        tested = next(iter(arms.values())).with_fits([fit for _, fit in winners])
        return Picked(
            estimate(tested, self.metric), pd.Series([name for name, _ in winners]).value_counts().to_dict()
        )


def _mean(values: list[float]) -> float:
    defined = [value for value in values if not np.isnan(value)]
    return float(np.mean(defined)) if defined else np.nan


@dataclass
class Comparison:
    results: Results
    metric: str
    level: str
    baseline: str | None
    panels: list[Panel]
    score_columns: list[str] = field(default_factory=list)  # of a table of scores

    def __post_init__(self) -> None:
        pairs = adjust(
            [replace(pair, sets=panel.sets) for panel in self.panels for pair in self._pairs(panel)]
        )
        for panel in self.panels:
            panel.pairs = [pair for pair in pairs if pair.sets == panel.sets]

    def _pairs(self, panel: Panel) -> Iterator[Pair]:
        for a, b in arm_pairs(list(panel.estimates), self.baseline):
            if panel.evidence:
                yield compare_pair(panel.arms, a, b, self.metric)
            else:
                gap = (panel.by_repeat()[b] - panel.by_repeat()[a]).dropna()
                value = gap.mean() if len(gap) else panel.estimates[b].value - panel.estimates[a].value
                yield Pair(a, b, self.metric, Estimate(value, reason=SCORES_ALONE), paired=len(gap) > 0)

    @property
    def pairs(self) -> list[Pair]:
        return [pair for panel in self.panels for pair in panel.pairs]

    @property
    def grouped(self) -> bool:
        return all(arm.grouped for panel in self.panels for arm in panel.arms.values())

    @property
    def unit(self) -> str:
        return " or ".join(dict.fromkeys(panel.unit for panel in self.panels)) or "patients"

    @property
    def measure(self) -> str:
        """The headline's metric in words."""
        if self.score_columns:
            return self.metric
        return METRICS[self.metric] + (" by patient" if self.level == "group" and self.grouped else "")

    def leading_arms(self, panel: Panel, most: int = MOST_LEADING_ARMS) -> list[str]:
        """The baseline and the best few, in the study's order."""
        first = sorted(panel.ranked, key=lambda arm: arm != self.baseline)[:most]
        return [arm for arm in panel.estimates if arm in first]

    def leading_pairs(self, panel: Panel) -> list[Pair]:
        """Every pair if they are few, or else those of the baseline or the best arm."""
        if len(panel.pairs) <= MOST_SENTENCES or self.baseline or not panel.ranked:
            return panel.pairs
        return [pair for pair in panel.pairs if panel.ranked[0] in (pair.a, pair.b)]

    def verdict(self) -> list[str]:
        """A sentence for each pair if they are few; otherwise a count, and the sentences that matter most."""
        if not any(panel.ranked for panel in self.panels):
            reasons = [found.reason for panel in self.panels for found in panel.estimates.values()]
            return [f"There is no result: {next(iter(reasons), 'no fit has finished')}."]
        if not self.pairs:
            return [
                *map(self._alone, self.panels),
                "There is one arm, so there is nothing to compare it with.",
            ]
        if len(self.pairs) <= MOST_SENTENCES:
            return [pair.sentence(self.measure) for pair in self.pairs]
        answered = [pair for pair in self.pairs if not pair.difference.reason]
        shown = sum(pair.significant for pair in answered)
        lead = (
            f"Of {len(self.pairs)} comparisons on {self.measure}, {shown or 'none'} show{'s' * (shown < 2)} a "
            f"difference on new {self.unit} after Holm's adjustment"
        )
        if len(answered) < len(self.pairs):
            lead += f", and {len(self.pairs) - len(answered)} cannot be answered"
        sentences = [f"{lead}. The table of differences has them all."]
        if not answered:
            return [*sentences, self.pairs[0].sentence(self.measure)]
        return [*sentences, *(self._leader(panel) for panel in self.panels if len(panel.ranked) > 1)]

    def _leader(self, panel: Panel) -> str:
        """How the baseline, or else the best arm, stands against the others."""
        arm = self.baseline or panel.ranked[0]
        pairs = [pair for pair in panel.pairs if arm in (pair.a, pair.b)]
        outcomes = {
            "it beats {}": sum(pair.better == arm for pair in pairs),
            "it is beaten by {}": sum(pair.better not in (arm, None) for pair in pairs),
            "no difference is shown from {}": sum(
                not pair.significant and not pair.difference.reason for pair in pairs
            ),
            "there is no answer for {}": sum(bool(pair.difference.reason) for pair in pairs),
        }
        standing = "; ".join(words.format(times) for words, times in outcomes.items() if times)
        role = "is the baseline" if self.baseline else f"has the best mean {self.measure}"
        where = f"{panel.title}: " if panel.title else ""
        return f"{where}{named(arm)} {role}. Of the {count(len(pairs), 'other arm')}, {standing}."

    def _alone(self, panel: Panel) -> str:
        arm, found = next(iter(panel.estimates.items()))
        name = named(arm)
        where = f"{panel.title}: " if panel.title else ""
        if np.isnan(found.value):
            return f"{where}{name} has no score: {found.reason}."
        if found.reason:
            return (
                f"{where}{name} scored {found.value:.3f} ({self.measure}) on these images. What it would score on "
                f"new {panel.unit} cannot be answered: {found.reason}."
            )
        return (
            f"{where}{'on' if where else 'On'} new {panel.unit} like these, the {self.measure} of {name} "
            f"is estimated at {found.value:.3f} (95% CI {found.low:.3f} to {found.high:.3f})."
        )

    def notes(self) -> list[str]:
        """What a reader must know beside the verdict."""
        notes = [*([] if self.grouped else [UNGROUPED]), *self.results.notes]
        notes += rule_cautions(self.results)
        chosen = self.results.settings
        if chosen and (chosen.metric, chosen.level) != (self.metric, self.level):
            notes.append(
                f"The study chose {METRICS[chosen.metric]} by {chosen.level} before it ran. A verdict on a measure "
                "picked afterwards is exploratory."
            )
        for panel in self.panels:
            notes += [f"{panel.title}: {note}" if panel.title else note for note in self._checks(panel)]
        if any(found.method == JACKKNIFE for panel in self.panels for found in panel.estimates.values()):
            notes.append(
                "On a single test set, intervals allow for other test patients and for the seeds that were run. "
                "They are about models trained on this training set, and do not allow for another."
            )
        if any(pair.difference.method == JACKKNIFE and pair.difference.fits == 1 for pair in self.pairs):
            notes.append(
                "Each arm was trained once, so the verdict does not allow for luck with the training seed. Run at "
                "least three repeats."
            )
        return notes

    def _checks(self, panel: Panel) -> Iterator[str]:
        skipped = {name: found for name, found in panel.estimates.items() if found.skipped and found.fits}
        if skipped:
            tally = [
                f"{found.skipped} of {found.skipped + found.fits} for {name}"
                for name, found in skipped.items()
            ]
            yield f"Test parts that lack a class needed for {self.measure} were skipped: {some_of(tally, 4)}."
        copied, reused = [], []
        for name, arm in panel.arms.items():
            repeats = panel.whole_repeats[name]
            sizes = pd.Series([fit.repeat for fit in arm.fits]).value_counts()
            if (sizes == arm.folds).sum() > len(repeats):
                copied.append(name)
            partitions = {frozenset(fit.part for fit in fits) for fits in repeats.values()}
            if len(partitions) < len(repeats) and len({fit.part for fit in arm.fits}) > 1 and not arm.fixed:
                reused.append(f"{len(repeats)} repeats use only {count(len(partitions), 'division')}")
        if copied:
            yield f"Some repeats of {some_of(copied)} have the very same predictions, and count as one."
        if reused:
            yield f"The {reused[0]} of the patients. A test part that comes up again counts once in the intervals."
        if panel.scores is not None:
            runs = panel.by_repeat()
            if constant := [arm for arm in runs if runs[arm].count() > 1 and runs[arm].nunique() == 1]:
                yield f"Every repeat of {some_of(constant)} has the same score. Check that the seeds differed."
