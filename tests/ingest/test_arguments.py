import pytest

from tfcyto.errors import UserError
from tfcyto.ingest.labelling import hand_out
from tfcyto.ingest.slicing import slice_scans
from tfcyto.ingest.tiling import tile_slides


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
