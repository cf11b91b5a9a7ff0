import pandas as pd
import pytest

from tfcyto.data.bags import FROM_SLIDE
from tfcyto.data.inherited_labels import inherited_from


def owners(labels, column="label", positive="tumour", **others):
    rows = pd.DataFrame({"label": labels, "group": "P1"} | others)
    return list(inherited_from(rows, column, sorted(set(labels) - {""}), positive))


@pytest.mark.parametrize("negative", ["normal", "gesund"])
def test_a_tile_inherits_a_finding_but_not_its_absence(negative):
    notes = [FROM_SLIDE, FROM_SLIDE, ""]
    assert owners(["tumour", negative, "tumour"], label_note=notes) == ["slide", "", ""]


def test_every_grade_but_the_healthy_one_is_inherited():
    assert owners(["NILM", "LSIL", "HSIL", ""], "Slide Label", positive="HSIL") == ["", "slide", "slide", ""]


def test_a_patients_only_image_has_the_patients_label():
    assert owners(["tumour", "normal"], "patient_label") == ["patient", ""]
    assert owners(["tumour", "normal"], "patient_label", group=["P1", "P2"]) == ["", ""]


def test_another_column_of_labels_owes_nothing_to_the_note():
    assert owners(["tumour", "normal"], "rater_a", label_note=FROM_SLIDE) == ["", ""]


def test_slices_inherit_unless_they_were_labelled_themselves():
    slices = {"series": ["a", "a", "b", "c", "c"], "position": "1", "window": "lung"}
    labels = ["tumour", "tumour", "tumour", "normal", "normal"]
    assert owners(labels, **slices) == ["scan", "scan", "", "", ""]
    assert owners(labels, **slices, label_note=["agreed", "agreed", "", "", ""]) == [""] * 5
    assert owners(["tumour", "tumour", "tumour", "tumour", "normal"], **slices) == [""] * 5
