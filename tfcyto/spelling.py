"""When two typed texts are the same label, id or heading."""

import re
import unicodedata
from collections.abc import Callable

import pandas as pd

_WHOLE_NUMBER = re.compile(r"(-?\d+)(\.0+|,00?)")


def text_key(text: str) -> str:
    """Text without its case, spacing and width. For ids, where `1.0` may not be `1`."""
    return " ".join(unicodedata.normalize("NFKC", text).split()).casefold()


def spelling_key(text: str) -> str:
    """What two spellings of one label have in common: case, spacing and width are ignored, and `1.0` is `1`."""
    folded = text_key(text)
    return whole[1] if (whole := _WHOLE_NUMBER.fullmatch(folded)) else folded


def column_key(name: str) -> str:
    """What two spellings of one heading have in common: 'Patient ID' is 'patient_id'."""
    return re.sub(r"[\s_-]+", "", text_key(name))


def words_in(name: str) -> list[str]:
    """The Latin words of a heading or a file's name: 'ScannerModel_2' has 'scanner' and 'model'."""
    return re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def unify_spellings(values: pd.Series, key: Callable[[str], str] = spelling_key) -> pd.Series:
    """Give 'Positive' and 'positive ' one spelling: the commonest. Of `0` and `0.0`, it is `0`."""
    counts = values.value_counts().to_dict()
    keys = {text: key(text) for text in counts}
    spelling: dict[str, str] = {}
    for value in sorted(counts, key=lambda text: (bool(_WHOLE_NUMBER.fullmatch(text)), -counts[text], text)):
        spelling.setdefault(keys[value], " ".join(value.split()))
    return values.map({value: spelling[keys[value]] for value in counts}).astype(str)
