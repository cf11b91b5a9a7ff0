"""Models that learned from a diagnosis alone: a frozen one on the tiles of slides, and one on feature files."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import tfcyto
from tests.features import write_feature_slides, write_features
from tests.models.checkpoints import tiny_shapes, write_checkpoint
from tfcyto.data.images import preprocess, read_image
from tfcyto.inference.batch import Batch
from tfcyto.inference.predictor import Predictor
from tfcyto.inference.provenance import Identity
from tfcyto.synthetic.slides import write_slide

pytestmark = pytest.mark.filterwarnings("ignore::tfcyto.TfcytoWarning")

SCORES, EVIDENCE = ["p_abnormal", "p_normal"], ["evidence_abnormal", "evidence_normal"]
QUICK = {"train.epochs": 10, "train.learning_rate": 0.01, "split.folds": 2, "split.repeats": 1}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Ten patients, six of them with two slides."""
    home, rows = tmp_path_factory.mktemp("bags"), []
    for number in range(16):
        patient = number % 10
        abnormal = 4 * (patient % 5 < 2)
        write_slide(home / f"slides/s{number:02}.svs", number, 10 - abnormal, abnormal, (1280, 1024))
        rows.append((f"s{number:02}", f"P{patient}", "abnormal" if abnormal else "normal"))
    pd.DataFrame(rows, columns=["slide", "patient", "slide_label"]).to_csv(home / "slides.csv", index=False)
    tiled = tfcyto.tile_slides(home / "slides", home / "tiles", slides_table=home / "slides.csv")
    write_checkpoint(home / "tiny.safetensors", tiny_shapes())
    network = {"model.name": "tiny", "model.weights": str(home / "tiny.safetensors"), "data.image_size": 32}
    tfcyto.kfold("slide_labels.yaml", data=tiled.manifest, out=home / "study", overrides=QUICK | network)
    return home


@pytest.fixture(scope="module")
def predictor(home):
    return tfcyto.load_predictor(home / "study")


@pytest.fixture
def tiles(home):
    table = pd.read_csv(home / "tiles/manifest.csv")
    return table.assign(path=[str(home / "tiles" / path) for path in table["path"]])


@pytest.fixture
def held_out(home):
    return pd.read_csv(home / "study/predictions.csv", index_col="path").sort_index()


@pytest.fixture(scope="module")
def new(home):
    """The tiles of a slide that the study does not have."""
    write_slide(home / "new.svs", 99, 6, 4, (1280, 1024))
    tfcyto.tile_slides(
        home / "new.svs", home / "new", slides_table=pd.DataFrame({"slide": ["new"], "patient": "N"})
    )
    return sorted((home / "new/tiles/new").glob("*.png"))


@pytest.fixture
def encoded(predictor, monkeypatch):
    """How many images each call of a frozen encoder was given."""
    from tfcyto.runtime.frozen import FrozenEncoder

    calls, encode = [], FrozenEncoder.encode
    monkeypatch.setattr(FrozenEncoder, "encode", lambda *given: calls.append(len(given[2])) or encode(*given))
    return calls


def said_by(function, *arguments, **options):
    events = []
    result = function(*arguments, progress=events.append, **options)
    return result, " ".join(event.text for event in events if event.kind in ("note", "warning"))


def test_the_studys_own_bags_get_its_held_out_rows_from_its_features(
    home, predictor, held_out, encoded, tmp_path
):
    result = tfcyto.predict(predictor, home / "tiles/manifest.csv", tmp_path / "a.csv")
    assert not encoded
    slides = pd.read_csv(tmp_path / "a_bags.csv", index_col="bag")
    np.testing.assert_allclose(slides[SCORES], held_out[SCORES], atol=1e-4)
    assert slides[["prediction", "label", "group"]].equals(held_out[["prediction", "label", "group"]])
    patients, theirs = (
        pd.read_csv(file, index_col="group").sort_index()
        for file in (tmp_path / "a_groups.csv", home / "study/predictions_groups.csv")
    )
    np.testing.assert_allclose(patients[SCORES], theirs[SCORES], atol=1e-4)
    assert patients["prediction"].equals(theirs["prediction"]) and patients["bags"].sum() == 16
    evidence = pd.read_csv(home / "study/evidence.csv", index_col="path")
    images = pd.read_csv(tmp_path / "a.csv", index_col="path")
    np.testing.assert_allclose(images[EVIDENCE], evidence.loc[images.index, EVIDENCE], atol=1e-3)
    assert "label" not in images and set(result.scores["level"]) == {"slide", "group"}


