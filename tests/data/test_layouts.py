"""Data sets as they are published."""

import numpy as np
import pytest
from PIL import Image

from tests.data.test_manifest import touch
from tfcyto.config.schema import DataSettings
from tfcyto.config.study_file import read_study_file
from tfcyto.data.manifest import load_manifest
from tfcyto.data.sources import read_source
from tfcyto.errors import UserError
from tfcyto.study.template import write_study_file


def listed(root, text, name="labels.csv"):
    touch(root, name)
    (root / name).write_text(text)
    return read_source(root / name).rows[["path", "label"]].to_numpy().tolist()


@pytest.mark.parametrize(
    "text",
    [
        "image_id,label\nk.1,x\nK2,y\n",
        "id,label\nk.1,x\nk2,y\n",
        "image_name,label\ntrain/k.1,x\ntrain\\k2,y\n",
        "filename,label\nk.1.png,x\nk2.jpg,y\n",
        "id,Bild,label\n1,train/k.1.png,x\n2,train/k2.JPG,y\n",
        "filename, x, y\nk.1.png, 1, 0\nk2.jpg, 0.0, 1.0\n",
    ],
)
def test_a_tables_images_are_found_nearby(tmp_path, text):
    touch(tmp_path, "train/k.1.png", "train/k2.JPG", "train_masks/k2.png")
    assert listed(tmp_path, text) == [["train/k.1.png", "x"], ["train/k2.JPG", "y"]]


def test_names_that_come_twice_are_settled_by_the_split_or_the_label_or_refused(tmp_path):
    touch(tmp_path, "train/1.png", "test/1.png", "test/2.png", "train/x/3.png", "train/y/3.png")
    text = "id,label\n1,x\n2,x\n3,y\n"
    assert [path for path, _ in listed(tmp_path, text, "train.csv")] == ["train/1.png", "2", "train/y/3.png"]
    with pytest.raises(UserError, match=r"'1' could be test/1\.png, train/1\.png"):
        listed(tmp_path, text)


def test_only_a_neighbour_that_is_named_for_images_is_searched(tmp_path):
    touch(tmp_path, "other_hospital/1.png")
    with pytest.raises(UserError, match="needs a column 'path'"):
        listed(tmp_path, "id,label\n1,x\n", "tables/a.csv")
    touch(tmp_path, "images/1.png")
    assert listed(tmp_path, "id,label\n1,x\n", "tables/a.csv") == [["../images/1.png", "x"]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,x,y\na,1,1\nb,0,1\n", "row 2, not exactly one of x, y"),
        ("path,grade,male,female\na,I,1,0\nb,II,0,1\n", "no column 'label'"),
    ],
)
def test_columns_of_marks_that_may_not_be_the_classes_are_not_taken(tmp_path, text, message):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        read_source(tmp_path / "t.csv").label_column("label")


@pytest.mark.parametrize(
    "label_of",
    [
        {"training_set/a": "a", "training_set/b": "b", "test_set/test_set/a": "a"},
        {"seg_train/a": "a", "seg_train/b": "b", "seg_test/b": "b", "seg_pred": ""},
        {"train/a": "a", "val/b": "b", "test": "", "more/a": ""},
        {"zip/set/a": "a", "zip/set/b/deep": "b", "zip": ""},
        {"zip/train/images/a": "a", "zip/test/images/b": "b"},
        {"north/normal": "normal", "north/ill": "ill", "south/normal": "normal"},
        {"normal/40x": "normal", "normal/100x": "normal", "ill/40x": "ill", "ill/100x": "ill"},
        {"a": "a", "b": "b", "test/a": "a"},
        {"normal": "normal", "abnormal": "abnormal", "test": ""},
        {"control": "control", "test": "test"},
        {"test positive/P1": "test positive", "test negative/P2": "test negative"},
        {"normal/P1": "normal", "normal/P2": "normal"},
        {"train": "", "test": "", "masks": ""},
    ],
)
def test_the_level_that_names_the_classes(tmp_path, label_of):
    touch(tmp_path, *(f"{folder}/1.png" for folder in label_of))
    rows = read_source(tmp_path).rows
    assert dict(zip(rows["path"].str.removesuffix("/1.png"), rows["label"], strict=True)) == label_of


def test_folders_below_a_table_are_not_taken_for_its_classes(tmp_path):
    touch(tmp_path, "data/labels.csv", "data/images/P1/1.png", "data/images/P2/1.png")
    with pytest.raises(UserError, match="only 'images'"):
        write_study_file(tmp_path, tmp_path / "study.yaml")


def write_fields(root, cell_name, cut=True):
    rng = np.random.default_rng(0)
    for label in ("normal", "abnormal"):
        (root / label / "CROPPED").mkdir(parents=True)
        for field in range(4):
            pixels = rng.integers(0, 255, (64, 64, 3), np.uint8)
            Image.fromarray(pixels).save(root / label / f"{field}.bmp")
            for cell in range(2 * (field > 0)):
                part = (pixels if cut else pixels[::-1])[cell * 20 : cell * 20 + 20, :20]
                Image.fromarray(part).save(root / label / cell_name.format(field, cell))


@pytest.mark.parametrize("cell_name", ["CROPPED/{}_0{}.bmp", "{}-cell{}.png"])
@pytest.mark.parametrize("group", [None, "none", "field"])
def test_cells_are_taken_without_their_fields_and_grouped_by_them(tmp_path, cell_name, group):
    write_fields(tmp_path, cell_name)
    manifest = load_manifest(DataSettings(path=str(tmp_path), group=group))
    assert manifest.table["group"].value_counts().tolist() == [2] * 6
    assert len(manifest.excluded) == 8


def test_with_the_users_own_groups_fields_are_kept_with_their_cells(tmp_path):
    write_fields(tmp_path, "CROPPED/{}_0{}.bmp")
    manifest = load_manifest(DataSettings(path=str(tmp_path), group_pattern="(.*)"))
    assert len(manifest.table) == 20 and list(map(len, manifest.together)) == [3] * 6


def test_names_alone_make_no_field(tmp_path):
    write_fields(tmp_path, "{}_{}.png", cut=False)
    assert len(load_manifest(DataSettings(path=str(tmp_path), group="none")).table) == 20


@pytest.mark.parametrize(("colour", "rotate"), [("grey", 10), ("pink", 180)])
def test_init_keeps_scans_upright(tmp_path, colour, rotate):
    for label in ("normal", "abnormal"):
        (tmp_path / "data" / label).mkdir(parents=True)
        Image.new("RGB", (16, 16), colour).save(tmp_path / "data" / label / "1.png")
    file = tmp_path / "study.yaml"
    write_study_file(tmp_path / "data", file)
    assert read_study_file(file).resolve().settings.train.augment.rotate == rotate
