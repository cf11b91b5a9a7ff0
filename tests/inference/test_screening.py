import json
import shutil

import cv2
import numpy as np
import pandas as pd
import pytest
from scipy.stats import pmean
from sklearn.metrics import roc_auc_score

from tests.ingest.builders import read_csv, spoil_last_tiles, write_leica
from tfcyto.data.images import read_image
from tfcyto.errors import UserError
from tfcyto.inference.predictor import load_predictor
from tfcyto.inference.screening import screen_slides
from tfcyto.ingest.tiling import tile_slides
from tfcyto.ingest.tiling.annotations import read_annotations
from tfcyto.synthetic.slides import write_cohort, write_slide

STUDY = """
data: {path: tiles/manifest.csv, image_size: 48}
model: {name: tiny, weights: none}
train: {epochs: 8, batch_size: 16, learning_rate: 0.003}
split: {folds: 2, repeats: 1, validation: 0}
"""
SMALL = (1536, 1280)


@pytest.fixture(scope="module")
def folder(tfcyto, tmp_path_factory):
    folder = tmp_path_factory.mktemp("screening")
    cohort = write_cohort(folder, slides=12, seed=0)
    # As in a laboratory, a normal slide has a diagnosis and no annotation.
    (cohort.annotations / "slide-04.geojson").unlink()
    settings = {"annotations": cohort.annotations, "slides_table": cohort.table, "min_sharpness": 0.3}
    tile_slides([cohort.slides], folder / "tiles", image_format="jpeg", **settings)
    (folder / "study.yaml").write_text(STUDY)
    tfcyto("kfold", "--config", folder / "study.yaml", "--out", folder / "study")
    return folder


@pytest.fixture(scope="module")
def predictor(folder):
    return load_predictor([folder / "study"])


def test_planted_abnormal_cells_head_the_gallery_of_an_unseen_slide(tfcyto, folder, tmp_path):
    cells = write_slide(tmp_path / "new.svs", seed=0, normal=60, abnormal=5)
    result = tfcyto("predict", "--model", folder / "study", tmp_path / "new.svs", "--out", tmp_path / "out")
    tiles = read_csv(tmp_path / "out/slides/new/tiles.csv")
    corners = tiles[["x", "y"]].to_numpy()
    # A nucleus is up to 25 px in radius, so it can show in the next tile too.
    offsets = np.array([(c.x, c.y) for c in cells if c.label == "abnormal"])[:, None] - corners
    shows = ((offsets > -25) & (offsets < 281)).all(axis=2)
    assert shows[:, :4].any(axis=0).all() and shows[:, :8].any(axis=1).all()
    page = (tmp_path / "out/slides/new/slide.html").read_text()
    assert f"at x {tiles.x[0]}, y {tiles.y[0]}" in page and "not for diagnosis" in page
    assert page.count("<img") > 1 + 24, "tiles come with Grad-CAM"
    assert "suspicious" in result.stdout and not list(tmp_path.rglob("*.png"))
    assert read_csv(tmp_path / "out/worklist.csv").score[0] == pytest.approx(pmean(tiles.score, 4), abs=1e-5)


def test_scores_are_those_of_the_same_tiles_as_files_and_qupath_gets_them_from_the_bounds(
    predictor, tmp_path
):
    pixels = np.full((1024, 2048, 3), 240, np.uint8)
    for x, radius in ((200, 16), (900, 40), (1500, 26)):
        cv2.circle(pixels, (x, 300), radius, (80, 50, 120), -1)
    slide = write_leica(tmp_path / "s.scn", (4000, 3000), {(700, 900): pixels}, [(512, 256)])
    screen_slides(predictor, [slide], tmp_path / "out")
    screened = read_csv(tmp_path / "out/slides/s/tiles.csv")
    both = tile_slides([slide], tmp_path / "tiles", image_format="jpeg", min_sharpness=0.3).tiles.merge(
        screened, on=["x", "y"], how="outer"
    )
    expected = predictor.probabilities([read_image(tmp_path / "tiles" / path) for path in both.path])
    assert both.score.to_numpy() == pytest.approx(expected[:, predictor.classes.index("abnormal")], abs=1e-5)
    geojson = tmp_path / "out/slides/s/tiles.geojson"
    x, y = screened.x[0], screened.y[0]
    assert read_annotations(geojson)[0].geometry.bounds == (x - 700, y - 900, x - 444, y - 644)
    assert json.loads(geojson.read_text())["features"][0]["properties"]["measurements"] == {
        "score": screened.score[0]
    }


