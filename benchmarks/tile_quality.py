"""The share of real cells that quality control keeps, as they are blurred more and more.

TFCYTO_TEST_DATA=... python benchmarks/tile_quality.py
"""

import os
from pathlib import Path

import cv2
import numpy as np

from tfcyto.data.images import read_image
from tfcyto.ingest.tiling.quality import assess
from tfcyto.ingest.tiling.scale import Tiling

ASSUMED_MPP = {"herlev": 0.2, "cric": 0.23}
BLURS = (0, 1, 2, 3, 5)  # the SD of a Gaussian, in µm
STAINED_BELOW = 222  # as on glass of grey level 240


def is_kept(cell: np.ndarray, blur: float, rng: np.random.Generator) -> bool:
    blurred = cv2.GaussianBlur(cell, (0, 0), blur / Tiling.mpp) if blur else cell
    noisy = np.clip(blurred + rng.normal(0, 2, cell.shape), 0, 255).astype(np.uint8)
    scanned = cv2.imdecode(cv2.imencode(".jpg", noisy, [cv2.IMWRITE_JPEG_QUALITY, 75])[1], cv2.IMREAD_COLOR)
    return assess(scanned.min(axis=2), STAINED_BELOW, Tiling()).status.kept


def main() -> None:
    rng = np.random.default_rng(0)
    for name, mpp in ASSUMED_MPP.items():
        files = sorted(Path(os.environ["TFCYTO_TEST_DATA"], "data", name).rglob("*.jpg"))
        zoom = mpp / Tiling.mpp
        cells = [
            cv2.resize(read_image(f), None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA) for f in files
        ]
        kept = (f"{blur} µm {np.mean([is_kept(cell, blur, rng) for cell in cells]):.1%}" for blur in BLURS)
        print(f"{name}, {len(cells):,} cells, kept at a blur of: {', '.join(kept)}")


if __name__ == "__main__":
    main()
