"""What a predictor is asked about: images, and the models that may answer for each."""

import functools
import itertools
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from tfcyto.arguments import PathLike, as_path
from tfcyto.config.schema import Preprocessing
from tfcyto.data.images import preprocess, read_image
from tfcyto.data.shards import Rows
from tfcyto.errors import UserError
from tfcyto.inference.ensemble import Pixels, Voters, rows_by_member
from tfcyto.inference.provenance import Selection

ImageLike: TypeAlias = PathLike | np.ndarray


@dataclass(frozen=True)
class Batch:
    """Images, and the models that may answer for each."""

    pixels: Pixels
    selections: Sequence[Selection]
    cached: bool = False  # the images are files, whose features a study may have left in the cache

    @classmethod
    def of(cls, images: Sequence[np.ndarray], selection: Selection) -> "Batch":
        return cls(preprocessor(images), [selection] * len(images))

    @property
    def voters(self) -> list[Voters]:
        return [each.members for each in self.selections]

    def take(self, rows: np.ndarray) -> "Batch":
        selections = [self.selections[row] for row in rows]
        return Batch(lambda form, at: self.pixels(form, rows[at]), selections, self.cached)

    def read_now(self) -> "Batch":
        """The same batch, with the pixels that its models take in memory."""
        forms = {member.card.preprocessing for member in rows_by_member(self.voters)}
        rows = np.arange(len(self.selections))
        return replace(self, pixels=from_cache({form: self.pixels(form, rows) for form in forms}))


def from_cache(cached: Mapping[Preprocessing, Rows]) -> Pixels:
    return lambda form, rows: cached[form][rows]


def preprocessor(images: Sequence[np.ndarray]) -> Pixels:
    prepared = functools.cache(lambda form, row: preprocess(images[row], form))
    return lambda form, rows: np.stack([prepared(form, row) for row in rows])


def as_arrays(given: ImageLike | Sequence[ImageLike]) -> list[np.ndarray]:
    is_one = isinstance(given, str | os.PathLike) or (isinstance(given, np.ndarray) and _is_image(given))
    listed: Any = [given] if is_one else given
    images = [read_image(as_path(e)) if isinstance(e, str | os.PathLike) else np.asarray(e) for e in listed]
    if not images:
        raise UserError("The list of images is empty.")
    for image in itertools.filterfalse(_is_image, images):
        raise UserError(
            "Each image must be a file, a uint8 array of height × width × 3, or a 16-bit array as `read_image` "
            f"gives it. One has the shape {image.shape} and the type {image.dtype}."
        )
    return images


def _is_image(array: np.ndarray) -> bool:
    is_rgb = array.shape[2:] == (3,) and array.dtype in (np.uint8, np.uint16)
    return is_rgb or (array.ndim == 2 and array.dtype == np.uint16)
