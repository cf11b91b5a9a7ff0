"""What the user sees: results on standard output, notes and progress on standard error."""

import sys
import time
from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

from rich import box
from rich import progress as bars
from rich.console import Console
from rich.table import Table

from tfcyto.events import Event, Listener

REDRAWS_A_SECOND = 4

# Markup and emoji codes are off, so that a label such as "[x]" or ":a:" prints as it is.
stdout = Console(markup=False, emoji=False, highlight=False)
stderr = Console(markup=False, emoji=False, highlight=False, stderr=True)


def say(text: str = "") -> None:
    stdout.print(text, soft_wrap=True)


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


def printer() -> Listener:
    """A listener that prints notes and warnings, and draws bars in a notebook or on a terminal."""
    return _NotebookPrinter() if stderr.is_jupyter else _TerminalPrinter()


class _NotebookPrinter:
    """Rich's bars need ipywidgets in a notebook, and each line that it prints becomes a block of its own."""

    def __init__(self) -> None:
        self._tasks: dict[int, Event] = {}
        self._display: Any = None
        self._drawn_at = 0.0

    def __call__(self, event: Event) -> None:
        if event.kind == "note":
            sys.stdout.write(f"{event.text}\n")  # a notebook shows standard error in red
        elif event.kind == "warning":
            sys.stderr.write(f"Warning: {event.text}\n")
        elif event.kind == "end":
            del self._tasks[event.task]
            self._draw()
        else:
            is_new, self._tasks[event.task] = event.task not in self._tasks, event
            if is_new or time.monotonic() - self._drawn_at > 1 / REDRAWS_A_SECOND:
                self._draw()

    def _draw(self) -> None:
        from IPython.display import display

        shown = {"text/html": "".join(map(_bar_html, list(self._tasks.values())))}
        if self._display:
            self._display.update(shown, raw=True)
        else:
            self._display = display(shown, raw=True, display_id=True)
        if not self._tasks:
            self._display = None  # the next bar comes below the notes that are printed meanwhile
        self._drawn_at = time.monotonic()


def _bar_html(task: Event) -> str:
    if not task.total:
        return f"<div><progress></progress> {escape(task.text)}</div>"
    share = task.done / task.total
    return f'<div><progress value="{share:.3f}"></progress> {share:.0%} {escape(task.text)}</div>'


class _TerminalPrinter:
    def __init__(self) -> None:
        self._tasks: dict[int, bars.TaskID] = {}
        self._bars = bars.Progress(
            bars.BarColumn(),
            bars.TaskProgressColumn(),
            bars.TimeRemainingColumn(),
            bars.TextColumn("{task.description}", markup=False),
            console=stderr,
            transient=True,
            disable=not stderr.is_terminal,
            redirect_stdout=False,
            refresh_per_second=REDRAWS_A_SECOND,
        )

    def __call__(self, event: Event) -> None:
        if event.kind == "note":
            stderr.print(event.text, soft_wrap=True)
        elif event.kind == "warning":
            stderr.print(f"Warning: {event.text}", style="yellow", soft_wrap=True)
        elif self._bars.disable:
            return
        elif event.kind == "end":
            self._bars.remove_task(self._tasks.pop(event.task))
            if not self._tasks:
                self._bars.stop()
        elif event.task in self._tasks:
            task = self._tasks[event.task]
            self._bars.update(task, description=event.text, completed=event.done, total=event.total)
        else:
            self._tasks[event.task] = self._bars.add_task(event.text, total=event.total)
            self._bars.start()
