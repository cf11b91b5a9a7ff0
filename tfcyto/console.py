"""What the user sees: results on standard output, notes and progress on standard error."""

from collections.abc import Iterable, Sequence

from rich import box
from rich import progress as bars
from rich.console import Console
from rich.table import Table

from tfcyto.events import Event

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


class Printer:
    """A listener that prints notes and warnings, and draws bars on a terminal."""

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
            refresh_per_second=4,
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