def test_the_work_list_ranks_slides_and_never_calls_a_poor_one_negative(predictor, tmp_path, monkeypatch):
    def by_nuclear_area(batch):
        images = batch.pixels(predictor.card.preprocessing, np.arange(len(batch.selections)))
        dark = (images[..., 1] < 120).mean(axis=(1, 2))
        abnormal = np.clip(dark / 0.022, 0, 1) ** 2
        return np.column_stack([abnormal, 1 - abnormal])

    monkeypatch.setattr(predictor, "predict", by_nuclear_area)
    slides = tmp_path / "slides"
    plan = {
        "n1": (15, 0),
        "=<b>p1": (8, 8),
        "p2": (8, 8),
        "n2": (15, 0),
        "few": (2, 0),
        "bare": (0, 0),
        "torn": (20, 0),
    }
    for seed, (name, cells) in enumerate(plan.items()):
        write_slide(slides / f"{name}.svs", seed, *cells, SMALL)
    spoil_last_tiles(slides / "torn.svs")
    labels = ["normal", "abnormal", "Abnormal", "normal", "abnormal", "", "normal"]
    pd.DataFrame({"slide": list(plan), "slide_label": labels}).to_csv(tmp_path / "t.csv", index=False)
    screened = screen_slides(
        predictor,
        [slides],
        tmp_path / "out",
        slides_table=tmp_path / "t.csv",
        min_tiles=10,
        threshold_from_labels=True,
    )
    worklist = screened.worklist
    assert worklist.result.tolist() == ["suspicious"] * 2 + ["inadequate"] * 2 + ["failed"] + ["negative"] * 2
    assert set(worklist.slide[:2]) == {"=<b>p1", "p2"} and worklist.score[2:5].isna().all()
    scored = worklist.dropna(subset="score")
    assert scored.score.is_monotonic_decreasing
    metrics = read_csv(tmp_path / "out/metrics.csv").set_index("metric").value
    assert metrics.auc == roc_auc_score(scored.slide_label != "normal", scored.score)
    assert "2 slides marked inadequate or failed, 1 of them positive" in screened.accuracy.notes[0]
    assert "<b>" not in screened.page.read_text() and "'=<b>p1" in (tmp_path / "out/worklist.csv").read_text()


def test_a_slide_of_the_study_gets_its_held_out_scores_and_is_never_scored_by_a_model_that_saw_it(
    folder, predictor, tmp_path
):
    slide = shutil.copy(folder / "slides/slide-01.svs", tmp_path / "renamed.svs")
    assert "not trained on it" in screen_slides(predictor, [slide], tmp_path / "out").worklist.note[0]
    tested = read_csv(folder / "study/predictions.csv").merge(
        read_csv(folder / "tiles/manifest.csv"), on="path"
    )
    both = tested[tested.slide == "slide-01"].merge(
        read_csv(tmp_path / "out/slides/renamed/tiles.csv"), on=["x", "y"]
    )
    assert len(both) > 40 and both.score.to_numpy() == pytest.approx(both.p_abnormal_x, abs=1e-3)

    other_fold = next(member.path for member in predictor.members if member.key.fold != both.fold[0])
    alone = load_predictor([shutil.copy(other_fold, tmp_path / "model.keras")])
    (tmp_path / "t.csv").write_text("slide,slide_label\nrenamed,abnormal\n")
    screened = screen_slides(alone, [slide], tmp_path / "seen", slides_table=tmp_path / "t.csv")
    assert screened.worklist.trained_on[0] and screened.accuracy.table.exact.value.isna().all()


