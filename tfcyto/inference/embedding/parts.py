"""What images and whole slides have in common here: they come in parts, and each part becomes one file."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import pandas as pd

from tfcyto.config.schema import Preprocessing
from tfcyto.errors import UserError

if TYPE_CHECKING:
    from tfcyto.runtime.frozen import FrozenEncoder


ROWS_AT_ONCE = 4096


class BadPartError(UserError):
    """One part cannot be encoded. The others go on."""


@dataclass(frozen=True, kw_only=True)
class Part:
    name: str
    content: str  # changes if its images do
    columns: dict[str, str]  # for its row in a manifest


@dataclass(frozen=True)
class Encoded:
    # A row for each image, with those of path, slide, x, y, mpp, tile_size and extent that are known.
    rows: pd.DataFrame
    features: Iterable[np.ndarray]  # in the order of `rows`, a few at a time


Encode = Callable[[Part], Encoded]


class Inputs(Protocol):
    parts: list[Part]
    failed: dict[str, str]  # slides that cannot even be opened
    preprocessing: Preprocessing
    settings: dict[str, Any]  # what else decides the features

    def encoding(
        self, parts: Sequence[Part], encoder: "FrozenEncoder", folder: Path
    ) -> AbstractContextManager[Encode]:
        """Encode these parts in this order, each to its end. `folder` may be used for temporary files."""


def pieces(length: int, size: int = ROWS_AT_ONCE) -> list[np.ndarray]:
    return [np.arange(start, min(start + size, length)) for start in range(0, length, size)]
