"""`tfcyto tile` against a DeepZoom loop that saves with Pillow, as whole processes on one dense JPEG pyramid.

python benchmarks/tile_speed.py [SIDE]
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from tfcyto.synthetic.slides import CELL_PIXELS, draw_cell, random_stain, write_pyramid

CELLS_PER_TILE = 6
DEEPZOOM_LOOP = """
import sys, openslide
from openslide.deepzoom import DeepZoomGenerator
zoom = DeepZoomGenerator(openslide.OpenSlide(sys.argv[1]), tile_size=256, overlap=0)
columns, rows = zoom.level_tiles[-1]
for row in range(rows):
    for column in range(columns):
        zoom.get_tile(zoom.level_count - 1, (column, row)).save(f"{sys.argv[2]}/{column}_{row}.png")
"""


def write_dense_slide(path: Path, side: int) -> None:
    rng = np.random.default_rng(0)
    stain = random_stain(rng)
    cells = [draw_cell(rng, stain, abnormal=number % 5 == 0) for number in range(200)]
    places = rng.integers(0, side - CELL_PIXELS, (CELLS_PER_TILE * (side // 256) ** 2, 2)).tolist()
    write_pyramid(
        path, (side, side), [(x, y, cells[n % 200]) for n, (x, y) in enumerate(places)], stain.glass
    )


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def tiles_a_second(name: str, arguments: list[object], out: Path) -> float:
    out.mkdir()
    started, cpu_before = time.perf_counter(), cpu_seconds()
    subprocess.run([sys.executable, *map(str, arguments), str(out)], check=True, capture_output=True)
    seconds, cpu = time.perf_counter() - started, cpu_seconds() - cpu_before
    sizes = [file.stat().st_size for file in out.rglob("*.png")]
    print(
        f"{name}: {len(sizes):,} PNGs of {np.mean(sizes) / 1000:.0f} kB in {seconds:.1f} s "
        f"({cpu:.1f} s of CPU): {len(sizes) / seconds:.0f} a second"
    )
    return len(sizes) / seconds


def main(side: int = 20_480) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        slide = Path(scratch, "dense.svs")
        write_dense_slide(slide, side)
        theirs = tiles_a_second("DeepZoom and Pillow", ["-c", DEEPZOOM_LOOP, slide], Path(scratch, "loop"))
        ours = tiles_a_second("tfcyto tile", ["-m", "tfcyto", "tile", slide, "--out"], Path(scratch, "ours"))
        tiles_a_second(
            "tfcyto tile --cells", ["-m", "tfcyto", "tile", slide, "--cells", "--out"], Path(scratch, "cells")
        )
    print(f"tfcyto is {ours / theirs:.1f} times as fast.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