def test_the_study_predict_and_screening_give_the_same_decisions(tfcyto, folder, tmp_path):
    tfcyto(
        "predict",
        "--model",
        folder / "study",
        folder / "slides",
        "--slides",
        folder / "slides.csv",
        "--gallery",
        1,
        "--out",
        tmp_path / "s",
    )
    tfcyto("predict", "--model", folder / "study", folder / "tiles/manifest.csv", "--out", tmp_path / "p.csv")
    screened = read_csv(tmp_path / "s/worklist.csv").set_index("patient").sort_index()
    predicted = read_csv(tmp_path / "p_groups.csv").set_index("group").sort_index()
    reported = read_csv(folder / "study/report/slides.csv").set_index("group").sort_index()
    assert len(reported) == 12 and list(screened.result) == list(reported.result)
    assert list(screened.result == "suspicious") == list(predicted.prediction == "abnormal")
    for scores, other in ((predicted.p_abnormal, predicted), (reported.score, reported)):
        assert list(screened.score) == pytest.approx(list(scores), abs=1e-4)
        assert list(screened.threshold) == pytest.approx(list(other.threshold), abs=1e-4)
    assert screened.threshold.nunique() == 2, "each fold's is set on the other"
    assert ((screened.result == "suspicious") == (screened.slide_label == "abnormal")).mean() > 0.8
    patients = read_csv(folder / "study/predictions_groups.csv").set_index("group")
    assert list(patients.prediction) == list(predicted.prediction[patients.index])


def test_one_known_tile_keeps_a_patients_own_label_out_of_their_threshold(
    tfcyto, folder, predictor, tmp_path
):
    thresholds = read_csv(folder / "study/report/slides.csv").set_index("slide").threshold
    on_everyone = predictor.rules.for_slide(("abnormal",)).threshold(None)
    slide = (thresholds - on_everyone).abs().idxmax()  # one fold's threshold may happen to be everyone's
    tiles = read_csv(folder / "tiles/manifest.csv").set_index("slide").loc[slide].reset_index().head(3)
    files = [folder / "tiles" / path for path in tiles.path]
    cv2.imwrite(str(tmp_path / "unknown.png"), read_image(files[0])[::-1])
    renamed = tiles.assign(path=[tmp_path / "unknown.png", *files[1:]], patient="renamed")
    renamed[["path", "patient", "slide", "x", "y", "tile_size"]].to_csv(tmp_path / "t.csv", index=False)
    tfcyto("predict", "--model", folder / "study", tmp_path / "t.csv", "--out", tmp_path / "p.csv")
    held_out = thresholds[slide]
    assert read_csv(tmp_path / "p_groups.csv").threshold[0] == pytest.approx(held_out, abs=1e-4)
    assert held_out != pytest.approx(on_everyone, abs=1e-3)


def test_slides_are_only_ranked_when_no_threshold_was_set_for_their_score(folder, predictor, tmp_path):
    slide = tmp_path / "new.svs"
    write_slide(slide, 0, 8, 8, SMALL)
    alone = load_predictor([shutil.copy(predictor.members[0].path, tmp_path / "model.keras")])
    cases = [
        (alone, {}, "suspicious"),
        (alone, {"aggregate": "max"}, "ranked"),
        (predictor, {"aggregate": "max"}, "suspicious"),
        (predictor, {"min_sharpness": 0.1}, "ranked"),
        (load_predictor([folder / "study"], tta=True), {}, "ranked"),
        (load_predictor([folder / "study"], tta=True, threshold=1), {}, "negative"),
    ]
    for number, (model, options, expected) in enumerate(cases):
        model.ensemble.engines = predictor.ensemble.engines
        screened = screen_slides(model, [slide], tmp_path / str(number), min_tiles=5, gallery=1, **options)
        assert screened.worklist.result[0] == expected, number
        assert ("No threshold has been set" in screened.page.read_text()) == (expected == "ranked")


def test_a_network_with_no_map_is_screened_without_maps(folder, predictor, tmp_path, monkeypatch):
    from tfcyto.errors import NoMapError

    def no_map(*_):
        raise NoMapError("It has no map.")

    monkeypatch.setattr("tfcyto.inference.loading.Engines.gradcam", no_map)
    write_slide(tmp_path / "new.svs", 0, 8, 8, SMALL)
    screen_slides(predictor, [tmp_path / "new.svs"], tmp_path / "out", gallery=2)
    assert (tmp_path / "out/slides/new/slide.html").read_text().count("Grad-CAM cannot explain") == 2


