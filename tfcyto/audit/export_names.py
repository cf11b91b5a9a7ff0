"""The names that augmenting tools give to their copies, which say which file each was made from."""

import functools
import re
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd

from tfcyto.data.vocabulary import ROLE_OF
from tfcyto.spelling import column_key

EXPORT_NAMES = (
    # Roboflow: x_jpg.rf.HASH.jpg, or x_jpg-rf-HASH_jpg.rf.HASH.jpg once it has been through twice.
    re.compile(r"(.+?)(?:\.rf\.[0-9a-z]{6,}|[-_]rf[-_][0-9a-f]{32})[._]"),
    # Augmentor: FOLDER_original_x.jpg_UUID.jpg
    re.compile(r".*?_original_(.+?)_[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\."),
)
# Roboflow makes up to 50 versions. More files than that came from many pictures with one name, such as image.png.
MOST_VERSIONS = 51


def copies_by_name(files: Collection[Path]) -> list[np.ndarray]:
    """The positions of each set of files that were made from one, with that one if it is there.

    Two class folders may each have had a 1.jpg. So the folders must agree too, but for train, valid and test.
    """
    originals = [_original(file.name.casefold()) for file in files]
    if not any(originals):
        return []
    folder_of = functools.cache(_without_parts)
    keys = pd.Series(
        # Roboflow writes x (2).jpg as x-2-_jpg.
        folder_of(file.parent) + "/" + re.sub(r"[\W_]+", "-", original or file.name.casefold())
        for file, original in zip(files, originals, strict=True)
    )
    return [
        members
        for members in keys.groupby(keys).indices.values()
        if 1 < len(members) <= MOST_VERSIONS and any(originals[at] for at in members)
    ]


def _original(name: str) -> str:
    return next((found[1] for pattern in EXPORT_NAMES if (found := pattern.match(name))), "")


def _without_parts(folder: Path) -> str:
    return "/".join(part for part in folder.parts if column_key(part) not in ROLE_OF)
