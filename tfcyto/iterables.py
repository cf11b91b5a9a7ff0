"""Grouping and batching any values."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    import numpy as np

T = TypeVar("T")
K = TypeVar("K")


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    """The items that share each key, in their own order."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def positions(values: Iterable[T]) -> dict[T, list[int]]:
    """Where each distinct value stands."""
    found = defaultdict(list)
    for position, value in enumerate(values):
        found[value].append(position)
    return found


def batched(values: Iterator[T], size: int) -> Iterator[list[T]]:
    """`itertools.batched`, which Python 3.11 lacks."""
    while batch := list(itertools.islice(values, size)):
        yield batch


def in_batches(rows: "np.ndarray", size: int) -> "list[np.ndarray]":
    return [rows[start : start + size] for start in range(0, len(rows), size)]
