from pathlib import Path

import pandas as pd
import pytest

from tfcyto.arguments import as_path, as_paths
from tfcyto.config.schema import DataSettings
from tfcyto.data.manifest import load_manifest
from tfcyto.errors import UserError
from tfcyto.tables import read_table

TABLE = pd.DataFrame(
    {
        "path": list("abcd"),
        "label": ["normal", "abnormal"] * 2,
        "patient": [7, 8, 9, None],
        "note": "x,y\nb,z",
    }
)


def load(table, **settings):
    return load_manifest(DataSettings(path=str(as_path(table)), **settings))


def test_images_are_sought_from_the_current_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("cells").mkdir()
    for name in "abcd":
        Path("cells", f"{name}.png").touch()
    manifest = load(TABLE, exclude=["zz"])
    assert manifest.files == [tmp_path / "cells" / f"{name}.png" for name in "abc"]
    assert list(manifest.table["group"]) == ["7", "8", "9"]
    assert any(note.endswith("matches no image in the DataFrame.") for note in manifest.notes)


@pytest.mark.parametrize(
    ("index", "rows"),
    [([0, 1, 2, 3], "0, 1[)].$"), ([5, 9, 20, 21], "5, 9[)].$"), ([3, 2, 1, 1], "0, 1.*counted from 0")],
)
def test_messages_name_the_dataframe_and_its_rows(index, rows, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match=f"^The DataFrame gives .*rows {rows}"):
        load(TABLE.assign(path=list("aacd")).set_axis(index))


def test_a_named_index_is_a_column_and_empty_rows_keep_their_numbers():
    table = read_table(as_path(pd.DataFrame({"path": ["a", None, "c"]})), ["path"])
    assert table["path"].to_dict() == {0: "a", 2: "c"}
    assert list(read_table(as_path(TABLE.set_index("path")), ["path"])["path"]) == list("abcd")


def test_what_is_no_table_is_refused():
    with pytest.raises(UserError, match=r"^DataFrame 2 of the list needs a column.*Its columns are: label"):
        read_table(as_paths([TABLE, TABLE[["label"]]])[1], ["path"])
    for given, message in [
        (3, "type int"),
        (pd.DataFrame(), "no columns"),
        (pd.concat({"a": TABLE}, axis=1), "levels"),
    ]:
        with pytest.raises(UserError, match=message):
            as_paths(given)
