import csv

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfcyto import tables
from tfcyto.errors import UserError
from tfcyto.files import atomic, require_new, safe_name
from tfcyto.tables import read_table, unify_spellings

ROWS = [["a.png", "NA", "007"], ["b, c.png", "None", "7"]]


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "t.csv").write_bytes(text.encode(encoding))
    return read_table(tmp_path / "t.csv", ["path", "label"])


@pytest.mark.parametrize(
    "text",
    [
        'path,label,patient\na.png,NA,007\n"b, c.png",None,7\n',
        "\ufeffpath;label;patient\r\na.png;NA;007\r\nb, c.png;None;7\r\n",
        "path\tlabel\tpatient\ra.png\tNA\t007\rb, c.png\tNone\t7",
        'Cohort, 5" slides\n\n Path ; Label ;patient;\n;;;\n a.png ;NA;007;\n\nb, c.png;None;7;\n',
        'sep=,\npath, label, patient\na.png, NA, 007\npath, label, patient\n"b, c.png", None, 7',
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    assert read(tmp_path, text).to_numpy().tolist() == ROWS


def test_a_workbook_with_a_title_and_a_sheet_of_notes(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        pd.DataFrame([["Read me"]]).to_excel(book, sheet_name="notes", header=False, index=False)
        rows = [
            ["Cohort", "", ""],
            ["", "", ""],
            ["path", "label", "patient"],
            ROWS[0],
            ["b, c.png", "None", 7],
        ]
        pd.DataFrame(rows).to_excel(book, sheet_name="data", header=False, index=False)
    table = read_table(tmp_path / "t.xlsx", ["path"])
    assert table.to_numpy().tolist() == ROWS
    assert list(table.index) == [4, 5]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("a.png,x\n", "no header row"),
        ("path,label\nb, c.png,x\n", "row 2: more cells"),
        ("path,label\na,x\nb,c,d,e,f\n", "does not fit the header"),
        ('path,label\n"a.png,x\nb.png,y\n', "unclosed quote"),
        ("path,label,Label\na,b,c\n", "same name"),
    ],
)
def test_ambiguous_tables_are_refused_by_name(tmp_path, text, message):
    with pytest.raises(UserError, match=rf"t\.csv.*{message}"):
        read(tmp_path, text)


def test_other_encodings_and_huge_tables_are_refused(tmp_path, monkeypatch):
    with pytest.raises(UserError, match="not UTF-8"):
        read(tmp_path, "path,label\na.png,bénin\n", "cp1252")
    monkeypatch.setattr(tables, "MAX_TABLE_BYTES", 5)
    with pytest.raises(UserError, match="larger than"):
        read(tmp_path, "path,label\n")


cell = st.text('ab07 ,;\t|"é=\n', min_size=1).map(str.strip).filter(bool)


@given(st.lists(st.tuples(cell, cell), min_size=1, max_size=8), st.sampled_from(",;\t"))
def test_whatever_a_csv_writer_wrote_is_read_back(tmp_path_factory, rows, separator):
    path = tmp_path_factory.mktemp("table") / "t.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=separator).writerows([("path", "label"), *rows])
    assert list(read_table(path, ["path", "label"]).itertuples(index=False, name=None)) == rows


def test_spellings_become_the_commonest():
    assert list(unify_spellings(pd.Series(["P01", "p01 ", "P01", "007", "7"]))) == [
        "P01",
        "P01",
        "P01",
        "007",
        "7",
    ]


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    (tmp_path / "a.txt").write_text("old")
    with pytest.raises(RuntimeError), atomic(tmp_path / "a.txt") as partial:
        partial.write_text("half")
        raise RuntimeError
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("a.txt", "old")]
    with pytest.raises(UserError, match="already exists"):
        require_new(tmp_path)


@given(st.sets(st.text("aA./\\ =", max_size=4)))
def test_safe_names_are_distinct_and_stay_in_their_folder(texts):
    names = {safe_name(text).lower() for text in texts}
    assert len(names) == len(texts)
    assert not any("/" in name or "\\" in name or name.startswith(".") for name in names)
