import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score

from tests.audit.test_command import flagged
from tests.audit.test_sharing import text_in
from tests.features import write_feature_slides
from tests.studies import write_study
from tfcyto.audit import bag_probes
from tfcyto.audit.run import audit_bag_sizes, audit_data, audit_study
from tfcyto.config.schema import DataSettings
from tfcyto.data.bags import FROM_SLIDE
from tfcyto.data.cache import THUMBNAIL, ImageCache
from tfcyto.data.manifest import load_manifest
from tfcyto.report.audit import audit_section
from tfcyto.report.audit_text import probe_sentence


def probe(labels, patients, values):
    bags = pd.DataFrame({"label": np.asarray(labels).astype(str), "block": patients})
    return bag_probes.run_bag_probes("", bags, {"bag_colour": values}, "slide")[0]


def test_the_auc_is_that_of_scikit_learns_ridge_regression():
    rng = np.random.default_rng(0)
    design, is_case = rng.normal(size=(60, 3)), rng.random((60, 4)) < 0.4
    train, test = np.arange(40), np.arange(40, 60)
    expected = [
        roc_auc_score(each[test], Ridge(alpha=3).fit(design[train], each[train]).predict(design[test]))
        for each in is_case.T
    ]
    assert bag_probes._cross_validate(design, is_case, [(train, test)]) == pytest.approx(expected)


@pytest.mark.parametrize(("patients", "slides", "classes"), [(12, 1, 2), (24, 5, 2), (60, 1, 4)])
def test_what_only_tells_patients_apart_is_rarely_flagged(patients, slides, classes, monkeypatch):
    monkeypatch.setattr(bag_probes, "SHUFFLES", 239)
    monkeypatch.setattr(bag_probes, "LEAST_TESTS", 48)
    rng, flags = np.random.default_rng(0), []
    for _ in range(100):
        patient = np.repeat(np.arange(patients), rng.integers(1, slides + 1, patients))
        colour = rng.normal(size=(patients, 3))[patient] + 0.1 * rng.normal(size=(len(patient), 3))
        flags.append(probe(patient % classes, patient, colour).flagged)
    assert sum(flags) <= 4


def test_twelve_slides_can_show_a_shortcut_and_six_cannot():
    labels = np.arange(12) % 2
    colour = np.random.default_rng(0).normal(size=(12, 1)) + 9 * labels[:, None] + [0, 1, 2]
    found = probe(labels, np.arange(12), colour)
    assert found.flagged and found.auc == 1 and found.ci[0] > 0.5
    assert not probe(labels[:6], np.arange(6), colour[:6]).flagged


def test_a_patients_normal_and_abnormal_slides_are_compared_and_one_class_among_four_is_named():
    rng, patients = np.random.default_rng(0), np.arange(80) // 2
    labels = np.arange(80) % 4
    found = probe(labels, patients, rng.normal(size=(80, 3)) + 3 * (labels == 2)[:, None])
    assert (found.flagged, found.label) == (True, "2")
    assert probe_sentence(found).startswith("Whether a slide is of the class '2' can be predicted")


@settings(max_examples=20)
@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 11), st.integers(0, 3)), min_size=1, max_size=30))
def test_any_small_cohort_gives_a_sound_answer(bags):
    labels, patients, sizes = np.array(bags).T
    found = probe(labels, patients, sizes[:, None].astype(float))
    assert found.auc is None or 0 <= found.ci[0] <= found.auc + 1e-9 <= found.ci[1] + 2e-9
    assert "nan" not in probe_sentence(found) and (not found.flagged or found.ci[0] >= 0.5)


