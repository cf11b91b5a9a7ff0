"""`tfcyto detector`: which area counts, what is held out, the figures, and the file that it writes."""

import json
import shutil

import cv2
import numpy as np
import pandas as pd
import pytest
import shapely

from tests.ingest.builders import write_tiff
from tfcyto import UserError, train_detector
from tfcyto.analysis.intervals import Estimate
from tfcyto.ingest.nuclei.detector import SHIPPED, load_detector
from tfcyto.synthetic.slides import draw_cell, random_stain
from tfcyto.training.detector import crops
from tfcyto.training.detector.fields import Field
from tfcyto.training.detector.material import gather_material
from tfcyto.training.detector.parts import assign_parts
from tfcyto.training.detector.result import EARLIER, NEW, TrainedDetector
from tfcyto.training.detector.scoring import choose_threshold, estimates, outcomes, ratio_estimate

CELL = 160  # pixels, at 0.5 µm


def smear(seed, columns=3, rows=2):
    """Synthetic cells side by side, and their centres."""
    rng = np.random.default_rng(seed)
    stain = random_stain(rng)
    light = np.vstack(
        [np.hstack([draw_cell(rng, stain, False) for _ in range(columns)]) for _ in range(rows)]
    )
    return (255 * stain.glass * light).clip(0, 255).astype(np.uint8), (
        np.array(list(np.ndindex(columns, rows))) + 0.5
    ) * CELL


@pytest.fixture(scope="module")
def marked(tmp_path_factory):
    """Eight photographs of four patients, with points.csv and slides.csv."""
    folder, rows = tmp_path_factory.mktemp("marked"), []
    (folder / "photos").mkdir()
    for number in range(8):
        pixels, centres = smear(number)
        cv2.imwrite(str(folder / "photos" / f"p{number}.png"), pixels[..., ::-1])
        rows += [(f"p{number}", x, y, "odd" if x < CELL else "usual") for x, y in centres]
    pd.DataFrame(rows, columns=["slide", "x", "y", "label"]).to_csv(folder / "points.csv", index=False)
    patients = {"slide": [f"p{n}" for n in range(8)], "patient": [*"ABCD", *"abcd"]}
    pd.DataFrame(patients).to_csv(folder / "slides.csv", index=False)
    return folder


def gather(source, annotations, seen=(), **options):
    defaults = {"slides_table": None, "slide_mpp": 0.5, "seed": 0}
    flags = dict.fromkeys(["exact_ids", "partly_marked", "use_detections"], False)
    return gather_material([source], annotations, 1.0, seen, **defaults | flags | options)


def write_geojson(path, shapes):
    features = [
        {
            "type": "Feature",
            "geometry": shapely.geometry.mapping(shape),
            "properties": {"objectType": "annotation"} | ({"classification": {"name": name}} if name else {}),
        }
        for name, shape in shapes
    ]
    path.write_text(json.dumps(features))
    return path


def test_the_command_adapts_the_detector_and_tests_both_on_held_out_patients(marked, tfcyto, tmp_path):
    out = tmp_path / "ours.safetensors"
    arguments = ["detector", marked / "photos", "--annotations", marked / "points.csv", "--out", out]
    arguments += ["--slides", marked / "slides.csv", "--slide-mpp", 0.5, "--steps", 3]
    printed = tfcyto(*arguments).output
    assert "tested on 12 marked nuclei in 1 held-out patient" in printed
    assert all(words in printed for words in (EARLIER, "recall of odd", "An interval needs at least 6"))
    parts = pd.read_csv(tmp_path / "ours-slides.csv")["part"].tolist()
    assert parts[:4] == parts[4:]
    assert sorted(parts[:4]) == ["test", "train", "train", "validation"]
    assert (tmp_path / "ours-finds.png").is_file()

    new, shipped = load_detector(out), load_detector()
    assert len(new.trained_on - shipped.trained_on) == 6
    moved = [
        np.abs(new.weights[name] - each).max()
        for name, each in shipped.weights.items()
        if name.endswith(".weight")
    ]
    assert 0 < max(moved) < 0.01  # three steps of AdamW, from weights that went to Keras and back
    assert "already exists" in tfcyto(*arguments, status=2).output


