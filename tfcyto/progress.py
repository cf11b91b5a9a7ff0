"""How the library reports on its work. It prints nothing: it sends events to whoever listens."""

import itertools
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Sized
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from tfcyto.dataframes import name_dataframes
from tfcyto.errors import TfcytoWarning
from tfcyto.events import Event, Listener

T = TypeVar("T")

# The `progress` argument of a public function.
Progress = Listener | bool

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)
_task_numbers = itertools.count(1)


@contextmanager
def reporting(progress: Progress) -> Iterator[None]:
    """Send the block's events to a callback, or with True print them. False leaves the present listener."""
    if progress is True:
        from tfcyto.console import printer

        progress = printer()
    token = _listener.set(progress or _listener.get())
    try:
        yield
    finally:
        _listener.reset(token)


def note(text: str) -> None:
    _send(Event("note", name_dataframes(text)))


def warn(text: str) -> None:
    """With no listener this is a Python warning, since a row that is left out must never go unsaid."""
    text = name_dataframes(text)
    if _listener.get() is None:
        warnings.warn(text, TfcytoWarning, stacklevel=2)
    _send(Event("warning", text))


@contextmanager
def progress_bar(text: str, total: float | None = None) -> Iterator[Callable[..., None]]:
    """Yields `advance(done, text=..., total=...)`, which says how far a long task has come."""
    # A task keeps its listener, since an unfinished generator may go on after that has been removed.
    number, listener = next(_task_numbers), _listener.get() or (lambda _: None)

    def advance(done: float, text: str = text, total: float | None = total) -> None:
        listener(Event("advance", text, done, total, number))

    advance(0)
    try:
        yield advance
    finally:
        listener(Event("end", text, task=number))


def track(items: Iterable[T], text: str, total: int | None = None) -> Generator[T, None, None]:
    with progress_bar(text, len(items) if total is None and isinstance(items, Sized) else total) as advance:
        for done, item in enumerate(items, 1):
            yield item
            advance(done)


def relay(event: Event) -> None:
    """Passes on an event from another process."""
    if event.kind == "warning":
        warn(event.text)
    else:
        _send(event)


def _send(event: Event) -> None:
    if listener := _listener.get():
        listener(event)