def test_order_and_the_size_of_a_batch_change_nothing(predictor, tiles, monkeypatch):
    first = tfcyto.predict(predictor, tiles)
    shuffled = tfcyto.predict(predictor, tiles.sample(frac=1, random_state=0))
    pd.testing.assert_frame_equal(first.groups, shuffled.groups, check_exact=True)
    by_path = (each.images.set_index("path").sort_index() for each in (first, shuffled))
    pd.testing.assert_frame_equal(*by_path, check_exact=True)
    monkeypatch.setattr("tfcyto.inference.predictor.CHUNK_IMAGES", 7)
    pd.testing.assert_frame_equal(first.bags, tfcyto.predict(predictor, tiles).bags, atol=1e-6)


def test_one_known_tile_or_id_gives_a_bag_to_the_model_that_held_it_out(
    home, predictor, tiles, held_out, new, tmp_path
):
    new = [shutil.copy(file, tmp_path) for file in new]  # away from the record that names their patient
    fold = held_out["fold"]["s00"]
    alone = tfcyto.load_predictor(next(each.path for each in predictor.members if each.key.fold == fold))
    own = tiles["path"][tiles["slide"] == "s00"].iloc[0]
    for files, names in (
        ([*new, own], {"slide": "x"}),
        (new, {"slide": "x", "patient": "p-0"}),
        (new, {"slide": "S00"}),
    ):
        found = tfcyto.predict(predictor, pd.DataFrame({"path": files, **names})).bags
        np.testing.assert_allclose(found[SCORES], [alone.predict_bag(files).probabilities], atol=1e-6)
    assert predictor.predict_bag(new).probabilities != pytest.approx(found[SCORES].iloc[0], abs=1e-4)

    other = tiles["path"][tiles["slide"] == held_out.index[held_out["fold"] != fold][0]].iloc[0]
    both = pd.DataFrame({"path": [own, other], "slide": "x", "slide_label": "normal"})
    with pytest.raises(tfcyto.UserError, match="trained on 1 of these 1 labelled slide"):
        tfcyto.predict(predictor, both)
    assert tfcyto.predict(predictor, both, score="none").groups["in_training"].item()


def test_a_folder_is_a_bag_and_its_images_are_encoded_once_for_all_models(predictor, new, encoded, tmp_path):
    for folder, files in (("a/one", new[:3]), ("b/one", new[3:5]), ("two", new[5:])):
        (tmp_path / folder).mkdir(parents=True)
        for file in files:
            Image.fromarray(read_image(file)[::-1]).save(tmp_path / folder / file.name)
    cached = tfcyto.cache_entries()["images"].sum()
    result, said = said_by(tfcyto.predict, predictor, tmp_path)
    assert (
        "images in each folder are judged as one slide. That makes 3 bags" in said
        and "not be scored" not in said
    )
    assert [name.removeprefix(f"{tmp_path}/") for name in result.groups["group"]] == ["a/one", "b/one", "two"]
    assert tfcyto.cache_entries()["images"].sum() == cached
    assert encoded == [len(new)] and "fewer than half" in said and "two (" not in said
    result, said = said_by(tfcyto.predict, predictor, pd.DataFrame({"path": new, "patient": "N"}))
    assert "has no such column. Rows with the same 'patient'" in said and len(result.bags) == 1


def test_each_model_judges_the_whole_bag_and_then_votes(predictor, new):
    files = [member.path for member in predictor.members]
    first, second = (tfcyto.load_predictor(file).predict_bag(new) for file in files)
    both = predictor.predict_bag(new)
    np.testing.assert_allclose(
        both.probabilities, (first.probabilities + second.probabilities) / 2, atol=1e-6
    )
    np.testing.assert_allclose(both.evidence, (first.evidence + second.evidence) / 2, atol=1e-5)
    highest = tfcyto.load_predictor(predictor, ensemble="minmax").predict_bag(new).probabilities[0]
    assert highest == pytest.approx(max(first.probabilities[0], second.probabilities[0]))
    flipping, turned = (
        tfcyto.load_predictor(predictor, tta=True),
        [np.rot90(read_image(file)) for file in new],
    )
    np.testing.assert_allclose(
        flipping.predict_bag(new).evidence, flipping.predict_bag(turned).evidence, atol=1e-4
    )
    assert np.abs(both.evidence - predictor.predict_bag(turned).evidence).max() > 1e-3


