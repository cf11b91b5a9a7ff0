"""A study's classes: their names, which one is the finding, and their order of severity."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from tfcyto.analysis.pooling import Tiers, tiers_of, worst_labels
from tfcyto.data.grades import grades_of
from tfcyto.folder.record import StudyRecord
from tfcyto.wording import some_of


@dataclass(frozen=True)
class ClassScheme:
    """Tables give a class by its name, and arrays by its index in `names`."""

    names: list[str]
    positive: str | None = None
    grades: list[str] | None = None  # the names, mildest first, if they have an order

    @classmethod
    def of_study(cls, record: StudyRecord) -> Self:
        data = [*record.settings.datasets.values(), record.settings.data]
        given = next((each.grades for each in data if each.grades), [])
        return cls(
            record.classes, record.positive, grades_of(record.classes, given, listed=bool(data[0].classes))
        )

    @property
    def positive_index(self) -> int | None:
        return None if self.positive is None else self.names.index(self.positive)

    @property
    def grade_indices(self) -> tuple[int, ...] | None:
        return tuple(map(self.names.index, self.grades)) if self.grades else None

    @property
    def in_order(self) -> list[str]:
        return self.grades or self.names

    @property
    def multiclass(self) -> bool:
        return len(self.names) > 2

    @property
    def decides_patients(self) -> bool:
        """Of two classes, one must be the positive one before a patient can be called either."""
        return bool(self.positive) or self.multiclass

    def tiers(self, by_grade: bool = True) -> Tiers:
        return tiers_of(len(self.names), self.positive_index, self.grade_indices if by_grade else None)

    def indices(self, labels: Sequence[str] | np.ndarray | pd.Series) -> np.ndarray:
        """An empty name, for no label or no decision, gives UNKNOWN."""
        indices = pd.Index(["", *self.names]).get_indexer(labels)
        if (indices < 0).any():
            raise ValueError(f"'{np.asarray(labels)[indices < 0][0]}' is not one of the classes {self.names}")
        return indices - 1

    def worst_labels(self, labels: pd.Series, groups: np.ndarray) -> np.ndarray:
        """The index of each group's worst class, or UNKNOWN. Groups are numbered from 0."""
        return worst_labels(self.indices(labels), groups, self.tiers())


def ask_for_grades(classes: Sequence[str]) -> str:
    names = some_of(classes, 8)
    return (
        f"If the classes are grades, add the line `grades: [{names}]` under `data:` in the study file, with the "
        "mildest first, and run the study's command again. It will not train again. `compare` and `report` also "
        "take the order as --grades FIRST,SECOND,THIRD. A new study also takes the order of data.classes."
    )
