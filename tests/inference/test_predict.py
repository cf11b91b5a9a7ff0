"""`predict`, `gradcam` and `export` on a small study of planted lesions."""

import json
import shutil

import cv2
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.metrics import roc_auc_score

import tfcyto as package
from tfcyto.config.schema import ModelSettings, Preprocessing
from tfcyto.data.images import preprocess, read_image
from tfcyto.device import start_keras
from tfcyto.folder.study_folder import StudyFolder
from tfcyto.inference.engine import Engine
from tfcyto.inference.predictor import Predictor, load_predictor
from tfcyto.models.card import ModelCard

SIZE, RADIUS = 64, 8
SCORES = ["p_lesion", "p_normal"]
STUDY = """\
data:
  path: old/labels.csv
  image_size: 64
  equalize: clahe
  positive: lesion
  classes: {lesion: [spot], normal: [clear]}
model: {name: tiny}
train: {epochs: 8, batch_size: 16, learning_rate: 0.005, target_sensitivity: 0.6, augment: none}
split: {folds: 2, repeats: 1, validation: 0.25}
"""


def plant(random, lesion, size=SIZE):
    """Pink texture, with a dark disc somewhere if there is a lesion; and the disc's centre."""
    texture = cv2.resize(random.normal(0, 15, (12, 12, 3)), (size, size))
    image = np.clip(np.array([210, 170, 190]) + texture, 0, 255).astype(np.uint8)
    centre = random.integers(RADIUS + 4, size - RADIUS - 4, 2)
    return cv2.circle(image, centre.tolist(), RADIUS, (80, 50, 130), -1) if lesion else image, centre


