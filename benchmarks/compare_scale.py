"""Time and peak memory of `tfcyto compare` on 4 arms × 30 repeats of synthetic predictions.

    python benchmarks/compare_scale.py [--images 6000] [--folder DIR]

It is run on a study folder, and on the same predictions as one table. With --folder the inputs are kept there
for the next run.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

ARMS, REPEATS, TILES = {"a": 1.0, "b": 1.0, "c": 1.1, "d": 1.5}, 30, 20


def write_inputs(folder: Path, images: int) -> None:
    sys.path.insert(0, str(Path(__file__).parent.parent))
    from tests.studies import cohort, write_study

    study = write_study(folder, ARMS, cohort(images // TILES, TILES), repeats=REPEATS)
    with (folder / "predictions.csv").open("w") as joined:
        for number, result in enumerate(study.results()):
            with (study.fit_folder(result) / "predictions.csv").open() as own:
                joined.writelines(own.readlines()[number > 0 :])


def measure(name: str, source: Path) -> None:
    start = time.perf_counter()
    child = subprocess.Popen([sys.executable, "-m", "tfcyto", "compare", source], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    assert status == 0
    seconds, cpu = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    print(f"{name}: {seconds:.1f} s ({cpu:.1f} s of CPU), {usage.ru_maxrss / 1024**2:.2f} GB", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--images", type=int, default=6000)
    parser.add_argument("--folder", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.folder or Path(scratch)) / f"study-{options.images}"
        if not folder.exists():
            # In a process of its own, since a child's peak memory starts from its parent's.
            with ProcessPoolExecutor(1) as pool:
                pool.submit(write_inputs, folder, options.images).result()
        print(f"{len(ARMS) * REPEATS * options.images:,} predictions")
        measure("Study folder", folder)
        measure("One table", folder / "predictions.csv")
