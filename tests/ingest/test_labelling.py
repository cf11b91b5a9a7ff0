import io
import shutil

import openpyxl
import pandas as pd
import pytest
from PIL import Image

from tests.ingest.builders import read_csv
from tfcyto.data.sources import read_source
from tfcyto.ingest.labelling import handing_out, labelled_table
from tfcyto.ingest.labelling.merging import settle

# Image n is grey level 20n, so a rater here answers by looking, as a real one does.
ANSWERS = {
    "A": ["I", "I", "II", "III", "III", "unclassifiable", "I", "III"],
    "B": ["I", "II", "II", "III", "I", "unclassifiable", "I", ""],
    "C": ["", "II", "", "", "III", "", "", ""],
}


@pytest.fixture
def manifest(tmp_path):
    for number in range(9):
        Image.new("RGB", (32, 32), (20 * number,) * 3).save(tmp_path / f"cancer_{number}.png")
    rows = {"path": [f"cancer_{n}.png" for n in range(9)], "label": [""] * 8 + ["II"], "patient": "007"}
    pd.DataFrame(rows).to_csv(tmp_path / "manifest.csv", index=False)
    return tmp_path / "manifest.csv"


def number_of(picture):
    return round(Image.open(picture).getpixel((5, 5))[0] / 20)


def rate(folder):
    """Fill in a packet of any form. Returns the images in the order met."""
    answers, seen = ANSWERS[folder.name], []
    for file in sorted(folder.glob("to-sort/*")):
        seen.append(number_of(file))
        file.rename(folder / (answers[seen[-1]] or "to-sort") / file.name)
    for file in folder.glob("*.csv"):
        ids = read_csv(file).id
        seen += [number_of(folder / f"images/{each}.png") for each in ids]
        pd.DataFrame({"ID": ids, "Label": [answers[n].lower() for n in seen]}).to_csv(
            file, sep=";", index=False
        )
    for file in folder.glob("*.xlsx"):
        book = openpyxl.load_workbook(file)
        for picture in book.active._images:
            seen.append(number_of(io.BytesIO(picture.ref.getvalue())))
            book.active.cell(picture.anchor._from.row + 1, 2, answers[seen[-1]])
        book.save(file)
    return seen


def hand_out(tfcyto, manifest, form):
    tfcyto("label", manifest, "--rater", "A", "--rater", "B", "--classes", "I, II,III", "--as", form)
    return manifest.parent / "labelling/raters"


@pytest.mark.parametrize("form", ["sheet", "csv", "folder"])
def test_from_blinded_packets_through_a_decider_to_labels(tfcyto, manifest, form):
    original, raters = manifest.read_text(), hand_out(tfcyto, manifest, form)
    assert not any(b"cancer" in bytes(f.relative_to(raters)) + f.read_bytes() for f in raters.rglob("*.*"))
    first, second = rate(raters / "A"), rate(raters / "B")
    assert sorted(first) == sorted(second) == list(range(8)) and first != second != sorted(second)

    assert "B has not answered 1 of 8" in tfcyto("label", manifest, "--merge", "--decider", "C").stderr
    merged = read_csv(manifest.with_name("labelled.csv"))
    assert merged.label.tolist() == ["I", "", "II", "III", "", "", "I", "", "II"]
    assert merged.label_note[[1, 5, 7]].tolist() == ["raters disagree", "unclassifiable", "no answer from B"]
    assert read_csv(raters.parent / "disagreements.csv").path.tolist() == ["cancer_1.png", "cancer_4.png"]

    assert sorted(rate(raters / "C")) == [1, 4]
    tfcyto("label", manifest, "--merge", "--class", "neg=I,II", "--class", "pos=III")
    merged = read_csv(manifest.with_name("labelled.csv"))
    assert merged.label.tolist() == ["neg", "neg", "neg", "pos", "pos", "", "neg", "", "neg"]
    assert set(merged.patient) == {"007"} and manifest.read_text() == original
    # Of 7 pairs, 5 agree and chance gives 14/49; once merged, 6 agree and chance gives 23/49.
    assert read_csv(raters.parent / "agreement.csv").kappa.tolist() == pytest.approx([21 / 35, 19 / 26])


