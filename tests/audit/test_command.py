import json
import shutil

import cv2
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from tfcyto.audit.run import audit_data, audit_study
from tfcyto.data.cache import THUMBNAIL, ImageCache
from tfcyto.report.audit_text import copy_warnings, fault_names
from tfcyto.synthetic.scans import write_scans


@pytest.fixture
def scans(tmp_path):
    """Forty healthy patients, whose labels mean nothing."""
    manifest = write_scans(tmp_path / "scans", [40], slices=2)
    table = pd.read_csv(manifest).assign(label=["a", "a", "<b>$", "<b>$"] * 20)
    table.to_csv(manifest, index=False)
    return manifest, table


def flagged(findings):
    return {probe.probe for probe in findings.shortcuts if probe.flagged}


def test_a_border_marker_is_flagged_and_nothing_without_it(scans):
    manifest, table = scans
    assert audit_data([manifest]).warnings == []
    for path in table["path"][table["label"] == "a"]:
        picture = np.array(Image.open(manifest.parent / path))
        picture[2:5, 3:6] = 255
        Image.fromarray(picture).save(manifest.parent / path)
    assert "border" in flagged(audit_data([manifest]).findings)
    patients = table["patient"].unique()
    shuffled = dict(zip(patients, np.random.default_rng(0).permutation(["a", "b"] * 20), strict=True))
    table.assign(label=table["patient"].map(shuffled)).to_csv(manifest, index=False)
    assert flagged(audit_data([manifest]).findings) == set()


def test_leaks_masks_and_bad_files_are_pointed_out(scans, tfcyto, tmp_path):
    manifest, table = scans
    files = [manifest.parent / path for path in table["path"]]
    Image.open(files[0]).transpose(Image.Transpose.ROTATE_90).save(files[78])
    files[10].write_bytes(b"not an image")
    Image.fromarray(cv2.circle(np.zeros((200, 200), np.uint8), (90, 90), 50, 255, -1)).save(files[20], "JPEG")
    Image.new("L", (64, 64)).save(files[30])
    table.assign(Split=["train"] * 60 + ["Test"] * 20).to_csv(manifest, index=False, sep=";")
    found = json.loads(tfcyto("audit", manifest, "--json", "--out", tmp_path / "out").stdout)
    assert found["duplicates"] == [list(table["path"][[0, 78]])]
    [copies] = found["copy_sets"]
    assert copies["labels_conflict"] and copies["across_split"] and copies["across_groups"]
    assert not copies["identical"]
    listed = [list(found[key]) for key in ("left_out", "masks", "blank")]
    assert listed == [[table["path"][row]] for row in (10, 20, 30)]
    page = (tmp_path / "out" / "audit.html").read_text("utf-8")
    assert "conflicting labels" in page and "image/jpeg" in page and "<b>" not in page
    assert "already exists" in tfcyto("audit", manifest, "--out", tmp_path / "out", status=2).stderr

    tfcyto("audit", manifest, "--no-images", "--out", tmp_path / "bare")
    texts = [file.read_text("utf-8") for file in (tmp_path / "bare").rglob("*.[hcjt]*")]
    assert texts and not any("P0001-" in text or "slices/" in text or "image/jpeg" in text for text in texts)


def test_sets_with_other_words_for_a_class_share_an_image_without_conflict(scans, tmp_path):
    manifest, table = scans
    other = write_scans(tmp_path / "other", [3, 3], seed=1)
    shutil.copy(manifest.parent / table["path"][5], other.parent / "slices/P0002-1.png")
    [copies] = audit_data([manifest, other]).findings.copy_sets
    assert [image.path for image in copies.images] == [
        f"scans/{table['path'][5]}",
        "other/slices/P0002-1.png",
    ]
    assert copies.identical and fault_names(copies) == "between data sets"


def test_blank_tiles_of_many_patients_are_listed_and_link_nobody(scans):
    manifest, table = scans
    for path in table["path"][::4]:
        Image.new("L", (64, 64), 255).save(manifest.parent / path)
    findings = audit_data([manifest]).findings
    [blanks] = findings.copy_sets
    assert blanks.empty_field and len(blanks.images) == 20 and copy_warnings(findings) == []


def test_groups_are_found_named_or_said_to_be_missing(scans, tfcyto):
    manifest, table = scans
    table.rename(columns={"patient": "Slide ID"}).to_csv(manifest, index=False)
    assert "'Slide ID'" in audit_data([manifest]).findings.notes[0]
    respelt = table["patient"].mask(table.index % 2 == 0, table["patient"].str.replace("P00", "P-"))
    table.assign(patient=respelt).to_csv(manifest, index=False)
    assert "--exact-ids" in tfcyto("audit", manifest, status=2).stderr
    assert audit_data([manifest], exact_ids=True).findings.datasets[0].groups == 80
    table.assign(slide=table["path"]).to_csv(manifest, index=False)
    assert audit_data([manifest], group="slide").findings.datasets[0].groups == 40
    table.drop(columns="patient").to_csv(manifest, index=False)
    assert "No patients are given" in audit_data([manifest]).findings.notes[0]
    assert audit_data([manifest], group_pattern=r"P\d+").findings.datasets[0].groups == 40
    assert "no column 'patient'" in tfcyto("audit", manifest, "--group", "patient", status=2).stderr


