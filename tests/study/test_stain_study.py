import cv2
import numpy as np
import pytest
from PIL import Image

from tests.study.studies import sets
from tfcyto.config import study_file
from tfcyto.config.schema import GREY_AUGMENT
from tfcyto.data.cache import ImageCache
from tfcyto.data.images import read_image
from tfcyto.folder.study_folder import StudyFolder
from tfcyto.inference.predictor import load_predictor
from tfcyto.onnx_sessions import open_session
from tfcyto.study.plan import make_plan
from tfcyto.study.request import StudyRequest
from tfcyto.study.store import Store


def as_the_exported_file_says(image):
    lab = cv2.cvtColor(image, cv2.COLOR_RGB2Lab)
    gain = np.minimum((38, 7, 7) / lab.std(axis=(0, 1)), 3)
    moved = (lab - lab.mean(axis=(0, 1))) * gain + (166, 136, 120)
    return cv2.cvtColor(moved.round().clip(0, 255).astype(np.uint8), cv2.COLOR_Lab2RGB)


def test_reinhard_is_the_same_in_training_prediction_and_export(config, tmp_path, tfcyto, no_report):
    options = sets("data.stain=reinhard", "train.augment.stain=1")
    tfcyto("train", "--config", config, "--out", tmp_path / "study", *options)
    study = StudyFolder(tmp_path / "study")
    rows, model = study.predictions(), next(study.path.rglob("model.keras"))
    images = list(map(read_image, study.image_files(rows["path"])))
    tested = rows[study.record.probability_columns]
    np.testing.assert_allclose(load_predictor([model]).probabilities(images), tested, atol=1e-4)

    tfcyto("export", "--model", model, "--out", tmp_path / "m.onnx")
    assert "add (166, 136, 120)" in (tmp_path / "m.onnx.json").read_text(encoding="utf-8")
    prepared = np.float32(list(map(as_the_exported_file_says, images)))
    (found,) = open_session((tmp_path / "m.onnx").read_bytes()).run(["probabilities"], {"images": prepared})
    np.testing.assert_allclose(found, tested, atol=1e-4)


def planned(config, out, *overrides):
    with ImageCache() as cache:
        return make_plan(StudyRequest("kfold", config, out=out, overrides=overrides), cache)


def stains_of(plan):
    return {task.arm.train.augment.stain for task in plan.tasks}


@pytest.mark.parametrize(
    ("overrides", "stain"),
    [
        ([], 1),
        (["train.augment.rotate=10"], 1),
        (["train.augment.stain=0"], 0),
        (["train.augment={rotate: 10}"], 0),
        (["train.augment=none"], 0),
    ],
)
def test_colour_images_are_restained_unless_the_study_says_otherwise(config, tmp_path, overrides, stain):
    assert stains_of(planned(config, tmp_path / "study", *overrides)) == {stain}


def test_grey_images_with_a_coloured_arrow_are_not_restained(own_config, tmp_path):
    for file in own_config.parent.rglob("*.png"):
        image = Image.open(file).convert("L").convert("RGB")
        image.paste("red", (3, 3, 5, 7))
        image.save(file)
    assert stains_of(planned(own_config, tmp_path / "study")) == {0}


def test_a_study_that_began_without_stain_goes_on_without_it(config, tmp_path, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr(study_file, "COLOUR_AUGMENT", GREY_AUGMENT)
        (tmp_path / "study").mkdir()
        Store(planned(config, tmp_path / "study"))
    assert stains_of(
        planned(config, tmp_path / "study", "split.repeats=2", "grid.train.sam_rho=[0,0.1]")
    ) == {0}
