"""Marking inputs that are unlike a model's training images, and what follows for a slide or a patient."""

import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from tfcyto.analysis.classes import ClassScheme
from tfcyto.config.schema import Preprocessing
from tfcyto.data.bags import BAG
from tfcyto.inference.ensemble import Pixels, Voters
from tfcyto.inference.sources import Member
from tfcyto.iterables import in_batches, positions
from tfcyto.models.familiarity.descriptors import describe
from tfcyto.models.familiarity.summary import FALSE_MARKS
from tfcyto.parallel import in_parallel
from tfcyto.progress import note, warn
from tfcyto.wording import count, some_of

# The column of marks, and the decision that takes the place of a negative one.
UNFAMILIAR = "unfamiliar"
SHARE = "unfamiliar_share"
UNUSUAL_SHARE = 4 * FALSE_MARKS
NOT_CHECKED = (
    "The inputs were not checked for being unlike the training data, because the model holds no summary of that "
    "data. It was saved by an older tfcyto, or trained on very few images. To get the check, train it again."
)
CAUSES = "another stain, scanner, scale or body part"
READ_AT_ONCE = 64


def mark_unfamiliar(pixels: Pixels, voters: Sequence[Voters]) -> np.ndarray:
    """True for each image that is unlike the training images of every model that answers for it."""

    @functools.cache
    def descriptors(form: Preprocessing) -> np.ndarray:
        batches = (pixels(form, rows) for rows in in_batches(np.arange(len(voters)), READ_AT_ONCE))
        return np.concatenate(list(in_parallel(describe, batches, None)))

    def unlikeness(member: Member, rows: list[int]) -> np.ndarray:
        assert member.card.familiarity is not None
        return member.card.familiarity.unlikeness(descriptors(member.card.preprocessing)[rows])

    marks = np.zeros(len(voters), bool)
    for sources, rows in positions(voters).items():
        marks[rows] = np.min([unlikeness(member, rows) for member in sum(sources, ())], axis=0) > 1
    return marks


def mostly(share: Any) -> Any:
    """Whether a slide or a patient is unfamiliar, given the share of its images that are. Also for arrays."""
    return share > 0.5


class Marks:
    """The marks of the images in a table from `load_inputs`. With no marks, every answer is left empty."""

    def __init__(self, inputs: pd.DataFrame, marks: np.ndarray | None) -> None:
        self._checked = marks is not None
        self.of_images = pd.Series(marks, inputs.index, dtype=bool if self._checked else "boolean")
        # `tile` writes each slide's tiles into a folder of their own.
        folders = inputs["file"][inputs["tile"] & (inputs[BAG] == "")].map(os.path.dirname)
        self._slides = inputs[BAG].mask(inputs.index.isin(folders.index), folders)

    def announce(self, noun: str) -> str:
        """Tell the user what was found. Returns the headline."""
        marked, total = int(self.of_images.sum()), len(self.of_images)
        if caution := headline(marked, total, noun):
            warn(caution)
        elif marked:
            (warn if marked > max(1, UNUSUAL_SHARE * total) else note)(_remark(marked, total, noun))
        elif not self._checked:
            note(NOT_CHECKED)
        return caution

    def added_to(self, table: pd.DataFrame, column: str, owners: pd.Series) -> pd.DataFrame:
        """`table` has a row for each bag or patient, named in `column`. `owners` has each image's.

        One unfamiliar slide makes its patient unfamiliar, since a finding could be on just that slide.
        """
        if not self._checked:
            return table.assign(**{UNFAMILIAR: pd.Series(index=table.index, dtype="boolean"), SHARE: np.nan})
        marked = mostly(self.of_images.groupby([owners, self._slides]).mean()).groupby(level=0).any()
        shares = self.of_images.groupby(owners).mean()
        return table.assign(**{UNFAMILIAR: table[column].map(marked), SHARE: table[column].map(shares)})


def without_negative_calls(answers: pd.DataFrame, scheme: ClassScheme) -> pd.DataFrame:
    """An unfamiliar slide or patient keeps its scores, and keeps its class only if that is a finding."""
    findings = scheme.grades[1:] if scheme.grades and scheme.multiclass else []
    is_negative = ~answers["prediction"].isin([*findings, scheme.positive, ""])
    return answers.assign(
        prediction=answers["prediction"].mask(answers[UNFAMILIAR].fillna(False) & is_negative, UNFAMILIAR)
    )


def headline(marked: int, total: int, noun: str) -> str:
    """What must be said before any result. It is empty unless most are marked."""
    if not total or not mostly(marked / total):
        return ""
    return (
        f"Do not rely on these results: the model has not seen data like this. {_how_many(marked, total, noun)} "
        f"The cause may be {CAUSES}."
    )


def describe_curves(marks: Mapping[str, np.ndarray | None]) -> tuple[list[str], list[str]]:
    """For `severity`, from each curve's marks: the headlines, and lesser remarks.

    No patient is left out for being unfamiliar, since the sickest may look the most unusual.
    """
    said: dict[tuple[str, str], list[str]] = {}
    for name, own in marks.items():
        if own is None:
            said.setdefault(("", NOT_CHECKED), []).append(name)
        elif own.any():
            counts = int(own.sum()), len(own), "image"
            said.setdefault((headline(*counts), _remark(*counts)), []).append(name)
    headlines = [f"{some_of(names)}: {first}" for (first, _), names in said.items() if first]
    return headlines, [f"{some_of(names)}: {other}" for (first, other), names in said.items() if not first]


def _remark(marked: int, total: int, noun: str) -> str:
    return (
        f"{_how_many(marked, total, noun)} About {FALSE_MARKS:.1%} is usual for new patients from the same "
        f"laboratory. A much larger share suggests {CAUSES}."
    )


def _how_many(marked: int, total: int, noun: str) -> str:
    return f"{marked:,} of {count(total, noun)} {'is' if marked == 1 else 'are'} unlike the training data."
