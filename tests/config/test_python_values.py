from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tfcyto.config.study_file import read_study_file
from tfcyto.errors import UserError

YAML = """
data: {path: a/b.csv, classes: {0: [010, 1], true: 2}, group: null, exclude: [x, y]}
model: {gabor: true}
train: {learning_rate: 0.01, epochs: 3, patience: null, augment: false, schedule: {steps: [0.5, 0.75]}}
arms: {a: null, b: {train.batch_size: 4}}
grid: {train.sam_rho: [0, 0.05], model.dropout: [0.1, 0.2]}
"""
DICT = {
    "data": {
        "path": Path("a/b.csv"),
        "classes": {0: ["010", 1], True: 2},
        "group": None,
        "exclude": ("x", "y"),
    },
    "model": {"gabor": np.True_},
    "train": {"learning_rate": np.float32(0.01), "epochs": np.int64(3), "patience": None, "augment": False},
    "train.schedule.steps": np.array([0.5, 0.75]),
    "arms": {"a": None, "b": {"train.batch_size": 4}},
    "grid": {"train.sam_rho": (0, 0.05), "model.dropout": pd.Series([0.1, 0.2])},
}


def test_a_dict_means_what_the_same_file_means(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("s.yaml").write_text(YAML)
    study = read_study_file("s.yaml").resolve()
    assert len(study.arms) == 8
    assert read_study_file(DICT).resolve() == study == read_study_file(None, DICT).resolve()
    assert "grid" in DICT


@pytest.mark.parametrize("overrides", [{"train.epochs": 7}, {"train": {"epochs": 7}}, "train.epochs=7"])
def test_overrides_change_only_what_they_name(overrides):
    train = read_study_file({"train": {"epochs": 3, "batch_size": 4}}, overrides).resolve().settings.train
    assert (train.epochs, train.batch_size) == (7, 4)


def test_a_dataframe_goes_wherever_a_data_path_goes():
    one, other = pd.DataFrame({"path": ["a.png"]}), pd.DataFrame({"path": ["b.png"]})
    study = {"data": {"path": one}, "datasets": {"a": {"path": one}}}
    settings = read_study_file(study, {"datasets.b.path": other}, data=other).resolve().settings
    listed = [pd.read_csv(each.path)["path"][0] for each in (settings.data, *settings.datasets.values())]
    assert listed == ["b.png", "a.png", "b.png"]


LOOP = {}
LOOP["train"] = LOOP


@pytest.mark.parametrize(
    ("study", "overrides", "message"),
    [
        ({"train": {"epoch": 3}}, {}, "dict.*'train.epoch'. Did you mean 'epochs'"),
        ({}, {"train.epochs": 0}, "overrides: train.epochs is '0'"),
        ({}, {"train.epochs": True}, "train.epochs is 'true'"),
        ({}, {"train.learning_rate": np.nan}, "finite"),
        ({}, {"model.weights": None}, "'pretrained', 'none'"),
        ({}, {"model.name": object()}, "model.name cannot have the type object"),
        ({}, {"data.grades": {"a", "b"}}, "data.grades cannot have the type set"),
        ({}, {"data.label": pd.DataFrame({"a": [1]})}, "data.label cannot have the type DataFrame"),
        ({"data": {"classes": {1: "a", "1": "b"}}}, {}, "'1' is given twice"),
        ({"train": {"epochs": 1}, "train.epochs": 2}, {}, "given twice"),
        ({"arms": {"a": {"train.epochs": 1}}}, {"train.epochs": 2}, "the key 'arms.a.train.epochs'"),
        ({}, [("train.epochs", 2)], "overrides is a dict"),
        (pd.DataFrame({"a": [1]}), {}, "as `data`"),
        (LOOP, {}, "nests deeper"),
        ({"grid": {"train.epochs": range(10**12)}}, {}, "more than 100,000 values"),
        ({"data": {"label": "x" * 1_000_001}}, {}, "1,000,000 characters"),
    ],
)
def test_mistakes_are_named(study, overrides, message):
    with pytest.raises(UserError, match=message):
        read_study_file(study, overrides).resolve()
