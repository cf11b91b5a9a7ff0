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
    assert dict(manifest.excluded.to_numpy()) == {
        "c/5.png": "no label",
        "c/6.png": "no patient",
        "c/7.png": "label 'odd' is not in data.classes",
        "c/8 [x].png": "matches data.exclude",
        "row 10": "no path",
        "a/1.png": "listed twice",
    }
    assert any("'zzz*' matches no image" in note for note in manifest.notes)


def test_classes_merge_and_keep_their_order(load):
    text = "path,label,patient\n1.png,I,a\n2.png,II,b\n3.png,iii,b\n4.png,V,c\n5.png,V,d\n"
    manifest = load(text, classes={"well": ["I", "II"], "abnormal": ["III", "IV", "V"]})
    assert (manifest.classes, manifest.positive) == (["well", "abnormal"], "abnormal")
    assert list(manifest.table["label"]) == ["well", "well", "abnormal", "abnormal", "abnormal"]


def test_groups_from_a_pattern_or_none(load):
    assert list(load(group_pattern=r"^(\w)/").table["group"]) == ["a", "a", "b", "b"]
    assert load(group="none").grouped_by is None


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        (CLEAN.replace("patient", "slide"), {}, r"(?s)data\.group=slide.*group_pattern.*data\.group=none"),
        (CLEAN + "c.png,negative.,P4\n", {}, "only by a full stop"),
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


def test_ids_that_differ_in_zeros_stay_apart_and_are_pointed_out(load):
    manifest = load(CLEAN.replace("P2", "007").replace("P3", "7"))
    assert set(manifest.table["group"]) == {"P1", "007", "7"}
    assert any("differ only in zeros" in note for note in manifest.notes)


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
