import os

import pandas as pd
import pytest

from tests.ingest.builders import phantom, write_nifti
from tfcyto.errors import UserError
from tfcyto.ingest.labelling import hand_out, merge_answers
from tfcyto.ingest.slicing import slice_scans
from tfcyto.ingest.tiling import preview_slides, tile_slides


def test_a_misspelt_source_of_patients_is_not_taken_for_the_tag(tmp_path):
    with pytest.raises(UserError, match=r"patient_from cannot be 'folders'\. Did you mean 'folder'"):
        slice_scans(tmp_path, tmp_path / "out", patient_from="folders")


def test_an_unknown_image_format_leaves_the_folder_free(two_slides, tmp_path):
    with pytest.raises(UserError, match="Did you mean 'jpeg'"):
        tile_slides([two_slides[0]], tmp_path / "out", image_format="jpg")
    assert not (tmp_path / "out").exists()


def test_an_unknown_form_of_packet_is_not_taken_for_csv(tmp_path):
    with pytest.raises(UserError, match="form cannot be 'xlsx'"):
        hand_out(tmp_path / "manifest.csv", ["A"], ["I", "II"], form="xlsx")


def test_slides_take_strings_one_name_for_a_list_and_a_dataframe(two_slides, tmp_path, capfd):
    table = pd.DataFrame(
        {"slide": ["A1", "007"], "patient": [1, 2], "diagnosis": ["normal", "<b>"], "sex": ["f", "f"]}
    )
    source, out = str(two_slides[0]), str(tmp_path / "out")
    previews = preview_slides(source, out, slides_table=table)
    assert len(previews) == 2 and previews[0].is_file() and "2 slides" in repr(previews)
    tiled = tile_slides(source, out, slides_table=table, keep="sex", from_slide="normal")
    assert set(tiled.tiles.label) == {"normal", ""} and set(tiled.tiles.sex) == {"f"}
    assert os.fspath(tiled) == str(tmp_path / "out/manifest.csv")
    assert "from 2 slides" in repr(tiled) and "<td>007</td>" in tiled._repr_html_()
    assert capfd.readouterr() == ("", "")
    with pytest.raises(UserError, match=r"(?i)^the DataFrame of slides has no row for 1 slide"):
        tile_slides(source, out, slides_table=table[:1])


def test_scans_are_sliced_handed_out_and_merged_from_python(tmp_path):
    for number in range(2):
        write_nifti(tmp_path / f"P{number}.nii", phantom() + number)
    events, labels = [], pd.DataFrame({"patient": ["P0", "P1"], "label": ["normal", "covid"]})
    scans = tmp_path.glob("*.nii")
    sliced = slice_scans(scans, str(tmp_path / "out"), labels=labels, slice_number=2, progress=events.append)
    assert set(sliced.slices.position) == {2} and events and "<th>covid</th>" in sliced._repr_html_()

    folders = hand_out(sliced, "<Ann>", [1, 2, 3], form="csv", labelled_too=True)
    assert "&lt;Ann&gt;" in folders._repr_html_() and "1 rater" in repr(folders)
    sheet = pd.read_csv(next(folders["<Ann>"].glob("*.csv"))).assign(label=[1, 3])
    merged = merge_answers(sliced, answers=sheet, merged_classes={"low": 1, "high": [2, 3]})
    assert sorted(pd.read_csv(merged).label) == ["high", "low"] and "2 of 2 images" in repr(merged)
