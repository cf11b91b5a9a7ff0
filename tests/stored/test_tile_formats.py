"""A tile folder and a labelling folder, as format 1 wrote them. Rater B differs from A on one of four images."""

import shutil
from pathlib import Path

import pandas as pd
import pytest


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(Path(__file__).with_name("format1-tiles"), tmp_path / "stored")


def test_a_stored_tile_folder_is_continued_and_not_cut_again(stored, tfcyto):
    before = (stored / "tiles/manifest.csv").read_bytes()
    done = tfcyto("tile", stored / "s.svs", "--out", stored / "tiles", "--size", 64, "--mpp", 2)
    assert "8 tiles, cut earlier" in done.output
    assert (stored / "tiles/manifest.csv").read_bytes() == before


def test_stored_sheets_merge_and_their_decider_gets_a_sheet_too(stored, tfcyto):
    tfcyto("label", stored / "tiles/manifest.csv", "--merge", "--decider", "C")
    labels = pd.read_csv(stored / "tiles/labelled.csv")["label"]
    assert len(labels) == 8 and labels.value_counts().to_dict() == {"normal": 2, "abnormal": 1}
    (sheet,) = (stored / "tiles/labelling/raters/C").glob("*.csv")
    assert len(pd.read_csv(sheet)) == 1