def write_images(folder, patients, seed):
    folder.mkdir()
    random, rows = np.random.default_rng(seed), []
    for number in range(3 * len(patients)):
        lesion = number // 3 % 2
        Image.fromarray(plant(random, lesion, 72)[0][4:]).save(folder / f"{number}.png")
        rows.append((f"{number}.png", "spot" if lesion else "clear", patients[number // 3]))
    pd.DataFrame(rows, columns=["path", "label", "patient"]).to_csv(folder / "labels.csv", index=False)
    return folder / "labels.csv"


@pytest.fixture(scope="module")
def study(tmp_path_factory, tfcyto):
    home = tmp_path_factory.mktemp("lesions")
    write_images(home / "old", [f"P{number}" for number in range(60)], 0)
    write_images(home / "new", [f"N{number}" for number in range(12)], 1)
    (home / "study.yaml").write_text(STUDY)
    tfcyto("kfold", "--config", home / "study.yaml", "--out", home / "study")
    return StudyFolder(home / "study")


@pytest.fixture
def old(study):
    return study.path.parent / "old"


@pytest.fixture
def new(study):
    return study.path.parent / "new"


@pytest.fixture
def folds(study):
    return list(study.models().values())


@pytest.fixture
def predict(tfcyto, tmp_path):
    def run(*arguments):
        out = tmp_path / f"{len(list(tmp_path.iterdir()))}.csv"
        tfcyto("predict", *arguments, "--out", out)
        return pd.read_csv(out)

    return run


def untrained(path, classes=("lesion", "normal"), **card):
    start_keras()
    from tfcyto.models.network import build_network
    from tfcyto.models.saved import save_model

    settings, form = ModelSettings(name="tiny"), Preprocessing(image_size=32)
    card = ModelCard(classes=list(classes), positive="lesion", preprocessing=form, model=settings, **card)
    save_model(build_network(settings, 32, len(classes)), card, path)
    return path


def test_a_test_folds_files_give_its_rows(study, folds, predict):
    rows = study.predictions().query("fold == 1")
    found = predict("--model", folds[0], *study.image_files(rows["path"]))
    np.testing.assert_allclose(found[SCORES], rows[SCORES], atol=1e-6)
    assert list(found["prediction"]) == list(rows["prediction"])


def test_a_study_answers_its_own_images_with_the_fold_that_held_each_out(study, old, predict, tmp_path):
    copy = shutil.copytree(old, tmp_path / "moved")
    found = predict("--model", study.path, copy / "labels.csv").set_index("path")
    rows = study.predictions().set_index("path").loc[found.index]
    np.testing.assert_allclose(found[SCORES], rows[SCORES], atol=1e-6)
    assert found["prediction"].equals(rows["prediction"]) and found["label"].equals(rows["label"])
    patients, theirs = (
        pd.read_csv(file, index_col="group").sort_index()
        for file in (next(tmp_path.glob("*_groups.csv")), study.path / "predictions_groups.csv")
    )
    theirs = theirs.assign(
        prediction=theirs["prediction"].mask(patients["prediction"] == "unfamiliar", "unfamiliar")
    )
    patients = patients.drop(columns=["unfamiliar", "unfamiliar_share"])
    pd.testing.assert_frame_equal(patients, theirs[patients.columns], atol=1e-4)
    scores = pd.read_csv(next(tmp_path.glob("*_scores.csv"))).set_index(["level", "metric"])["value"]
    reported = pd.read_csv(study.path / "metrics.csv").groupby("level")["accuracy"].mean()
    assert [scores[level, "accuracy"] for level in reported.index] == pytest.approx(list(reported), abs=1e-4)


def test_new_images_get_the_mean_unless_their_patient_is_known(study, folds, new, predict, tmp_path):
    images = [read_image(new / f"{number}.png") for number in range(36)]
    first, second = (load_predictor([fold]).probabilities(images) for fold in folds)
    found = predict("--model", study.path, new / "labels.csv")
    np.testing.assert_allclose(found[SCORES], (first + second) / 2, atol=1e-6)
    auc = pd.read_csv(tmp_path / "0_scores.csv").query("level == 'image' and metric == 'auc'")["value"].item()
    assert auc == pytest.approx(roc_auc_score(found["label"] == "lesion", found["p_lesion"]))
    by_patient = pd.read_csv(tmp_path / "0_groups.csv").set_index("group")["p_lesion"]
    np.testing.assert_allclose(by_patient, found.groupby("group")["p_lesion"].mean())

    patient = study.predictions().query("fold == 2")["group"].iloc[0]
    (tmp_path / "known.csv").write_text(f"Path;Label;Patient\n{new / '0.png'};Clear;{patient.lower()}\n")
    np.testing.assert_allclose(
        predict("--model", study.path, tmp_path / "known.csv")[SCORES], second[:1], atol=1e-6
    )
    other = predict("--model", study.path, tmp_path / "known.csv", "--new-patients")
    np.testing.assert_allclose(other[SCORES], found[SCORES][:1], atol=1e-6)


def test_a_copied_model_carries_its_rules_and_a_target_needs_no_new_fit(study, folds, new, predict, tmp_path):
    shutil.copy(folds[0], copied := tmp_path / "copy.keras")
    thresholds = []
    for model, target in ((folds[0], 0.9), (copied, 0.9), (copied, 0.3)):
        found = predict("--model", model, new / "labels.csv", "--target-sensitivity", target)
        groups = pd.read_csv(
            max(tmp_path.glob("*_groups.csv"), key=lambda file: int(file.stem.split("_")[0]))
        )
        thresholds.append(groups["threshold"][0])
        assert set(found["label"]) == {"lesion", "normal"}, "it merges labels as the study did"
    others = study.predictions().query("fold == 2 and label == 'lesion'").groupby("group")["p_lesion"].mean()
    assert thresholds[0] == pytest.approx(thresholds[1]) and thresholds[1] < thresholds[2]
    assert (others >= thresholds[2]).mean() == pytest.approx(0.3, abs=0.07)


def test_flips_and_ensembles_use_no_threshold_that_was_set_for_another_score(
    study, folds, new, tfcyto, tmp_path
):
    assert load_predictor([study.path]).rules.image_threshold() is not None
    for other in (load_predictor([study.path], tta=True), load_predictor(folds)):
        assert other.rules.image_threshold() is None and not other.rules.for_patient().has_threshold
    command = ("predict", "--model", study.path, new, "--tta", "--out", tmp_path / "a.csv")
    assert "other scores" in tfcyto(*command, "--target-sensitivity", 0.9, status=2).stderr


def test_patients_get_no_decision_without_a_threshold_and_ids_stay_text(new, predict, tmp_path):
    rows = pd.DataFrame({"path": [new / f"{n}.png" for n in range(6)], "patient": ["=1+1"] * 3 + ["B"] * 3})
    rows.to_csv(tmp_path / "t.csv", index=False)
    model = untrained(tmp_path / "m.keras")
    assert predict("--model", model, tmp_path / "t.csv")["group"][0] == "'=1+1"
    assert pd.read_csv(tmp_path / "2_groups.csv")["prediction"].isna().all()
    predict("--model", model, tmp_path / "t.csv", "--patient-threshold", 0)
    assert set(pd.read_csv(tmp_path / "4_groups.csv")["prediction"]) == {"lesion"}


def test_an_id_with_other_zeros_or_dashes_is_the_same_patient(study, folds, new, tfcyto, tmp_path):
    patient = study.predictions().query("fold == 2")["group"].iloc[0].replace("P", "p-00")
    (tmp_path / "t.csv").write_text(f"path,label,Patient Code\n{new / '0.png'},clear,{patient}\n")
    command = ("predict", "--model", folds[0], tmp_path / "t.csv", "--out", tmp_path / "a.csv")
    assert "was trained on 1 of these" in tfcyto(*command, status=2).stderr
    tfcyto(*command, "--exact-ids")


def test_it_goes_on_after_an_interruption(study, new, tfcyto, tmp_path, monkeypatch):
    asked, ask = [], Predictor.predict

    def interrupted_once(self, batch):
        asked.append(len(batch.selections))
        if len(asked) == 3:
            raise KeyboardInterrupt
        return ask(self, batch)

    monkeypatch.setattr("tfcyto.inference.predictor.CHUNK_PIXELS", 12 * SIZE**2)
    monkeypatch.setattr(Predictor, "predict", interrupted_once)
    command = ("predict", "--model", study.path, new / "labels.csv", "--out")
    tfcyto(*command, tmp_path / "a.csv", status=130)
    tfcyto(*command, tmp_path / "a.csv")
    assert len(asked) == 4 and not list(tmp_path.glob(".*"))
    tfcyto(*command, tmp_path / "b.csv")
    assert (tmp_path / "a.csv").read_text() == (tmp_path / "b.csv").read_text()


def test_training_images_are_never_scored(study, folds, old, tfcyto, predict, tmp_path):
    model = shutil.copy(folds[0], tmp_path / "shared.keras")
    table = study.images[["path", "label"]].assign(path=study.image_files(study.images["path"]))
    table.to_csv(tmp_path / "all.csv", index=False)
    refused = tfcyto(
        "predict", "--model", model, tmp_path / "all.csv", "--out", tmp_path / "no.csv", status=2
    )
    assert "was trained on 90 of these 180" in refused.output and not (tmp_path / "no.csv").exists()
    found = predict("--model", model, tmp_path / "all.csv", "--score", "unseen")
    assert found["in_training"].sum() == 90
    assert set(pd.read_csv(next(tmp_path.glob("*_scores.csv")))["n"]) == {90}


def test_ensembles_match_classes_by_name_and_keep_each_models_preprocessing(folds, new, tmp_path):
    images = [read_image(new / f"{number}.png") for number in range(6)]
    other = untrained(tmp_path / "other.keras", ("Normal", "lesion"))
    a, b = (
        load_predictor([folds[0]]).probabilities(images),
        load_predictor([other]).probabilities(images)[:, ::-1],
    )
    np.testing.assert_allclose(
        load_predictor([folds[0], other]).probabilities(images), (a + b) / 2, atol=1e-6
    )
    minmax = load_predictor([folds[0], other], ensemble="minmax")
    np.testing.assert_allclose(minmax.probabilities(images)[:, 0], np.maximum(a, b)[:, 0], atol=1e-6)
    assert minmax.rules.image_threshold() is None


def test_averaging_over_flips_and_turns_makes_them_irrelevant(tmp_path):
    image, _ = plant(np.random.default_rng(0), True, 32)
    views = [image, np.ascontiguousarray(np.rot90(image)), np.ascontiguousarray(image[::-1])]
    model = untrained(tmp_path / "m.keras")
    spread = [
        np.ptp(load_predictor([model], tta=tta).probabilities(views), axis=0).max() for tta in (True, False)
    ]
    assert spread[0] < 1e-6 < spread[1]


def test_mistakes_are_refused_and_nothing_is_written(study, new, tfcyto, tmp_path):
    (tmp_path / "bad.png").write_text("not an image")
    (tmp_path / "tiles.csv").write_text(f"path,mpp,tile_size\n{new / '0.png'},0.25,256\n")
    (tmp_path / "twice.csv").write_text(f"path,label\n{new / '0.png'},spot\n{new / '0.png'},clear\n")
    scaled = untrained(tmp_path / "scaled.keras", mpp=0.5, tile_size=256)
    three = untrained(tmp_path / "three.keras", ("lesion", "normal", "other"))
    for arguments, message in [
        (["--model", study.path, tmp_path / "bad.png", new / "0.png"], "bad.png"),
        (["--model", study.path, tmp_path / "nowhere"], "no such file"),
        (["--model", study.path, "--arm", "tinny", new], "Did you mean 'tiny'"),
        (["--model", tmp_path / "bad.png", new], "not a saved model"),
        (["--model", study.path, "--model", three, new], "the same classes"),
        (["--model", scaled, "--ensemble", "minmax", new], "two or more"),
        (["--model", scaled, tmp_path / "tiles.csv"], "64 µm wide"),
        (["--model", scaled, tmp_path / "twice.csv"], "different labels"),
    ]:
        assert message in tfcyto("predict", *arguments, "--out", tmp_path / "out.csv", status=2).output
    assert not (tmp_path / "out.csv").exists()
    assert (
        "already exists"
        in tfcyto("predict", "--model", scaled, new, "--out", tmp_path / "tiles.csv", status=2).output
    )


def first_class_maps(model, images):
    engine = Engine(model)
    return engine.gradcam(engine.present_weights(), np.stack(images), np.zeros(len(images)), None)


def test_gradcam_peaks_on_the_lesion_but_not_with_random_weights(folds):
    from tfcyto.models.network import build_network
    from tfcyto.models.saved import load_model

    random = np.random.default_rng(2)
    images, centres = zip(*(plant(random, True) for _ in range(50)), strict=True)
    saved = load_model(folds[0])

    def share_found():
        maps = [cv2.resize(each, (SIZE, SIZE)) for each in first_class_maps(saved.model, images)]
        peaks = np.array([np.unravel_index(each.argmax(), each.shape)[::-1] for each in maps])
        return (np.linalg.norm(peaks - centres, axis=1) <= RADIUS).mean()

    trained, network, by_chance = share_found(), build_network(saved.card.model, SIZE, 2), []
    for seed in range(10):
        network.reset(seed)
        saved.model.set_weights(network.model.get_weights())
        by_chance.append(share_found())
    assert trained >= 0.9 and np.mean(by_chance) < 0.5


def test_gradcam_at_the_last_layer_is_the_class_activation_map(folds, new):
    import keras

    from tfcyto.models.saved import load_model

    saved, image = load_model(folds[0]), read_image(new / "3.png")
    pixels = preprocess(image, saved.card.preprocessing)[None].astype(np.float32)
    activations = np.asarray(keras.Model(saved.model.input, saved.model.get_layer("stage3").output)(pixels))
    kernel = saved.model.get_layer("logits").get_weights()[0]
    expected = np.maximum(activations @ (kernel[:, 0] - kernel[:, 1]) / 2 / 64, 0)
    np.testing.assert_allclose(first_class_maps(saved.model, pixels), expected, atol=1e-6)


def test_many_images_get_the_maps_that_they_get_a_few_at_a_time(folds):
    """Many are explained by a traced function, and a few without one."""
    from tfcyto.models.saved import load_model

    random, model = np.random.default_rng(3), load_model(folds[0]).model
    images = np.array([plant(random, True)[0] for _ in range(130)])
    many, few = first_class_maps(model, images), first_class_maps(model, images[-3:])
    assert few.max() > 1e-3
    np.testing.assert_allclose(many[-3:], few, atol=1e-5)


def test_gradcam_writes_overlays_maps_and_a_sheet(study, old, new, tfcyto, tmp_path):
    inputs = [new / "3.png", old / "3.png"]
    tfcyto(
        "gradcam",
        "--model",
        study.path,
        *inputs,
        "--class",
        "Lesion",
        "--layer",
        "stage1",
        "--out",
        tmp_path / "a",
    )
    index = pd.read_csv(tmp_path / "a/gradcam.csv")
    assert list(index["overlay"]) == ["overlays/3.png", "overlays/3-2.png"] and set(index["class"]) == {
        "lesion"
    }
    assert read_image(tmp_path / "a/overlays/3.png").shape == read_image(inputs[0]).shape
    assert np.load(tmp_path / "a/maps/3.npy").shape == (16, 16)
    assert (tmp_path / "a/contact_sheet.png").is_file()
    wrong = tfcyto(
        "gradcam", "--model", study.path, *inputs, "--layer", "stage_1", "--out", tmp_path / "b", status=2
    )
    assert "Did you mean 'stage1'" in wrong.output and not (tmp_path / "b").exists()


def test_an_empty_map_is_flagged(new, tfcyto, tmp_path):
    from tfcyto.models.network import build_network
    from tfcyto.models.saved import load_model, save_model

    card = load_model(untrained(tmp_path / "m.keras")).card
    network = build_network(card.model, 32, 2)
    network.model.get_layer("logits").kernel.assign(np.tile([-1.0, 1.0], (96, 1)))
    save_model(network, card, tmp_path / "m.keras")
    result = tfcyto(
        "gradcam",
        "--model",
        tmp_path / "m.keras",
        new / "3.png",
        "--class",
        "lesion",
        "--out",
        tmp_path / "a",
    )
    assert "came out empty" in result.output and pd.read_csv(tmp_path / "a/gradcam.csv")["empty"].item()


def test_the_gallery_has_each_held_out_folds_map(study):
    (_, path), stored = next(iter(study.gallery_maps().items()))
    predictor = load_predictor([study.path])
    called = predictor.classes.index(study.predictions().set_index("path")["prediction"][path])
    batch = predictor.batch([read_image(*study.image_files([path]))])
    np.testing.assert_allclose(predictor.gradcam(batch, np.array([called]))[0], stored, atol=1e-6)


def test_onnx_gives_a_test_folds_rows(study, folds, tfcyto, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    tfcyto("export", "--model", folds[0], "--out", tmp_path / "m.onnx")
    described = json.loads((tmp_path / "m.onnx.json").read_text())
    rows, form = study.predictions().query("fold == 1"), Preprocessing(**described["preprocessing"])
    images = np.float32([preprocess(read_image(file), form) for file in study.image_files(rows["path"])])
    (found,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(["probabilities"], {"images": images})
    np.testing.assert_allclose(found, rows[[f"p_{name}" for name in described["classes"]]], atol=1e-5)


def test_a_study_exports_as_the_mean_of_its_models(study, new, tfcyto, tmp_path):
    tf = pytest.importorskip("tensorflow")
    tfcyto("export", "--model", study.path, "--out", tmp_path / "model")
    predictor, image = load_predictor([study.path]), read_image(new / "3.png")
    pixels = preprocess(image, predictor.card.preprocessing)[None].astype(np.float32)
    loaded = tf.saved_model.load(str(tmp_path / "model"))
    found = loaded.serve(pixels)["probabilities"]
    np.testing.assert_allclose(found, predictor.probabilities([image]), atol=1e-5)
    assert (
        json.loads((tmp_path / "model/tfcyto.json").read_text())["threshold"]
        == predictor.rules.image_threshold()
    )


def test_a_transformer_exports_to_onnx_and_a_file_that_differs_is_not_kept(tfcyto, tmp_path, monkeypatch):
    from tests.models.checkpoints import write_vit
    from tfcyto.models.network import build_network
    from tfcyto.models.saved import save_model

    settings, _ = write_vit(tmp_path, gated=False)
    card = ModelCard(classes=["a", "b"], preprocessing=Preprocessing(image_size=32), model=settings)
    save_model(build_network(settings, 32, 2), card, tmp_path / "vit.keras")
    tfcyto("export", "--model", tmp_path / "vit.keras", "--out", tmp_path / "good.onnx")
    monkeypatch.setattr(
        "tfcyto.inference.export_onnx._add_vote", lambda _graph, _predictor, logits: logits[0]
    )
    tfcyto("export", "--model", tmp_path / "vit.keras", "--out", tmp_path / "bad.onnx", status=2)
    assert [file.name for file in tmp_path.glob("*.onnx")] == ["good.onnx"]


def test_images_with_only_their_patients_label_get_no_metrics_of_their_own(study, new, tfcyto, tmp_path):
    rows = pd.read_csv(new / "labels.csv").rename(columns={"label": "patient_label"})
    rows.assign(path=[new / path for path in rows["path"]]).to_csv(tmp_path / "t.csv", index=False)
    command = ("predict", "--model", study.path, tmp_path / "t.csv", "--label", "patient_label", "--out")
    assert "no metrics by image" in tfcyto(*command, tmp_path / "a.csv").stderr
    assert set(pd.read_csv(tmp_path / "a_scores.csv")["level"]) == {"group"}
    tfcyto(*command, tmp_path / "b.csv", "--group", "none")
    assert not (tmp_path / "b_scores.csv").exists()


def test_from_python_a_dataframe_gives_the_commands_answers_and_nothing_is_written(
    study, new, predict, tmp_path, monkeypatch, capfd
):
    expected = predict("--model", study.path, new / "labels.csv", "--threshold", 0)
    monkeypatch.chdir(new)
    before, rows = sorted(new.iterdir()), pd.read_csv("labels.csv").replace("N0", "<b>")
    predictor = package.load_predictor(str(study.path))
    result = package.predict(predictor, [rows[:9], rows[9:]], threshold=0)
    pd.testing.assert_frame_equal(result.images.drop(columns="group"), expected.drop(columns="group"))
    assert predictor.rules.given_threshold is None and not result.files
    assert "&lt;b&gt;" in result._repr_html_() and "36 images: lesion 36" in repr(result)
    np.testing.assert_allclose(predictor.probabilities("3.png"), expected[SCORES][3:4], atol=1e-6)
    explained = package.gradcam(predictor, "3.png")
    assert explained.overlay(0).size == (72, 68) and "data:image/jpeg" in explained._repr_html_()
    assert sorted(new.iterdir()) == before and capfd.readouterr() == ("", "")
    with pytest.raises(package.UserError, match="Did you mean 'threshold'"):
        package.predict(predictor, rows, treshold=0.5)
    with pytest.raises(package.UserError, match="cannot use tta"):
        package.export_model(package.load_predictor(predictor, tta=True), tmp_path / "m.onnx")


def test_unfamiliar_images_are_marked_and_said_first_and_their_patients_are_not_negative(
    study, new, tfcyto, tmp_path
):
    table = pd.read_csv(new / "labels.csv")
    is_odd = table.index >= 12
    for path, odd in zip(table["path"], is_odd, strict=True):
        image = read_image(new / path).copy()
        image[::2] //= 2 if odd else 1  # dark lines, as from a faulty scanner
        Image.fromarray(image).save(tmp_path / path)
    table.to_csv(tmp_path / "labels.csv", index=False)
    said = tfcyto("predict", "--model", study.path, tmp_path / "labels.csv", "--out", tmp_path / "a.csv")
    assert said.stdout.startswith("Do not rely on these results")
    marks = pd.read_csv(tmp_path / "a.csv", index_col="path")["unfamiliar"][table["path"]]
    assert marks[is_odd].all() and marks[~is_odd].mean() < 0.2
    patients = pd.read_csv(tmp_path / "a_groups.csv", index_col="group")
    assert set(patients.index[patients["unfamiliar"]]) == set(table["patient"][is_odd])
    assert "normal" not in set(patients["prediction"][patients["unfamiliar"]])
    assert pd.read_csv(tmp_path / "a_scores.csv").query("level == 'group'")["n"].eq(12).all()


def test_a_model_with_no_summary_says_that_it_did_not_check(new, tfcyto, tmp_path):
    model = untrained(tmp_path / "old.keras")
    said = tfcyto("predict", "--model", model, new / "labels.csv", "--out", tmp_path / "a.csv")
    assert "were not checked" in said.output
    assert all(pd.read_csv(tmp_path / name)["unfamiliar"].isna().all() for name in ("a.csv", "a_groups.csv"))
