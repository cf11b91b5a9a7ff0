"""Time and peak memory of tiling, finding cells on and screening sparse synthetic slides, as cells and glass grow.

python benchmarks/sparse_slide.py [MODEL]

Without MODEL (a saved model or a study, trained on tiles), a `tiny` network is trained first.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from tfcyto.synthetic.slides import CELL_PIXELS, draw_cell, random_stain, write_cohort, write_pyramid

SLIDES = [(25_000, 1_000), (100_000, 1_000), (100_000, 4_000)]  # a side in pixels, and cells
STUDY = """
data: {path: tiles/manifest.csv, image_size: 64}
model: {name: tiny, weights: none}
train: {epochs: 2}
split: {folds: 2, repeats: 1}
"""


def run(*arguments: object) -> str:
    started = time.perf_counter()
    command = [sys.executable, "-m", "tfcyto", *map(str, arguments)]
    with tempfile.TemporaryFile("w+") as log:
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=log, stderr=log).pid, 0)
        if status:
            log.seek(0)
            sys.exit(log.read())
    seconds, cpu = time.perf_counter() - started, usage.ru_utime + usage.ru_stime
    return f"{seconds:.1f} s ({cpu:.1f} s of CPU), {usage.ru_maxrss / 1024:.0f} MB"


def train(folder: Path) -> Path:
    cohort = write_cohort(folder, slides=6, seed=0)
    run(
        "tile",
        cohort.slides,
        "--annotations",
        cohort.annotations,
        "--slides",
        cohort.table,
        "--out",
        folder / "tiles",
    )
    (folder / "study.yaml").write_text(STUDY)
    run("kfold", "--config", folder / "study.yaml", "--out", folder / "study")
    return folder / "study"


def main() -> None:
    rng = np.random.default_rng(0)
    stain = random_stain(rng)
    pictures = [draw_cell(rng, stain, abnormal=number == 0) for number in range(100)]
    with tempfile.TemporaryDirectory() as scratch:
        model = sys.argv[1] if len(sys.argv) > 1 else train(Path(scratch))
        for side, cells in SLIDES:
            slide = Path(scratch, f"{side}-{cells}", "sparse.svs")
            places = rng.integers(0, side - CELL_PIXELS, (cells, 2)).tolist()
            planted = [(x, y, pictures[number % 100]) for number, (x, y) in enumerate(places)]
            write_pyramid(slide, (side, side), planted, stain.glass)
            tiling = run("tile", slide, "--out", slide.with_name("tiles"))
            finding = run("tile", slide, "--cells", "--out", slide.with_name("cells"))
            screening = run("predict", "--model", model, slide, "--out", slide.with_name("screened"))
            kept, found = (len(list(slide.with_name(name).rglob("*.png"))) for name in ("tiles", "cells"))
            print(
                f"{side:,} px, {cells:,} cells: {kept:,} tiles in {tiling}; {found:,} cells found in {finding}; "
                f"screened in {screening}",
                flush=True,
            )
            slide.unlink()


if __name__ == "__main__":
    main()
