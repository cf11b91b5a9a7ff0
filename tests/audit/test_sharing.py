import json
import shutil

import numpy as np
import pandas as pd
import pytest

from tests.studies import write_study
from tfcyto.report.audit import audit_section, flagged
from tfcyto.synthetic.scans import write_scans


def text_in(folder):
    return " ".join(file.read_text("utf-8") for file in folder.rglob("*.[hcjts]*"))


def test_no_typed_word_reaches_the_page_and_every_caution_does(tmp_path, tfcyto):
    manifest = write_scans(tmp_path / "Okafor", [20, 20], slices=2)
    table = pd.read_csv(manifest).assign(label=["normal"] * 40 + ["abnormal"] * 40)
    table["Dr Lindqvist's scanner"] = table["label"]
    table.loc[0, "label"] = "ask about MRN0000"
    table.to_csv(manifest, index=False)
    other = write_scans(tmp_path / "Tanaka", [2, 2], seed=1)
    shutil.copy(manifest.parent / table["path"][5], other.parent / "slices/P0002-1.png")
    pattern = ["--group-pattern", r"(P\d+|Moreau)"]
    printed = tfcyto("audit", manifest, other, *pattern, "--no-images", "--out", tmp_path / "out").stderr
    assert "'ask about MRN0000'" in " ".join(printed.split())
    text = text_in(tmp_path / "out")
    assert not [word for word in ("MRN0000", "Okafor", "Tanaka", "Lindqvist", "Moreau") if word in text]
    assert "abnormal 40" in text and "images in different data sets" in text
    assert "can be predicted from a column that gives the scanner alone" in text


def test_the_folder_in_which_images_were_found_is_not_named(tmp_path, tfcyto):
    manifest = write_scans(tmp_path / "data", [4, 4])
    (manifest.parent / "slices").rename(manifest.parent / "Okafor")
    table = pd.read_csv(manifest)
    table.assign(path=table["path"].str.removeprefix("slices/")).to_csv(manifest, index=False)
    assert "Okafor" in tfcyto("audit", manifest, "--no-images", "--out", tmp_path / "out").stderr
    assert "Okafor" not in text_in(tmp_path / "out")


@pytest.mark.parametrize("heading", ["Okafor's 'slides'", "Okafor\nslides"])
def test_the_heading_of_the_patients_is_not_named(tmp_path, tfcyto, heading):
    manifest = write_scans(tmp_path / "data", [4, 4])
    table = pd.read_csv(manifest).rename(columns={"patient": heading}).assign(MRN="unused")
    table.to_excel(manifest.with_suffix(".xlsx"), index=False)
    options = "--group", heading, "--no-images", "--out", tmp_path / "out"
    printed = tfcyto("audit", manifest.with_suffix(".xlsx"), *options).stderr
    assert "Okafor" in printed and "MRN" in printed
    text = text_in(tmp_path / "out")
    assert "Okafor" not in text and "MRN" not in text and "grouped by the column (name hidden)" in text


def test_class_folders_may_bear_patients_names(tmp_path, tfcyto):
    made = write_scans(tmp_path / "made", [10], slices=2).parent / "slices"
    for number, file in enumerate(sorted(made.iterdir())):
        folder = tmp_path / "data" / ("Okafor", "Tanaka")[number % 2]
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, folder)
    tfcyto("audit", tmp_path / "data", "--no-images", "--out", tmp_path / "out")
    text = text_in(tmp_path / "out")
    assert "Okafor" not in text and "label 1 10, label 2 10" in text and "No patients are given" in text


@pytest.mark.parametrize("images", [True, False])
def test_a_study_flags_what_its_stored_audit_found(tmp_path, images):
    """The audit is as the first release stored it."""
    folder = write_study(tmp_path / "study", {"a": 1}, repeats=1)
    assert flagged(folder, images) == []
    sentence = "The label can be told from the column 'Lindqvist lab' alone (AUC 0.99, 95% CI 0.90 to 1.00)."
    probe = {"dataset": "", "probe": "Lindqvist lab", "auc": 0.99, "ci": [0.9, 1], "flagged": True}
    copy = {"path": "MRN1.png", "dataset": "", "label": "", "group": "", "split": "", "width": 9, "height": 9}
    faults = dict.fromkeys(["identical", "labels_conflict", "across_split", "across_datasets"], False)
    stored = {
        "datasets": [{"name": "", "images": 2, "groups": 2, "classes": {}}],
        "copy_sets": [{"images": [copy, copy], "across_groups": True, **faults}],
        "shortcuts": [probe | {"label": None, "sentence": sentence}],
        **{key: [] for key in ("class_distances", "masks", "blank")},
        "warnings": [sentence],
    }
    (folder.path / "audit").mkdir()
    (folder.path / "audit/audit.json").write_text(json.dumps(stored))
    np.savez(folder.path / "audit/mean_images.npz", np.zeros((0, 64, 64, 3)))
    leak, shortcut = flagged(folder, images)
    assert "may be one patient" in leak and "AUC 0.99" in shortcut
    section = str(audit_section(folder, images).blocks)
    assert "may be one patient" in section
    assert ("Lindqvist" in shortcut) == ("Lindqvist" in section) == images
