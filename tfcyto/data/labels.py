"""From the labels in a table to a study's classes, and which class is the positive one."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import pandas as pd

from tfcyto.data.vocabulary import HEALTHY, POSITIVE_NAMES
from tfcyto.errors import UserError
from tfcyto.spelling import spelling_key
from tfcyto.wording import did_you_mean, some_of

MAX_CLASSES = 200


def class_of_labels(
    labels: pd.Series, classes: dict[str, list[str]] | None, source: Path, notes: list[str]
) -> dict[str, str]:
    """Each label that takes part and its class, in the order of the classes."""
    present = sorted(labels.unique(), key=natural_order)
    class_of = _merge(present, classes, source, notes) if classes else {label: label for label in present}
    names = set(class_of.values())
    folded = set(map(spelling_key, names))
    slips = [name for name in present if name.endswith(".") and spelling_key(name[:-1]) in folded]
    if slips and not classes:
        raise UserError(
            f"{source}: the label {some_of(map(repr, slips))} differs from another only by a full stop. "
            "Correct it, or say which labels are which class in data.classes."
        )
    if len(names) < 2:
        found = f"only {some_of(map(repr, names))}" if names else "no labelled image"
        raise UserError(f"{source}: a study needs two or more classes, and there is {found}.")
    if len(names) > MAX_CLASSES:
        raise UserError(
            f"{source} has {len(names):,} different labels ({some_of(present)}), and the limit is {MAX_CLASSES}. "
            "Check that data.label names the right column."
        )
    return class_of


def positive_class(
    patients: dict[str, int], chosen: str | None, source: Path, notes: list[str]
) -> str | None:
    """`patients` has the number in each class. If `auto` is chosen, less certain signs are taken too."""
    classes = list(patients)
    by_key = {spelling_key(name): name for name in classes}
    is_auto = spelling_key(chosen or "") == "auto" and "auto" not in by_key
    if chosen is not None and not is_auto:
        if spelling_key(chosen) not in by_key:
            raise UserError(
                f"data.positive: '{chosen}' is not a class of {source}. {did_you_mean(chosen, classes)}"
            )
        return by_key[spelling_key(chosen)]
    if len(classes) > 2:
        return None
    guess = guess_positive(classes)
    if guess is None and is_auto:
        ill = [name for name in classes if not re.fullmatch(rf"{HEALTHY}|0|no[nt]?\b.*", spelling_key(name))]
        guess = ill[0] if len(ill) == 1 else None
        if guess is None and len(set(patients.values())) == 2:
            guess = min(classes, key=patients.__getitem__)
            notes.append(
                f"The positive class is '{guess}', only because it has fewer patients. Sensitivity refers to it. "
                "If you want to detect the other class, start a new study with --set data.positive=CLASS."
            )
            return guess
    if guess is None:
        raise UserError(
            f"{source}: which of '{classes[0]}' and '{classes[1]}' is the positive class, the one that "
            "sensitivity refers to? Set data.positive in the study file, or add --set data.positive=CLASS."
        )
    notes.append(f"The positive class is '{guess}'.")
    return guess


def guess_positive(classes: list[str]) -> str | None:
    named = [name for name in classes if spelling_key(name) in POSITIVE_NAMES]
    # Of the classes 1 and 2, either may be the disease.
    coded_from_one = sorted(map(spelling_key, classes)) == ["1", "2"]
    return named[0] if len(named) == 1 and not coded_from_one else None


def natural_order(text: str) -> list[str | int]:
    """Sorts 'grade 2' before 'grade 10'."""
    return [
        int(part) if index % 2 else part
        for index, part in enumerate(re.split(r"(\d{1,18})", spelling_key(text)))
    ]


def _merge(
    present: list[str], classes: dict[str, list[str]], source: Path, notes: list[str]
) -> dict[str, str]:
    by_key = {spelling_key(label): label for label in present}
    if len({spelling_key(name) for name in classes}) < len(classes):
        raise UserError(f"data.classes: two of {some_of(classes, 20)} differ only in case or spacing.")
    class_of: dict[str, str] = {}
    for name, members in classes.items():
        members = members or [name]
        if not any(spelling_key(member) in by_key for member in members):
            raise UserError(
                f"data.classes: no image in {source} has a label of the class '{name}' ({some_of(members)}). "
                f"Its labels are: {some_of(present, 20) or 'none'}."
            )
        for member in members:
            if spelling_key(member) not in by_key:
                notes.append(f"data.classes: no image in {source} has the label '{member}'.")
            elif (first := class_of.setdefault(by_key[spelling_key(member)], name)) != name:
                raise UserError(f"data.classes puts the label '{member}' in both '{first}' and '{name}'.")
    return class_of


def class_finder(classes: Sequence[str], merged: Mapping[str, Sequence[str]] | None) -> Callable[[str], str]:
    """Gives a label's class as the study did, or "". A class's own name counts unless it is another's label."""
    names = {spelling_key(name): name for name in classes}
    class_of = names | {
        spelling_key(label): names[spelling_key(name)]
        for name, labels in (merged or {}).items()
        for label in labels
        if spelling_key(name) in names
    }
    return lambda label: class_of.get(spelling_key(label), "")
