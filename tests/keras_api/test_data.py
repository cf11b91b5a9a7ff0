import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from tfcyto import study
from tfcyto.data.colour import reinhard
from tfcyto.errors import TfcytoWarning, UserError
from tfcyto.keras import dataset, folds


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    """Its rows are not in the order of their paths, and the first patient's image is also the last one's."""
    folder, rng = tmp_path_factory.mktemp("images"), np.random.default_rng(0)
    numbers = rng.permutation(60)
    for number in numbers:
        coarse = np.random.default_rng(number % 59).integers(0, 256, (8, 8, 3), np.uint8)
        Image.fromarray(coarse).resize((32, 32)).save(folder / f"{number}.png")
    table = {
        "path": [f"{number}.png" for number in numbers],
        "label": np.where(numbers // 3 % 2, "normal", "abnormal"),
        "patient": [f"P{number // 3:02}" for number in numbers],
    }
    pd.DataFrame(table).to_csv(folder / "labels.csv", index=False)
    return folder / "labels.csv"


def everything(batches):
    return [np.concatenate(arrays) for arrays in zip(*batches.as_numpy_iterator(), strict=True)]


def test_folds_keep_patients_and_copies_whole_and_are_the_studys(manifest, tmp_path):
    made = folds(manifest, 3, repeats=2, seed=5)
    for fold in made:
        parts = [set(part["group"]) for part in (fold.train, fold.validation, fold.test)]
        assert sum(map(len, parts)) == len(set.union(*parts)) == 20
        assert all(("P00" in part) == ("P19" in part) for part in parts)
    overrides = ["split.folds=3", "split.repeats=2", "split.seed=5", "model.name=tiny"]
    plan = study.dry_run("kfold", data=manifest, out=tmp_path / "study", overrides=overrides).plan
    for fold, partition in zip(made, plan.partitions, strict=True):
        assert list(fold.test["group"]) == list(plan.cohort.examples["group"].iloc[partition.split.test])


def test_each_site_is_held_out_without_the_patients_who_share_an_image_with_it(manifest):
    table = pd.read_csv(manifest).assign(path=lambda rows: [manifest.parent / each for each in rows["path"]])
    made = folds(table.assign(lab=np.where(table["patient"] < "P10", "a", "b")), hold_out="lab")
    assert [fold.site for fold in made] == ["a", "b"]
    for fold in made:
        assert set(fold.test["lab"]) == {fold.site} and len(fold.test) == 30
        learnt = pd.concat([fold.train, fold.validation])
        assert len(learnt) == 27 and not {"P00", "P19"} & set(learnt["group"])


def test_images_come_in_the_tables_order_with_the_positive_class_as_1(manifest):
    batches, table = dataset(str(manifest), 32, batch_size=16), pd.read_csv(manifest)
    images, labels = everything(batches)
    assert len(batches) == 4 and batches.class_names == ["normal", "abnormal"] and images.dtype == np.float32
    assert list(labels) == list(table["label"] == "abnormal")
    np.testing.assert_array_equal(images, [Image.open(manifest.parent / path) for path in table["path"]])


def test_a_part_that_lacks_a_class_keeps_the_numbers(manifest):
    test = folds(manifest)[0].test
    assert set(everything(dataset(test[test["label"] == "abnormal"], 16))[1]) == {1}


def test_joined_parts_keep_the_class_numbers_and_are_shuffled(manifest):
    fold = folds(manifest, positive="normal")[0]
    joined = pd.concat([fold.train, fold.validation])
    batches = dataset(joined, 16)
    assert batches.class_names == dataset(fold.test, 16).class_names == ["abnormal", "normal"]
    assert list(everything(batches)[1]) != list(joined["label"].cat.codes)
    assert "abnormal" in fold._repr_html_() and f"test: {len(fold.test)}" in repr(fold)


def test_folds_of_bags_hold_every_image_of_each_bag(manifest):
    made = folds(manifest, 3, bag="patient")
    assert len(set(pd.concat(fold.test for fold in made)["path"])) == 60
    for fold in made:
        parts = (fold.train, fold.validation, fold.test)
        assert sum(map(len, parts)) == 60 and sum(part["group"].nunique() for part in parts) == 20


def test_a_dataframe_and_class_folders_with_three_classes(manifest, tmp_path, monkeypatch):
    table = pd.read_csv(manifest).assign(label=lambda rows: rows["patient"].str[1:].astype(int) % 3 + 5)
    table = table[table["path"] != "59.png"]
    for row in table.itertuples():
        (tmp_path / str(row.label)).mkdir(exist_ok=True)
        shutil.copy(manifest.parent / row.path, tmp_path / str(row.label))
    monkeypatch.chdir(manifest.parent)
    for data, settings in ((table, {}), (tmp_path, {"group": "none"})):
        batches = dataset(folds(data, 3, **settings)[0].test, 16)
        given = table.set_index("path")["label"][[Path(path).name for path in batches.file_paths]]
        assert batches.class_names == ["5", "6", "7"] and list(everything(batches)[1] + 5) == list(given)
    with pytest.warns(TfcytoWarning, match="^[^/]*DataFrame[^/]*1 row left out"):
        dataset(table.assign(label=table["label"].where(table["path"] != "0.png")), 16)


def test_only_the_training_part_is_shuffled_and_labels_follow_their_images(manifest):
    fold = folds(manifest)[0]
    in_order, batches = everything(dataset(fold.train, 16, shuffle=False)), dataset(fold.train, 16)
    first, second = everything(batches), everything(batches)
    assert not np.array_equal(first[0], second[0])
    pairs = [
        sorted(zip(images.sum(axis=(1, 2, 3)), labels, strict=True)) for images, labels in (in_order, first)
    ]
    assert pairs[0] == pairs[1]
    assert list(everything(dataset(fold.test, 16))[1]) == list(fold.test["label"].cat.codes)


def test_augmentation_is_new_each_epoch_and_seeded(manifest):
    plain = everything(dataset(manifest, 16))[0]
    batches, again = (dataset(manifest, 16, augment={"flip": "horizontal"}) for _ in range(2))
    first, second = everything(batches)[0], everything(batches)[0]
    flipped, kept = ((first == each).all(axis=(1, 2, 3)) for each in (plain[:, :, ::-1], plain))
    assert (flipped ^ kept).all() and 15 < flipped.sum() < 45
    assert not np.array_equal(first, second) and np.array_equal(first, everything(again)[0])


def test_stains_are_normalised_and_augmented(manifest):
    plain = everything(dataset(manifest, 32))[0]
    normalised = everything(dataset(manifest, 32, stain="reinhard"))[0]
    np.testing.assert_array_equal(normalised, [reinhard(image.astype(np.uint8)) for image in plain])
    augmented = everything(dataset(manifest, 32, augment={"stain": 1}))[0]
    assert 0.3 < (augmented != plain).any(axis=(1, 2, 3)).mean() < 0.7
    assert np.corrcoef(augmented.ravel(), plain.ravel())[0, 1] > 0.8


def test_mistakes_are_named_and_no_row_is_dropped_in_silence(manifest):
    table = pd.read_csv(manifest)
    table.drop(columns="patient").to_csv(manifest.with_name("nobody.csv"), index=False)
    with pytest.raises(UserError, match="patient"):
        folds(manifest.with_name("nobody.csv"))
    with pytest.raises(UserError, match="equalize"):
        dataset(manifest, equalise="clahe")
    table.loc[0, "label"] = ""
    table.to_csv(manifest.with_name("gap.csv"), index=False)
    with pytest.warns(TfcytoWarning, match=r"1 row left out \(no label\)"):
        assert len(dataset(manifest.with_name("gap.csv"), 16).file_paths) == 59
