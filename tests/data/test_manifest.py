import pytest

from tfcyto.config.schema import DataSettings
from tfcyto.data.manifest import load_manifest
from tfcyto.errors import UserError

CLEAN = (
    "path,label,patient\na/1.png,positive,P1\na/2.png,negative,P1\nb/3.png,positive,P2\nb/4.png,negative,P3\n"
)


@pytest.fixture
def load(tmp_path):
    def loaded(text=CLEAN, **settings):
        (tmp_path / "m.csv").write_text(text)
        return load_manifest(DataSettings(path=str(tmp_path / "m.csv"), **settings))

    return loaded


def touch(root, *paths):
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).touch()


def test_a_messy_table_is_the_clean_one(load):
    messy = "File Name;LABEL;Patient ID\nb\\4.png;negative;P3\n"
    messy += "./a/1.png;positive ;P1\na\\2.png;Negative;p1\nb/3.png;positive;P2"
    one, other = (load(text).table[["path", "label", "group"]].map(str.lower) for text in (CLEAN, messy))
    assert one.equals(other)
    assert load(messy).table["group"].nunique() == 3


def test_every_row_is_used_or_reported(load):
    extra = "c/5.png,,P4\nc/6.png,positive,\nc/7.png,odd,P5\nc/8 [x].png,positive,P6\n"
    extra += ",positive,P7\na/1.png,positive,P1\n"
    manifest = load(CLEAN + extra, classes=["negative", "positive"], exclude=["c/8 [x].png", "zzz*"])
    assert len(manifest.table) == 4
    assert dict(manifest.excluded[["path", "reason"]].to_numpy()) == {
        "c/5.png": "no label",
        "c/6.png": "no patient",
        "c/7.png": "label is not in data.classes",
        "c/8 [x].png": "matches data.exclude",
        "row 10": "no path",
        "a/1.png": "listed twice",
    }
    assert set(manifest.excluded["value"]) == {"", "odd"} and "odd" not in " ".join(manifest.notes)
    assert any("'zzz*' matches no image" in note for note in manifest.notes)


def test_classes_merge_and_keep_their_order(load):
    text = "path,label,patient\n1.png,I,a\n2.png,II,b\n3.png,iii,b\n4.png,V,c\n5.png,V,d\n"
    manifest = load(text, classes={"well": ["I", "II"], "abnormal": ["III", "IV", "V"]})
    assert (manifest.classes, manifest.positive) == (["well", "abnormal"], "abnormal")
    assert list(manifest.table["label"]) == ["well", "well", "abnormal", "abnormal", "abnormal"]


def test_groups_from_a_pattern_or_none(load):
    text = CLEAN.replace("patient", "note")
    assert list(load(text, group_pattern=r"^(\w)/").table["group"]) == ["a", "a", "b", "b"]
    assert load(text, group="none").grouped_by is load(CLEAN, group="none").grouped_by is None


@pytest.mark.parametrize(
    ("settings", "together"),
    [({"group": "path"}, []), ({"group_pattern": "^(.)/"}, [[0, 1], [2, 3]])],
)
def test_a_patient_column_rules_and_what_the_settings_name_stays_together_too(load, settings, together):
    manifest = load(CLEAN.replace("patient", "Patient Code"), **settings)
    assert (list(manifest.table["group"]), manifest.grouped_by) == (["P1", "P1", "P2", "P3"], "Patient Code")
    assert [list(rows) for rows in manifest.together] == together


def test_a_row_with_no_patient_takes_its_slides(load):
    text = "path,label,patient,slide\n1,0,A,s1\n2,1,,s1\n3,1,B,s2\n4,0,,s3\n5,0,B,s4\n"
    assert list(load(text, group="slide").table["group"]) == ["A", "A", "B", "(no id) s3", "B"]


def test_a_patient_column_that_only_says_who_is_ill_is_passed_over(load):
    text = "path,label,patient,slide\n1,0,no,a\n2,1,yes,b\n3,1,yes,c\n"
    assert load(text, group="slide").grouped_by == "slide"


