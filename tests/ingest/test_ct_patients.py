"""One patient has one pseudonym, and no label says who they are."""

import hmac
import os

import pytest

from tests.ingest.builders import phantom, write_dicom, write_nifti
from tfcyto.errors import UserError
from tfcyto.ingest.slicing import slice_scans
from tfcyto.ingest.slicing.pseudonyms import Pseudonyms

ONE = phantom(1)
SECRET = b"a secret of the test's own"
KEY_HEADER = "pseudonym,site,id,series,source\n"


def pseudonyms(key, *ids, exact=False):
    maker = Pseudonyms(key, exact)
    given = maker.of([""] * len(ids), ids)
    maker.record((pseudonym, "", each, "", "") for pseudonym, each in zip(given, ids, strict=True))
    return given


@pytest.mark.parametrize(
    ("first", "second"),
    [("001234", "1234"), ("7.0", "7"), ("P-01", "p1"), ("123-456", "123456"), ("123456", "123 456")],
)
def test_two_spellings_get_one_pseudonym_in_any_run(tmp_path, first, second):
    (tmp_path / "secret").write_bytes(SECRET)
    # Slices that users already have carry this hash, so it must never change.
    expected = ["p" + hmac.digest(SECRET, f"\n{first.casefold()}".encode(), "sha256").hex()[:12]]
    assert pseudonyms(tmp_path / "a.csv", first) == pseudonyms(tmp_path / "b.csv", second) == expected
    assert pseudonyms(tmp_path / "c.csv", second, first) == expected * 2
    assert len(set(pseudonyms(tmp_path / "d.csv", first, second, exact=True))) == 2
    with pytest.raises(UserError, match="new name"):
        pseudonyms(tmp_path / "c.csv", first, second, exact=True)


def test_other_ids_stay_apart_and_none_is_stored_beside_the_secret(tmp_path):
    ids = ["1-12", "11-2", "1.0", "10", "hosp-4711"]
    assert len({pseudonyms(tmp_path / f"{n}.csv", each)[0] for n, each in enumerate(ids)}) == len(ids)
    assert not any("hosp" in file.read_text() for file in tmp_path.glob("secret*"))


def test_an_earlier_key_rules_and_one_that_splits_a_patient_stops_the_run(tmp_path):
    key = tmp_path / "key.csv"
    key.write_text(f"{KEY_HEADER}pa,,001234,pa-1,x\npb,,07,pb-1,y\npc,,7,pc-1,z\n")
    assert pseudonyms(key, "1234") == ["pa"]
    with pytest.raises(UserError, match="different pseudonyms to '07' and '7'"):
        pseudonyms(key, "7")
    assert pseudonyms(key, "07", "7", exact=True) == ["pb", "pc"]


def test_each_account_has_its_own_secret_in_a_shared_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TFCYTO_SECRET", str(tmp_path))
    given = []
    for number, account in enumerate((1000, 4242, 1000)):
        monkeypatch.setattr(os, "getuid", lambda account=account: account, raising=False)
        given += pseudonyms(tmp_path / f"{number}.csv", "H1")
    assert given[0] == given[2] != given[1]
    monkeypatch.setenv("TFCYTO_SECRET", str(tmp_path / "0.csv/secret"))
    with pytest.raises(UserError, match="Set TFCYTO_SECRET"):
        pseudonyms(tmp_path / "3.csv", "H1")


def test_padded_ids_are_one_patient_unless_their_names_or_the_user_say_otherwise(tmp_path):
    def patients(out, **rule):
        return slice_scans([tmp_path / "in"], tmp_path / out, **rule).slices.patient.nunique()

    write_dicom(tmp_path / "in/a", ONE, "001234")
    write_dicom(tmp_path / "in/b", ONE, "1234")
    assert patients("one") == 1
    with pytest.raises(UserError, match="one PatientID: a and b"):
        patients("folders", patient_from="folder")
    write_dicom(tmp_path / "in/b", ONE, "1234", PatientName="Another^Phantom")
    with pytest.raises(UserError, match="--exact-ids"):
        patients("two")
    assert patients("two", exact_ids=True) == 2


@pytest.mark.parametrize(
    ("folders", "depth", "patients"),
    [
        (["exam0", "exam1"], None, 1),
        (["baseline", "Follow-up"], None, 1),
        (["2020-01-05", "2021-03-07"], None, 1),
        (["exam0", "exam1"], 1, 2),
        (["left", "right"], 0, 1),
        (["left", "right"], None, None),
    ],
)
def test_folders_with_one_patient_id(tmp_path, folders, depth, patients):
    for folder in folders:
        write_dicom(tmp_path / "in" / folder, ONE)
    arguments, rule = ([tmp_path / "in"], tmp_path / "out"), {"patient_from": "folder", "folder_depth": depth}
    if patients:
        assert slice_scans(*arguments, **rule).slices.patient.nunique() == patients
    else:
        with pytest.raises(UserError, match="--folder-depth 0"):
            slice_scans(*arguments, **rule)


def by_class_folders(tmp_path, folders, names=()):
    for number, folder in enumerate(folders):
        name = names[number] if names else ""
        write_dicom(tmp_path / "in" / folder / str(number), ONE, f"H00{number}", PatientName=name)
    return slice_scans([tmp_path / "in"], tmp_path / "out", class_folders=True)


@pytest.mark.parametrize(
    ("folders", "names"),
    [
        (["alpha", "beta"], ["Alpha^One", "Beta^Two"]),
        (["covid", "covid", "normal", "OAlpha"], ["A^B", "C^D", "E^F", "Alpha^One"]),
        (["covid", "covid", "ward_H002"], ()),
        (["alpha_one", "beta_two"], ()),
        (["patient1", "patient2"], ()),
        (["884120", "771934"], ()),
        (["2020-03-14"] * 2 + ["2020-03-15"] * 2, ()),
        (["ash", "bay", "elm", "fir", "gum", "ivy", "oak", "yew"], ()),
    ],
)
def test_patients_folders_are_not_classes(tmp_path, folders, names):
    with pytest.raises(UserError, match="patients' folders"):
        by_class_folders(tmp_path, folders, names)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("folders", "names"),
    [
        (["COVID-19 Cases", "Cap Cases", "Normal Cases"], ()),
        (["0", "1"], ()),
        (["small cell"] * 2 + ["adeno"] * 2, ["Small^One", "A^B", "C^D", "E^F"]),
    ],
)
def test_true_classes_pass_even_with_few_patients(tmp_path, folders, names):
    assert sorted(by_class_folders(tmp_path, folders, names).slices.label) == sorted(folders)


def test_a_table_gives_no_name_as_a_label_and_no_two_labels_to_one_patient(tmp_path):
    write_dicom(tmp_path / "in/a", ONE, "007", PatientName="Alpha^One")
    write_nifti(tmp_path / "in/8.nii", ONE)
    table = tmp_path / "labels.csv"
    for rows, message in (
        ("7,One Alpha\n8,normal", "holds a patient's name"),
        ("7,covid\n007,normal\n8,normal", "disagree"),
        ("1.23457E+11,covid\n8,normal", "rounded"),
    ):
        table.write_text(f"Patient Code,label\n{rows}\n")
        with pytest.raises(UserError, match=message):
            slice_scans([tmp_path / "in"], tmp_path / "out", labels=table)
    table.write_text("Patient Code,label\n7.0,covid\n008,normal\n")
    assert set(slice_scans([tmp_path / "in"], tmp_path / "out", labels=table).slices.label) == {
        "covid",
        "normal",
    }