def test_keras_and_onnx_compute_the_same_maps():
    from tfcyto.training.detector.network import build_network

    detector, pixels = load_detector(), np.ascontiguousarray(smear(0)[0][:128:2, :128:2])
    logits = np.asarray(build_network(64, detector.weights, 0)(np.stack([pixels] * 2).astype(np.float32)))
    np.testing.assert_allclose(detector.logits(pixels), logits[0], atol=2e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"detector": SHIPPED, "from_scratch": True}, "only one of"),
        ({"steps": 0}, "--steps is 0"),
        ({"slide_mpp": None}, "--slide-mpp"),
        ({"slide_mpp": 3}, "too coarse"),
        (
            {
                "slides_table": pd.DataFrame(
                    {"slide": [f"p{n}" for n in range(8)], "patient": [*"ABCDEFG", ""]}
                )
            },
            "no patient for p7",
        ),
    ],
)
@pytest.mark.filterwarnings("ignore::tfcyto.TfcytoWarning")
def test_bad_arguments_are_refused_before_anything_is_written(marked, tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        train_detector(
            marked / "photos", marked / "points.csv", tmp_path / "a", **{"slide_mpp": 0.5} | options
        )
    assert not list(tmp_path.iterdir())


@pytest.mark.filterwarnings("ignore::tfcyto.TfcytoWarning")
def test_copies_and_too_few_marks_are_refused(marked, tmp_path):
    with pytest.raises(UserError, match="marks 6 nuclei"):
        gather(marked / "photos" / "p0.png", marked / "points.csv")
    photos = shutil.copytree(marked / "photos", tmp_path / "photos")
    shutil.copy(photos / "p0.png", photos / "p1.png")
    with pytest.raises(UserError, match=r"p0.png, .*p1.png are copies"):
        gather(photos, marked / "points.csv")


def test_slides_that_the_earlier_detector_saw_are_not_tested_on(marked):
    first = gather(marked / "photos", marked / "points.csv")
    assert "different patient" in first.cautions()[0]
    again = gather(marked / "photos", marked / "points.csv", first.checksums_outside_test(), seed=5)
    assert again.groups_of("test") == first.groups_of("test")
    assert again.cautions() == first.cautions()
    all_seen = gather(marked / "photos", marked / "points.csv", set(first.table["checksum"]))
    assert "trained on the held-out slides" in all_seen.cautions()[1]


def marked_area(material):
    return sum(field.marked.sum() for field in material.fields)


def test_one_slide_that_is_marked_in_part(tmp_path):
    pixels, centres = smear(0, 10, 6)
    write_tiff(slide := tmp_path / "s.tif", pixels)
    left = shapely.MultiPoint(centres[centres[:, 0] < 5 * CELL])
    guessed = gather(slide, write_geojson(tmp_path / "s.geojson", [("", left)]))
    # Between the marks and 20 µm around them, less the dents between the outermost.
    assert 320 * 400 < marked_area(guessed) < 360 * 440
    assert guessed.table["nuclei"].sum() == 30
    assert set(guessed.table["part"]) == {"train", "validation", "test"}
    assert "field" in guessed.tested_on()
    assert all(words in " ".join(guessed.cautions()) for words in ("from one slide", "between the marks"))
    for field in guessed.fields:
        columns, rows = field.points[field.holds(field.points)].astype(int).T
        assert (field.pixels[rows, columns, 1] < 130).all()

    shapes = [("", left), ("Region*", shapely.box(0, 0, 800, 800)), ("Ignore*", shapely.box(0, 0, 160, 160))]
    with pytest.warns(UserWarning, match="Left out 6 marks"):
        outlined = gather(slide, write_geojson(tmp_path / "s.geojson", shapes))
    assert marked_area(outlined) == pytest.approx(400 * 400 - 80 * 80, rel=0.01)
    assert "between the marks" not in " ".join(outlined.cautions())


def test_a_photograph_counts_whole_unless_it_is_said_to_be_partly_marked(marked):
    assert marked_area(gather(marked / "photos", marked / "points.csv")) == 8 * 240 * 160
    assert marked_area(gather(marked / "photos", marked / "points.csv", partly_marked=True)) < 8 * 200 * 120


@pytest.mark.parametrize("seed", range(40))
def test_groups_stay_whole_and_every_part_has_marks(seed):
    rng = np.random.default_rng(seed)
    groups = pd.Series(rng.integers(0, rng.integers(3, 60), 150).astype(str))
    has_marks, seen = pd.Series(rng.random(150) < 0.8), set(groups[:2])
    parts = assign_parts(groups, has_marks, seen, seed)
    assert (parts.groupby(groups).nunique() == 1).all()
    assert set(parts[has_marks]) == {"train", "validation", "test"}
    tested = set(groups[parts == "test"])
    assert not tested & seen
    assert len(tested) >= (6 if groups[has_marks].nunique() >= 15 else 1)


def test_the_wanted_map_peaks_where_the_nucleus_went_and_unmarked_parts_do_not_count(monkeypatch):
    for name in ("OVERLAID", "STAIN", "BLUR", "NOISE", "JPEG", "VIGNETTE", "DARK_FILL"):
        monkeypatch.setattr(crops, f"{name}_SHARE", 0)
    pixels, is_marked = np.full((120, 120, 3), 255, np.uint8), np.ones((120, 120), bool)
    pixels[48:52, 58:62, 0], pixels[100:, :, 1], is_marked[95:] = 0, 0, False
    made = crops.Crops([Field(pixels, is_marked, np.array([[60.0, 50.0]]), np.array([""]))], 0)
    checked = 0
    for image, target, importance in zip(*made.batch(0), strict=True):
        assert not importance[image[::2, ::2, 1] < 128].any()
        dark = 255.0 - image[..., 0]
        if dark[8:-8, 8:-8].sum() == dark.sum() > 0:
            places = [
                np.average(np.indices(each.shape).reshape(2, -1) + 0.5, 1, each.ravel())
                for each in (dark, target[..., 0])
            ]
            np.testing.assert_allclose(places[0], 2 * places[1], atol=0.15)
            checked += 1
    assert checked >= 3


class Answers:
    """Stands in for a detector."""

    mpp, threshold = 1.0, 0.5

    def __init__(self, *found):
        self.found = np.array(found, float)

    def find(self, _pixels, threshold=threshold):
        return self.found[self.found[:, 2] >= threshold]


def test_figures_count_only_the_marked_part():
    is_marked = np.zeros((100, 100), bool)
    is_marked[:, :80] = True
    points = np.array([[10.0, 10], [30, 30], [50, 50], [81, 50], [90, 90]])
    field = Field(np.zeros((100, 100, 3), np.uint8), is_marked, points, np.array([*"aabbb"]))
    # A hit, a second find of it, one 6 µm off, a hit, one of a mark in the margin, one in the margin, and a weak one.
    found = Answers(
        (10, 14, 0.9),
        (10, 7, 0.9),
        (36, 30, 0.9),
        (50, 50, 0.6),
        (79, 50, 0.9),
        (90, 10, 0.9),
        (70, 70, 0.31),
    )
    figures = {name: each.value for name, each in estimates(outcomes(found, [field]), ["A"]).items()}
    expected = {"precision": 2 / 4, "recall": 2 / 3, "F1": 4 / 7, "recall of a": 1 / 2, "recall of b": 1}
    assert figures == pytest.approx(expected)
    assert choose_threshold(found, [field]) == pytest.approx(0.32)


@pytest.mark.parametrize("groups", [6, 23])
def test_intervals_hold_for_slides_that_differ(groups):
    rng, held = np.random.default_rng(0), []
    for _ in range(600):
        nuclei = rng.integers(4, 60, groups)
        found = ratio_estimate(rng.binomial(nuclei, rng.beta(8, 2, groups)), nuclei)
        held.append(found.low <= 0.8 <= found.high)
    assert 0.92 < np.mean(held) < 0.99
    assert np.isnan(ratio_estimate(nuclei[:5] - 1, nuclei[:5]).low)


def test_a_worse_detector_and_missing_marks_are_pointed_out(tmp_path):
    def notes(**earlier):
        good = {"precision": 0.9, "recall": 0.8, "F1": 0.85}
        figures = {
            name: {key: Estimate(value) for key, value in each.items()}
            for name, each in ((NEW, good), (EARLIER, good | earlier))
        }
        parts = pd.DataFrame({"part": ["test"], "nuclei": [500]})
        return " ".join(TrainedDetector(*[tmp_path] * 3, 0.5, parts, figures, "", []).overview().notes)

    assert "misses more" in notes(recall=0.95, F1=0.7)
    assert "keep using the earlier" in notes(F1=0.95)
    assert "marks are not complete" not in notes(F1=0.95)
    assert "marks are not complete" in notes(precision=0.2, F1=0.3)
    assert "keep using the earlier" not in notes(precision=0.2, F1=0.3)


def test_overlaid_crops_multiply_their_light_and_keep_all_their_nuclei():
    def crop(level, points):
        pixels = np.full((16, 16, 3), 200, np.uint8)
        pixels[:8, :8] = level
        return crops.Crop(pixels, np.ones((16, 16), np.uint8), np.array(points), np.ones(len(points)), False)

    lower, upper = crop(120, [[1, 2]]), crop(100, [[3, 4], [5, 6]])
    upper.marked[0] = 0
    both = lower.under(upper, 1)
    # The upper crop's glass takes no light, and its cell takes half.
    assert (both.pixels[0, 0, 0], both.pixels[-1, -1, 0]) == (60, 200)
    assert both.points.tolist() == [[1, 2], [3, 4], [5, 6]] and both.marked.sum() == 15 * 16
