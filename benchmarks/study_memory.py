"""Peak memory of a whole `tfcyto kfold` process, as its fits and its data set grow. Linux only.

python benchmarks/study_memory.py fits     # 4 fits against 40
python benchmarks/study_memory.py tiles    # 6,000 synthetic tiles of 256 px against 60,000; 15 GB of disk
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np


def peak_megabytes(manifest: Path, out: Path, *settings: str) -> float:
    command = [sys.executable, "-m", "tfcyto", "kfold", "--workers=1", "--data", manifest, "--out", out]
    environment = os.environ | {"TFCYTO_CACHE": str(manifest.parent / "cache")}
    process = subprocess.Popen(
        [*command, *(f"--set={each}" for each in settings)], env=environment, stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("The study failed.")
    return usage.ru_maxrss / 1024


def write_tiles(folder: Path, tiles: int) -> Path:
    folder.mkdir()
    rng, rows = np.random.default_rng(0), ["path,label,patient"]
    for tile in range(tiles):
        cv2.imwrite(
            str(folder / f"{tile}.jpg"), cv2.resize(rng.integers(0, 256, (12, 12, 3), np.uint8), (256, 256))
        )
        rows.append(f"{tile}.jpg,{('normal', 'abnormal')[tile % 2]},P{tile // 100}")
    (folder / "manifest.csv").write_text("\n".join(rows))
    return folder / "manifest.csv"


def main(what: str) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if what == "fits":
            sys.path.insert(0, str(Path(__file__).parent.parent))
            from tests.cells import write_cells

            manifest = write_cells(folder / "cells", patients=24, cells=8)
            for repeats in (1, 10):
                settings = [
                    "model.name=mobilenetv3_large",
                    "data.image_size=64",
                    "train.epochs=1",
                    f"split.repeats={repeats}",
                ]
                print(
                    f"{4 * repeats} fits: {peak_megabytes(manifest, folder / str(repeats), *settings):.0f} MB",
                    flush=True,
                )
            return
        for tiles in (6_000, 60_000):
            manifest = write_tiles(folder / f"tiles{tiles}", tiles)
            settings = [
                "model.name=tiny",
                "data.image_size=256",
                "train.epochs=1",
                "split.folds=2",
                "split.repeats=1",
            ]
            print(
                f"{tiles:,} tiles: {peak_megabytes(manifest, folder / str(tiles), *settings):.0f} MB",
                flush=True,
            )


if __name__ == "__main__":
    main(sys.argv[1])
