import imagecodecs
import numpy as np
import pandas as pd
from PIL import Image

from tfcyto.data.images import read_image
from tfcyto.folder.study_folder import StudyFolder
from tfcyto.inference.predictor import load_predictor


def test_a_model_keeps_the_scale_of_its_16_bit_images(own_config, tfcyto, tmp_path):
    files = sorted(own_config.parent.rglob("*.png"))
    for file in files:
        imagecodecs.imwrite(file, 30000 + 2 * np.asarray(Image.open(file).convert("L"), np.uint16))
    out = tmp_path / "study"
    tfcyto("train", "--config", own_config, "--out", out)
    folder = StudyFolder(out)
    low, high = folder.record.value_range
    assert 29950 < low < 30200 < 30400 < high < 30600 and folder.gallery_maps()
    tfcyto("train", "--config", own_config, "--out", out)

    key, model = next(iter(folder.models().items()))
    tested = folder.predictions(arm=key.arm, repeat=key.repeat)
    file, predictor = folder.image_files(tested["path"])[0], load_predictor([model])
    tfcyto("predict", "--model", model, file, *files, "--out", tmp_path / "p.csv")
    predicted = pd.read_csv(tmp_path / "p.csv")
    assert predicted["in_training"].sum() == len(files) - len(tested)
    by_hand = np.round((read_image(file) - float(low)) * 255 / (high - low)).astype(np.uint8)
    answers = predictor.probabilities([read_image(file), np.dstack([by_hand] * 3)])
    columns = [f"p_{name}" for name in predictor.classes]
    assert np.allclose(answers, predicted[columns].iloc[0].to_numpy(float), atol=1e-4)
    assert np.allclose(answers, tested[columns].iloc[0].to_numpy(float), atol=1e-4)
