"""What the user sees: results on standard output, notes and progress on standard error."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

from rich import box
from rich import progress as bars
from rich.console import Console
from rich.table import Table

T = TypeVar("T")

# Markup and emoji codes are off, so that a label such as "[x]" or ":a:" prints as it is.
stdout = Console(markup=False, emoji=False, highlight=False)
stderr = Console(markup=False, emoji=False, highlight=False, stderr=True)


def say(text: str = "") -> None:
    stdout.print(text, soft_wrap=True)


def note(text: str) -> None:
    stderr.print(text, soft_wrap=True)


def warn(text: str) -> None:
    stderr.print(f"Warning: {text}", style="yellow", soft_wrap=True)


def show_table(header: Sequence[str], rows: Iterable[Sequence[object]], title: str | None = None) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for name in header:
        table.add_column(name, overflow="fold")
    for row in rows:
        table.add_row(*map(str, row))
    if title:
        say(title)
    # A log file has no width to fit, so its numbers are never folded.
    (stdout if stdout.is_terminal else Console(markup=False, emoji=False, width=400)).print(table)
    say()


def progress_bars() -> bars.Progress:
    """Bars that show on a terminal only, and leave nothing behind."""
    return bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TimeRemainingColumn(),
        console=stderr,
        transient=True,
        disable=not stderr.is_terminal,
        redirect_stdout=False,
    )


def track(items: Iterable[T], description: str, total: int | None = None) -> Iterable[T]:
    with progress_bars() as progress:
        yield from progress.track(items, description=description, total=total)


def duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.1f} {unit}"
    return f"{seconds:.0f} s"