def test_cells_are_grouped_by_the_fields_that_lie_among_them(tmp_path):
    rng = np.random.default_rng(0)
    for number in range(6):
        field = cv2.resize(rng.integers(0, 256, (20, 20), np.uint8), (120, 120))
        folder = tmp_path / "ab"[number % 2]
        folder.mkdir(exist_ok=True)
        Image.fromarray(field).save(folder / f"00{number}.png")
        for cell in range(3):
            Image.fromarray(field[:40, 40 * cell : 40 * cell + 40]).save(folder / f"00{number}_0{cell}.png")
    findings = audit_data([tmp_path]).findings
    assert (findings.datasets[0].images, findings.datasets[0].groups, len(findings.left_out)) == (18, 6, 6)


def test_one_unlabelled_image_gets_a_page_in_a_new_folder(tfcyto, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "audit").mkdir()
    Image.new("RGB", (9, 9)).save(tmp_path / "audit" / "one.png")
    assert "No image is a copy" in tfcyto("audit", "audit").stdout
    assert (tmp_path / "audit-2" / "audit.html").is_file()


def test_a_dataframe_is_audited_from_python_in_silence(scans, monkeypatch, capfd):
    manifest, table = scans
    monkeypatch.chdir(manifest.parent)
    shutil.copy(table["path"][0], table["path"][2])
    audit = audit_data(table)
    assert audit.page is None and not list(manifest.parent.glob("audit*"))
    assert list(audit.copies["path"]) == list(table["path"][[0, 2]])
    assert list(audit.shortcuts["auc"]) == [probe.auc for probe in audit.findings.shortcuts]
    assert audit.write_page("page") == audit.page and audit.page.is_file()
    assert repr(audit) == f"<Audit: 80 images checked, with 2 warnings. Page: {audit.page}>"
    assert "brightness" in audit._repr_html_() and "conflicting labels" in audit._repr_html_()
    assert (
        audit_data(table[["path"]]).shortcuts.empty
        and "<table" not in audit_data(table[["path"]])._repr_html_()
    )
    assert capfd.readouterr() == ("", "")


def test_a_study_keeps_its_audit(scans, tmp_path):
    manifest, table = scans
    table = table.assign(group=table["patient"], block=table["patient"])
    with ImageCache() as cache:
        facts, pixels = cache.load([manifest.parent / path for path in table["path"]], [THUMBNAIL])
        warnings = audit_study(tmp_path / "kept", table, facts, pixels[THUMBNAIL], [np.array([0, 2])])
    assert "conflicting labels" in warnings[0]
    assert audit_study(tmp_path / "kept", None, None, None, None) == warnings


def test_the_known_copies_in_the_real_ct_sets(shared):
    data = shared / "data"
    found = audit_data([data / "covid-ct/labels.csv", data / "sars-cov-2-ct"]).findings
    sets = dict(zip(map(tuple, found.duplicates), found.copy_sets, strict=True))
    assert {paths for paths, copies in sets.items() if copies.identical} == {
        tuple(f"sars-cov-2-ct/COVID/Covid ({n}).jpg" for n in pair) for pair in ((128, 129), (134, 135))
    }
    for test, train in (("29", "0"), ("31", "1")):
        copies = sets[f"covid-ct/covid/kjr-21-e24-p5-{test}.jpg", f"covid-ct/non-covid/71%{train}.jpg"]
        assert copies.labels_conflict and copies.across_split
    cropped = (f"covid-ct/covid/2020.03.22.20040782-{name}.jpg" for name in ("p24-1533-6", "p25-1543"))
    assert sets[tuple(cropped)].across_split
    assert max(map(len, sets)) < 8
    assert found.masks == []


def test_size_gives_away_herlevs_label_and_not_crics(shared):
    found = audit_data([shared / "data" / name / "labels.csv" for name in ("herlev", "cric")]).findings
    herlev, cric = (probe for probe in found.shortcuts if probe.probe == "size")
    assert (herlev.auc, herlev.flagged) == (pytest.approx(0.77, abs=0.03), True)
    assert (cric.auc, cric.flagged) == (pytest.approx(0.51, abs=0.03), False)
    assert not any(copies.across_groups or copies.across_datasets for copies in found.copy_sets)


def test_copies_planted_among_real_cells_are_found(shared, tmp_path):
    rng, originals = np.random.default_rng(0), sorted((shared / "data/herlev").glob("*/*.jpg"))[::9]
    for number, file in enumerate(originals):
        image = Image.open(shutil.copy(file, tmp_path / f"{number}-original.jpg"))
        scale = rng.uniform(0.5, 1.5)
        copy = image.resize([round(side * scale) for side in image.size]).transpose(number % 7)
        copy.save(tmp_path / f"{number}-copy.jpg", quality=int(rng.integers(50, 90)))
    sets = [set(paths) for paths in audit_data([tmp_path]).findings.duplicates]
    assert np.mean([{f"{n}-original.jpg", f"{n}-copy.jpg"} in sets for n in range(len(originals))]) >= 0.95
