"""One patient is one patient, in each kind of study."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.study.studies import table
from tests.study.test_designs import plan
from tfcyto.data.cache import ImageCache
from tfcyto.errors import UserError
from tfcyto.folder.study_folder import StudyFolder
from tfcyto.report.cohort import leak_cautions
from tfcyto.study.cohort import load_cohort, load_manifests
from tfcyto.study.plan import make_plan
from tfcyto.study.request import StudyRequest, datasets_of
from tfcyto.study.resuming import resume_cohort
from tfcyto.study.store import Store


def edit_manifest(config, **columns):
    manifest = config.parent / "cells/manifest.csv"
    rows = table(manifest).assign(**columns)
    rows.to_csv(manifest, index=False)
    return rows


@pytest.mark.parametrize("group", ["slide", "ward"])
def test_no_patient_is_split_whatever_the_group_is(own_config, group):
    rows = edit_manifest(own_config, slide=lambda rows: rows.index // 4, ward=lambda rows: rows.index // 24)
    planned = plan("kfold", own_config, f"data.group={group}", "split.repeats=3")
    assert list(planned.cohort.images["group"]) == list(rows["patient"])
    for split in (each.split for each in planned.partitions):
        for column in ("patient", group):
            assert not set(rows[column][split.test]) & set(rows[column][[*split.train, *split.validation]])


def test_a_given_split_by_slide_that_splits_a_patient_is_refused(own_config):
    edit_manifest(own_config, slide=lambda rows: rows.index // 4, split=["train"] * 100 + ["test"] * 28)
    with pytest.raises(UserError, match=r"(?s)shares patients.*P013"):
        plan("train", own_config, "data.group=slide")


@pytest.mark.parametrize(
    ("ours", "theirs", "is_refused"),
    [
        ("001 002", "1 2", True),
        ("48213 90417", "90417 55102", True),
        ("P1 P2 P3", "P1 P2", False),
        ("A1 A2", "B1 B2", False),
    ],
)
def test_ids_that_two_data_sets_share(tmp_path, ours, theirs, is_refused):
    for name, ids in (("a", ours), ("b", theirs)):
        lines = [f"{each}-{label}.png,{label},{each}" for each in ids.split() for label in (0, 1)]
        (tmp_path / f"{name}.csv").write_text("\n".join(["path,label,patient", *lines]))

    def load(*overrides):
        paths = [f"datasets.{name}.path={tmp_path / name}.csv" for name in "ab"]
        return load_manifests(
            datasets_of(StudyRequest("external", None, overrides=[*paths, *overrides]).file.resolve())
        )

    if is_refused:
        with pytest.raises(UserError, match=r"'a' .* and 'b' .* share .*data\.exact_ids"):
            load()
    assert list(load(f"data.exact_ids={is_refused}")) == ["a", "b"]


@pytest.fixture
def begun(tmp_path):
    """A stored study, as if its groups had been a column of slides."""
    shutil.copytree(Path(__file__).parents[1] / "stored/format1", tmp_path, dirs_exist_ok=True)
    record = tmp_path / "study/study.yaml"
    record.write_text(record.read_text().replace("grouped_by: patient", "grouped_by: slide"))
    return StudyFolder(tmp_path / "study")


def go_on(begun, patients):
    config = begun.path.parent / "s.yaml"
    edit_manifest(
        config, slide=lambda rows: rows["patient"], patient=lambda rows: rows["slide"].replace(patients)
    )
    study = StudyRequest("kfold", config, overrides=["data.group=slide"]).file.resolve()
    with ImageCache() as cache:
        return resume_cohort(begun, load_cohort(load_manifests(datasets_of(study)), cache, []))


def test_a_study_begun_by_slide_goes_on_if_no_patient_was_split(begun):
    one, other = begun.splits().query("role == 'test' and fold == 1")["group"].unique()[:2]
    cohort = go_on(begun, {other: one})
    assert list(cohort.images["group"]) == list(begun.images["group"])
    assert cohort.manifests[""].grouped_by == "slide"
    assert cohort.images["block"][cohort.images["group"].isin([one, other])].nunique() == 1


def test_a_study_begun_by_slide_stops_if_a_patient_was_split(begun):
    one, other = begun.splits().groupby("role")["group"].first()[["test", "train"]]
    with pytest.raises(UserError, match=rf"1 patient \({one}\).*new folder"):
        go_on(begun, {other: one})


def test_a_begun_study_says_so_if_newly_found_copies_cross_its_splits(own_config, tmp_path, monkeypatch):
    request = StudyRequest("kfold", own_config, out=tmp_path / "begun", overrides=["split.repeats=1"])
    with ImageCache() as cache:
        request.out.mkdir()
        split = Store(make_plan(request, cache)).plan.partitions[0].split
        copies = [np.array([split.test[0], split.train[0]])]
        monkeypatch.setattr("tfcyto.study.cohort.find_duplicates", lambda *_: copies)
        again = make_plan(request, cache)
    assert again.cohort.images["block"][copies[0]].nunique() == 1
    assert "a copy in both" in leak_cautions(Store(again).folder)[0]
    assert not any("stays on one side" in note for note in again.record.notes)
