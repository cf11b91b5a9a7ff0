"""The page, tables and plot of `tfcyto severity`."""

from pathlib import Path

import numpy as np
import pandas as pd

from tfcyto.report.page import write_page
from tfcyto.report.plots import COLOURS, PAGE_WIDTH, Plot, finish, new_figure, plot_style, wrap
from tfcyto.report.table import Table
from tfcyto.report.trend import Severity, finding
from tfcyto.tables import write_safe_csv

PAGE = "severity.html"
MARKERS = "osD^v"


def write_severity(out: Path, severity: Severity) -> None:
    tests = pd.DataFrame(
        [(name, each.tau, each.p, finding(each)) for name, each in severity.trends.items()],
        columns=["curve", "tau", "p", "finding"],
    )
    shown = tests.assign(p=tests["p"].map("{:.2g}".format)).rename(columns={"tau": "Kendall's tau"})
    caption = (
        "The Jonckheere–Terpstra test of trend over patients: two-sided, with Holm's adjustment over curves."
    )
    blocks: list[Plot | Table] = [
        _plot(severity),
        Table("severity", f"{severity.caption} n counts them.", severity.shown(), severity.exact()),
        Table("trend", caption, shown, tests),
    ]
    for block in blocks:
        block.save(out)
    tables = {"patients": severity.patients, "images": severity.images, "excluded": severity.excluded}
    for name, table in tables.items():
        if len(table):
            write_safe_csv(table, out / f"{name}.csv")
    title = "Probability by grade of disease"
    write_page(out / PAGE, "severity.html", title, severity=severity, blocks=blocks)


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
            xlabel="stratum, and its patients",
            ylabel=wrap(f"mean score for {severity.positive}", 50),
        )
        figure.legend(drawn, names, loc="outside right upper")  # type: ignore[call-overload]
        return finish(figure, "severity", severity.caption)
