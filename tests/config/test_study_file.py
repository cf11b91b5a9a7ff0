import subprocess
import sys
from pathlib import Path

import pytest

from tfcyto.config.schema import Augment, Settings
from tfcyto.config.study_file import read_study_file, ready_studies
from tfcyto.errors import UserError
from tfcyto.models.registry import check_model


@pytest.fixture
def resolve(tmp_path):
    def resolved(text, *overrides, defaults=None):
        (tmp_path / "s.yaml").write_text(text)
        return read_study_file(tmp_path / "s.yaml", overrides).resolve(defaults)

    return resolved


def test_scalars_mean_what_was_typed(resolve):
    settings = resolve(
        "data: {classes: {no: [010, NA], yes: 1.50}, positive: yes, group: none}\n"
        "train: {learning_rate: 1e-5, epochs: 010, optimizer: AdamW, patience: null}\nmodel: {gabor: yes}"
    ).settings
    assert settings.data.classes == {"no": ["010", "NA"], "yes": ["1.50"]}
    assert (settings.data.positive, settings.data.group, settings.model.gabor) == ("yes", "none", True)
    train = settings.train
    assert (train.learning_rate, train.epochs, train.optimizer, train.patience) == (1e-5, 10, "adamw", None)


def test_paths_are_from_the_file_but_typed_ones_from_the_current_folder(resolve, tmp_path):
    assert Path(resolve(r"data: {path: a\b.csv}").settings.data.path) == tmp_path / "a/b.csv"
    assert Path(resolve("data: {path: a}", "data.path=b").settings.data.path) == Path.cwd() / "b"
    assert Path(read_study_file("quick").resolve().settings.data.path) == Path.cwd() / "tiles/manifest.csv"


def test_arms_cross_with_the_grid(resolve):
    text = "train: {epochs: 3}\narms: {a: , b: {train.epochs: 4}}\ngrid: {train: {sam_rho: [0, 0.1]}}"
    arms = resolve(text).arms
    assert {name: (arm.train.epochs, arm.train.sam_rho) for name, arm in arms.items()} == {
        "a, sam_rho=0": (3, 0),
        "a, sam_rho=0.1": (3, 0.1),
        "b, sam_rho=0": (4, 0),
        "b, sam_rho=0.1": (4, 0.1),
    }
    assert list(resolve(text, "train.sam_rho=0.2", "arms.c.data.equalize=clahe").arms) == ["a", "b", "c"]


def test_an_augment_mapping_is_whole_and_a_dotted_key_changes_one_part(resolve):
    assert resolve("train: {augment: {flip: horizontal}}").settings.train.augment == Augment(
        flip="horizontal"
    )
    assert resolve("train:", "train.augment.rotate=0").settings.train.augment == Augment(
        flip="both", shift=0.1
    )
    assert not resolve("train:", "train.augment=none").settings.train.augment.active


def test_stored_defaults_rule_over_this_release(resolve):
    defaults = Settings().model_dump()
    defaults["train"]["epochs"], defaults["train"]["schedule"]["warmup"] = 77, 0.3
    train = resolve("train: {schedule: warmup_step}", defaults=defaults).settings.train
    assert (train.epochs, train.schedule.warmup) == (77, 0.3)


def test_data_sets_share_the_data_block(resolve):
    sets = resolve(
        "data: {group: g}\ndatasets: {a: {path: x}, b: {path: y, group_pattern: p}}"
    ).settings.datasets
    assert [(each.group, each.group_pattern) for each in sets.values()] == [("g", None), (None, "p")]


BOMB = "a: &a [x,x,x,x,x,x,x,x,x]\n" + "".join(
    f"{b}: &{b} [{f'*{a},' * 9}]\n" for a, b in zip("abcdefgh", "bcdefghi", strict=True)
)


@pytest.mark.parametrize(
    ("text", "overrides", "message"),
    [
        ("train: {epoch: 3}", [], "s.yaml.*'train.epoch'. Did you mean 'epochs'"),
        ("epochs: 3", [], "Did you mean 'train.epochs'"),
        ("train: {augment: {rotat: 3}}", [], "Did you mean 'rotate'"),
        ("train:", ["trian.epochs=3"], "--set.*Did you mean 'train'"),
        ("train:", ["train.epochs"], "KEY=VALUE"),
        ("train:\n  epochs: 1\n  epochs: 2", [], "line 3.*duplicate key"),
        ("train:\n  epochs: 1\ntrain.epochs: 2", [], "train.epochs.*twice"),
        ("train:\n  learning_rate: 0,01", [], "'0,01'.*with a point"),
        ("train: {learning_rate: nan}", [], "finite"),
        ("train: {optimizer: rms}", [], "'rms'.*'sgd', 'adam' or 'adamw'"),
        ("grid: {split.seed: [1, 2]}", [], "cannot vary split.seed"),
        ("grid: {train.epochs: [1, 1]}", [], "occurs twice"),
        ("arms: {a: {train.epochs: 1}}", ["train.epochs=2"], "would not change the arm 'a'"),
        ("compare: {baseline: sdg}\narms: {sgd: , sam: }", [], "is not an arm"),
        ("[" * 5000, [], "nests deeper"),
        (BOMB, [], "more than 100,000 values"),
        ("", [], "contains no settings"),
    ],
)
def test_mistakes_are_named(resolve, text, overrides, message):
    with pytest.raises(UserError, match=message):
        resolve(text, *overrides)


def test_a_python_tag_runs_nothing(resolve, tmp_path):
    with pytest.raises(UserError, match=r"data\.label"):
        resolve(f"data:\n  label: !!python/object/apply:os.mkdir [{tmp_path / 'made'}]")
    assert not (tmp_path / "made").exists()


def test_the_ready_studies_have_the_papers_arms():
    studies = {name: read_study_file(name).resolve() for name in ready_studies()}
    assert {name: len(study.arms) for name, study in studies.items()} == {
        "architectures_ct.yaml": 20,
        "cytology_study.yaml": 4,
        "generalization_ct.yaml": 6,
        "quick.yaml": 1,
        "sam_rho_search.yaml": 7,
        "sam_vgg16.yaml": 1,
        "slide_labels.yaml": 1,
    }
    assert studies["cytology_study.yaml"].arms["sam_scheduled"] == studies["sam_vgg16.yaml"].arms["vgg16"]
    for arm in (arm for study in studies.values() for arm in study.arms.values()):
        check_model(arm.model, arm.data.image_size)


@pytest.mark.parametrize(
    ("arguments", "status"),
    [(["--help"], 0), (["kfold", "--set", "train.epoch=3"], 2), (["kfold", "--set", "model.name=vg16"], 2)],
)
def test_help_and_config_errors_import_nothing_slow(arguments, status):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "tfcyto", *arguments], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == status
    assert "click" in imported
    assert not imported & {"tensorflow", "keras", "jax", "pandas", "scipy", "matplotlib"}
