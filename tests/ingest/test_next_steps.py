"""The command that `tile` and `slices` suggest is the right one, and it runs."""

import shlex

import numpy as np
import pytest

from tests.ingest.builders import phantom, write_nifti
from tfcyto.synthetic.slides import write_cohort

QUICK = ["--dry-run", "--set", "model.name=tiny", "--set", "model.freeze=none", "--set", "data.image_size=32"]


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    return write_cohort(tmp_path_factory.mktemp("cohort"), 12, seed=0)


def hint(result):
    return shlex.split(result.stderr.splitlines()[-1].removeprefix("Next: tfcyto "))


def test_after_tiling_the_hint_follows_what_was_labelled(tfcyto, cohort, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def after(*options):
        return hint(
            tfcyto(
                "tile", cohort.slides, "--out", "my tiles", "--mpp", 2, "--size", 64, "--relabel", *options
            )
        )

    to_raters = after()
    assert to_raters[0] == "label"
    tfcyto(*to_raters, "--sample", 2)

    bag_study = ["kfold", "--config", "slide_labels.yaml", "--data", "my tiles/manifest.csv"]
    table, drawn = ["--slides", cohort.table], ["--annotations", cohort.annotations]
    assert after(*table, *drawn)[2] == after(*table, *drawn, "--from-slide", "normal")[2] == "sam_vgg16.yaml"
    assert (
        after(*table, *drawn, "--from-slide", "all") == after(*table, "--from-slide", "normal") == bag_study
    )
    for options in ([], ["--from-slide", "all"]):
        assert after(*table, *options) == bag_study
        assert "in 12 slides" in tfcyto(*bag_study, *QUICK).output

    (tmp_path / "t.csv").write_text(
        "slide,diagnosis\n"
        + "".join(f"{s.stem},{('normal', 'cancer')[n % 2]}\n" for n, s in enumerate(cohort.slides.iterdir()))
    )
    without_patients = after("--slides", "t.csv")
    assert without_patients == [*bag_study, "--set", "data.group=slide"]
    tfcyto(*without_patients, *QUICK)


@pytest.mark.parametrize(
    ("choice", "config"), [("--spread=3", "slide_labels.yaml"), ("--middle", "quick.yaml")]
)
def test_several_slices_of_a_scan_are_a_bag(tfcyto, tmp_path, monkeypatch, choice, config):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    for number in range(12):
        folder = tmp_path / "scans" / ["normal", "covid"][number % 2]
        folder.mkdir(parents=True, exist_ok=True)
        write_nifti(
            folder / f"P{number}.nii", phantom() + rng.normal(0, 30, phantom().shape).astype(np.int16)
        )
    command = hint(tfcyto("slices", "scans", "--out", "slices", "--class-folders", choice))
    assert command[2] == config
    assert ("in 12 scans" in tfcyto(*command, *QUICK).output) == (config == "slide_labels.yaml")
