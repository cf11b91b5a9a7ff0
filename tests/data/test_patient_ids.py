import pandas as pd
import pytest

from tfcyto.data.patient_ids import (
    check_patient_ids,
    find_patient_column,
    match_patients,
    patient_key,
    read_patients,
    same_patients,
)
from tfcyto.errors import UserError


def test_the_patient_column_is_found_by_any_usual_heading():
    usual = ["Patient Code", "PatientID", "pt id", "subject", "MRN", "Patient No.", "Patient #", "ID_patient"]
    others = ["patient_label", "patient age", "pT", "path", "patient sex", "id", "outpatient", "subject type"]
    for heading in [*usual, "Patient ID (anonymised)", "participant_id"]:
        assert find_patient_column(pd.DataFrame(columns=[*others, heading])) == heading
    assert find_patient_column(pd.DataFrame(columns=others)) is None
    assert find_patient_column(pd.DataFrame(columns=["patient name", "MRN", "patient"])) == "patient"


@pytest.mark.parametrize(
    "ids",
    [("001", "1"), ("1.0", "01"), ("P-001", "p1"), ("S21_007", "s 21-7"), ("1e+05", "100000"), ("0", "00")],
)
def test_two_spellings_of_one_id_share_a_key_and_are_refused(ids):
    assert patient_key(ids[0]) == patient_key(ids[1])
    with pytest.raises(UserError, match=r"a\.csv.*differ only.*exact_ids"):
        check_patient_ids([*ids, "other"], "a.csv")
    check_patient_ids(ids, "a.csv", exact=True)


def test_different_people_pass():
    ids = ["1-12", "11-2", "10", "1", "100", "1.10", "P1", "Q1", "1P", "12345e67", "MAR-01", "田中", "山田"]
    assert len(set(map(patient_key, ids))) == len(ids)
    check_patient_ids(ids, "a.csv")


def test_a_number_with_and_without_its_dashes_is_one_id():
    with pytest.raises(UserError, match="'123-045' and '123045'"):
        check_patient_ids(["123-045", "123045"], "a.csv")


@pytest.mark.parametrize("ids", [["1.23457E+11"], ["1,2E+11"], ["1E+12"], ["1234567890123450000"]])
def test_rounded_ids_are_always_refused(ids):
    with pytest.raises(UserError, match="rounded"):
        check_patient_ids(ids, "a.csv", exact=True)


@pytest.mark.parametrize("date", ["1-Dec", "Mar-21", "2024-01-12 00:00:00", "1/12/2024", "01. Dez"])
def test_ids_turned_into_dates_are_refused(date):
    with pytest.raises(UserError, match="look like dates"):
        check_patient_ids(["13-45", date], "a.csv")


def test_cells_that_name_no_patient_are_emptied():
    cells = pd.Series(["P1", "p1 ", "P1", "#REF!", "NA", "--", "Unknown", ""])
    assert list(read_patients(cells, "a.csv")) == ["P1"] * 3 + [""] * 5
    assert read_patients(cells, "a.csv", exact=True)[4] == "NA"


def test_ids_are_matched_to_another_tables():
    new, known = ["1", "p-2", "P3", "11-2", "45-678", ""], ["001", "P02", "p3", "1-12", "45678", ""]
    assert match_patients(new, known) == {"1": "001", "p-2": "P02", "P3": "p3", "45-678": "45678"}
    assert match_patients(new, known, exact=True) == {"P3": "p3"}


def test_a_decimal_point_is_no_separator():
    assert same_patients(["1.0", "10.0", "10"]) == [["10", "10.0"]]
