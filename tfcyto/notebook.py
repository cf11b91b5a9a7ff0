"""How what a public function returns shows itself, in a notebook and at Python's prompt."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

MOST_ROWS = 20


@dataclass(frozen=True, kw_only=True)
class Overview:
    """Everything here is plain text, and is escaped when it is shown."""

    headline: str  # One short sentence.
    table: "pd.DataFrame | None" = None  # Its index is shown only if it has a name.
    notes: Sequence[str] = ()
    files: Mapping[str, Path | None] = field(default_factory=dict)  # By what each is. None is left out.


class Displayable(ABC):
    """A base for results. A dataclass needs `repr=False`, or it writes a `repr` of its own."""

    @abstractmethod
    def overview(self) -> Overview:
        """Returns what a notebook shows of this result."""

    def __repr__(self) -> str:
        overview = self.overview()
        return f"<{type(self).__name__}: {' '.join([overview.headline, *_file_lines(overview)])}>"

    def _repr_html_(self) -> str:
        overview = self.overview()
        parts = [f"<p><strong>{escape(overview.headline)}</strong></p>"]
        if overview.table is not None:
            parts.append(_table_html(overview.table))
        parts += [f"<p>{escape(line)}</p>" for line in [*overview.notes, *_file_lines(overview)]]
        # These classes stop Jupyter from reading the text between two dollar signs as a formula.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _file_lines(overview: Overview) -> list[str]:
    return [f"{what}: {path}" for what, path in overview.files.items() if path is not None]


def _table_html(table: "pd.DataFrame") -> str:
    return table.to_html(
        index=any(table.index.names),
        max_rows=MOST_ROWS,
        show_dimensions="truncate",
        float_format="{:.3f}".format,
        na_rep="",
        border=0,
    )
