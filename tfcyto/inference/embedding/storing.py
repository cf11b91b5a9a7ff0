"""Writing a feature file that tfcyto, CLAM and STAMP can read, and reading our own files back."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd

from tfcyto.data.feature_files import COORDS, FEATURE_DATASETS
from tfcyto.errors import UserError
from tfcyto.files import atomic
from tfcyto.inference.embedding.parts import ROWS_AT_ONCE, Encoded

FEATURES, STAMP_FEATURES = FEATURE_DATASETS
TEXTS = ("path", "slide")
FINGERPRINT = "fingerprint"  # an attribute: the same for two files made from the same images in the same way


def write_features(path: Path, encoded: Encoded, width: int, attributes: Mapping[str, Any]) -> None:
    """The file appears only when it is whole."""
    rows = encoded.rows
    with atomic(path) as partial, h5py.File(partial, "w", locking=False) as file:
        dataset, done = file.create_dataset(FEATURES, (len(rows), width), np.float32), 0
        for features in encoded.features:
            if not np.isfinite(features).all():
                raise UserError(
                    f"{attributes['encoder']} gives features that are NaN or infinite. Check its weights."
                )
            dataset[done : done + len(features)] = features
            done += len(features)
        file[STAMP_FEATURES] = dataset  # a second name for the same data
        for name in (each for each in TEXTS if each in rows):
            # A file's name need not be valid Unicode.
            texts = [text.encode(errors="replace") for text in rows[name]]
            file.create_dataset(name, data=texts, dtype=h5py.string_dtype())
        if "x" in rows and "y" in rows:
            file[COORDS] = rows[["x", "y"]].to_numpy()
        # STAMP takes a file that names its encoder for a whole slide's features, unless it has this type.
        file.attrs.update({**attributes, "feat_type": "tile"})
        dataset.attrs["encoder"] = attributes["encoder"]


def scale_attributes(rows: pd.DataFrame, microns: bool) -> dict[str, Any]:
    mpp, size = (_only_value(rows, name) for name in ("mpp", "tile_size"))
    scale: dict[str, Any] = {"mpp": mpp, "tile_size_px": int(size)} if mpp and size else {}
    if not microns:
        return scale | ({"unit": "level-0 pixels"} if "x" in rows and "y" in rows else {})
    if not (mpp and size and {"x", "y", "extent"} <= set(rows)):
        raise UserError(
            "--microns needs whole slides, or tiles that `tfcyto tile` cut at one scale and size."
        )
    # Given a tile's size in µm, STAMP takes the positions to be in µm too. So it is written only here.
    return scale | {"unit": "um", "tile_size_um": mpp * size}


def in_microns(rows: pd.DataFrame) -> pd.DataFrame:
    factor = rows["mpp"] * rows["tile_size"] / rows["extent"]
    return rows.assign(x=rows["x"] * factor, y=rows["y"] * factor)


def read_attributes(path: Path) -> dict[str, Any]:
    """Empty if there is no such HDF5 file."""
    try:
        with h5py.File(path, "r", locking=False) as file:
            return dict(file.attrs)
    except OSError:
        return {}


def read_length(path: Path) -> int:
    with h5py.File(path, "r", locking=False) as file:
        return len(file[FEATURES])


def read_rows(paths: Sequence[Path]) -> pd.DataFrame:
    """`path`, `slide`, `x` and `y`, as far as the files have them."""
    tables = []
    for path in paths:
        with h5py.File(path, "r", locking=False) as file:
            columns = {name: file[name].asstr()[:] for name in TEXTS if name in file}
            coords = dict(zip("xy", file[COORDS][:].T, strict=True)) if COORDS in file else {}
        tables.append(pd.DataFrame(columns | coords))
    return pd.concat(tables, ignore_index=True)


def read_features(paths: Sequence[Path]) -> Iterator[np.ndarray]:
    for path in paths:
        with h5py.File(path, "r", locking=False) as file:
            for start in range(0, len(file[FEATURES]), ROWS_AT_ONCE):
                yield file[FEATURES][start : start + ROWS_AT_ONCE]


def _only_value(rows: pd.DataFrame, name: str) -> float | None:
    values = rows[name].unique() if name in rows else []
    return float(values[0]) if len(values) == 1 and values[0] > 0 else None
