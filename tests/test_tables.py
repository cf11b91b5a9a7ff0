import csv

import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfcyto import tables
from tfcyto.errors import UserError
from tfcyto.files import atomic, require_new, safe_name
from tfcyto.spelling import spelling_key, unify_spellings
from tfcyto.tables import read_table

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
        ("path,label\nb, c.png,x\n", "row 2: there are more cells"),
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
    try:
        assert list(read_table(path, ["path", "label"]).itertuples(index=False, name=None)) == rows
    except UserError as error:
        assert "as one cell" in str(error) and any("\n" in cell for row in rows for cell in row)


@given(st.integers(0, 5), st.integers(1, 4), st.integers(0, 3), st.integers(0, 3), st.sampled_from(",;\t"))
def test_no_row_vanishes_between_two_stray_quotes(
    tmp_path_factory, row, gap, column, other_column, separator
):
    rows = [[f"cells/{n}.png", "ab"[n % 2], f"P{n}", ""] for n in range(10)]
    rows[row][column] = '"' + rows[row][column]
    rows[row + gap][other_column] += '"'
    text = "\n".join(map(separator.join, [["path", "label", "patient", "note"], *rows]))
    with pytest.raises(UserError, match="quot"):
        read(tmp_path_factory.mktemp("table"), text)


def test_a_note_of_several_lines_is_one_cell(tmp_path):
    note = "Scant cells.\nBlood, mucus, debris, and few nuclei.\n\n2 slides, 1 broken"
    table = read(tmp_path, f'path,note,label\na/1.png,"{note}",x\na/2.png,,y\n')
    assert table.to_numpy().tolist() == [["a/1.png", note, "x"], ["a/2.png", "", "y"]]


def test_a_spreadsheets_errors_are_empty_cells(tmp_path):
    table = read(tmp_path, "path,label\na,#N/A\nb,#REF!\nc,#1\nd,NA\n")
    assert list(table["label"]) == ["", "", "#1", "NA"]


def test_a_workbooks_far_cell_is_not_reached_by_making_all_the_others(tmp_path):
    book = openpyxl.Workbook()
    for row in (["path", "label"], ["a.png", 1.0], ["b.png", "#N/A"]):
        book.active.append(row)
    book.active["XFD1048576"] = " "
    book.save(tmp_path / "t.xlsx")
    assert read_table(tmp_path / "t.xlsx", ["path"]).to_numpy().tolist() == [["a.png", "1"], ["b.png", ""]]
    book.active["XFD9"] = "x"
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(UserError, match="row 9: there are more cells"):
        read_table(tmp_path / "t.xlsx", ["path"])


def test_a_whole_number_is_one_label_with_or_without_decimals():
    assert list(unify_spellings(pd.Series(["0.0", "0.0", "0", "1,0", "1", "2.0"]))) == [*"00011", "2.0"]
    assert len({spelling_key(text) for text in ("1", "10", "1.5", "1.10", "1,000", "v1.0")}) == 6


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
