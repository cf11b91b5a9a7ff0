"""What follows from the marks. Whole models are tried in test_predict.py and in study/test_sites.py."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tfcyto.analysis.classes import ClassScheme
from tfcyto.inference.unfamiliar import Marks, describe_curves, without_negative_calls

GRADES = ["normal", "low", "high"]


@pytest.mark.parametrize(
    ("scheme", "expected"),
    [
        (ClassScheme(GRADES, "high"), ["unfamiliar", "unfamiliar", "high", ""]),
        (ClassScheme(GRADES, None, GRADES), ["unfamiliar", "low", "high", ""]),
        (ClassScheme(GRADES), ["unfamiliar"] * 3 + [""]),
    ],
)
def test_only_a_finding_is_called_in_an_unfamiliar_patient(scheme, expected):
    calls = [*GRADES, ""]
    answers = pd.DataFrame({"prediction": calls * 2, "unfamiliar": [True] * 4 + [False] * 4})
    assert list(without_negative_calls(answers, scheme)["prediction"]) == expected + calls


@pytest.mark.parametrize(("are_tiles", "expected"), [(True, [True, False]), (False, [False, False])])
def test_one_unfamiliar_slide_among_several_marks_its_patient(are_tiles, expected):
    files = [Path(slide, f"{tile}.png") for slide in "abcd" for tile in range(2)]
    inputs = pd.DataFrame({"file": files, "tile": are_tiles, "bag": "", "group": [*"PPPPPPQQ"]})
    marks = Marks(inputs, np.array([1, 1, 0, 0, 0, 0, 1, 0], bool))
    patients = marks.added_to(pd.DataFrame({"group": ["P", "Q"]}), "group", inputs["group"])
    assert list(patients["unfamiliar"]) == expected
    assert list(patients["unfamiliar_share"]) == pytest.approx([1 / 3, 1 / 2])


def test_severity_tells_most_from_some_from_unchecked():
    some = np.arange(10) < 2
    first, later = describe_curves({"a": ~some, "b": ~some, "c": some, "d": None, "e": some & False})
    assert len(first) == 1 and first[0].startswith("a, b: Do not rely") and "8 of 10 images" in first[0]
    assert later[0].startswith("c: 2 of 10 images") and later[1].startswith("d: The inputs were not checked")
    assert len(later) == 2
