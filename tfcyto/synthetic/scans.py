"""Synthetic chest CT slices in a lung window, whose lesions grow with a grade from CT-0 to CT-4."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from PIL import Image

from tfcyto.files import require_new
from tfcyto.tables import write_csv

# The least and most of the lungs that lesions fill in each grade.
INVOLVEMENT = ((0.0, 0.0), (0.02, 0.1), (0.1, 0.25), (0.25, 0.5), (0.5, 0.8))
AIR, LUNG, LESION, TISSUE = 15, 50, 130, 205  # grey levels


def draw_slice(anatomy: np.ndarray, involvement: float, size: int, rng: np.random.Generator) -> np.ndarray:
    """A grey uint8 slice. `anatomy` is four numbers near 1: the body's and the lungs' width and height."""
    y, x = np.mgrid[-1 : 1 : size * 1j, -1 : 1 : size * 1j]

    def field(cells: int) -> np.ndarray:
        return cv2.resize(rng.standard_normal((cells, cells)), (size, size), interpolation=cv2.INTER_CUBIC)

    x, y = x + 0.02 * field(4), y + 0.02 * field(4)
    body = np.hypot(x / (0.85 * anatomy[0]), y / (0.72 * anatomy[1])) < 1
    lungs = np.hypot((np.abs(x) - 0.38) / (0.28 * anatomy[2]), y / (0.5 * anatomy[3])) < 1
    picture = np.where(lungs, LUNG + 90 * np.maximum(field(32) - 1.2, 0), np.where(body, TISSUE, AIR))
    patches = field(9)
    if involvement:
        picture[lungs & (patches >= np.quantile(patches[lungs], 1 - involvement))] = LESION
    picture = cv2.GaussianBlur(picture, (0, 0), size / 128) + rng.normal(0, 5, picture.shape)
    return picture.clip(0, 255).astype(np.uint8)


def write_scans(
    folder: Path, patients: Sequence[int], slices: int = 3, size: int = 64, seed: int = 0
) -> Path:
    """Slices of `patients[g]` patients in each grade g. Returns the manifest: path, label, patient, stratum."""
    require_new(folder)
    (folder / "slices").mkdir(parents=True)
    rng, rows = np.random.default_rng(seed), []
    for number, grade in enumerate(np.repeat(np.arange(len(patients)), patients), 1):
        anatomy, involvement = rng.uniform(0.88, 1.12, 4), rng.uniform(*INVOLVEMENT[grade])
        for position in range(1, slices + 1):
            path = f"slices/P{number:04}-{position}.png"
            Image.fromarray(draw_slice(anatomy, involvement, size, rng)).save(folder / path)
            rows.append((path, "positive" if grade else "negative", f"P{number:04}", f"CT-{grade}"))
    write_csv(pd.DataFrame(rows, columns=["path", "label", "patient", "stratum"]), folder / "manifest.csv")
    return folder / "manifest.csv"
