"""The usual words for a manifest's columns, for classes, and for the parts of a split.

Each list is as wide as is safe for its own question. The headings of patients' columns are in `patient_ids`.
"""

import re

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
SUBFOLDER = "subfolder"  # with bags, the column that is made from the folders inside class folders
GROUP_HINTS = (
    "slide",
    "case",
    "group",
    "scan",
    "series",
    "study",
    "specimen",
    "sample",
    "person",
    "patient",
    SUBFOLDER,
)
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

_DIAGNOSIS = "(ab)?normal|benign|malignant|positive|negative|healthy|cancer|tumou?r|covid|pneumonia"
_CLASS_FOLDER = re.compile(rf"(non?)?({_DIAGNOSIS}|covid19)|nilm|[lh]sil|ascus|asch|scc")
_CLASS_WORD = re.compile(
    f"{_DIAGNOSIS}|controls?|cases|neg|pos|lung|nodules?|noncovid|cap|mild|moderate|severe"
    "|class|grade|stage|ct|non?|yes|other"
)
# The mildest grade of any scale, without spaces and punctuation.
HEALTHY = "none|normal|negative|benign|healthy|control|nilm|negativeforintraepitheliallesion(ormalignancy)?"
POSITIVE_NAMES = ("positive", "abnormal", "malignant", "1")

_ROLES = {
    "train": ("train", "training"),
    "validation": ("val", "valid", "validation", "validate", "dev"),
    "test": ("test", "testing"),
}
FILLERS = ("set", "data", "dataset", "images", "imgs", "img", "split", "dir", "folder")
# By `column_key`.
ROLE_OF = {
    word + filler: role for role, words in _ROLES.items() for word in words for filler in ("", *FILLERS)
}


def likely_group_columns(rows: pd.DataFrame) -> list[str]:
    return [
        name
        for name in rows.columns
        if any(hint in column_key(name) for hint in GROUP_HINTS)
        and not re.search("label|random", column_key(name))
    ]


def site_words(heading: str) -> list[str]:
    """The words by which a heading says that its column tells where or how the images were made."""
    words = words_in(heading)
    if "label" in words:
        return []
    return words if words == ["source"] else [word for word in words if word in SITE_WORDS]


def is_usual_class(name: str) -> bool:
    """Whether a folder's whole name is surely a class, and not a site, a patient or a part of a split."""
    return _CLASS_FOLDER.fullmatch(column_key(name)) is not None


def is_class_word(word: str) -> bool:
    """Whether a lower-case word is usual in the names of scans' classes, and so is no person's name."""
    return _CLASS_WORD.fullmatch(word) is not None


def role_in(name: str) -> str | None:
    """The part of a split that a name speaks of, such as `training_set`, `seg_test` or `val2017`."""
    words = [column_key(name), *words_in(name)]
    roles = {ROLE_OF[word] for word in words if word in ROLE_OF}
    return roles.pop() if len(roles) == 1 else None
