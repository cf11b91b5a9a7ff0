import pandas as pd

from tfcyto.ingest.scale_check import scale_mismatch


def test_tiles_fit_if_they_cover_about_as_much_of_the_slide():
    rows = pd.DataFrame({"MPP": ["0,25", "0.55", "", "1"], "tile size": ["512", "256", "256", "256"]})
    model = {"mpp": 0.5, "tile_size": 256, "window": None}
    assert scale_mismatch(rows[:3], **model) == ""
    assert scale_mismatch(rows, **model).startswith("tiles 256 µm wide, but the model was trained on 128 µm")


def test_slices_fit_only_in_the_same_window():
    rows = pd.DataFrame({"window": ["Lung", "", "bone"]})
    model = {"mpp": None, "tile_size": None, "window": "lung"}
    assert scale_mismatch(rows[:2], **model) == ""
    assert scale_mismatch(rows, **model).startswith("slices in the window bone, but")
