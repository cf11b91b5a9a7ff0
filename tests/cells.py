"""Synthetic single-cell images with patients, and their manifest."""

from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from PIL import Image

from tfcyto.files import require_new
from tfcyto.synthetic.slides import draw_cell, random_stain
from tfcyto.tables import write_csv


def write_cells(folder: Path, patients: int, cells: int, size: int = 64, seed: int = 0) -> Path:
    """Every other patient has abnormal cells among their normal ones. Gives the manifest's path."""
    require_new(folder)
    (folder / "cells").mkdir(parents=True)
    rng, rows = np.random.default_rng(seed), []
    for patient in range(patients):
        stain = random_stain(rng)
        for cell in range(cells):
            abnormal = patient % 2 == 1 and cell % 4 > 0
            light = draw_cell(rng, stain, abnormal) * stain.glass
            pixels = cv2.convertScaleAbs(
                cv2.resize(light, (size, size), interpolation=cv2.INTER_AREA), alpha=255
            )
            path = f"cells/P{patient + 1:03}_{cell + 1:03}.png"
            Image.fromarray(pixels).save(folder / path, compress_level=1)
            rows.append((path, "abnormal" if abnormal else "normal", f"P{patient + 1:03}"))
    write_csv(pd.DataFrame(rows, columns=["path", "label", "patient"]), folder / "manifest.csv")
    return folder / "manifest.csv"
