import numpy as np
import pandas as pd
import pytest
from PIL import Image

from tests.rounds.raters import rate, read
from tests.studies import TWO, cohort, write_images, write_study
from tfcyto import TfcytoWarning, UserError, hand_out_review, merge_answers
from tfcyto.config.schema import DataSettings
from tfcyto.data.manifest import load_manifest

WRONG = [f"image{number}.png" for number in (3, 26, 47, 81)]


def study_with_wrong_labels(folder, classes=TWO, column="label", **settings):
    """The models, of two arms and two repeats, know the truth. The table has other labels for WRONG."""
    images = cohort(24, 5, classes)
    skills, data = {"a": 5.0, "b": 4.0}, {"label": column} | settings.pop("data", {})
    study = write_study(folder, skills, images, classes, repeats=2, data=data, **settings)
    truth = images.set_index("path")["label"]
    labels = truth.mask(
        truth.index.isin(WRONG), truth.map(dict(zip(classes, np.roll(classes, 1), strict=True)))
    )
    table = (
        images.drop(columns="label")
        .rename(columns={"group": "patient"})
        .assign(**{column: labels.to_numpy()})
    )
    table.to_csv(folder / "labels.csv", index=False)
    for path in images["path"]:
        Image.new("RGB", (4, 4)).save(folder / path)
    return study.path, truth


@pytest.mark.parametrize(("classes", "column"), [(TWO, "label"), (("I", "II", "III"), "Grade")])
def test_a_review_corrects_the_wrong_labels_in_a_new_table(tfcyto, tmp_path, classes, column):
    study, truth = study_with_wrong_labels(tmp_path, classes, column)
    before = read(study / "labels.csv")
    tfcyto("label", "--review", study, "--rater", "A", "--as", "csv")
    seen = rate(study / "review/raters/A", truth)
    assert "changed 4" in tfcyto("label", "--review", study, "--merge").output

    table = read(study / "reviewed.csv")
    assert read(study / "labels.csv").equals(before)
    assert table[column].equals(truth)
    assert table["earlier_label"][seen].equals(before[column][seen])
    assert set(table.index[table["label_review"] == "changed"]) == set(WRONG)
    assert table["why_reviewed"][seen].value_counts().to_dict() == {
        "contradicted by the model": 10,
        "at random": 2,
    }
    assert set(seen[:4]) != set(WRONG)
    settings = DataSettings(path=str(study / "reviewed.csv"), label=column)
    assert load_manifest(settings).draws.changed == 4
    assert read(merge_answers(study / "reviewed.csv")).equals(table)
    again = hand_out_review(study, "A", out=study / "again", manifest=study / "reviewed.csv", form="csv")
    assert not set(rate(again["A"], truth)) & set(seen)


def test_a_label_changes_only_when_the_raters_settle(tmp_path):
    study, truth = study_with_wrong_labels(tmp_path)
    before = read(study / "labels.csv")["label"]
    packets = hand_out_review(study, ["A", "B"], sample=4, random_share=0, form="csv")
    first = truth.mask(truth.index == WRONG[0], "unclassifiable")
    rate(packets["A"], first)
    rate(packets["B"], first.mask(truth.index == WRONG[1], before).mask(truth.index == WRONG[2], ""))
    with pytest.warns(TfcytoWarning, match="B has not answered"):
        table = read(merge_answers(study / "labels.csv")).loc[WRONG]
    assert list(table["label"]) == ["", before[WRONG[1]], before[WRONG[2]], truth[WRONG[3]]]
    assert list(table["label_review"]) == ["removed", "", "", "changed"]


def test_raters_get_the_tables_own_labels_where_the_study_merged_them(tmp_path):
    merges = {"normal": ["I", "II"], "abnormal": ["III"]}
    study, _ = study_with_wrong_labels(tmp_path, data={"classes": merges})
    table = read(study / "labels.csv")
    grades = table["label"].map({"normal": "I", "abnormal": "III"}).mask(table.index == "image0.png", "II")
    table.assign(label=grades).to_csv(study / "labels.csv")
    with pytest.raises(UserError, match="--classes lacks"):
        hand_out_review(study, "A", TWO)
    packet = hand_out_review(study, "A", sample=4, random_share=0, form="folder")["A"]
    assert {each.name for each in packet.iterdir()} == {"I", "II", "III", "unclassifiable", "to-sort"}


def test_only_held_out_predictions_count(tmp_path):
    missing = [(arm, repeat, fold) for arm in "ab" for repeat in (1, 2) for fold in (1, 2, 3, 4)]
    study, truth = study_with_wrong_labels(tmp_path, missing=missing[1:])
    tested = pd.read_csv(study / "fits/a/repeat1-fold1/predictions.csv")["path"]
    assert sorted(rate(hand_out_review(study, "A", sample=999, form="csv")["A"], truth)) == sorted(tested)
    (study / "fits/a/repeat1-fold1/result.json").unlink()
    with pytest.raises(UserError, match="no held-out predictions"):
        hand_out_review(study, "A", out=tmp_path / "other")


@pytest.mark.parametrize("data", [{"bag": "group"}, {"label": "patient_label"}])
def test_a_diagnosis_cannot_be_reviewed_from_one_image(tmp_path, data):
    study, _ = study_with_wrong_labels(tmp_path, column=data.get("label", "label"), data=data)
    with pytest.raises(UserError, match="cannot check from one image"):
        hand_out_review(study, "A")


def test_class_folders_are_reviewed_outside_themselves(tmp_path):
    images = cohort(8, 2)
    images["path"] = images["label"] + "/" + images["path"]
    study = write_study(tmp_path / "run", {"a": 1.0}, images, repeats=1)
    write_images(study)
    data, out = study.path / "images", tmp_path / "review"
    with pytest.raises(UserError, match="is read as a class"):
        hand_out_review(study.path, "A", manifest=data)
    packets = hand_out_review(study.path, "A", out=out, manifest=data, sample=16, form="csv")
    rate(packets["A"], pd.Series("normal", images["path"]))
    table = read(merge_answers(data, out))
    assert table["label_review"].value_counts().to_dict() == {"changed": 8, "kept": 8}
    assert set(table.index) == {str(data / path) for path in images["path"]}