def test_it_goes_on_after_an_interruption(folder, predictor, tmp_path):
    def interrupt(event):
        if event.text.startswith("[1/2]"):
            raise KeyboardInterrupt

    slides, events = [folder / f"slides/slide-0{number}.svs" for number in (1, 2)], []
    with pytest.raises(KeyboardInterrupt):
        screen_slides(predictor, slides, tmp_path, gallery=1, progress=interrupt)
    assert len(screen_slides(predictor, slides, tmp_path, gallery=1, progress=events.append).worklist) == 2
    assert {each.text for each in events if each.kind == "advance"} & {"slide-01", "slide-02"} == {"slide-02"}
    assert len(list(tmp_path.rglob("slide.html"))) == 2 and not list(tmp_path.glob(".*"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--mpp", "1"], "screens at that scale only"),
        (["--cells"], "trained on a grid of tiles"),
        (["--aggregate", "top0"], "Expected auto, mean"),
        (["--suspicious", "abnormel"], "Did you mean 'abnormal'"),
        (["--slides", "t.csv"], "'cancer' is not a class"),
        (["t.csv"], "apart from images"),
    ],
)
def test_mistakes_are_refused_before_any_work(tfcyto, folder, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "t.csv").write_text("slide,label\nslide-01,cancer\n")
    command = ("predict", "--model", folder / "study", folder / "slides/slide-01.svs", "--out", "out")
    assert message in tfcyto(*command, *arguments, status=2).output and not (tmp_path / "out").exists()


def test_a_full_folder_is_not_written_to(folder, predictor):
    with pytest.raises(UserError, match="already exists"):
        screen_slides(predictor, [folder / "slides"], folder)


def test_a_folder_of_tiles_is_known_by_its_slide(tfcyto, folder, predictor, tmp_path):
    def predict(model, tiles, name, *options):
        result = tfcyto("predict", "--model", model, tiles, "--out", tmp_path / name, *options)
        return read_csv(tmp_path / name / "predictions.csv"), result.stderr

    study, tiles = folder / "study", shutil.copytree(folder / "tiles/tiles/slide-01", tmp_path / "copied")
    tested = read_csv(study / "predictions.csv").query("path.str.contains('slide-01')")
    models = {member.key.fold: member.path for member in predictor.members}
    unaware = models.pop(tested.fold.iloc[0])
    found, said = predict(study, tiles, "all")
    assert len(tested) < len(found), "some tiles have no label, and so are not in the study"
    assert f"{len(found)} of {len(found)} images are the study's own" in said and "not images" not in said
    assert found.p_abnormal.tolist() == pytest.approx(predict(unaware, tiles, "one")[0].p_abnormal.tolist())
    alone = shutil.copy(models.popitem()[1], tmp_path / "alone.keras")
    assert predict(alone, tiles, "alone")[0].in_training.all()

    # With no tile that the study has, and no id to go by, the slide's fingerprint still tells.
    for path in tested.path:
        (tiles / path.rpartition("/")[2]).unlink()
    left = len(found) - len(tested)
    assert (
        f"{left} of {left} images are the study's own" in predict(study, tiles, "rest", "--new-patients")[1]
    )
    (tiles / "slide.json").write_text('{"scanner": "ours"}')
    assert "were skipped" in predict(study, tiles, "foreign")[1]


def test_without_a_folder_the_work_list_is_the_same_and_nothing_is_written(
    folder, predictor, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    write_slide(tmp_path / "new.svs", 0, 8, 8, SMALL)
    options = {"slides_table": pd.DataFrame({"slide": ["new"], "patient": ["Q"]}), "min_tiles": 5}
    unsaved = screen_slides(predictor, "new.svs", suspicious="abnormal", **options)
    assert len(list(tmp_path.iterdir())) == 1 and "1 suspicious" in repr(unsaved)
    saved = screen_slides(predictor, "new.svs", "out", gallery=1, **options)
    pd.testing.assert_frame_equal(unsaved.worklist, saved.worklist.assign(folder=""))
