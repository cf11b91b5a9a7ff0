import os

import h5py
import numpy as np
import pandas as pd
import pytest

from tests.features import write_features
from tfcyto.data.feature_files import read_feature_file, read_feature_files
from tfcyto.data.feature_tables import list_feature_files
from tfcyto.errors import TfcytoWarning, UserError

VALUES = np.arange(120, dtype=np.float32).reshape(30, 4)


def test_any_rows_are_read_however_they_are_stored(tmp_path):
    paths = [
        write_features(tmp_path / "clam.h5", VALUES, chunks=(1, 4), maxshape=(None, 4)),
        write_features(tmp_path / "stamp.h5", VALUES.astype(np.float16), "feats"),
        write_features(tmp_path / "packed.h5", -VALUES[:7].astype(float), compression="gzip"),
    ]
    rows, expected = read_feature_files(paths), np.concatenate([VALUES, VALUES, -VALUES[:7]])
    for indices in (np.arange(67), np.array([66, 0, 29, 30, 0, 59, 12]), np.arange(0)):
        np.testing.assert_array_equal(rows[indices], expected[indices], strict=True)
    assert list(rows.rows_of(np.array([2]))) == list(range(60, 67))
    assert rows.files[0].digest == rows.files[1].digest != rows.files[2].digest
    assert rows.files[0].coords()[12].tolist() == [256, 512]


def virtual(file, other):
    layout = h5py.VirtualLayout(VALUES.shape, np.float32)
    layout[:] = h5py.VirtualSource(other, "features", VALUES.shape)
    file.create_virtual_dataset("features", layout)


def half_written(file, _):
    file.create_dataset("features", VALUES.shape, chunks=(1, 4))[:15] = VALUES[:15]


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda file, _: file.update(coords=VALUES), "no dataset 'features' or 'feats'. It holds: coords"),
        (lambda file, _: file.update(features=VALUES[:0]), "'features' is empty"),
        (lambda file, _: file.update(feats=VALUES[0]), "one row for each tile"),
        (lambda file, _: file.update(feats=np.where(VALUES == 9, np.nan, VALUES)), "tile 3 has a feature"),
        (lambda file, _: file.update(feats=np.full((2, 2), 1e300)), "NaN or infinite"),
        (lambda file, _: file.update(feats=np.full((2, 2), b"a")), "does not hold numbers"),
        (lambda file, _: file.update(feats=VALUES, coords=VALUES[:5, :2]), "30 tiles, but 'coords'"),
        (lambda file, other: file.update(feats=h5py.ExternalLink(other, "features")), "not a link"),
        (lambda file, other: file.update(feats=VALUES, coords=h5py.ExternalLink(other, "coords")), "a link"),
        (lambda file, other: file.create_dataset("feats", (2, 2), external=[(other, 0, 16)]), "not a link"),
        (virtual, "virtual dataset"),
        (half_written, "not written to its end"),
        (lambda file, _: file.create_dataset("feats", (10**9, 4)), "not written to its end"),
    ],
)
def test_a_bad_file_is_refused_with_its_name(tmp_path, write, message):
    with h5py.File(tmp_path / "bad.h5", "w") as file:
        write(file, str(write_features(tmp_path / "other.h5", VALUES)))
    with pytest.raises(UserError, match=f"bad.h5: .*{message}"):
        read_feature_file(tmp_path / "bad.h5")


def test_all_damaged_and_missing_files_are_listed_at_once(tmp_path):
    good, cut = (write_features(tmp_path / name, VALUES) for name in ("good.h5", "cut.h5"))
    cut.write_bytes(cut.read_bytes()[:-100])
    with pytest.raises(UserError, match=r"(?s)2 of 3 .*cut.h5: it is damaged.*gone.h5: there is no such"):
        read_feature_files([good, cut, tmp_path / "gone.h5"])


def test_files_must_come_from_one_network(tmp_path):
    paths = [write_features(tmp_path / f"{n}.h5", VALUES[:, :width]) for n, width in enumerate([3, 4, 4])]
    with pytest.raises(UserError, match=r"Most have 4 features for each tile, but .*0\.h5 has 3"):
        read_feature_files(paths)
    with h5py.File(paths[1], "a") as one, h5py.File(paths[2], "a") as other:
        one.attrs["extractor"], other["features"].attrs["encoder"] = "uni", "virchow"
    with pytest.warns(TfcytoWarning, match="uni, virchow"):
        read_feature_files(paths[1:])


def test_a_file_that_changes_after_its_check_is_not_read(tmp_path):
    file = read_feature_file(write_features(tmp_path / "a.h5", VALUES))
    os.utime(write_features(tmp_path / "a.h5", -VALUES), (1, 1))
    with pytest.raises(UserError, match="changed while"):
        file[np.arange(2)]


@pytest.mark.parametrize(
    "columns",
    [
        {"slide_id": ["a.1", "B.svs", "gone"]},
        {"FILENAME": ["a.1.h5", "b.h5", "gone.h5"]},
        {"path": [r"out\h5_files\a.1.h5", "./out/h5_files/b.h5", "out/h5_files/gone.h5"]},
    ],
)
def test_a_table_finds_its_files(tmp_path, columns):
    (tmp_path / "out/patches").mkdir(parents=True)
    for name in ("a.1.h5", "b.h5"):
        write_features(tmp_path / "out/h5_files" / name, VALUES)
        with h5py.File(tmp_path / "out/patches" / name, "w") as file:
            file["coords"] = VALUES[:, :2]
    rows, _ = list_feature_files(pd.DataFrame(columns), tmp_path / "t.csv", tmp_path)
    assert list(rows["path"]) == [f"out/h5_files/{name}.h5" for name in ("a.1", "b", "gone")]
    assert rows.filter(like="slide").iloc[:, 0].is_unique


def test_two_folders_of_features_are_refused_and_images_are_left_alone(tmp_path):
    for network in ("uni", "virchow"):
        write_features(tmp_path / network / "a.h5", VALUES)
    assert list_feature_files(pd.DataFrame({"path": [""]}), tmp_path, tmp_path) is None
    with pytest.raises(UserError, match="uni, virchow"):
        list_feature_files(pd.DataFrame({"slide": ["a"]}), tmp_path / "t.csv", tmp_path)
    assert list_feature_files(pd.DataFrame({"path": ["a.png"], "slide": ["a"]}), tmp_path, tmp_path) is None