@pytest.fixture(scope="module")
def slides(tmp_path_factory):
    """Sixteen slides. Those with cancer have more cells, and are redder."""
    folder, rng, rows = tmp_path_factory.mktemp("slides"), np.random.default_rng(0), []
    for slide in range(16):
        for cell in range(2 + slide % 4 // 2 + 3 * (slide % 2)):
            pixels = rng.integers(0, 128, (16, 16, 3)) + np.array([60 * (slide % 2), 0, 0])
            Image.fromarray(pixels.astype(np.uint8)).save(file := folder / f"{slide}-{cell}.png")
            rows.append((str(file), f"Okafor{slide}", f"P{slide}", ("normal", "cancer")[slide % 2]))
    return pd.DataFrame(rows, columns=["path", "slide", "patient", "slide_label"])


def by_bag(findings):
    return {each.bag for each in findings.shortcuts}


def test_the_command_recognises_diagnoses_and_scores_no_image(slides, tfcyto, tmp_path):
    slides.replace({slides["path"][0]: "lost.png"}).to_csv(tmp_path / "a.csv", index=False)
    found = json.loads(tfcyto("audit", tmp_path / "a.csv", "--json").stdout)
    assert {each["probe"] for each in found["shortcuts"] if each["flagged"]} >= {"bag_size", "bag_colour"}
    assert {each["bag"] for each in found["shortcuts"]} == {"slide"}
    assert (found["datasets"][0]["bags"], len(found["left_out"])) == (16, 1)


def test_bags_can_be_named_and_the_shared_page_names_no_column(slides, tfcyto, tmp_path):
    slides.rename(columns={"slide": "Tanaka", "slide_label": "Moreau"}).to_csv(
        tmp_path / "a.csv", index=False
    )
    options = "--bag", "tanaka", "--label", "moreau", "--no-images", "--out", tmp_path / "out"
    tfcyto("audit", tmp_path / "a.csv", *options)
    text = text_in(tmp_path / "out")
    assert "16 bags" in text and "can be predicted from the number of images alone" in text
    assert not [word for word in ("Okafor", "Tanaka", "Moreau") if word in text]
    assert "Did you mean 'Tanaka'" in tfcyto("audit", tmp_path / "a.csv", "--bag", "tanka", status=2).stderr


def test_inherited_labels_are_scored_by_their_owner_or_not_at_all(slides):
    copied = slides.assign(label=slides["slide_label"], label_note=FROM_SLIDE)
    assert by_bag(audit_data(copied).findings) == {"slide"}
    assert by_bag(audit_data(slides, label="slide_label").findings) == {"slide"}
    scans = slides.rename(columns={"slide": "series", "slide_label": "label"}).assign(
        position=1, window="lung"
    )
    assert by_bag(audit_data(scans).findings) == {"scan"}
    # Only one patient's cancer cells were really marked, which is too few to cross-validate.
    copied.loc[[2, 3], ["label", "label_note"]] = [["cancer", ""], ["normal", ""]]
    findings = audit_data(copied).findings
    assert by_bag(findings) == {None} and {each.auc for each in findings.shortcuts} == {None}


def test_inherited_labels_that_contradict_each_other_leave_nothing_to_score(slides):
    muddled = slides.assign(slide_label=np.where(np.arange(len(slides)) % 2, "AML", "APL"))
    assert {each.auc for each in audit_data(muddled, label="slide_label").findings.shortcuts} == {None}


def test_each_data_set_is_scored_in_its_own_way(slides):
    cells = slides.drop(columns="slide_label").assign(label=np.arange(len(slides)) % 2)
    table = audit_data([slides, cells]).shortcuts
    assert table.groupby("dataset")["bag"].count().tolist() == [6, 0]


@pytest.mark.parametrize("given", [{"bag": "auto"}, {"label": "slide_label"}])
def test_a_study_is_warned(slides, tmp_path, given):
    slides.to_csv(tmp_path / "a.csv", index=False)
    manifest = load_manifest(DataSettings(path=str(tmp_path / "a.csv"), positive="cancer", **given))
    table = manifest.table.assign(block=manifest.table["group"])
    with ImageCache() as cache:
        facts, pixels = cache.load(manifest.files, [THUMBNAIL])
        warnings = audit_study(tmp_path / "audit", table, facts, pixels[THUMBNAIL], [], {"": manifest})
    assert all(each.startswith("A slide's label") for each in warnings)
    assert "number of images" in warnings[-2] and "mean colour" in warnings[-1]


@pytest.mark.parametrize("images", [True, False])
def test_sizes_alone_are_audited_where_there_are_no_pixels(tmp_path, images):
    folder, number = write_study(tmp_path / "study", {"a": 1}, repeats=1), np.arange(20)
    bags = pd.DataFrame(
        {"label": number % 2, "group": number, "block": number, "images": 9 + number % 2 * number}
    )
    [warning] = audit_bag_sizes(folder.path / "audit", bags.astype(str), "slide")
    section = str(audit_section(folder, images).blocks)
    assert "number of images" in warning and "could not look for copies" in section
    assert "No image is a copy" not in section


def test_the_command_says_that_it_needs_images(tmp_path, tfcyto):
    assert "the audit needs images" in tfcyto("audit", write_feature_slides(tmp_path, 4), status=2).stderr


def test_the_real_shortcuts_are_flagged(shared, monkeypatch):
    assert "bag_colour" in flagged(audit_data(shared / "data/oral-lbc/labels.csv").findings)
    monkeypatch.chdir(shared / "data/cric")
    cells = pd.read_csv("labels.csv").rename(columns={"group": "slide"})
    cells["slide_label"] = cells.groupby("slide")["label"].transform("min")
    size = audit_data(cells, bag="slide").shortcuts.set_index("probe").loc["bag_size"]
    assert size["flagged"] and size["auc"] == pytest.approx(0.73, abs=0.03)
