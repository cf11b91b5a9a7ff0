"""The trend over grades of disease: the sentences, tables, plot and page of `tfcyto severity`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from tfcyto.analysis.intervals import ALPHA, Estimate
from tfcyto.analysis.trend import Trend, patient_scores, trends_by_curve
from tfcyto.iterables import grouped
from tfcyto.notebook import Displayable, Overview
from tfcyto.report.page import write_page
from tfcyto.report.plots import COLOURS, PAGE_WIDTH, Plot, finish, new_figure, plot_style, wrap
from tfcyto.report.rule_words import aggregate_words
from tfcyto.report.table import Table
from tfcyto.report.wording import p_text
from tfcyto.tables import write_safe_csv
from tfcyto.wording import count, some_of

PAGE = "severity.html"
MARKERS = "osD^v"


def finding(trend: Trend) -> str:
    if trend.p >= ALPHA:
        return "no trend was found"
    if trend.tau < 0:
        return "the probability falls as the grade rises"
    steady = (np.diff(trend.strata["mean"]) > 0).all()
    return "the probability rises with the grade" + ("" if steady else ", but not at every step")


@dataclass(frozen=True, repr=False)
class Severity(Displayable):
    positive: str
    trends: dict[str, Trend]  # by curve, with p adjusted for their number
    patients: pd.DataFrame  # curve, group, stratum, probability
    images: pd.DataFrame  # curve, path, group, stratum, probability. For a bag model, `path` names a bag
    excluded: pd.DataFrame
    notes: list[str]
    cautions: Sequence[str] = ()  # to be read first: that most images are unlike a model's training data
    page: Path | None = None

    def overview(self) -> Overview:
        patients, strata = self.patients["group"].nunique(), self.patients["stratum"].nunique()
        scored = f"Scores for '{self.positive}' of {count(patients, 'patient')} in {strata} strata."
        return Overview(
            headline=" ".join([*self.cautions, scored]),
            table=self.shown(),
            notes=[self.caption, *self.sentences(), *self.notes],
            files={"Page": self.page},
        )

    def sentences(self) -> list[str]:
        adjusted = " after Holm's adjustment" * (len(self.trends) > 1)
        return [
            f"{name}: {finding(each)} (Kendall's τ {each.tau:.2f}, p {p_text(each.p, '= ')}{adjusted})."
            for name, each in self.trends.items()
        ]

    @property
    def tests(self) -> pd.DataFrame:
        return pd.DataFrame(
            [(name, each.tau, each.p, finding(each)) for name, each in self.trends.items()],
            columns=["curve", "tau", "p", "finding"],
        )

    @property
    def means(self) -> pd.DataFrame:
        return _by_curve({name: each.strata for name, each in self.trends.items()})

    def shown(self) -> pd.DataFrame:
        """A row for each curve, and a column for each stratum."""
        strata = next(iter(self.trends.values())).strata
        headings = [
            f"{name} (n = {size:,})" for name, size in zip(strata["stratum"], strata["patients"], strict=True)
        ]
        rows = [
            [name, *(str(Estimate(*row)) for row in each.strata[["mean", "low", "high"]].to_numpy())]
            for name, each in self.trends.items()
        ]
        return pd.DataFrame(rows, columns=["curve", *headings])

    @property
    def caption(self) -> str:
        return f"The mean of the patients' scores for '{self.positive}' in each stratum, with its 95% CI."


def summarise(
    scores: Mapping[str, pd.DataFrame],
    strata: Sequence[str],
    positive: str,
    excluded: pd.DataFrame,
    notes: list[str],
    aggregates: Mapping[str, str],
    nouns: Mapping[str, str],
) -> Severity:
    """Each curve's `scores` have path, group, stratum and probability, for its images or bags: its `nouns`.

    All curves have the same patients.
    """
    patients, by_curve, notes = {}, pd.DataFrame(), list(notes)
    for name, rows in scores.items():
        grades, pooled = patient_scores(
            rows, rows[["probability"]], strata, {"probability": aggregates[name]}
        )
        by_curve[name] = pooled["probability"].to_numpy()
        own = {
            "group": grades.index,
            "stratum": np.array(strata)[grades["max"]],
            "probability": by_curve[name],
        }
        patients[name] = pd.DataFrame(own)
    trends = trends_by_curve(by_curve, grades["max"].to_numpy(), strata)
    curves_by = grouped(scores, lambda name: _score_words(scores[name], aggregates[name], nouns[name]))
    for words, names in curves_by.items():
        start = f"For {some_of(names)}, a" if len(curves_by) > 1 else "A"
        notes.append(f"{start} patient's score is {words}.")
    if mixed := int((grades["min"] < grades["max"]).sum()):
        notes.append(
            f"For {count(mixed, 'patient')} with images in several strata, the worst stratum is used."
        )
    return Severity(positive, trends, _by_curve(patients), _by_curve(scores), excluded, notes)


def _score_words(rows: pd.DataFrame, aggregate: str, noun: str) -> str:
    if noun != "image" and rows["group"].is_unique:
        return "the model's probability for all that patient's images together"
    return aggregate_words([aggregate], "bag" if noun == "patient" else noun)


def _by_curve(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(tables, names=["curve"]).reset_index("curve").reset_index(drop=True)


def write_severity(out: Path, severity: Severity) -> Path:
    tests = severity.tests
    shown = tests.assign(p=tests["p"].map("{:.2g}".format)).rename(columns={"tau": "Kendall's tau"})
    caption = (
        "The Jonckheere–Terpstra test of trend over patients: two-sided, with Holm's adjustment over curves."
    )
    blocks: list[Plot | Table] = [
        _plot(severity),
        Table(
            "severity", f"{severity.caption} n is the number of patients.", severity.shown(), severity.means
        ),
        Table("trend", caption, shown, tests),
    ]
    for block in blocks:
        block.save(out)
    tables = {"patients": severity.patients, "images": severity.images, "excluded": severity.excluded}
    for name, table in tables.items():
        if len(table):
            write_safe_csv(table, out / f"{name}.csv")
    title = "Probability by grade of disease"
    return write_page(out / PAGE, "severity.html", title, severity=severity, blocks=blocks)


def _plot(severity: Severity) -> Plot:
    curves = len(severity.trends)
    names = [wrap(name, 36, 3) for name in severity.trends]
    with plot_style():
        figure = new_figure(PAGE_WIDTH, max(3.4, 0.19 * sum(name.count("\n") + 1.2 for name in names)))
        axes = figure.subplots()
        drawn = []
        for number, each in enumerate(severity.trends.values()):
            strata = each.strata
            # Side by side, so that one curve's intervals do not hide another's.
            places = np.arange(len(strata)) + (number - (curves - 1) / 2) * min(0.05, 0.4 / curves)
            errors = [strata["mean"] - strata["low"], strata["high"] - strata["mean"]]
            marker = MARKERS[number // len(COLOURS) % len(MARKERS)]
            drawn.append(
                axes.errorbar(places, strata["mean"], errors, marker=marker, markersize=4, elinewidth=0.8)
            )
        ticks = [f"{wrap(row.stratum, 14)}\nn = {row.patients:,}" for row in strata.itertuples()]
        axes.set_xticks(range(len(strata)), ticks)
        axes.set(
            ylim=(-0.02, 1.02),
            xlabel="stratum (n = number of patients)",
            ylabel=wrap(f"mean score for {severity.positive}", 50),
        )
        figure.legend(drawn, names, loc="outside right upper")  # type: ignore[call-overload]
        return finish(figure, "severity", severity.caption)
