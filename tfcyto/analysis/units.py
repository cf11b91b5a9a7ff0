"""What one row of predictions stands for, and whether the label beside it is its own."""

from dataclasses import dataclass

import pandas as pd

from tfcyto.data.bags import bag_noun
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


def unit_of_images(owners: pd.Series) -> Unit:
    return Unit(inherited_from=owners.max())