def test_beside_read_only_data_the_labels_go_to_the_raters_folder(
    tfcyto, manifest, tmp_path_factory, monkeypatch
):
    # Permissions do not stop root, who often runs the tests.
    for module in (handing_out, labelled_table):
        monkeypatch.setattr(module, "can_write_in", lambda folder: folder != manifest.parent)
    out, before = tmp_path_factory.mktemp("round"), sorted(manifest.parent.iterdir())
    command = ("label", manifest, "--rater", "A", "--classes", "I,II,III", "--as", "csv")
    assert "read-only" in tfcyto(*command, status=2).output
    tfcyto(*command, "--out", out)
    rate(out / "raters/A")
    tfcyto("label", manifest, "--merge", "--out", out)
    source = read_source(out / "labelled.csv")
    assert [number_of(file) for file in source.files(source.rows.path)] == list(range(9))
    assert source.rows.label[:5].tolist() == ANSWERS["A"][:5] and sorted(manifest.parent.iterdir()) == before


def test_bad_answers_are_listed_and_nothing_is_written(tfcyto, manifest):
    raters = hand_out(tfcyto, manifest, "folder")
    assert "no answers" in tfcyto("label", manifest, "--merge", status=2).output
    first, second = sorted(raters.glob("A/to-sort/*"))[:2]
    shutil.copy(first, raters / "A/I")
    shutil.copy(first, raters / f"A/II/{first.stem} - Copy.png")
    returned = manifest.with_name("returned.csv")
    returned.write_text(f"id,label\n{second.stem},IIII\nbbbbb0001,I\n")
    output = tfcyto("label", manifest, "--merge", "--answers", returned, status=2).output
    assert (
        "'II' here but 'I'" in output and "row 2: 'IIII' is not a class" in output and "not an id" in output
    )
    assert not manifest.with_name("labelled.csv").exists()
    assert "already exists" in tfcyto("label", manifest, "--rater", "A", "--classes", "a,b", status=2).output


def test_odd_class_names_stay_text_and_inside_their_folder(tfcyto, manifest):
    for form in ("sheet", "folder"):
        tfcyto(
            "label",
            manifest,
            "--rater",
            "../x",
            "--classes",
            "=1+1,ASC/H",
            "--as",
            form,
            "--sample",
            3,
            "--out",
            manifest.parent / form,
        )
    cell = openpyxl.load_workbook(next(manifest.parent.glob("sheet/raters/*/*.xlsx")))["choices"]["A1"]
    assert (cell.value, cell.data_type) == ("=1+1", "s")
    for file in list(manifest.parent.glob("folder/raters/*/to-sort/*")):
        file.rename(file.parents[1] / "ASC_H" / file.name)
    tfcyto("label", manifest, "--merge", "--out", manifest.parent / "folder")
    assert (read_csv(manifest.with_name("labelled.csv")).label == "ASC/H").sum() == 3


def test_a_decider_settles_only_disagreements():
    assert settle({"A": "x", "B": "x", "C": "y"}, "ABC", "C")[0] == "x"
    assert settle({"A": "x", "B": "z", "C": "y"}, "ABC", "C") == ("y", "decided by C")
    assert settle({"A": "x", "B": "y"}, "AB", "B")[0] == "y"
    assert settle({"A": "x", "B": "x", "C": "y"}, "ABC", None)[0] == ""


def test_a_class_merged_into_another_in_other_capitals_is_no_disagreement(tfcyto, manifest):
    raters = hand_out(tfcyto, manifest, "folder")
    for rater in "AB":
        rate(raters / rater)
    tfcyto("label", manifest, "--merge", "--class", "i=II")
    merged = read_csv(manifest.with_name("labelled.csv"))
    assert merged.label[:3].tolist() == ["i"] * 3 and merged.label_note[1] == "raters agree"
