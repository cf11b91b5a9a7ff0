"""Bags: the images of one slide, scan or patient, which have one label between them."""

from pathlib import Path

import numpy as np
import pandas as pd

from tfcyto.config.schema import DataSettings
from tfcyto.data.patient_ids import find_patient_column
from tfcyto.data.sources import Source
from tfcyto.errors import UserError
from tfcyto.spelling import spelling_key
from tfcyto.tables import find_column, require_column
from tfcyto.wording import count, some_of

BAG, IMAGE_LABEL = "bag", "image_label"  # columns of a bag study's table of images
# What `tile` writes in `label_note` for a tile that only took its slide's label.
FROM_SLIDE = "the slide's label"
SLIDE_HEADINGS, SCAN_HEADINGS = ("slide", "slide id"), ("series", "scan", "scan id")


def diagnosis_columns(rows: pd.DataFrame) -> tuple[str, str] | None:
    """The bag column and label column of a table that gives a diagnosis for each slide or patient."""
    for bag, label in (
        (find_column(rows, *SLIDE_HEADINGS), find_column(rows, "slide_label")),
        (find_patient_column(rows), find_column(rows, "patient_label")),
    ):
        if bag and label:
            return bag, label
    return None


def bag_and_label_columns(source: Source, settings: DataSettings) -> tuple[str | None, str]:
    rows, is_default_label = source.rows, settings.label == "label"
    if settings.bag is None or spelling_key(settings.bag) == "none":
        return None, source.label_column(settings.label)
    found = diagnosis_columns(rows)
    if spelling_key(settings.bag) != "auto":
        bag = require_column(rows, settings.bag, source.path)
        lacks_label = is_default_label and not find_column(rows, "label")
        return bag, found[1] if found and lacks_label else source.label_column(settings.label)
    if found and is_default_label:
        return found
    label, patient = source.label_column(settings.label), find_patient_column(rows)
    part = find_column(rows, *SLIDE_HEADINGS, *SCAN_HEADINGS, BAG)
    if not (
        chosen := (patient or part) if label == find_column(rows, "patient_label") else (part or patient)
    ):
        raise UserError(
            f"{source.path} does not say which slide, scan or patient each image is from. Add a column 'slide' or "
            f"'patient', or name the column with --set data.bag=COLUMN. The columns are: {some_of(rows, 30)}."
        )
    return chosen, label


def bag_noun(column: str) -> str:
    """What to call one bag in a sentence."""
    headings = pd.DataFrame(columns=[column])
    nouns = {"slide": find_column(headings, *SLIDE_HEADINGS), "scan": find_column(headings, *SCAN_HEADINGS)}
    nouns["patient"] = find_patient_column(headings)
    return next((noun for noun, found in nouns.items() if found), "bag")


def spread_labels(bags: pd.Series, labels: pd.Series, source: Path, label: str) -> pd.Series:
    """Each row's label is its bag's, which may be typed in only one of the bag's rows."""
    given = labels.mask((labels == "") | (bags == "")).groupby(bags)
    if len(mixed := given.unique()[given.nunique() > 1]):
        listed = some_of(f"{bag} ({some_of(each[~pd.isna(each)], 3)})" for bag, each in mixed.items())
        raise UserError(
            f"{source}: a bag must have one label, but the column '{label}' gives several to "
            f"{count(len(mixed), 'bag')}: {listed}. If that column labels single images, set data.label to the "
            "column with the diagnosis. Otherwise correct the table."
        )
    return given.transform("first").fillna(labels).astype(str)


def require_one_patient_each(table: pd.DataFrame, source: Path, column: str) -> None:
    patients = table.groupby(BAG)["group"].unique()
    if len(shared := patients[patients.map(len) > 1]):
        listed = some_of(f"{bag} ({some_of(each, 3)})" for bag, each in shared.items())
        raise UserError(
            f"{source}: a bag must come from one patient, but these values of '{column}' belong to several: "
            f"{listed}. Give each bag a name of its own, such as P01-1 and P02-1, or correct the patients."
        )


def own_labels(rows: pd.DataFrame, bag_label: str, chosen: str | None, source: Path) -> pd.Series | None:
    """The labels that images have of their own, if the table has any. They are never trained on."""
    heading = require_column(rows, chosen, source) if chosen else find_column(rows, IMAGE_LABEL, "label")
    if heading in (None, bag_label):
        return None
    own = rows[heading].mask(rows.get("label_note", pd.Series("", rows.index)) == FROM_SLIDE, "")
    return own if (own != "").any() else None


def members_of(images: pd.DataFrame) -> list[np.ndarray]:
    """Each bag's rows of `images`, in the order of `bag_table`."""
    rows = images.groupby(BAG).indices
    return [rows[name] for name in sorted(rows)]


def bag_table(images: pd.DataFrame) -> pd.DataFrame:
    """A row for each bag, named in `path`, with its number of `images`. A cell that differs within it is empty."""
    bags = images.drop(columns=["path", "pixel_hash", "images"], errors="ignore").groupby(BAG)
    table = bags.first().where(bags.nunique() == 1, "").assign(images=bags.size().astype(str))
    return table.loc[sorted(table.index)].rename_axis("path").reset_index()
