"""Raters who answer from a table of the truth."""

import json

import pandas as pd


def read(table):
    return pd.read_csv(table, dtype=str, na_filter=False).set_index("path")


def rate(packet, truth, leave=0):
    """Fill in a packet of the form csv, all but its last rows. Returns the paths in the order met."""
    out = next(folder for folder in packet.parents if (folder / "key.json").exists())
    paths = {
        k: v for ids in json.loads((out / "key.json").read_text())["ids"].values() for k, v in ids.items()
    }
    (sheet,) = packet.glob("*.csv")
    ids = pd.read_csv(sheet)["id"]
    answers = pd.DataFrame({"id": ids, "label": ids.map(paths).map(truth)})
    answers[: len(ids) - leave].to_csv(sheet, index=False)
    return list(ids.map(paths))
