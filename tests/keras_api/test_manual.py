import re
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from tests.cells import write_cells

PAGE = Path(__file__).parents[2] / "docs" / "keras.md"


def test_the_pages_code_trains_a_model_and_explains_it_in_another_process(tmp_path):
    training, explaining = re.findall(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)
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
