import json
import shutil
import zipfile

import cv2
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import tfcyto
from tests.ingest.builders import read_csv
from tfcyto.errors import UserError
from tfcyto.inference import slide_stream
from tfcyto.ingest.nuclei.detector import detector_bytes, load_detector
from tfcyto.ingest.tiling.qupath import Origin, origins, read_objects
from tfcyto.models.card import read_card, read_detector
from tfcyto.study import dry_run
from tfcyto.synthetic.slides import LIFE_SIZE, draw_cell, random_stain

STUDY = {
    "data": {"image_size": 32, "positive": "abnormal"},
    "model": {"name": "tiny", "weights": "none"},
    "train": {"epochs": 10, "batch_size": 16, "learning_rate": 0.003, "augment": "none"},
    "split": {"folds": 2, "repeats": 1, "validation": 0},
}
SCALE = {"slide_mpp": 0.5}


def write_photograph(path, seed, abnormal=0, normal=12):
    """Returns its cells, which lie in rows of four."""
    rng = np.random.default_rng(seed)
    stain, labels = random_stain(rng), rng.permutation(["abnormal"] * abnormal + ["normal"] * normal)
    light, rows = np.tile(stain.glass, (3 * LIFE_SIZE, 4 * LIFE_SIZE, 1)), []
    for number, label in enumerate(labels):
        top, left = np.multiply(divmod(number, 4), LIFE_SIZE)
        light[top : top + LIFE_SIZE, left : left + LIFE_SIZE] *= draw_cell(
            rng, stain, label == "abnormal", LIFE_SIZE
        )
        rows.append((path.stem, left + LIFE_SIZE // 2, top + LIFE_SIZE // 2, label))
    path.parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(str(path), cv2.convertScaleAbs(light, alpha=255)[..., ::-1])
    return pd.DataFrame(rows, columns=["slide", "x", "y", "label"])


def write_detector(path, threshold):
    shipped = load_detector()
    path.write_bytes(detector_bytes(shipped.weights, shipped.mpp, threshold))
    return path


def said_by(function, *arguments, **options):
    events = []
    return function(*arguments, **options, progress=events.append), " ".join(each.text for each in events)


def cut(home, out, **options):
    labels = {"annotations": home / "points.csv", "slides_table": home / "slides.csv"}
    return tfcyto.tile_slides(home / "photos", out, **SCALE, **labels, **options)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A study of cells from a detector of its own, whose tile folder and detector file are then deleted."""
    home = tmp_path_factory.mktemp("cells")
    abnormal = [7 * (number % 3 != 0) for number in range(12)]
    points = [write_photograph(home / f"photos/f{at}.png", at, n, 12 - n) for at, n in enumerate(abnormal)]
    pd.concat(points).to_csv(home / "points.csv", index=False)
    slides = [(f"f{at}", f"P{at}", "abnormal" if n else "normal") for at, n in enumerate(abnormal)]
    pd.DataFrame(slides, columns=["slide", "patient", "slide_label"]).to_csv(home / "slides.csv", index=False)
    own = write_detector(home / "own.safetensors", 0.9 * load_detector().threshold)
    tfcyto.kfold(
        STUDY, data=cut(home, home / "tiles", cells=True, detector=own), out=home / "study", workers=1
    )
    shutil.move(home / "tiles", home / "moved")
    own.unlink()
    return home


@pytest.fixture(scope="module")
def predictor(home):
    return tfcyto.load_predictor(home / "study")


def test_a_model_file_alone_finds_and_counts_the_cells_of_a_photograph(tfcyto, home, predictor, tmp_path):
    model = shutil.copy(predictor.members[0].path, tmp_path / "model.keras")
    assert read_detector(model) == (home / "moved/detector.safetensors").read_bytes() != load_detector().data
    planted = write_photograph(tmp_path / "new.jpg", 100, abnormal=6, normal=6)
    tfcyto("predict", "--model", model, tmp_path / "new.jpg", "--slide-mpp", 0.5, "--out", tmp_path / "out")

    cells, slide = (
        read_csv(tmp_path / "out/slides/new/cells.csv"),
        read_csv(tmp_path / "out/worklist.csv").iloc[0],
    )
    distances = cdist(cells[["centre_x", "centre_y"]], planted[["x", "y"]])
    truth = planted.label.to_numpy()[distances.argmin(axis=1)]
    assert (distances.min(axis=0) < 10).mean() > 0.8 and list(truth[:3]) == ["abnormal"] * 3
    assert (slide.result, slide.cells) == ("suspicious", len(cells))
    assert slide.n_abnormal == slide.suspicious_cells == (cells.prediction == "abnormal").sum() > 0
    assert slide.n_normal == len(cells) - slide.n_abnormal
    page = (tmp_path / "out/slides/new/slide.html").read_text()
    assert f"at x {cells.centre_x[0]}, y {cells.centre_y[0]}" in page and "most suspicious cells" in page

    objects = list(read_objects(json.loads((tmp_path / "out/slides/new/cells.geojson").read_text())))
    points = [
        (each.geometry.x, each.geometry.y, each.classification) for each in objects if each.is_detection
    ]
    assert points == list(cells[["centre_x", "centre_y", "prediction"]].itertuples(index=False, name=None))
    assert set(origins(objects)) == {Origin.SCREENING}, "they must never come back as a person's labels"


@pytest.mark.parametrize("batch", [5, 512])
def test_screening_repeats_the_studys_own_slides_whatever_the_batches(home, predictor, batch, monkeypatch):
    monkeypatch.setattr(slide_stream, "LARGEST_BATCH", batch)
    screened = tfcyto.screen_slides(predictor, home / "photos", slides_table=home / "slides.csv", **SCALE)
    assert_same_slides(screened, home / "study")
    manifest = read_csv(home / "moved/manifest.csv")
    assert screened.worklist.set_index("slide").cells.to_dict() == manifest.slide.value_counts().to_dict()


def assert_same_slides(screened, study):
    reported = read_csv(study / "report/slides.csv").set_index("slide")
    found = screened.worklist.set_index("slide").loc[reported.index]
    assert len(found) == 12 and not found.trained_on.any()
    np.testing.assert_allclose(found[["score", "threshold"]], reported[["score", "threshold"]], atol=1e-4)


def test_a_folders_photographs_are_one_slide_and_fail_together(predictor, tmp_path):
    for seed, (name, abnormal) in enumerate({"A/1": 0, "A/2": 8, "B/1": 0, "C/1": 0}.items(), 200):
        write_photograph(tmp_path / f"in/{name}.png", seed, abnormal, 12 - abnormal)
    write_photograph(tmp_path / "in/A/3.png", 0, normal=0)
    (tmp_path / "in/C/2.png").write_bytes((tmp_path / "in/C/1.png").read_bytes()[:4000])
    options = {"by_folder": True, "min_tiles": 18, "progress": lambda _: None, **SCALE}
    joined = tfcyto.predict(predictor, tmp_path / "in", tmp_path / "out", **options).worklist.set_index(
        "slide"
    )
    assert joined.result.to_dict() == {"A": "suspicious", "B": "inadequate", "C": "failed"}
    assert "usable cells, but at least 18" in joined.note["B"] and "2.png" in joined.note["C"]

    alone = tfcyto.predict(predictor, tmp_path / "in/A", **SCALE).worklist.set_index("slide")
    assert alone.result["3"] == "inadequate" and alone.result["2"] == "suspicious"
    folder = tmp_path / "out" / joined.folder["A"]
    cells = read_csv(folder / "cells.csv")
    assert cells.photograph.value_counts().to_dict() == {1: alone.cells["1"], 2: alone.cells["2"]}
    assert cells.photograph[0] == 2 and cells.score[0] == pytest.approx(alone.highest["2"], abs=1e-5)
    assert len(list(folder.glob("photographs/*/cells.geojson"))) == 3


def test_a_known_cell_in_a_late_photograph_chooses_the_models_for_all(home, predictor, tmp_path, monkeypatch):
    monkeypatch.setattr(slide_stream, "LARGEST_BATCH", 4)
    write_photograph(tmp_path / "S/a.png", 300)
    shutil.copy(home / "photos/f1.png", tmp_path / "S/b.png")
    fold = read_csv(home / "study/report/slides.csv").set_index("slide").fold["f1"]
    unaware = next(each.path for each in predictor.members if each.key.fold == fold)
    options = {"by_folder": True, "min_tiles": 1, "aggregate": "mean", **SCALE}
    found, expected = (
        tfcyto.screen_slides(each, tmp_path / "S", **options).worklist for each in (predictor, unaware)
    )
    assert found.score[0] == pytest.approx(expected.score[0]) and "not trained on it" in found.note[0]


def test_an_unfamiliar_slide_is_never_negative_and_that_is_said_first(tfcyto, home, tmp_path):
    for seed in (1, 2):
        write_photograph(file := tmp_path / f"in/{seed}.png", 400 + seed)
        cv2.imwrite(str(file), (cv2.imread(str(file)) * (0.9, 0.55, 0.75)).astype(np.uint8))
    options = ("--slide-mpp", 0.5, "--threshold", 1, "--min-cells", 1, "--out", tmp_path / "out")
    result = tfcyto("predict", "--model", home / "study", tmp_path / "in", *options)
    worklist = read_csv(tmp_path / "out/worklist.csv")
    assert list(worklist.result) == ["unfamiliar"] * 2 and worklist.unfamiliar.all()
    page = (tmp_path / "out/worklist.html").read_text()
    assert result.stdout.startswith("Do not rely") and page.index("Do not rely") < page.index("<table")


def test_another_detector_has_no_threshold(home, predictor, tmp_path):
    other, photograph = write_detector(tmp_path / "d.safetensors", 0.999), home / "photos/f1.png"
    assert tfcyto.predict(predictor, photograph, detector=other, **SCALE).worklist.cells[0] == 0
    write_detector(other, 0.8 * load_detector().threshold)
    assert tfcyto.predict(predictor, photograph, detector=other, **SCALE).worklist.result[0] == "ranked"


def test_a_field_or_a_grid_is_not_squeezed_into_a_model_of_cells(home, predictor, tmp_path):
    photograph = home / "photos/f1.png"
    grid = tfcyto.tile_slides(photograph, tmp_path / "grid", size=96, **SCALE)
    for inputs, message in [
        (photograph, "--slide-mpp"),
        (home / "photos", "--slide-mpp"),
        (grid, "from a grid"),
    ]:
        with pytest.raises(UserError, match=message):
            tfcyto.predict(predictor, inputs)
    crop = next((home / "moved/tiles/f1").glob("*.png"))
    assert len(tfcyto.predict(predictor, crop).images) == 1
    assert len(said_by(tfcyto.predict, predictor, photograph, any_scale=True)[0].images) == 1


def test_a_damaged_detector_is_reported(home, predictor, tmp_path):
    with zipfile.ZipFile(predictor.members[0].path) as old, zipfile.ZipFile(tmp_path / "m.keras", "w") as new:
        for name in old.namelist():
            new.writestr(name, load_detector().data if name == "detector.safetensors" else old.read(name))
    with pytest.raises(UserError, match=r"m\.keras is damaged"):
        tfcyto.screen_slides(tmp_path / "m.keras", home / "photos", **SCALE)


def test_a_study_notices_crops_that_were_cut_in_different_ways(home, tmp_path):
    def mixed_with(name, **options):
        parts = []
        for folder, is_own in (
            (home / "moved", True),
            (cut(home, tmp_path / name, **options).manifest.parent, False),
        ):
            rows = read_csv(folder / "manifest.csv").dropna(subset="label")
            parts.append(rows[(rows.slide < "f6") == is_own].assign(path=lambda t: f"{folder}/" + t.path))  # noqa: B023
        return dry_run(
            "kfold", config=STUDY, data=pd.concat(parts), out=tmp_path / "study", progress=said.append
        )

    said = []
    with pytest.raises(UserError, match="mixes tiles from a grid"):
        mixed_with("grid", size=96)
    mixed_with("shipped", cells=True)
    assert any("2 different detectors" in each.text for each in said)


def test_embed_cuts_the_same_cells_with_the_models_detector(home, predictor, tmp_path):
    model = predictor.members[0].path
    direct = tfcyto.embed(home / "photos/f1.png", tmp_path / "a.h5", model=model, **SCALE)
    crops = read_csv(home / "moved/manifest.csv").query("slide == 'f1'")
    saved = tfcyto.embed(crops.assign(path=f"{home}/moved/" + crops.path), tmp_path / "b.h5", model=model)
    np.testing.assert_allclose(direct.features, saved.features, atol=1e-4)


def test_an_export_has_the_detector_and_says_how_to_cut(home, predictor, tmp_path):
    crops = json.loads(tfcyto.export_model(predictor, tmp_path / "m.onnx").description.read_text())["crops"]
    assert "96 px at 0.5 µm" in crops and "--detector m.onnx.detector.safetensors" in crops
    kept = (home / "moved/detector.safetensors").read_bytes()
    assert (tmp_path / "m.onnx.detector.safetensors").read_bytes() == kept


@pytest.mark.slow
def test_a_study_of_marked_points_sets_its_threshold_on_all_the_cells(home, tmp_path):
    points = read_csv(home / "points.csv").iloc[::2]
    tiles = tfcyto.tile_slides(
        home / "photos",
        tmp_path / "t",
        at_points=True,
        annotations=points,
        slides_table=home / "slides.csv",
        **SCALE,
    )
    study = tfcyto.kfold(STUDY, data=tiles, out=tmp_path / "study", workers=1)
    screened, said = said_by(tfcyto.screen_slides, study, home / "photos", **SCALE)
    assert_same_slides(screened, tmp_path / "study")
    assert screened.worklist.cells.sum() > 1.5 * len(points) and "cells that people chose" in said
    assert read_detector(study.models[0]) == load_detector().data


@pytest.mark.slow
def test_bags_of_cells_screen_and_keep_their_detector_when_the_study_goes_on(home, tmp_path):
    tiles = shutil.copytree(home / "moved", tmp_path / "tiles")
    bags = {"data.bag": "slide", "data.label": "slide_label", "train.batch_size": 4}
    options = {"data": tiles / "manifest.csv", "out": tmp_path / "study", "workers": 1}
    tfcyto.kfold(STUDY, overrides=bags, **options)
    expected = read_csv(tmp_path / "study/predictions.csv").set_index("path").p_abnormal
    screened = tfcyto.screen_slides(tmp_path / "study", home / "photos", tmp_path / "out", **SCALE).worklist
    np.testing.assert_allclose(screened.score, expected[screened.slide], atol=1e-4)
    assert list(screened.n_supporting_abnormal + screened.n_supporting_normal) == list(screened.cells)

    for name in ("detector.safetensors", "tiling.json"):
        (tiles / name).unlink()
    models = tfcyto.kfold(
        STUDY, overrides=bags | {"split.repeats": 2, "keep_models": "first"}, **options
    ).models
    models += tfcyto.train(STUDY, overrides=bags | {"split.repeats": 2}, final=True, **options).models
    assert {read_detector(each) for each in models} == {(home / "moved/detector.safetensors").read_bytes()}


@pytest.mark.slow
def test_a_model_of_ready_made_cells_screens_once_it_is_told_their_scale(home, tmp_path):
    rows = read_csv(home / "moved/manifest.csv").dropna(subset="label")
    paths = [shutil.copy(home / "moved" / path, tmp_path) for path in rows.path]
    study = tfcyto.kfold(
        STUDY, data=rows[["label", "patient"]].assign(path=paths), out=tmp_path / "s", workers=1
    )
    assert read_card(study.models[0]).detector is None
    write_photograph(photograph := tmp_path / "new/a.png", 100, abnormal=6, normal=6)
    assert "its answers mean nothing" in said_by(tfcyto.predict, study, photograph)[1]
    with pytest.raises(UserError, match="also add --cells"):
        tfcyto.predict(study, photograph, **SCALE)
    screened, _ = said_by(tfcyto.predict, study, photograph, cells=True, mpp=0.5, tile_size=96, **SCALE)
    assert screened.worklist.n_abnormal[0] >= 3 <= screened.worklist.n_normal[0]
