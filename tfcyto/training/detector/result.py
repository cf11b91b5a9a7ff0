"""What training a detector gives back, and the sentences that go with its figures."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from tfcyto.analysis.intervals import LEAST_GROUPS, Estimate
from tfcyto.ingest.nuclei.matching import MATCH_MICRONS
from tfcyto.notebook import Displayable, Overview
from tfcyto.training.detector.parts import TEST
from tfcyto.wording import count

NEW, EARLIER = "new detector", "earlier detector"
LOW_PRECISION, LOST_RECALL, FEW_NUCLEI = 0.6, 0.1, 100


@dataclass(frozen=True, repr=False)
class TrainedDetector(Displayable):
    path: Path
    picture: Path
    parts_file: Path
    threshold: float
    parts: pd.DataFrame  # the marked nuclei of each slide in each part
    estimates: dict[str, dict[str, Estimate]]  # by detector, then by measure
    tested_on: str  # in words, such as '6 held-out patients'
    cautions: list[str]

    @property
    def scores(self) -> pd.DataFrame:
        """A row for each detector and measure, with its `value` and the `low` and `high` of its 95% interval."""
        rows = [
            (detector, measure, each.value, each.low, each.high)
            for detector, measures in self.estimates.items()
            for measure, each in measures.items()
        ]
        return pd.DataFrame(rows, columns=["detector", "measure", "value", "low", "high"])

    @property
    def is_better(self) -> bool:
        """Whether its F1 on the held-out slides is above that of the earlier detector, if there was one."""
        earlier = self.estimates.get(EARLIER)
        return earlier is None or self.estimates[NEW]["F1"].value > earlier["F1"].value

    def figures(self) -> pd.DataFrame:
        """The scores as text, with a row for each measure and a column for each detector."""
        return pd.DataFrame(self.estimates).map(str).rename_axis("measure")

    def overview(self) -> Overview:
        nuclei = int(self.parts["nuclei"][self.parts["part"] == TEST].sum())
        new, earlier = self.estimates[NEW], self.estimates.get(EARLIER)
        notes = [
            f"A find counts if it is within {MATCH_MICRONS:g} µm of a mark. Precision is the share of the finds "
            "that were marked, and recall is the share of the marks that were found.",
            *self.cautions,
        ]
        if np.isnan(new["recall"].low):
            notes.append(f"An interval needs at least {LEAST_GROUPS} held-out patients or slides.")
        else:
            notes.append("The brackets hold 95% intervals.")
        if nuclei < FEW_NUCLEI:
            notes.append("So few nuclei give only a rough idea of how good the detector is.")
        if any(each["precision"].value < LOW_PRECISION for each in self.estimates.values()):
            notes.append(
                "Many finds have no mark. If the picture shows nuclei that you want found, the marks are not complete, "
                "and the new detector has learnt to pass over such nuclei. Mark them and train again."
            )
        if not self.is_better:
            notes.append(
                "The new detector did no better than the earlier one, so keep using the earlier one."
            )
        elif earlier and new["recall"].value < earlier["recall"].value - LOST_RECALL:
            notes.append(
                "The new detector misses more of the marked nuclei than the earlier one, though it has fewer "
                "false finds. For screening, a missed cell is the worse mistake."
            )
        marks = count(nuclei, "marked nucleus", "marked nuclei")
        return Overview(
            headline=f"The detector was tested on {marks} in {self.tested_on}.",
            table=self.figures(),
            notes=notes,
            files={
                "Detector": self.path,
                "Hits and misses": self.picture,
                "Held-out slides": self.parts_file,
            },
        )
