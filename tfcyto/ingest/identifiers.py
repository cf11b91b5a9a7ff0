"""Whether a table's column could point to a person. Headings come in any language, so only the cells count."""

import re
import unicodedata

import pandas as pd

OWN_VALUE_SHARE = 0.7  # of the patients: some people share a name
FEW_PATIENTS = 8  # below this, grades and other short codes can all differ by chance
MANY_PATIENTS = 40  # from this on, ages and other small whole numbers are bound to repeat
SERIAL_DAYS = (20_000, 55_000)  # how a spreadsheet counts the days from 1954 to 2050

_YEAR = r"(?:19|20)\d\d"
_DAY, _MONTH = r"(?:0[1-9]|[12]\d|3[01])", r"(?:0[1-9]|1[0-2])"
_WORD = r"[^\W\d_]{3,}"
_MONTH_NAME = (
    r"(?:jan(?:uary?|vier|v)?|feb(?:ruary?)?|mar(?:ch|s|zo?)?|apr(?:il)?|may|jun[ei]?|jul[yi]?|aug(?:ust)?"
    r"|sep(?:t|tember)?|o[ck]t(?:ober)?|nov(?:ember)?|de[cz](?:ember)?|ene|f[eé]vr?|mrz|m[aä]rz?|[ab][bv]r|mai|ago|dic)"
)
_GAP = r"[-/., ]{0,3}"
_DATE_FORMS = [
    r"\d{1,4} ?[-/.] ?\d{1,2} ?[-/.] ?\d{2,4}",
    rf"{_YEAR}[-/._ ]+\d\d?[-/._ ]+\d\d?|\d\d?[_ ]\d\d?[_ ]{_YEAR}",
    rf"{_YEAR}[-/]{_MONTH}|\d\d?/{_YEAR}|{_MONTH}[-.]{_YEAR}$(?<=^.{{7}})",
    rf"(?:{_YEAR}{_MONTH}{_DAY}|{_DAY}{_DAY}{_YEAR})(?:\d{{4}}|\d{{6}})?",
    # A month's name in any language, between a day and a year or before them.
    rf"\d\d?(?:st|nd|rd|th|er|º)?{_GAP}(?:de |of )?{_WORD}{_GAP}(?:de )?{_YEAR}",
    rf"{_WORD}\.? \d\d?(?:st|nd|rd|th)?,? {_YEAR}|{_YEAR}[-/. ]+{_WORD}[-/. ]+\d\d?",
    rf"\d\d?{_GAP}{_MONTH_NAME}(?![^\W\d_])|{_MONTH_NAME}{_GAP}\d{{1,4}}",
]
_ASIAN_DATE = r"\d\s*[年년]\s*\d+\s*[月월]|\d\s*[月월]\s*\d+\s*[日일]"
_DATE = re.compile(rf"(?<![^\W_])(?:{'|'.join(_DATE_FORMS)})(?!\d)|{_ASIAN_DATE}")
_MEASUREMENT = re.compile(
    r"[<>≤≥~]? ?[+-]?(?:(?P<whole>0|[1-9]\d{0,2}|(?:19|20)\d\d)|\d{0,4}[.,]\d+) ?[^\d]{0,6}"
)
_NAME_OR_NUMBER = re.compile(r"\d{5}|@|\^|[^\W\d_]{2}, ?[^\W\d_]{2}|\b[A-Z][a-z]+ [A-Z][a-z]+\b")


def why_identifying(cells: pd.Series, patients: pd.Series) -> str:
    """What in these cells could identify someone, or "" if nothing does. `patients` says whose each is."""
    values = cells.map(lambda text: re.sub(r"(?<=\d)\.0+$", "", unicodedata.normalize("NFKC", text)))
    values = values[values.str.contains(r"\w")]
    if values.empty:
        return ""
    if any(_DATE.search(text[:1000].casefold()) for text in values.unique()) or _are_days(values):
        return "it holds dates"
    pairs = pd.DataFrame({"value": values, "patient": patients[values.index]}).drop_duplicates()
    own = pairs[~pairs["value"].duplicated(keep=False)]
    people = pairs["patient"].nunique()
    if own["patient"].nunique() >= OWN_VALUE_SHARE * people and not _differ_by_chance(own["value"], people):
        return "it holds a different value for each patient"
    return ""


def _are_days(values: pd.Series) -> bool:
    """Dates that are only numbers, which shows in the whole column but not in one cell."""
    return bool(
        pd.to_numeric(values, errors="coerce").between(*SERIAL_DAYS).all()
        or values.str.fullmatch(rf"\d\d{_MONTH}{_DAY}|{_DAY}{_MONTH}\d\d").all()
    )


def _differ_by_chance(values: pd.Series, people: int) -> bool:
    """Measurements differ from one patient to the next, and so may any category among very few patients."""
    numbers = [number for text in values if (number := _MEASUREMENT.fullmatch(text))]
    if len(numbers) > len(values) / 2:
        return people < MANY_PATIENTS or not all(number["whole"] for number in numbers)
    if people >= FEW_PATIENTS or any(map(_NAME_OR_NUMBER.search, values)):
        return False
    is_code = values.str.fullmatch(r"[a-z ]+|[!-~]{1,4}") & ~values.str.fullmatch(r"\d+|[A-Z][a-z]+")
    return people <= 2 or bool(is_code.mean() > 0.5)
