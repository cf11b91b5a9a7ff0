"""Studies that learnt from a diagnosis alone: of bags, and of images that inherited their labels."""

import re

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from tests.studies import cohort, write_images, write_study
from tfcyto.analysis.compare import compare
from tfcyto.analysis.evidence import held_out_evidence
from tfcyto.analysis.study_tables import metrics_table
from tfcyto.data.bags import FROM_SLIDE
from tfcyto.errors import UserError
from tfcyto.report.gallery import choose_examples
from tfcyto.report.methods import methods_paragraph
from tfcyto.report.own_labels import own_label_blocks
from tfcyto.report.study import write_report

DIAGNOSES = ("healthy", "cancer")


def slides(patients=24, classes=DIAGNOSES):
    """Two slides of 15 cells for each patient. On a slide with a finding, three cells are abnormal."""
    images = cohort(patients, 30, classes)
    is_abnormal = (images["label"] != classes[0]) & (images.index % 15 < 3)
    own = np.where(is_abnormal, "abnormal", "normal")
    return images.assign(slide="slide" + (images.index // 15).astype(str), image_label=own)


def bag_study(path, images=None, skills=None, bag="slide", classes=DIAGNOSES, repeats=2):
    images = slides(classes=classes) if images is None else images
    return write_study(path, skills or {"a": 1.5}, images, classes, repeats, data={"bag": bag})


def words(page):
    return re.sub(r"base64,[^\"]+", "", page.read_text("utf-8"))


def own_labels(study, images=True):
    return list(own_label_blocks(study, compare(study), images))


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = bag_study(tmp_path_factory.mktemp("bags"))
    write_images(folder)
    write_report(folder)
    return folder


def test_a_bag_study_speaks_of_patients_and_slides(study, tfcyto):
    page, printed = words(study.path / "report.html"), tfcyto("compare", study.path, "--by", "site").stdout
    for text in (page, printed):
        assert "AUC by patient" in text and "Results by slide" in text
        assert not re.search(r"by.image|An image was|exploratory|\bnan\b", text)
    assert (
        "48 slides (24 healthy, 24 cancer) from 24 patients (12 healthy, 12 cancer), with 720 images" in page
    )
    assert not list((study.path / "report").glob("*by_image*"))
    assert set(metrics_table(compare(study).results)["level"]) == {"group", "bag"}


def test_each_level_of_a_bag_study_is_scored_on_its_own_cases(study):
    by_fold = study.predictions().groupby(["repeat", "fold"])
    expected = by_fold.apply(lambda rows: roc_auc_score(rows["label"] == "cancer", rows["p_cancer"])).mean()
    by_slide = compare(study, level="slide")
    assert by_slide.scores["mean"][0] == pytest.approx(expected)
    assert (by_slide.to_dict()["level"], compare(study).to_dict()["level"]) == ("bag", "group")
    with pytest.raises(UserError, match=r"labels belong to slides.*--level slide"):
        compare(study, level="image")


def test_a_patient_with_one_bag_is_reported_once_and_as_a_patient(tmp_path):
    study = bag_study(tmp_path, slides().assign(patient=lambda rows: rows["group"]), bag="patient")
    comparison = compare(study)
    assert [name for name in comparison.tables if name.startswith("clinical")] == ["clinical_by_group"]
    assert comparison.to_dict()["rule"][0].startswith("A patient was given")
    study.predictions().to_csv(tmp_path / "predictions.csv", index=False)
    metrics_table(comparison.results).to_csv(tmp_path / "metrics.csv", index=False)
    from_table = compare(tmp_path / "predictions.csv", positive="cancer")
    assert "AUC by patient" in from_table.verdict()[0] and not from_table.notes()
    assert compare(tmp_path / "metrics.csv").scores["mean"][0] == pytest.approx(comparison.scores["mean"][0])


def test_the_methods_say_what_was_labelled_and_how_bags_were_pooled(study):
    text = (study.path / "report/methods.txt").read_text("utf-8")
    for said in (
        "48 slides (24 healthy and 24 cancer) from 24 patients",
        "Each slide had one label, its diagnosis, and no label of a single cell",
        "MobileNetV3-Large as the encoder",
        "the mean of the logits of three poolings that were trained side by side",
        "(Ilse et al., 2018)",
        "up to 4 images drawn at random",
        "The main measure was AUC by patient",
    ):
        assert said in text


def test_evidence_is_averaged_over_the_repeats(study):
    each = [held_out_evidence(study, "a", repeat=repeat)["evidence_cancer"] for repeat in (1, 2)]
    both = held_out_evidence(study, "a")
    assert len(both) == 720 and set(both["fits"]) == {2}
    assert both["evidence_cancer"].to_numpy() == pytest.approx((each[0] + each[1]) / 2, abs=1e-6)


def test_the_gallery_has_each_patients_highest_and_lowest_evidence(study):
    shown = pd.read_csv(study.path / "report/examples.csv")
    evidence = held_out_evidence(study, "a", repeat=1)["evidence_cancer"].groupby(study.images["group"])
    for (patient, side), rows in shown.groupby(["group", "side"]):
        ranked = evidence.get_group(patient).sort_values(ascending=side == "against")
        assert list(rows["evidence"]) == pytest.approx(list(ranked[:4]))
    assert shown["group"].nunique() >= 4 and (study.path / "report/gallery.png").is_file()
    assert choose_examples(study).empty


def test_the_evidence_is_scored_against_the_images_own_labels(study):
    images, areas = study.images, []
    for result in study.results():
        rows, evidence = study.fit_evidence(result)
        areas.append(roc_auc_score(images["image_label"][rows] == "abnormal", evidence[:, 1]))
    ranked = images.join(held_out_evidence(study, "a")).sort_values("evidence_cancer")
    top = ranked[ranked["label"] == "cancer"].groupby("bag").tail(10)
    (found,) = pd.read_csv(study.path / "report/own_labels.csv").to_dict("records")
    assert found["low"] < found["mean"] == pytest.approx(np.mean(areas))
    assert (found["groups"], found["bags"], found["by_chance"]) == (24, 24, 2)
    assert found["positive_in_top"] == pytest.approx((top["image_label"] == "abnormal").sum() / 24)


def test_labels_that_match_no_diagnosis_are_named_and_not_scored(tmp_path):
    study = bag_study(tmp_path, slides().replace({"image_label": {"abnormal": "see Smith"}}), repeats=1)
    unmatched, unscored = own_labels(study)
    assert "('see Smith') were not scored" in unmatched and "could not be scored" in unscored
    assert "Smith" not in "".join(own_labels(study, images=False))


def test_abnormal_does_not_choose_between_two_diseases(tmp_path):
    study = bag_study(tmp_path, classes=("AML", "APL"), repeats=1)
    assert "('abnormal') were not scored" in own_labels(study)[0]


def test_with_grades_abnormal_is_anything_but_the_healthy_class(tmp_path):
    table = own_labels(bag_study(tmp_path, classes=("NILM", "LSIL", "HSIL"), repeats=1))[0].numbers
    assert table["finding"][0] == "not NILM" and table["mean"][0] > 0.8


def test_a_shared_report_of_bags_names_no_patient_slide_or_image(study, tmp_path):
    page = write_report(study, images=False, out=tmp_path / "shared.html")
    files = [page, *(file for file in (tmp_path / "shared").iterdir() if file.suffix not in (".png", ".pdf"))]
    assert not [file for file in files if re.search(r"(patient|slide|image)\d", words(file))]
    assert not list(tmp_path.glob("shared/gallery*")) and (tmp_path / "shared/own_labels.csv").is_file()


def test_bags_and_images_of_the_same_patients_are_compared_by_patient(study, tmp_path):
    images = write_study(tmp_path / "images", {"b": 0.1}, slides(), DIAGNOSES, repeats=2)
    comparison = compare([images, study])
    alone = [compare(each, level="patient").scores["mean"][0] for each in (images, study)]
    assert list(comparison.scores["mean"]) == pytest.approx(alone)
    assert comparison.pairs[0].better == "a" and "AUC by patient" in comparison.verdict()[0]
    assert not [name for name in comparison.tables if re.search("image|bag", name)]
    with pytest.raises(UserError, match="--level patient"):
        compare([images, study], level="slide")


@pytest.mark.parametrize("message", ["same patients.*patient23", "same diagnoses.*patient0"])
def test_bags_and_images_of_other_patients_are_refused(message, study, tmp_path):
    other = slides(23) if "patients" in message else slides()
    other.loc[other["group"] == "patient0", "label"] = "cancer"
    with pytest.raises(UserError, match=message):
        compare([study, write_study(tmp_path, {"b": 1}, other, DIAGNOSES, repeats=1)])


INHERITING = {
    "slide": ({"label_note": FROM_SLIDE}, {}),
    "patient": ({}, {"label": "patient_label"}),
    "scan": ({"series": lambda rows: rows["group"], "position": 1, "window": "lung"}, {}),
}


@pytest.mark.parametrize("owner", INHERITING)
def test_no_image_is_scored_against_an_inherited_label(owner, tmp_path, tfcyto):
    columns, data = INHERITING[owner]
    study = write_study(tmp_path, {"a": 1, "b": 2}, cohort().assign(**columns), repeats=1, data=data)
    printed = tfcyto("compare", tmp_path).stdout
    assert "AUC by patient" in printed and "slide_labels.yaml" in printed
    assert not re.search("by image|An image was|Validation accuracy|exploratory", printed)
    comparison = compare(study)
    assert set(metrics_table(comparison.results)["level"]) == {"group"}
    assert f"Labels were given to whole {owner}s" in methods_paragraph(study, comparison)
    with pytest.raises(UserError, match=f"labels belong to {owner}s"):
        compare(study, level="image")


def test_a_report_on_inherited_labels_scores_only_the_images_that_have_their_own(tmp_path):
    images = cohort().assign(label_note=lambda rows: np.where(rows.index % 5, FROM_SLIDE, ""))
    study = write_study(tmp_path, {"a": 0.5}, images, repeats=1)
    write_images(study)
    assert not re.search("by.image|validation accuracy", words(write_report(study)))
    own = study.predictions().merge(images).query("label == 'normal' or label_note == ''")
    expected = own.groupby("fold").apply(
        lambda rows: roc_auc_score(rows["label"] != "normal", rows["p_abnormal"])
    )
    assert pd.read_csv(tmp_path / "report/own_labels.csv")["mean"][0] == pytest.approx(expected.mean())
    assert pd.read_csv(tmp_path / "report/examples.csv")["group"].is_unique


def test_a_healthy_slides_label_stays_scored_by_image(tmp_path):
    images = cohort().assign(label_note=lambda rows: np.where(rows["label"] == "normal", FROM_SLIDE, ""))
    comparison = compare(write_study(tmp_path, {"a": 1}, images, repeats=1))
    assert comparison.level == "image" and not comparison.notes()


def test_inherited_labels_with_no_patients_give_no_score(tmp_path):
    images = cohort().assign(group=lambda rows: rows["path"], label_note=FROM_SLIDE)
    study = write_study(tmp_path, {"a": 1, "b": 1}, images, repeats=1, data={"group": "none"})
    assert "names no patients" in words(write_report(study))
    assert compare(study).scores["mean"].isna().all()
