"""Patient ids: which column holds them, and when two spellings are one person."""

import re
from collections import defaultdict
from collections.abc import Iterable
from decimal import Decimal
from pathlib import Path

import pandas as pd

from tfcyto.errors import UserError
from tfcyto.spelling import text_key, unify_spellings
from tfcyto.tables import SPREADSHEET_ERRORS
from tfcyto.wording import some_of

# For `read_table`, which looks for a header row. `find_patient_column` knows many more.
PATIENT_HEADINGS = ("patient", "patient id", "patient no", "patient number", "subject", "subject id")
NO_PATIENT = frozenset({"", "-", "?", "n/a", "#n/a", "nan", "null", "unknown"})
# These mean "no patient" too, but they could be someone's initials or code.
PROBABLY_NO_PATIENT = SPREADSHEET_ERRORS | {"na", "n.a.", "<na>", "none", "missing", "not available"}
EXACT_IDS_SETTING = "add --set data.exact_ids=true"
EXACT_IDS_OPTION = "add --exact-ids"

_WHO = "(patient|subject|participant|person|paciente|paziente|patienten)"
_ID = "(u?id|ids|no|nr|num|number|code|key|identifier|ref|reference|index|pseudonym|hash|barcode|mrn|#)"
_KIND = (
    "(anon|anonymous|anonymi[sz]ed|pseudo|pseudonymi[sz]ed|deid|deidentified|unique|study|trial|hospital|bcr)"
)
# Best first. `pt` alone is a tumour's stage.
_HEADINGS = [
    *(heading.replace(" ", "") for heading in PATIENT_HEADINGS),
    f"{_KIND}?({_WHO}|pt|pat|subj){_KIND}?{_ID}{{1,2}}{_KIND}?",
    f"{_KIND}?{_WHO}{_KIND}?|(id|code){_WHO}|patients|subj|u?subjid|pid",
    f"{_KIND}?mrn{_ID}?|medicalrecord{_ID}?|(nhs|chart)(no|number)",
    f"({_WHO}|pt)s?name",
]
_NUMBER = re.compile(r"\d+[.,]00?|\d(\.\d+)?e\+\d\d")
_SCIENTIFIC = re.compile(r"\d(?:[.,](\d+)[eE]\+?|E\+|e\+(?=[1-9]))(\d{1,3})")
_MONTH = "(Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Sept|Oct|Nov|Dec|Mrz|Mai|Okt|Dez)"
_DAY = r"(0?[1-9]|[12]\d|3[01])"
_YEAR = r"(19|20)\d\d"
_DATE = re.compile(
    rf"{_DAY}(-|\. ?| )(?i:{_MONTH})([- ]\d\d(\d\d)?)?|{_MONTH}[- ]\d\d"
    rf"|({_DAY}[/.]{_DAY}[/.]{_YEAR}|{_YEAR}[-/](0?[1-9]|1[0-2])[-/]{_DAY})( 0?0:00(:00)?)?"
    rf"|\d{{4}}-\d\d-\d\d 00:00:00|\d\d?月\d\d?日"
)
SPREADSHEET_DIGITS = 15  # a spreadsheet turns any further digit of a number into 0


def patient_columns(headings: Iterable[str]) -> list[str]:
    """The headings that name a patient's id, the most usual first."""
    keys = {heading: re.sub(r"[^\w#]|_", "", text_key(heading)) for heading in headings}
    found = (heading for usual in _HEADINGS for heading, key in keys.items() if re.fullmatch(usual, key))
    return list(dict.fromkeys(found))


def find_patient_column(table: pd.DataFrame) -> str | None:
    """The table's heading for its patients, such as `Patient Code` or `MRN`, but not `patient age`."""
    return next(iter(patient_columns(table.columns)), None)


def is_no_patient(cell: str, *, exact: bool = False) -> bool:
    """Whether a cell says that the patient is not known. With `exact`, `NA` and `None` are ids."""
    text = text_key(cell)
    return text in NO_PATIENT or not (exact or (text not in PROBABLY_NO_PATIENT and _parts(text)))


def patient_key(patient: str) -> str:
    """What the spellings of one id share: `P-001` and `p1` do, and `7.0` and `007`, but not `1-12` and `11-2`."""
    text = text_key(patient)
    if _NUMBER.fullmatch(text):
        text = f"{Decimal(text.replace(',', '.')).normalize():f}"
    joined = "-".join(part.lstrip("0") or "0" for part in _parts(text))
    # A separator counts only between two numbers.
    return re.sub(r"(?<!\d)-|-(?!\d)", "", joined) or text


def patient_keys(text: str) -> tuple[str, str]:
    """An id's `patient_key`, and the key without its separators. `text` is as `text_key` spells it.

    The second pairs `123-456` with `123456`, which no single key can do while `1-12` is not `11-2`.
    """
    key = patient_key(text)
    # Only a key with a separator has an unbroken form: `1.0` is not `10`.
    return key, patient_key("".join(_parts(text))) if "-" in key else key


