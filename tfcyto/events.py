"""What tfcyto tells a `progress` callback while it works."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Event:
    """One piece of news from a running command.

    Attributes:
        kind: `"note"` says what is happening. `"warning"` is something that you should check.
            `"advance"` says how far a long task has come, and `"end"` that the task is over.
        text: The message, or the name of the task.
        done: How many of the task's steps are finished.
        total: How many steps the task has, or `None` if that is not known.
        task: A number that is the same in all the events of one task.
    """

    kind: Literal["note", "warning", "advance", "end"]
    text: str
    done: float = 0
    total: float | None = None
    task: int = 0


Listener = Callable[[Event], None]
