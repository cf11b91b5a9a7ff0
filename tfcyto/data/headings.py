"""The usual headings of a manifest's columns. Those of patients are in `patient_ids`."""

import pandas as pd

from tfcyto.spelling import column_key, words_in

PATH_HEADINGS = ("path", "file path", "image path", "file", "file name", "image", "image name")
# These name the images only if such images are found.
ID_HEADINGS = (
    "image id",
    "img id",
    "file id",
    "image file",
    "img",
    "img name",
    "isic id",
    "id code",
    "id",
    "name",
)
LABEL_HEADINGS = ("label", "labels", "class", "diagnosis", "dx", "category", "target")
GROUP_HINTS = ("slide", "case", "group", "scan", "series", "study", "specimen", "sample", "person", "patient")
# What the audit groups by if no column gives the patient. The widest is first: a case may have several slides.
GROUP_HEADINGS = [
    name + ending
    for name in ("person", "case", "specimen", "sample", "study", "slide", "scan", "series", "group")
    for ending in ("", " id", " no", " number")
]
SITE_WORDS = frozenset(
    {"site", "hospital", "centre", "center", "clinic", "institution", "lab", "laboratory", "batch", "dataset"}
    | {"scanner", "manufacturer", "vendor", "device", "microscope", "camera", "kernel", "stain", "mpp"}
)


def likely_group_columns(rows: pd.DataFrame) -> list[str]:
    return [
        name
        for name in rows.columns
        if any(hint in column_key(name) for hint in GROUP_HINTS) and "label" not in column_key(name)
    ]


def site_words(heading: str) -> list[str]:
    """The words by which a heading says that its column tells where or how the images were made."""
    words = words_in(heading)
    if "label" in words:
        return []
    return words if words == ["source"] else [word for word in words if word in SITE_WORDS]
