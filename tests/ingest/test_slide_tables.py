import pandas as pd
import pytest

from tests.ingest.builders import read_csv
from tfcyto.errors import UserError
from tfcyto.ingest.identifiers import why_identifying
from tfcyto.ingest.tiling import tile_slides
from tfcyto.ingest.tiling.slide_table import read_slide_table


def reason(values, patients=None):
    return why_identifying(pd.Series(values, dtype=str), pd.Series(patients or range(len(values))))


DATES = (
    "14/3/2020|2020-03-14T09:30|14.03.20|20200314|14032020|20200314093000|200314|43904|14 March 2020|14MAR2020"
    "|March 14th, 2020|14-Mar-20|Mar-20|14. März 2020|14 de marzo de 2020|14 марта 2020|2020年3月14日|2020. 3. 14."
    "|2020_03_14|03/2020|2020-03|seen on 3/14/20|２０２０／３／１４"
)


@pytest.mark.parametrize("date", DATES.split("|"))
def test_dates_are_found_in_any_spelling_even_if_everyone_shares_them(date):
    assert "dates" in reason([date] * 10)


@pytest.mark.parametrize(
    "values",
    [
        ["Dupont", "Martin", "Petit"],
        ["Alpha One", "Beta Two"],
        ["山田太郎", "佐藤花子", "鈴木一郎"],
        ["4711", "4712", "4713"],
        ["88123456.0", "88123999.0"],
        [f"K{n}" for n in range(12)] + ["K1", ""],
        [str(n) for n in range(100, 150)],
    ],
)
def test_a_value_for_each_patient_is_an_identifier(values):
    assert "each patient" in reason(values)
    assert "each patient" in reason(values * 3, [*range(len(values))] * 3), "however many slides each has"


@pytest.mark.parametrize(
    "values",
    [
        ["female", "male"],
        ["mild", "moderate", "severe"],
        ["CT-0", "CT-1", "CT-2", "CT-3"],
        ["Aperio GT 450", "Hamamatsu S360"] * 5,
        [str(age) for age in range(40, 60)],
        [f"{20 + n / 7:.2f}" for n in range(100)],
        ["2019", "2020", "2021"],
        ["3+4", "4+3", "pT1", "marginal 2", "HPV 16/18", "0.2019"] * 2,
        ["", ""],
    ],
)
def test_categories_and_measurements_are_not(values):
    assert reason(values) == ""


def test_tile_finds_the_patient_column_and_judges_the_kept_ones(tfcyto, two_slides, tmp_path):
    table = tmp_path / "t.csv"
    table.write_text("slide,Patient Code,Tag,Scanner name\nA1,K-880011,1 Mai 2020,x\n007,K-880012,,x\n")
    command = ("tile", two_slides[0], "--out", tmp_path / "out", "--slides", table)
    assert "holds dates" in tfcyto(*command, "--keep", "tag", status=2).output
    tfcyto(*command, "--keep", "Scanner name", "--keep", "Patient Code", "--keep-anyway", "tag")
    rows = read_csv(tmp_path / "out/manifest.csv").groupby("slide").first()
    assert rows.loc["A1", ["patient", "Tag", "Scanner name"]].tolist() == ["K-880011", "1 Mai 2020", "x"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("slide,patient\nA1,P-001\n007,P1\n", "differ only in zeros"),
        ("slide,patient\nA1,1\n007,1.0\n", "differ only in zeros"),
        ("slide,patient\nA1,1.23457E+11\n007,1.23457E+11\n", "rounded"),
        ("slide,patient\nA1,p\n7.0,q\n", "Leading zeros"),
        ("slide,Patient Name\nA1,Alpha\n007,Beta\n", "a code for each patient"),
    ],
)
def test_screening_too_refuses_a_table_that_would_mistake_a_patient(two_slides, tmp_path, text, message):
    (tmp_path / "t.csv").write_text(text)
    slides = sorted(two_slides[0].iterdir())
    with pytest.raises(UserError, match=message):
        read_slide_table(tmp_path / "t.csv", slides, required=False)
    if "differ" in message:
        assert len(read_slide_table(tmp_path / "t.csv", slides, exact_ids=True).rows) == 2


def test_a_name_like_a_formula_is_text_in_the_summary_and_itself_in_the_manifest(two_slides, tmp_path):
    (tmp_path / "=1+1.svs").write_bytes((two_slides[0] / "A1.svs").read_bytes())
    for _ in range(2):
        tile_slides([tmp_path / "=1+1.svs"], tmp_path / "out")
    assert read_csv(tmp_path / "out/summary.csv").slide.tolist() == ["'=1+1"]
    assert set(read_csv(tmp_path / "out/manifest.csv").slide) == {"=1+1"}


def test_a_failed_look_up_is_no_label_and_a_column_that_may_be_the_patients_is_named(
    two_slides, tmp_path, printed
):
    (tmp_path / "t.csv").write_text("slide,Fall,label\nA1,1,#N/A\n007,2,normal\n")
    table = read_slide_table(tmp_path / "t.csv", sorted(two_slides[0].iterdir()))
    assert [table.label(name) for name in ("A1", "007")] == ["", "normal"]
    assert "'Fall' will not be copied" in printed.readouterr().err
