"""Which probes a data set gets. No image is scored against a label that belongs to its slide, scan or patient."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from tfcyto.audit.appearance import Appearance
from tfcyto.audit.bag_probes import run_bag_probes
from tfcyto.audit.findings import BAG_COLOUR, BAG_SIZE, Probe
from tfcyto.audit.probes import run_probes
from tfcyto.data.bags import bag_column, differing
from tfcyto.data.inherited_labels import inherited_from


@dataclass(frozen=True)
class Scoring:
    """What a data set's probes are scored against. The arrays have a text for each image."""

    labels: np.ndarray  # "" leaves the image out
    bags: np.ndarray | None = None
    noun: str | None = None  # for a bag

    def of_images(self, kept: np.ndarray) -> "Scoring":
        return Scoring(self.labels[kept], None if self.bags is None else self.bags[kept], self.noun)

    @property
    def bag_count(self) -> int | None:
        return None if self.bags is None else len(set(self.bags[self.labels != ""]))


def scoring_by_bag(labels: pd.Series, bags: pd.Series, noun: str) -> Scoring:
    return Scoring(labels.mask(bags == "", "").to_numpy(object), bags.to_numpy(object), noun)


def scoring_without_bags(rows: pd.DataFrame, label_column: str, positive: str | None = None) -> Scoring:
    """Inherited labels are scored by what they came from. Beside images' own labels, they are left out.

    `rows` has `label` and `group`, beside the manifest's other columns.
    """
    labels = rows["label"]
    owners = inherited_from(rows, label_column, sorted(set(labels) - {""}), positive)
    if noun := owners.max():
        heading = bag_column(rows, noun)
        bags = rows[heading if heading and noun != "patient" else "group"]
        if differing(labels, bags).empty:
            return scoring_by_bag(labels, bags, noun if heading else "patient")
    return Scoring(labels.mask(owners != "", "").to_numpy(object))


def find_shortcuts(
    dataset: str, table: pd.DataFrame, facts: pd.DataFrame, appearance: Appearance, scoring: Scoring
) -> list[Probe]:
    table = table.assign(label=scoring.labels)
    if scoring.bags is None or scoring.noun is None:
        return run_probes(dataset, table, facts, appearance)
    rows = np.flatnonzero(scoring.labels != "")
    names = scoring.bags[rows]
    bags = table[["label", "block"]].iloc[rows].groupby(names)
    measured = {
        BAG_SIZE: size_measure(bags.size()),
        BAG_COLOUR: pd.DataFrame(appearance.colour[rows]).groupby(names).mean().to_numpy(float),
    }
    others = run_probes(dataset, table, facts, appearance, scoring.bags)
    return [
        *(probe.model_copy(update={"bag": scoring.noun}) for probe in others),
        *run_bag_probes(dataset, bags.first(), measured, scoring.noun),
    ]


def size_measure(sizes: pd.Series) -> np.ndarray:
    return np.log(sizes.to_numpy(float))[:, None]
