"""What a page's folder holds, and merging the files that pages save."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from PIL import Image, PngImagePlugin
from sklearn.metrics import cohen_kappa_score

from tests.ingest.builders import read_csv
from tfcyto.errors import UserError
from tfcyto.ingest.labelling import hand_out, merge_answers
from tfcyto.ingest.labelling.key import read_key

pytestmark = pytest.mark.filterwarnings("ignore:.*has not answered")
GRADES = ["I", "II", "III", "IV"]


@pytest.fixture
def manifest(tmp_path):
    info = PngImagePlugin.PngInfo()
    info.add_text("Comment", "secret")
    for number in range(24):
        Image.new("RGB", (8, 8), (number,) * 3).save(tmp_path / f"secret_{number:02}.png", pnginfo=info)
    rows = [(f"secret_{n:02}.png", "", f"secret-{n // 3}") for n in range(24)]
    pd.DataFrame(rows, columns=["path", "label", "patient"]).to_csv(tmp_path / "manifest.csv", index=False)
    return tmp_path / "manifest.csv"


def save(manifest, rater, answers, name="answers.json", time=1, folder=None):
    """As the page does. `answers` are those for the first images of the manifest."""
    out = manifest.parent / "labelling"
    ids = sorted(read_key(out).ids[rater].items(), key=lambda pair: pair[1])
    given = {name: {"answer": answer, "time": time} for (name, _), answer in zip(ids, answers, strict=False)}
    file = (folder or out / "raters" / rater) / name
    file.write_text(json.dumps({"format": "tfcyto answers 1", "rater": rater, "answers": given}))
    return file


def test_a_page_is_blinded_shuffled_and_refers_to_nothing_outside(tfcyto, manifest):
    read_csv(manifest).assign(label="secret").to_csv(manifest, index=False)
    assert "label.html" in tfcyto("label", manifest, "--rater", "A", "--classes", "a,b", "--all").output
    folder = manifest.parent / "labelling/raters/A"
    for file in folder.rglob("*.*"):
        assert not re.search(rb"secret|https?:", bytes(file.relative_to(folder)) + file.read_bytes())
    assert "default-src 'none'" in (folder / "label.html").read_text("utf-8")
    pictures = sorted(folder.glob("images/*"))
    numbers = [Image.open(file).getpixel((0, 0))[0] for file in pictures]
    assert numbers != sorted(numbers) == list(range(24))


def test_of_several_copies_the_latest_answer_counts(tfcyto, manifest):
    hand_out(manifest, "A", GRADES)
    save(manifest, "A", ["II", ""], "answers (1).json", time=9)
    save(manifest, "A", ["I", "I", "III"], "renamed.txt", time=5)
    output = tfcyto("label", manifest, "--merge").output
    assert "differ for 2 images" in output and "A has not answered 22 of 24" in output
    assert read_csv(manifest.with_name("labelled.csv")).label[:4].tolist() == ["II", "", "III", ""]


def test_answers_from_elsewhere_are_remembered_and_can_be_corrected(manifest):
    hand_out(manifest, "A", GRADES)
    returned = save(manifest, "A", ["I"], folder=manifest.parent)
    second = {path: name for name, path in read_key(manifest.parent / "labelling").ids["A"].items()}[
        "secret_01.png"
    ]
    merge_answers(manifest, answers=[returned, pd.DataFrame({"id": [second], "label": "II"})])
    returned.unlink()
    assert merge_answers(manifest).rated.label[:2].tolist() == ["I", "II"]
    merge_answers(manifest, answers=pd.DataFrame({"id": [second], "label": "IV"}))
    assert merge_answers(manifest).rated.label[:2].tolist() == ["I", "IV"]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: text[:-5], "is damaged"),
        (lambda text: "", "is damaged"),
        (lambda text: "[" * 100_000, "is damaged"),
        (lambda text: text.replace('"I"', '"V"'), "'V' is not a class"),
        (lambda text: text.replace("answers 1", "answers 2"), "has the format"),
        (lambda text: text.replace('"answers": {"', '"answers": {"a'), "is not an id"),
    ],
)
def test_a_bad_file_is_named_and_nothing_is_written(manifest, spoil, message):
    hand_out(manifest, "A", GRADES)
    file = save(manifest, "A", ["I"])
    file.write_text(spoil(file.read_text()))
    with pytest.raises(UserError, match=rf"answers\.json.*{message}"):
        merge_answers(manifest)
    assert not manifest.with_name("labelled.csv").exists()


def test_a_deciders_page_gains_later_disputes_and_keeps_its_first_images(manifest):
    hand_out(manifest, ["A", "B"], GRADES)
    save(manifest, "A", ["I"] * 3)
    listed = []
    for answered in (1, 3):
        save(manifest, "B", ["II"] * answered)
        script = merge_answers(manifest, decider="C").for_decider / "page/packet.js"
        listed.append(json.loads(script.read_text().partition("=")[2])["ids"])
    assert len(listed[1]) == 3 and listed[1][:1] == listed[0]


def test_the_tables_of_agreement(tfcyto, manifest):
    hand_out(manifest, ["A", "B"], GRADES)
    first = GRADES * 6
    second = ["II", "III", "I", "unclassifiable", *first[4:]]
    save(manifest, "A", first)
    save(manifest, "B", second)
    output = tfcyto("label", manifest, "--merge", "--class", "low=I,II").output
    assert "A in the rows, B in the columns" in output and "same 'patient'" in output
    rated, merged = pd.read_csv(manifest.parent / "labelling/agreement.csv").to_dict("records")
    graded = np.delete([first, second], 3, axis=1)
    weighted = cohen_kappa_score(*graded, labels=GRADES, weights="quadratic")
    assert (rated["kappa"], rated["weighted_kappa"]) == pytest.approx(
        (cohen_kappa_score(first, second), weighted)
    )
    assert (rated["units"], rated["graded_images"], merged["grades"]) == (8, 23, "low, III, IV")
    assert rated["kappa_low"] < rated["kappa"] < rated["kappa_high"] <= 1
    said = pd.read_csv(manifest.parent / "labelling/who-said-what.csv", index_col="rater_a said")
    assert said.loc["III", "rater_b said I"] == 1 and said.loc["I", "rater_b said III"] == 0
    assert merge_answers(manifest, grades=["iv", "I", "II"]).agreement.grades[0] == "IV, I, II"


def test_agreement_near_chance_stops_the_merge_until_it_is_accepted(tfcyto, manifest):
    hand_out(manifest, ["A", "B"], ["x", "y"])
    save(manifest, "A", "xxyy" * 6)
    returned = save(manifest, "B", "xyxy" * 5, folder=manifest.parent)
    command, out = ("label", manifest, "--merge", "--decider", "C"), manifest.parent / "labelling"
    assert "kappa is 0.000" in tfcyto(*command, "--answers", returned, status=2).output
    assert not manifest.with_name("labelled.csv").exists() and not (out / "raters/C").exists()
    assert (out / "who-said-what.csv").exists()
    tfcyto(*command, "--accept-low-agreement")
    assert "You have accepted this" in tfcyto(*command).output
    assert (read_csv(manifest.with_name("labelled.csv")).label != "").sum() == 10
    save(manifest, "B", "xyxy" * 6)
    tfcyto(*command, status=2)


def test_a_key_from_before_the_page_still_merges(manifest):
    folder = hand_out(manifest, "A", GRADES, form="csv")["A"]
    key = manifest.parent / "labelling/key.json"
    stored = json.loads(key.read_text())
    key.write_text(json.dumps({name: stored[name] for name in ("classes", "panel", "form", "seed", "ids")}))
    sheet = next(folder.glob("*.csv"))
    read_csv(sheet).assign(label="II").to_csv(sheet, index=False)
    assert merge_answers(manifest).rated.label.tolist() == ["II"] * 24
