"""The tables of a tile folder, made from the records of all its slides."""

from collections.abc import Mapping, Sequence

import pandas as pd

from tfcyto.ingest.tiling.cut_slides import Record
from tfcyto.ingest.tiling.scale import Tiling
from tfcyto.spelling import spelling_key

FIRST_COLUMNS = ("path", "label", "slide", "x", "y", "mpp", "tile_size", "extent")
LAST_COLUMNS = ("cover", "sharpness", "crowded", "label_note")
COUNTS = ("kept", "crowded", "blurred", "empty")


def manifest_table(records: Sequence[Record], tiling: Tiling) -> pd.DataFrame:
    parts = [
        pd.DataFrame(each["tiles"]).assign(slide=each["slide"], extent=_extents(each), **each["columns"])
        for each in records
        if each["tiles"]["path"]
    ]
    ours = [*FIRST_COLUMNS, *LAST_COLUMNS]
    tiles = pd.concat(parts, ignore_index=True) if parts else pd.DataFrame(columns=ours)
    theirs = [name for name in tiles if name not in ours]
    tiles = tiles.assign(mpp=tiling.mpp, tile_size=tiling.size).fillna(dict.fromkeys(theirs, ""))
    return tiles[[*FIRST_COLUMNS, *theirs, *LAST_COLUMNS]]


def summary_table(records: Sequence[Record], failed: Mapping[str, str]) -> pd.DataFrame:
    rows = {
        each["slide"]: {**each["counts"], "labelled": sum(map(bool, each["tiles"]["label"])), "problem": ""}
        for each in records
    }
    for name, problem in failed.items():
        rows[name] = rows.get(name, dict.fromkeys([*COUNTS, "labelled"], 0)) | {"problem": problem}
    return pd.DataFrame([{"slide": name, **rows[name]} for name in sorted(rows, key=spelling_key)])


def unmatched_table(records: Sequence[Record]) -> pd.DataFrame:
    """The marks that label no cell, in the form of a table of points."""
    rows = [
        (each["slide"], photograph, *mark)
        for each in records
        for photograph, marks in each.get("unmatched", {}).items()
        for mark in marks
    ]
    table = pd.DataFrame(rows, columns=["slide", "photograph", "x", "y", "label"])
    return table if table["photograph"].any() else table.drop(columns="photograph")


def _extents(record: Record) -> int | list[int]:
    if photographs := record.get("photographs"):
        return [photographs[name]["extent"] for name in record["tiles"]["photograph"]]
    return int(record["extent"])
