import cv2
import numpy as np

from tests.study.studies import sets
from tfcyto.data.images import read_image
from tfcyto.folder.study_folder import StudyFolder
from tfcyto.inference.predictor import load_predictor
from tfcyto.onnx_sessions import open_session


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