def test_na_is_a_label_among_words_and_none_among_numbers(load):
    text = CLEAN + "c.png,NA,P4\n"
    assert load(text).classes == ["NA", "negative", "positive"]
    assert load(text.replace("positive", "1").replace("negative", "0")).classes == ["0", "1"]


def test_whole_numbers_match_the_settings_however_they_are_written(load):
    text = "path,label,patient\n1,0.0,a\n2,1.0,b\n3,2,c\n4,2.0,d\n5,#N/A,e\n"
    manifest = load(text, classes={"0": [], "ill": ["1", "2.0"]}, positive="0.0")
    assert (list(manifest.table["label"]), manifest.positive) == (["0", "ill", "ill", "ill"], "0")
    assert list(manifest.excluded["reason"]) == ["no label"]


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        (CLEAN.replace("patient", "slide"), {}, r"(?s)data\.group=slide.*group_pattern.*data\.group=none"),
        (CLEAN + "c.png,negative.,P4\n", {}, "only by a full stop"),
        (CLEAN + "Total,4,\n", {}, "row 6: this is a total"),
        (CLEAN, {"group": "label"}, "only repeats the label"),
        (CLEAN, {"group": "patiant"}, "Did you mean 'patient'"),
        (CLEAN, {"group_pattern": "zzz"}, "matches no path"),
        (CLEAN.replace("positive", "covid"), {}, r"data\.positive"),
        (CLEAN.replace("positive", "1").replace("negative", "2"), {}, r"data\.positive"),
        (CLEAN.replace("positive", "negative"), {}, "two or more classes"),
        (CLEAN + "a/1.png,negative,P1\n", {}, r"more than one label.*rows 2, 6"),
        (CLEAN, {"classes": {"a": ["positive"], "b": ["positive", "negative"]}}, "in both"),
        (CLEAN, {"classes": {"a": ["positive"], "b": ["negativ"]}}, "Its labels are: negative, positive"),
    ],
)
def test_what_cannot_be_guessed_is_asked(load, text, settings, message):
    with pytest.raises(UserError, match=message):
        load(text, **settings)


@pytest.mark.parametrize("other", ["007", "7.0", "-7"])
def test_ids_that_differ_in_zeros_are_two_patients_only_if_the_user_says_so(load, other):
    text = CLEAN.replace("P2", other).replace("P3", "7")
    with pytest.raises(UserError, match=r"data\.exact_ids"):
        load(text)
    assert set(load(text, exact_ids=True).table["group"]) == {"P1", other, "7"}


def test_class_folders_less_their_clutter(tmp_path):
    touch(tmp_path, "normal/a.PNG", "normal/._a.png", "normal/Thumbs.db", "normal/b.gif", "stray.png")
    touch(tmp_path, "abnormal/deep/c.jpg", ".ipynb_checkpoints/d.png")
    (tmp_path / "normal/loop").symlink_to(tmp_path)
    manifest = load_manifest(DataSettings(path=str(tmp_path), group="none"))
    assert dict(manifest.table[["path", "label"]].to_numpy()) == {
        "abnormal/deep/c.jpg": "abnormal",
        "normal/a.PNG": "normal",
    }
    assert list(manifest.excluded["path"]) == ["normal/b.gif", "stray.png"]


def test_train_and_test_folders_are_a_split_and_not_classes(tmp_path):
    touch(tmp_path, "Train/normal/a.png", "Train/abnormal/b.png", "test/normal/c.png")
    table = load_manifest(DataSettings(path=str(tmp_path), group="none")).table
    assert table[["label", "split"]].to_numpy().tolist() == [
        ["abnormal", "Train"],
        ["normal", "Train"],
        ["normal", "test"],
    ]


def test_paths_typed_in_another_case_find_their_files(load, tmp_path):
    touch(tmp_path, "A/1.PNG")
    assert load().files[0].samefile(tmp_path / "A/1.PNG")
