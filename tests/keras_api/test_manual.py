import re
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
from PIL import Image

from tests.cells import write_cells
from tfcyto.config.schema import ModelSettings
from tfcyto.models.encoder import build_encoder

DOCS = Path(__file__).parents[2] / "docs"


def code_of(page):
    return re.findall(r"```python\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)


def test_the_pages_code_trains_a_model_and_explains_it_in_another_process(tmp_path):
    training, explaining, _ = code_of("keras.md")
    assert len(training.splitlines()) <= 20
    write_cells(tmp_path, 12, 12).rename(tmp_path / "labels.csv")

    def run(code):
        done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    printed = run(f"import keras; keras.utils.set_random_seed(0)\n{training}")
    assert float(re.search(r"Test loss and accuracy: \[.*, (.*)\]", printed)[1]) > 0.85
    run(f"{explaining}\nimport numpy; numpy.save('maps.npy', maps)")
    maps = np.load(tmp_path / "maps.npy")
    assert maps.shape[1:] == (48, 48) and maps[0].max() == 1
    assert np.asarray(Image.open(tmp_path / "gradcam.png")).std() > 0


def test_the_pages_attention_model_finds_the_abnormal_cells():
    keras.utils.set_random_seed(0)
    made = {}
    exec(code_of("keras.md")[2], made)
    weights, mask = np.asarray(made["weights"]), made["mask"]
    np.testing.assert_allclose(weights.sum(axis=1), 1, atol=1e-5)
    assert not weights[~mask].any() and (weights[made["labels"] == 1].argmax(axis=1) < 2).mean() > 0.8


def test_the_own_network_page_saves_a_model_that_a_study_accepts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(code_of("own-network.md")[0], {})
    encoder = build_encoder(ModelSettings(weights="my.keras"), 32)
    assert encoder.width == 64 and len(encoder.info.notes) == 1
