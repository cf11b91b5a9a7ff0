"""Which images only took the label of their slide, scan or patient. Such an image is never scored by itself."""

import re
from collections.abc import Sequence

import pandas as pd

from tfcyto.data.bags import FROM_SLIDE
from tfcyto.data.vocabulary import HEALTHY
from tfcyto.spelling import column_key

SLICE_COLUMNS = {"series", "position", "window"}  # by which a manifest of `tfcyto slices` is known
OWNER_OF_COLUMN = {column_key(f"{owner}_label"): owner for owner in ("slide", "scan", "patient")}


def inherited_from(
    rows: pd.DataFrame, label_column: str, classes: Sequence[str], positive: str | None
) -> pd.Series:
    """For each row: "slide", "scan" or "patient" if its label is only inherited, and otherwise "".

    `rows` has each image's class in `label` and its patient in `group`, beside the manifest's other columns.
    `label_column` is the heading that the labels were read from. A label that says "no finding" is true of
    every image of its slide, and so does not count as inherited.
    """
    notes = rows.get("label_note", pd.Series("", rows.index))
    owners = pd.Series("", rows.index, dtype=str)
    if owner := OWNER_OF_COLUMN.get(column_key(label_column)):
        is_whole_patient = owner == "patient" and rows["group"].is_unique
        owners[:] = "" if is_whole_patient else owner
    elif column_key(label_column) == "label":
        owners[notes == FROM_SLIDE] = "slide"
        if set(rows) >= SLICE_COLUMNS:
            owners[_slices_of_labelled_scans(rows[(notes == "") & (rows["series"] != "")])] = "scan"
    return owners.mask(rows["label"].isin(["", *without_finding(classes, positive)]), "")


def is_diagnosis_column(heading: str) -> bool:
    return column_key(heading) in OWNER_OF_COLUMN


def without_finding(classes: Sequence[str], positive: str | None) -> list[str]:
    """The healthy classes or, if the names do not say, the one of two that is not the positive class."""
    healthy = list(filter(is_healthy, classes))
    return healthy or [name for name in classes if len(classes) == 2 and positive not in (None, name)]


def is_healthy(label: str) -> bool:
    return re.fullmatch(f"{HEALTHY}|0|ct0", re.sub(r"[\W_]", "", label.casefold())) is not None


def _slices_of_labelled_scans(slices: pd.DataFrame) -> pd.Index:
    """If any scan's slices differ in their labels, someone has labelled the slices themselves."""
    slices = slices[slices["label"] != ""]
    by_scan = slices.groupby("series")["label"]
    return slices.index[(by_scan.transform("size") > 1) & (by_scan.nunique() == 1).all()]
