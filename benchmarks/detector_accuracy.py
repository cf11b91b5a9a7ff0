"""How well `tile --cells` finds marked nuclei with the shipped detector, and how that holds on altered pictures.

TFCYTO_TEST_DATA=... python benchmarks/detector_accuracy.py
"""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import pandas as pd

import tfcyto
from tfcyto.ingest.nuclei.detector import SHIPPED
from tfcyto.ingest.nuclei.matching import MATCH_MICRONS, match_points
from tfcyto.training.detector.scoring import FALSE_FIND, HIT, MISS, estimates

MPP = 0.25  # approximate, for both sets
ALTERATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "half the stain": lambda image: 255 * (image / 255) ** 0.5,
    "1.5 times the stain": lambda image: 255 * (image / 255) ** 1.5,
    "a yellow lamp": lambda image: image * (0.7, 0.9, 1),
    "a blur of 1 µm": lambda image: cv2.GaussianBlur(image, (0, 0), 1 / MPP),
    "JPEG quality 15": lambda image: cv2.imdecode(
        cv2.imencode(".jpg", image, (cv2.IMWRITE_JPEG_QUALITY, 15))[1], cv2.IMREAD_COLOR
    ),
}
WRONG_SCALES = (0.5, 0.8, 1.25, 2)


def report(name: str, photographs: list[Path], marks: pd.DataFrame, slide_mpp: float = MPP) -> None:
    with tempfile.TemporaryDirectory() as out:
        crops = {"mpp": 1, "size": 16, "min_sharpness": 0}  # only their centres are used
        cells = tfcyto.tile_slides(photographs, out, cells=True, slide_mpp=slide_mpp, **crops).tiles
    rows = []
    for number, photograph in enumerate(photographs):
        found, own = (table[table["slide"] == photograph.stem] for table in (cells, marks))
        points = found[["centre_x", "centre_y"]].to_numpy(float), own[["x", "y"]].to_numpy(float)
        hits = set(match_points(*points, MATCH_MICRONS / MPP)[1])
        rows += [(number, label, HIT if row in hits else MISS) for row, label in enumerate(own["label"])]
        rows += [(number, "", FALSE_FIND)] * (len(found) - len(hits))
    judged = pd.DataFrame(rows, columns=["field", "label", "outcome"])
    figures = estimates(judged, [each.stem for each in photographs])
    print(f"{name}: " + "; ".join(f"{measure} {value}" for measure, value in figures.items()), flush=True)


def main() -> None:
    cric, oral = (
        Path(os.environ["TFCYTO_TEST_DATA"], "data", name) for name in ("cric-fields", "oral-field")
    )
    parts = pd.read_csv(SHIPPED.with_name(f"{SHIPPED.stem}-slides.csv"))
    held_out = [cric / "photos" / f"{name}.jpg" for name in parts["file"][parts["part"] == "test"]]
    marks = pd.read_csv(cric / "points.csv")
    report("CRIC, held out", held_out, marks)
    report("Oral", sorted((oral / "photos").iterdir()), pd.read_csv(oral / "points.csv").assign(label=""))
    for factor in WRONG_SCALES:
        report(f"CRIC, with {factor} times the true scale", held_out, marks, factor * MPP)
    for name, alter in ALTERATIONS.items():
        with tempfile.TemporaryDirectory() as folder:
            altered = [Path(folder, f"{each.stem}.bmp") for each in held_out]
            for source, target in zip(held_out, altered, strict=True):
                cv2.imwrite(str(target), alter(cv2.imread(str(source))).astype(np.uint8))
            report(f"CRIC, with {name}", altered, marks)


if __name__ == "__main__":
    main()
