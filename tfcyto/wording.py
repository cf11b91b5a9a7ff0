"""Phrases that messages and reports share: counts, lists, suggestions, times and sizes."""

import difflib
from collections.abc import Iterable

from rich import filesize

file_size = filesize.decimal  # '512 bytes', '1.5 MB'


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A suggestion to append to a message: the nearest choice, or else all of them."""
    by_folded = {choice.casefold(): choice for choice in choices}
    nearest = difflib.get_close_matches(word.casefold(), by_folded, n=1)
    if nearest:
        return f"Did you mean '{by_folded[nearest[0]]}'?"
    return f"The choices are: {some_of(by_folded.values(), 30)}."


def some_of(items: Iterable[object], most: int = 5) -> str:
    """'a, b, c and 12 more'."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def count(number: int, noun: str, plural: str | None = None) -> str:
    """'1 image', '2,481 images'."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.1f} {unit}"
    return f"{seconds:.0f} s"


def first_line(error: Exception) -> str:
    """Enough of another library's error to quote in one of ours."""
    return str(error).strip().partition("\n")[0][:200]
