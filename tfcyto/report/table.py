"""A table for a page, with its CSV and LaTeX files. Users' text stays text in all three."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import pandas as pd

from tfcyto.data.draws import CAUTION
from tfcyto.files import write_text
from tfcyto.tables import write_safe_csv

MISSING = "–"
MOST_NARROW_COLUMNS = 5
_WITH_SPREAD = re.compile(r"(−?[\d.]+) (± [\d.]+|\(−?[\d.]+ to −?[\d.]+\)|\(no interval\))")
_LATEX = str.maketrans(
    {char: f"\\{char}" for char in "&%$#_{}"}
    | {char: f"{{{char}}}" for char in "[]*"}  # after a row's \\ they would be read as its options
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "\n": " ", "\r": " "}
    | {"−": "$-$", "±": r"$\pm$", "×": r"$\times$", "→": r"$\to$", "–": "--", "ρ": r"$\rho$", "χ": r"$\chi$"}
    | {"≥": r"$\geq$", "≤": r"$\leq$", "²": "$^2$", "α": r"$\alpha$", "µ": r"$\mu$", "“": "``", "”": "''"}
)


@dataclass(frozen=True)
class Table:
    """`shown` goes on the page and into LaTeX. The CSV gets `exact` if there is one: plain, unrounded numbers."""

    SUFFIXES = (".csv", ".tex")

    name: str  # of its files; never a user's text, unless through files.safe_name
    caption: str
    shown: pd.DataFrame
    exact: pd.DataFrame | None = None
    folded: bool = False  # on screen it opens with a click

    @property
    def numbers(self) -> pd.DataFrame:
        return self.shown if self.exact is None else self.exact

    @property
    def header(self) -> list[str]:
        return [str(name) for name in self.shown.columns]

    @property
    def rows(self) -> list[list[str]]:
        return [[cell_text(cell) for cell in row] for row in self.shown.itertuples(index=False)]

    @property
    def cells(self) -> list[list[tuple[str, str]]]:
        """Each cell's text. In a wide table an interval or SD is split off, to go on a line of its own."""
        wide = len(self.header) > MOST_NARROW_COLUMNS

        def split(text: str) -> tuple[str, str]:
            found = _WITH_SPREAD.fullmatch(text) if wide else None
            return (found[1], found[2].strip("()")) if found else (text, "")

        return [list(map(split, row)) for row in self.rows]

    def with_caution(self, caution: str) -> Self:
        """In the caption and in a column of the CSV, so that it goes wherever the table is copied."""
        if not caution or CAUTION in self.numbers:
            return self
        return replace(
            self, caption=f"{self.caption} {caution}", exact=self.numbers.assign(**{CAUTION: caution})
        )

    def save(self, folder: Path) -> None:
        write_safe_csv(self.numbers, folder / f"{self.name}.csv")
        write_text(folder / f"{self.name}.tex", self.latex())

    def latex(self) -> str:
        header, *rows = (" & ".join(map(latex_text, row)) + r" \\" for row in [self.header, *self.rows])
        lines = [
            r"% Needs \usepackage{booktabs, adjustbox}",
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{latex_text(self.caption)}}}",
            r"\begin{adjustbox}{max width=\linewidth}",
            rf"\begin{{tabular}}{{{'l' * len(self.header)}}}",
            *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
            *(rf"\end{{{name}}}" for name in ("tabular", "adjustbox", "table")),
        ]
        return "\n".join(lines) + "\n"


def cell_text(cell: object) -> str:
    if pd.isna(cell):
        return MISSING
    return f"{cell:.3f}".replace("-", "−") if isinstance(cell, float) else str(cell)


def latex_text(text: str) -> str:
    return text.translate(_LATEX)
