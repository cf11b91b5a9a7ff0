"""What one row of predictions stands for, and whether the label beside it is its own."""

from dataclasses import dataclass

import pandas as pd

from tfcyto.data.bags import bag_noun
from tfcyto.data.draws import REMOVED_ON_REVIEW, Draws, draws_of
from tfcyto.data.inherited_labels import inherited_from
from tfcyto.folder.study_folder import StudyFolder


@dataclass(frozen=True)
class Unit:
    noun: str = "image"  # in a bag study: slide, scan, patient or bag
    inherited_from: str = ""  # slide, scan or patient, if some images only took that one's label

    @property
    def is_bag(self) -> bool:
        return self.noun != "image"

    @property
    def is_labelled_image(self) -> bool:
        return not (self.is_bag or self.inherited_from)


def study_unit(folder: StudyFolder, dataset: str = "") -> Unit:
    if not (column := folder.record.datasets[dataset].bag_column):
        return unit_of_images(label_owners(folder, dataset))
    noun, one_each = bag_noun(column), folder.examples_of(dataset)["group"].is_unique
    # With a wider grouping, such as a family, "patient" already names the group.
    return Unit("bag" if noun == "patient" and not one_each else noun)


def label_owners(folder: StudyFolder, dataset: str = "") -> pd.Series:
    """`inherited_from`, for the images of one of a study's data sets."""
    record = folder.record
    label_column = record.data_of(dataset).label
    return inherited_from(folder.images_of(dataset), label_column, record.classes, record.positive)


def study_draws(folder: StudyFolder, dataset: str = "") -> Draws:
    """A study of bags does not learn from the labels of single images, however those came about."""
    if folder.record.datasets[dataset].bag_column:
        return Draws()
    excluded = folder.excluded()
    removed = excluded["path"][excluded["reason"] == REMOVED_ON_REVIEW]
    own = removed.str.startswith(f"{dataset}/" if dataset else "")
    return draws_of(folder.images_of(dataset), folder.record.data_of(dataset).label, int(own.sum()))


def unit_of_images(owners: pd.Series) -> Unit:
    return Unit(inherited_from=owners.max())