def same_patients(ids: Iterable[str]) -> list[list[str]]:
    """Each set of ids that look like one person's. Ids that differ only in case or spacing count once."""
    spellings = {text_key(patient): patient for patient in sorted(set(ids), reverse=True) if patient}
    keys = {text: patient_keys(text) for text in spellings}
    known = {key for key, _ in keys.values()}
    joined = {key: unbroken for key, unbroken in keys.values() if unbroken in known}
    people = defaultdict(list)
    for text, (key, _) in keys.items():
        people[joined.get(key, key)].append(spellings[text])
    return sorted(sorted(each) for each in people.values() if len(each) > 1)


def match_patients(ids: Iterable[str], known: Iterable[str], *, exact: bool = False) -> dict[str, str]:
    """For each of `ids` that is also one of `known`, in any spelling, how `known` spells it."""
    ids, spelling = set(ids), {text_key(patient): patient for patient in known if patient}
    for alike in [] if exact else same_patients([*ids, *spelling.values()]):
        if listed := [spelling[text] for text in map(text_key, alike) if text in spelling]:
            for patient in alike:
                spelling.setdefault(text_key(patient), listed[0])
    return {patient: spelling[text_key(patient)] for patient in ids if text_key(patient) in spelling}


def patient_cells(cells: pd.Series, *, exact: bool = False) -> pd.Series:
    """A column's ids, alike where only case or spacing differs, and "" where there is no patient."""
    ids = unify_spellings(cells, text_key)
    return ids.mask(ids.isin([each for each in ids.unique() if is_no_patient(each, exact=exact)]), "")


def are_running_numbers(ids: Iterable[str]) -> bool:
    """Whether the ids count up from 1, as a hospital's own list does. Two such lists share ids by chance."""
    distinct = set(ids)
    found = [match for patient in distinct if (match := re.fullmatch(r"\D*(\d{1,9})", patient_key(patient)))]
    numbers = [int(match[1]) for match in found]
    return 0 < len(found) == len(distinct) and min(numbers) <= 1 and max(numbers) <= 2 * len(numbers)


def read_patients(
    cells: pd.Series, where: Path | str, *, exact: bool = False, advice: str = EXACT_IDS_SETTING
) -> pd.Series:
    """`patient_cells`, checked by `check_patient_ids`."""
    ids = patient_cells(cells, exact=exact)
    check_patient_ids(ids.unique(), where, exact=exact, advice=advice)
    return ids


def check_patient_ids(
    ids: Iterable[str],
    where: Path | str,
    *,
    exact: bool = False,
    advice: str = EXACT_IDS_SETTING,
    noun: str = "patient",
) -> None:
    """Refuse ids that a spreadsheet has damaged, and one person under two spellings.

    `exact` is the user's word that the ids are right as they are written; `advice` says how to give it.
    """
    distinct = sorted(set(ids))
    repair = "Copy the ids again from their source, into a column that is formatted as text."
    if rounded := _rounded(distinct):
        raise UserError(
            f"{where}: a spreadsheet has rounded the {noun} ids {some_of(rounded)}, so different {noun}s "
            f"can no longer be told apart. {repair}"
        )
    if exact:
        return
    if dates := [patient for patient in distinct if _DATE.fullmatch(patient)]:
        raise UserError(
            f"{where}: the {noun} ids {some_of(dates)} look like dates. A spreadsheet does this to ids such "
            f"as 1-12. {repair} If the ids are right as they are, {advice}."
        )
    check_spellings(distinct, where, advice=advice, noun=noun)


def check_spellings(
    ids: Iterable[str], where: Path | str, *, advice: str = EXACT_IDS_SETTING, noun: str = "patient"
) -> None:
    """The part of `check_patient_ids` for ids that no spreadsheet has held, such as those in file names."""
    if alike := same_patients(ids):
        listed = some_of((" and ".join(map(repr, each[:3])) for each in alike), 3)
        raise UserError(
            f"{where}: some {noun} ids differ only in zeros or punctuation: {listed}. One {noun} under two "
            f"ids would be counted twice, and could be both trained and tested on. Write each {noun}'s id "
            f"in one way. If these really are different {noun}s, {advice}."
        )


def _parts(text: str) -> list[str]:
    return re.findall(r"\d+|[^\W\d_]+", text)


def _rounded(ids: list[str]) -> list[str]:
    shortened = [
        patient
        for patient in ids
        if (number := _SCIENTIFIC.fullmatch(patient)) and len(number[1] or "") < int(number[2])
    ]
    long = [patient for patient in ids if patient.isdigit() and len(patient.lstrip("0")) > SPREADSHEET_DIGITS]
    lost = "".join(patient.lstrip("0")[SPREADSHEET_DIGITS:] for patient in long)
    # A few zeros at the end can be chance.
    return shortened or (long if len(lost) >= 4 and not lost.strip("0") else [])
