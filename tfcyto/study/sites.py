"""`split.hold_out`: each value of a column, such as each site, is the test part in turn."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from tfcyto.analysis.intervals import LEAST_GROUPS
from tfcyto.data.bags import BAG, differing, list_differences
from tfcyto.data.labels import natural_order
from tfcyto.data.manifest import Manifest, kept_heading
from tfcyto.data.patient_ids import is_no_patient
from tfcyto.data.splits import Split, site_splits
from tfcyto.errors import UserError
from tfcyto.spelling import unify_spellings
from tfcyto.study.cohort import Cohort
from tfcyto.wording import count, some_of

MOST_SITES = 50
# Beyond this share of the patients, ids at two sites are more likely reused than the same people.
MOST_AT_TWO_SITES = 0.2


@dataclass(frozen=True)
class Sites:
    cohort: Cohort
    column: str
    names: list[str]  # in the order of the folds
    of_examples: pd.Series

    @classmethod
    def read(cls, cohort: Cohort, setting: str) -> Self:
        manifest = cohort.manifests[""]
        column = kept_heading(manifest, setting)
        of_examples = _site_of_each(cohort, manifest, column)
        sites = cls(cohort, setting, sorted(of_examples.unique(), key=natural_order), of_examples)
        if not 2 <= len(sites.names) <= MOST_SITES:
            raise UserError(
                f"{manifest.source}: split.hold_out needs from 2 to {MOST_SITES} different values in the column "
                f"'{setting}', but it has {len(sites.names):,} ({some_of(sites.names, 3)}). Name another column, "
                "or remove split.hold_out."
            )
        sites._refuse_reused_ids(manifest)
        return sites

    def splits(self, *, repeats: int, validation: float, seed: int) -> list[Split]:
        labels, blocks = self.cohort.examples["label"], self.cohort.examples["block"]
        try:
            return site_splits(
                labels,
                blocks,
                self.of_examples,
                self.names,
                repeats=repeats,
                validation=validation,
                seed=seed,
            )
        except UserError as error:
            raise UserError(f"{self.cohort.manifests[''].source}: {error}") from None

    def notes(self) -> list[str]:
        """What the user should know before any model is trained."""
        examples, (example, group) = self.cohort.examples, self.cohort.nouns
        by_site = examples.groupby(self.of_examples)
        sizes, classes = by_site["group"].nunique()[self.names], by_site["label"].nunique()[self.names]

        def listed(names: pd.Index) -> str:
            return some_of((f"{name} ({count(sizes[name], group)})" for name in names), 12)

        notes = [
            f"Each value of '{self.column}' is the test part in turn: {listed(sizes.index)}. split.folds is not "
            "used. Repeats differ only in their validation parts and seeds."
        ]
        if len(lacking := sizes.index[classes < len(self.cohort.classes)]):
            notes.append(
                f"These sites lack a class, so they have no AUC: {listed(lacking)}. They still count in every metric "
                "that does not need the missing class."
            )
        if len(small := sizes.index[sizes < LEAST_GROUPS]):
            notes.append(
                f"These sites are very small, but count as much as the others in the mean: {listed(small)}. Consider "
                "giving small sites one name between them."
            )
        if (linked := self._at_several_sites("block")).any():
            notes.append(
                f"{count(int(linked.sum()), example)} are linked to another site by a patient's id, a copied image "
                f"or data.group ({some_of(examples['group'][linked].unique())}). While one site is tested, what "
                "is linked to it is not trained on. If equal ids are different people, give them different ids."
            )
        return notes

    def _at_several_sites(self, column: str) -> pd.Series:
        return self.of_examples.groupby(self.cohort.examples[column]).transform("nunique") > 1

    def _refuse_reused_ids(self, manifest: Manifest) -> None:
        patients = self.cohort.examples["group"]
        shared = patients[self._at_several_sites("group")].unique()
        if manifest.grouped_by and len(shared) > max(1, MOST_AT_TWO_SITES * patients.nunique()):
            raise UserError(
                f"{manifest.source}: {len(shared):,} of the {patients.nunique():,} ids in '{manifest.grouped_by}' "
                f"occur with more than one value of '{self.column}' ({some_of(shared)}). If each site numbers its "
                "own patients, put the site's name before each id, as in north-1 and south-1. If they are the same "
                "people, keep each patient at one site only, and leave out their other images with data.exclude."
            )


def _site_of_each(cohort: Cohort, manifest: Manifest, column: str) -> pd.Series:
    """For each image, or for each bag. A bag's site needs to be written in only one of its rows."""
    sites, example = unify_spellings(cohort.images[column]), cohort.nouns[0]
    sites = sites.mask(sites.isin([each for each in sites.unique() if is_no_patient(each, exact=True)]), "")
    if cohort.has_bags:
        if len(mixed := differing(sites, cohort.images[BAG])):
            raise UserError(
                f"{manifest.source}: all the rows of one {example} must have the same '{column}', but these "
                f"differ: {list_differences(mixed)}. If two sites use the same name, give each {example} its own."
            )
        sites = cohort.examples["path"].map(sites.groupby(cohort.images[BAG]).max())
    if len(unknown := cohort.examples["path"][sites == ""]):
        raise UserError(
            f"{manifest.source}: the column '{column}' has no value for {count(len(unknown), example)} "
            f"({some_of(unknown)}). They could be from the site that is being tested, so they cannot be trained on. "
            "Fill in the column, or leave them out with data.exclude."
        )
    return sites


def unused_rows(split: Split, examples: int) -> np.ndarray:
    """Those at other sites that are linked to the tested one."""
    return np.setdiff1d(np.arange(examples), np.concatenate([split.train, split.validation, split.test]))
