"""`split.hold_out`, on feature files because they train in a moment. The site `west` has only normal slides."""

import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import tfcyto
from tests.features import write_feature_slides, write_features
from tfcyto.data.cache import ImageCache
from tfcyto.errors import UserError
from tfcyto.report.study import _without_small_sites
from tfcyto.report.terminal import comparison_as_json
from tfcyto.study import run
from tfcyto.study.plan import make_plan
from tfcyto.study.request import StudyRequest

pytestmark = pytest.mark.filterwarnings("ignore::tfcyto.TfcytoWarning")

SETTINGS = {"split.hold_out": "Site", "split.repeats": 1, "split.validation": 0.3, "train.epochs": 5}
SETTINGS |= {"train.learning_rate": 0.01, "data.positive": "tumour"}


def study(table, out, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(run, "_report", lambda *_: None)
        return tfcyto.kfold("slide_labels.yaml", data=table, out=out, overrides=SETTINGS, **options)


def plan(table, out, command="kfold", **more):
    request = StudyRequest(command, "slide_labels.yaml", data=table, out=out, overrides=SETTINGS | more)
    with ImageCache() as cache:
        return make_plan(request, cache, dry_run=True)


@pytest.fixture(scope="module")
def slides(tmp_path_factory):
    home = tmp_path_factory.mktemp("sites")
    table = pd.read_csv(write_feature_slides(home, 72))
    patient = table.index // 2
    site = np.where(patient < 14, "north", "south")
    site[(patient >= 30) & (table["label"] == "normal")] = "west"
    return table.assign(path=[str(home / path) for path in table["path"]], site=site)


@pytest.fixture(scope="module")
def finished(slides, tmp_path_factory):
    respelt = slides.assign(site=slides["site"].mask(slides.index < 3, "North "))
    return study(respelt, tmp_path_factory.mktemp("runs") / "sites", workers=1)


def test_each_site_has_its_own_result_and_one_with_a_single_class_is_named(slides, finished):
    rows = finished.predictions
    site = rows["group"].map(slides.groupby("patient")["site"].first())
    assert dict(zip(rows["fold"], site, strict=True)) == {1: "north", 2: "south", 3: "west"}
    assert len(rows) == len(slides) and set(finished.metrics["held_out"]) == {"north", "south", "west"}
    found = comparison_as_json(tfcyto.compare(finished, level="slide"))
    table = pd.DataFrame(found["tables"]["sites_by_bag"]).set_index(["site", "metric"])["mean"]
    for name in ("north", "south"):
        own = rows[site == name]
        assert table[name, "auc"] == pytest.approx(roc_auc_score(own["label"] == "tumour", own["p_tumour"]))
    assert pd.isna(table["west", "auc"])
    assert table["west", "specificity"] == pytest.approx(
        (rows["prediction"][site == "west"] == "normal").mean()
    )
    assert "where it is undefined: west (3 patients)" in " ".join(found["notes"])
    assert _without_small_sites(finished.folder) == ["north", "south", "fold 3"]


def test_a_sites_own_labels_change_none_of_its_answers(slides, finished, tmp_path):
    swapped = slides["label"].map({"normal": "tumour", "tumour": "normal"})
    other = study(
        slides.assign(label=slides["label"].mask(slides["site"] == "north", swapped)), tmp_path / "s"
    )
    for name in ("predictions", "patients"):
        first, second = (getattr(each, name).query("fold == 1") for each in (finished, other))
        pd.testing.assert_frame_equal(first.drop(columns="label"), second.drop(columns="label"), atol=1e-5)
    assert finished.patients["threshold"].notna().all()


def test_feature_files_from_another_network_are_unfamiliar_and_never_negative(finished, tmp_path):
    rng = np.random.default_rng(5)
    write_features(tmp_path / "alike.h5", rng.normal(size=(30, 8)))
    write_features(tmp_path / "other.h5", rng.normal(size=(40, 8)) + np.array([9, -9, 0, 0, 0, 0, 0, 0]))
    result = tfcyto.predict(finished, tmp_path, threshold=0.9999, patient_threshold=0.9999)
    for table in (result.bags, result.groups):
        assert list(table["unfamiliar"]) == [False, True]
        assert list(table["prediction"]) == ["normal", "unfamiliar"]
    assert result.overview().headline.startswith("Do not rely")


def test_a_patient_at_two_sites_is_never_trained_on_while_tested(slides, tmp_path):
    planned = plan(
        slides.assign(site=slides["site"].mask(slides.index == 0, "south")), tmp_path / "s", "train"
    )
    assert [list(each.shared) for each in planned.partitions] == [[0], [1], []]
    assert any("linked to another site" in note and "P001" in note for note in planned.record.notes)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: {"site": "north"}, "from 2 to 50 different values"),
        (lambda rows: {"site": rows["site"].mask(rows.index == 5, "")}, "no value for 1 slide"),
        (lambda rows: {"site": rows["site"].mask(rows.index == 5, "Unknown")}, "no value for 1 slide"),
        (lambda rows: {"site": rows["label"]}, "left to learn 'normal'"),
        (
            lambda rows: {"patient": "P" + (rows.groupby("site").cumcount() // 2).astype(str)},
            "numbers its own",
        ),
    ],
)
def test_sites_that_cannot_be_held_out_are_refused(slides, tmp_path, change, message):
    with pytest.raises(UserError, match=message):
        plan(slides.assign(**change(slides)), tmp_path / "s")


def test_repeats_can_be_added_but_no_slide_may_move(slides, finished, tmp_path):
    out = shutil.copytree(finished.folder.path, tmp_path / "s")
    assert [task.key.repeat for task in plan(slides, out, **{"split.repeats": 2}).pending()] == [2, 2, 2]
    with pytest.raises(UserError, match="2 slides with another 'Site'"):
        plan(slides.assign(site=slides["site"].mask(slides.index < 2, "west")), out)
