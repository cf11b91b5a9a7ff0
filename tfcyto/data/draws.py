"""How the images of a table came to be labelled, and what that does to any figure that is measured on them."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Self

import pandas as pd

from tfcyto.config.metrics import NEED_FAIR_SAMPLE
from tfcyto.data.inherited_labels import is_diagnosis_column
from tfcyto.spelling import spelling_key
from tfcyto.tables import find_column
from tfcyto.wording import count

# The columns that rounds of labelling write, and their values.
HOW_DRAWN, ROUND, RANDOM_SAMPLE = "how_drawn", "label_round", "random_sample"
AT_RANDOM, FOR_VARIETY, LIKELY, YES = "at random", "for variety", "likely", "yes"
# The same for a review.
REVIEW, WHY_REVIEWED, REVIEW_NOTE, EARLIER_LABEL = (
    "label_review",
    "why_reviewed",
    "review_note",
    "earlier_label",
)
KEPT, CHANGED, REMOVED, CONTRADICTED = "kept", "changed", "removed", "contradicted by the model"
DRAW_COLUMNS = (HOW_DRAWN, ROUND, RANDOM_SAMPLE, REVIEW, WHY_REVIEWED, REVIEW_NOTE, EARLIER_LABEL)

REMOVED_ON_REVIEW = "label removed on review"  # why a study leaves an image out
CAUTION = "caution"  # a column in tables of results
CHOSEN_CAUTION = "The images are not a fair sample, so these figures do not hold for the laboratory."
REVIEWED_CAUTION = "Labels were changed where a model contradicted them, so the scores are optimistic."


@dataclass(frozen=True, kw_only=True)
class Draws:
    """Numbers of images. All but the first are 0 for data that no model had a part in labelling."""

    images: int = 0
    chosen: int = 0  # by a model, for labelling
    changed: int = 0  # on review
    removed: int = 0  # on review, and so not among `images`

    @classmethod
    def largest(cls, several: Iterable["Draws"]) -> Self:
        """For results that stand side by side, and so need the cautions of each."""
        numbers = list(map(asdict, several))
        return cls(**{name: max((each[name] for each in numbers), default=0) for name in asdict(cls())})

    @property
    def is_reviewed(self) -> bool:
        return bool(self.changed or self.removed)

    @property
    def caution(self) -> str:
        """Short enough to go with every table, which may be copied without the notes around it."""
        return " ".join([CHOSEN_CAUTION] * bool(self.chosen) + [REVIEWED_CAUTION] * self.is_reviewed)

    def fair_metrics(self, metrics: Iterable[str]) -> list[str]:
        """Chosen images do not show how common a class is, so the metrics that depend on that are left out."""
        return [name for name in metrics if not (self.chosen and name in NEED_FAIR_SAMPLE)]

    def facts(self) -> list[str]:
        """Sentences fit for a methods section."""
        sentences = []
        if self.chosen:
            sentences.append(
                f"A model chose {self.chosen:,} of the {count(self.images, 'image')} for labelling, so the images "
                "are not a fair sample of the laboratory's."
            )
        if self.is_reviewed:
            outcomes = {"changed": self.changed, "removed": self.removed}
            done = " and ".join(f"{what} {count(n, 'label')}" for what, n in outcomes.items() if n)
            sentences.append(
                f"A blinded review {done}. It looked mainly at the images whose labels an earlier model had "
                "contradicted, so scores against the new labels are optimistic."
            )
        return sentences


def draws_of(rows: pd.DataFrame, label_column: str = "label", removed: int = 0) -> Draws:
    """`rows` are the images that are scored, with their table's columns."""
    how = cells_of(rows, HOW_DRAWN)
    is_chosen = (how == FOR_VARIETY) | how.str.startswith(f"{LIKELY} ")
    # A diagnosis labels every image, whichever of them raters have seen.
    is_fair = is_diagnosis_column(label_column) or in_random_sample(rows).all()
    return Draws(
        images=len(rows),
        chosen=0 if is_fair else int(is_chosen.sum()),
        changed=int((cells_of(rows, REVIEW) == CHANGED).sum()),
        removed=removed,
    )


def in_random_sample(rows: pd.DataFrame) -> pd.Series:
    return cells_of(rows, RANDOM_SAMPLE) == YES


def cells_of(rows: pd.DataFrame, column: str) -> pd.Series:
    """One of DRAW_COLUMNS, in our own spelling. It is empty if the table lacks it."""
    if not (heading := find_column(rows, column)):
        return pd.Series("", rows.index, dtype=str)
    cells = rows[heading].fillna("")
    return cells.map({cell: spelling_key(cell) for cell in cells.unique()}).astype(str)
