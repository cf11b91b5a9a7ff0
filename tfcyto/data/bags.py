"""Bags: the images of one slide, scan or patient, which have one label between them."""

from pathlib import Path

import numpy as np
import pandas as pd

from tfcyto.data.patient_ids import find_patient_column
from tfcyto.errors import UserError
from tfcyto.spelling import spelling_key
from tfcyto.tables import find_column
from tfcyto.wording import some_of

BAG, IMAGE_LABEL = "bag", "image_label"  # columns of a bag study's table of images
# What `tile` writes in `label_note` for a tile that only took its slide's label.
FROM_SLIDE = "the slide's label"
NOUNS = ("slide", "scan", "patient")  # of the kinds of bag, in the order in which they are looked for
_WORDS = {"slide": ("slide", "wsi"), "scan": ("series", "scan"), "patient": ("patient",)}
_ID_ENDINGS = ("", "id", "uid", "name", "no", "number")
SLIDE_HEADINGS = tuple(word + ending for word in _WORDS["slide"] for ending in _ID_ENDINGS)
SCAN_HEADINGS = tuple(word + ending for word in _WORDS["scan"] for ending in _ID_ENDINGS)


def bag_column(rows: pd.DataFrame, noun: str) -> str | None:
    """The column that says which slide, scan or patient each image is from."""
    if noun == "patient":
        return find_patient_column(rows)
    return find_column(rows, *{"slide": SLIDE_HEADINGS, "scan": SCAN_HEADINGS}[noun])


def diagnosis_column(rows: pd.DataFrame, noun: str) -> str | None:
    """A column such as `slide_label`, unless it is empty."""
    names = (word + ending for word in _WORDS[noun] for ending in ("label", "diagnosis"))
    headings = filter(None, (find_column(rows, name) for name in names))
    return next((heading for heading in headings if (rows[heading] != "").any()), None)


def diagnosis_columns(rows: pd.DataFrame) -> tuple[str, str] | None:
    """The bag column and label column of a table that gives a diagnosis for each slide, scan or patient."""
    pairs = ((bag_column(rows, noun), diagnosis_column(rows, noun)) for noun in NOUNS)
    return next(((bag, label) for bag, label in pairs if bag and label), None)


def has_diagnoses_only(rows: pd.DataFrame) -> bool:
    """Whether the table has diagnoses, and no labels of single images that a study could learn from."""
    if not (found := diagnosis_columns(rows)):
        return False
    if not (heading := find_column(rows, "label")):
        return True
    classes, own = set(map(spelling_key, rows[heading].unique())) - {""}, own_labels(rows, heading)
    # `tile` says which labels it copied. In any other table, those that only repeat the diagnosis are copies.
    if not find_column(rows, "label_note"):
        own = own.mask(own == rows[found[1]], "")
    return len(classes) < 2 or not (own != "").any()


def own_labels(rows: pd.DataFrame, heading: str) -> pd.Series:
    """A column of labels, less those that `tile` copied from the slide."""
    notes = find_column(rows, "label_note")
    return rows[heading].mask(rows[notes] == FROM_SLIDE, "") if notes else rows[heading]


def bag_noun(column: str) -> str:
    """What to call one bag in a sentence."""
    headings = pd.DataFrame(columns=[column])
    return next((noun for noun in NOUNS if bag_column(headings, noun)), "bag")


def differing(cells: pd.Series, bags: pd.Series) -> pd.Series:
    """For each bag whose rows disagree, the list of their values. Empty cells disagree with nothing."""
    pairs = pd.DataFrame({BAG: bags, "cell": cells})[(cells != "") & (bags != "")].drop_duplicates()
    return pairs[pairs.duplicated(BAG, keep=False)].groupby(BAG)["cell"].apply(list)


def list_differences(values_by_bag: pd.Series) -> str:
    return some_of(f"{bag} ({some_of(values, 3)})" for bag, values in values_by_bag.items())


def require_one_patient_each(table: pd.DataFrame, source: Path, column: str) -> None:
    """`table` has each image's `bag`, and its patient in `group`."""
    if len(shared := differing(table["group"], table[BAG])):
        raise UserError(
            f"{source}: a bag must come from one patient, but these values of '{column}' belong to several: "
            f"{list_differences(shared)}. Give each {bag_noun(column)} a name of its own, such as P01-1 and P02-1, "
            "or correct the patients."
        )


def members_of(images: pd.DataFrame) -> list[np.ndarray]:
    """Each bag's rows of `images`, in the order of `bag_table`."""
    rows = images.groupby(BAG).indices
    return [rows[name] for name in sorted(rows)]


def bag_table(images: pd.DataFrame) -> pd.DataFrame:
    """A row for each bag, named in `path`, with its number of `images`. A cell that differs within it is empty."""
    bags = images.drop(columns=["path", "pixel_hash", "images"], errors="ignore").groupby(BAG)
    table = bags.first().where(bags.nunique() == 1, "").assign(images=bags.size().astype(str))
    return table.loc[sorted(table.index)].rename_axis("path").reset_index()
