"""The words that usually name a class. Each list is as wide as is safe for its own question."""

import re

from tfcyto.spelling import column_key

_DIAGNOSIS = "(ab)?normal|benign|malignant|positive|negative|healthy|cancer|tumou?r|covid|pneumonia"
_CLASS_FOLDER = re.compile(rf"(non?)?({_DIAGNOSIS}|covid19)|nilm|[lh]sil|ascus|asch|scc")
_CLASS_WORD = re.compile(
    f"{_DIAGNOSIS}|controls?|cases|neg|pos|lung|nodules?|noncovid|cap|mild|moderate|severe"
    "|class|grade|stage|ct|non?|yes|other"
)
# The mildest grade of any scale, without spaces and punctuation.
HEALTHY = "none|normal|negative|benign|healthy|control|nilm|negativeforintraepitheliallesion(ormalignancy)?"
POSITIVE_NAMES = ("positive", "abnormal", "malignant", "1")


def is_usual_class(name: str) -> bool:
    """Whether a folder's whole name is surely a class, and not a site, a patient or a part of a split."""
    return _CLASS_FOLDER.fullmatch(column_key(name)) is not None


def is_class_word(word: str) -> bool:
    """Whether a lower-case word is usual in the names of scans' classes, and so is no person's name."""
    return _CLASS_WORD.fullmatch(word) is not None