def test_it_goes_on_after_an_interruption_within_a_bag(predictor, new, tmp_path, monkeypatch):
    asked, outputs = [], Predictor.outputs

    def interrupted_once(self, batch):
        asked.append(len(batch.selections))
        if len(asked) == 2:
            raise KeyboardInterrupt
        return outputs(self, batch)

    expected = tfcyto.predict(predictor, new)
    monkeypatch.setattr("tfcyto.inference.predictor.CHUNK_IMAGES", 4)
    monkeypatch.setattr(Predictor, "outputs", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        tfcyto.predict(predictor, new, tmp_path / "a.csv")
    pd.testing.assert_frame_equal(
        tfcyto.predict(predictor, new, tmp_path / "a.csv").images, expected.images, atol=1e-5
    )
    assert sum(asked) == len(new) + 4 and sorted(each.name for each in tmp_path.iterdir()) == [
        "a.csv",
        "a_groups.csv",
    ]


def test_mistakes_are_named(predictor, tiles, tmp_path):
    for table, message in [
        (tiles[["path"]], "does not say which slide each image is from"),
        (
            tiles.assign(slide=tiles["slide"].mask(tiles.index == 3)),
            "row 3: the column 'slide' names no slide",
        ),
        (tiles.assign(slide="1"), "one patient"),
        (write_features(tmp_path / "a.h5", np.ones((2, 8))), "trained on images"),
    ]:
        with pytest.raises(tfcyto.UserError, match=message):
            tfcyto.predict(predictor, table)
    with pytest.raises(tfcyto.UserError, match="predict_bag"):
        predictor.probabilities(tiles["path"][0])
    by_tile = tiles.drop(columns="slide_label").assign(label=["abnormal"] + ["normal"] * (len(tiles) - 1))
    result, said = said_by(tfcyto.predict, predictor, by_tile)
    assert result.scores is None and "No metrics are computed" in said


def test_screening_gives_the_bag_models_own_answers_and_stores_no_features(
    home, predictor, held_out, new, tmp_path
):
    slides = [home / "slides/s00.svs", home / "slides/s02.svs", home / "new.svs"]
    before = tfcyto.cache_entries()["images"].sum()
    screened = tfcyto.screen_slides(predictor, slides, tmp_path, min_tiles=3, gallery=2).worklist.set_index(
        "slide"
    )
    assert tfcyto.cache_entries()["images"].sum() == before
    predicted = tfcyto.predict(predictor, home / "new/manifest.csv")
    expected = pd.concat([held_out, predicted.bags.set_index("bag")]).loc[screened.index]
    np.testing.assert_allclose(screened["score"], expected["p_abnormal"], atol=1e-4)
    assert list(screened["result"] == "suspicious") == list(expected["prediction"] == "abnormal")
    assert list(screened["result"] == "suspicious") == list(screened["score"] >= screened["threshold"])

    evidence = predicted.images["evidence_abnormal"].sort_values(ascending=False)
    np.testing.assert_allclose(
        pd.read_csv(tmp_path / "slides/new/tiles.csv")["evidence"], evidence, atol=1e-3
    )
    first = json.loads((tmp_path / "slides/new/tiles.geojson").read_text())["features"][0]
    assert first["properties"]["measurements"] == {"evidence": pytest.approx(evidence.iloc[0], abs=1e-3)}
    assert f"1. Evidence {evidence.iloc[0]:.1f}"[:-1] in (tmp_path / "slides/new/slide.html").read_text()


def test_a_renamed_slide_of_the_study_is_known_with_other_tiles_too(home, predictor, tmp_path):
    slide = shutil.copy(home / "slides/s00.svs", tmp_path / "renamed.svs")
    assert predictor.provenance.block_of(
        Identity(), pd.read_csv(home / "study/whole_slides/slides.csv").fingerprint[0]
    )
    screened, said = said_by(tfcyto.screen_slides, predictor, slide, overlap=37, min_tiles=3, threshold=0)
    assert "not trained on it" in screened.worklist["note"][0] and "other tiles" in said
    assert screened.worklist["result"][0] == "suspicious"


def test_severity_scores_each_bag_whole(predictor, tiles, held_out):
    graded = tiles.assign(grade=tiles["slide_label"].where(~tiles.duplicated("slide")))
    found = tfcyto.score_severity(predictor, graded, "grade", order=["normal", "abnormal"], aggregate="max")
    np.testing.assert_allclose(found.images["probability"], held_out["p_abnormal"], atol=1e-4)
    np.testing.assert_allclose(
        found.patients["probability"], held_out.groupby("group")["p_abnormal"].max(), atol=1e-4
    )


def test_gradcam_explains_each_images_evidence(predictor, new):
    explained = tfcyto.gradcam(predictor, new, class_name="abnormal")
    np.testing.assert_allclose(
        explained.table["evidence"], predictor.predict_bag(new).evidence[:, 0], atol=1e-5
    )
    member = predictor.members[0]
    engine, _ = predictor.ensemble.engines.open(member.path)
    images = np.float32([preprocess(read_image(file), member.card.preprocessing) for file in new])
    differentiated = np.asarray(engine._gradcam.model(images))
    evidence = member.card.pooling.evidence(np.asarray(engine.model(images))[:1])
    assert differentiated[0, 0] - differentiated[0, 1] == pytest.approx(evidence[0, 0], abs=1e-4)
    assert not explained.table["empty"].all() and "<img" in explained._repr_html_()


@pytest.mark.parametrize("name", ["model.onnx", "model"])
def test_an_exported_file_takes_a_bag_of_any_size(predictor, tiles, tmp_path, name):
    tf, onnxruntime = pytest.importorskip("tensorflow"), pytest.importorskip("onnxruntime")
    path = str(tfcyto.export_model(predictor, tmp_path / name).path)
    session = onnxruntime.InferenceSession(path) if name.endswith("onnx") else tf.saved_model.load(path)
    # Upside down, so that the study does not know them.
    images = [preprocess(read_image(file)[::-1], predictor.card.preprocessing) for file in tiles["path"]]
    for bag in (images[:2], (2 * images)[:230]):
        if name.endswith("onnx"):
            found = session.run(["probabilities", "evidence"], {"images": np.float32(bag)})
        else:
            found = map(session.serve(np.float32(bag)).get, ["probabilities", "evidence"])
        expected = predictor.predict_bag(bag)
        for theirs, ours in zip(found, (expected.probabilities, expected.evidence), strict=True):
            np.testing.assert_allclose(theirs, ours, atol=1e-3)


@pytest.fixture(scope="module")
def on_features(tmp_path_factory):
    folder = tmp_path_factory.mktemp("features")
    table = write_feature_slides(folder, 16)
    pd.read_csv(table).assign(slide=lambda rows: rows["path"].str[3:7]).to_csv(table, index=False)
    tfcyto.kfold("slide_labels.yaml", data=table, out=folder / "study", overrides=QUICK)
    return folder, tfcyto.load_predictor(folder / "study")


def test_a_model_of_feature_files_takes_them_in_a_table_or_a_folder(on_features, tmp_path):
    folder, predictor = on_features
    held_out = pd.read_csv(folder / "study/predictions.csv", index_col="path").sort_index()
    for given in (folder / "slides.csv", shutil.copytree(folder / "h5", tmp_path / "copied")):
        result = tfcyto.predict(predictor, given)
        assert list(result.bags["bag"]) == list(held_out.index)
        np.testing.assert_allclose(result.bags["p_tumour"], held_out["p_tumour"], atol=1e-4)
    assert list(result.images.loc[12, ["row", "x", "y"]]) == [12, 256, 512]
    with pytest.raises(
        tfcyto.UserError, match="has 9 features for each tile, but the model was trained on 8"
    ):
        tfcyto.predict(predictor, write_features(tmp_path / "wide.h5", np.ones((3, 9))))
    with pytest.raises(tfcyto.UserError, match="needs a model that takes images"):
        tfcyto.gradcam(predictor, folder / "h5")
    if pytest.importorskip("onnxruntime"):
        assert "N × 8" in tfcyto.export_model(predictor, tmp_path / "m.onnx").description.read_text("utf-8")


def test_a_bag_of_100000_is_read_a_batch_at_a_time(on_features):
    _, predictor = on_features
    features, reads = np.random.default_rng(0).normal(size=(100_000, 8)).astype(np.float32), []
    batch = Batch(
        lambda _, rows: reads.append(len(rows)) or features[rows],
        [predictor.provenance.select(Identity())] * 100_000,
    )
    (answer,) = predictor.predict_bags(batch, [np.arange(100_000)])
    expected = []
    for member in predictor.members:
        engine, weights = predictor.ensemble.engines.open(member.path)
        chances = np.exp(member.card.pooling.logits(engine.logits(weights, features)))
        expected.append(member.card.rules.calibration(chances[None] / chances.sum())[0])
    assert max(reads) < 10_000 and answer.probabilities == pytest.approx(np.mean(expected, axis=0), abs=1e-6)
