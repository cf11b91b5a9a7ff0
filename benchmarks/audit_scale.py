"""Time and peak memory of `tfcyto audit` on synthetic CT slices, with an empty cache and 1% planted copies.

    python benchmarks/audit_scale.py FOLDER [IMAGES]

The slices share one outline, which is the hard case for the search. They are written to FOLDER once.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import pandas as pd

from tfcyto.synthetic.scans import draw_slice

folder, total = Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 100_000
planted, manifest = total // 100, folder / f"manifest-{total}.csv"
paths = [f"{total}/{number // 1000}/{number}.jpg" for number in range(total)]
if not manifest.exists():
    rng = np.random.default_rng(0)
    for number, path in enumerate(paths):
        if number % 20 == 0:
            anatomy = rng.uniform(0.88, 1.12, 4)
        if number < total - planted:
            picture = draw_slice(anatomy, number // 20 % 2 * 0.2, 128, rng)
        else:
            picture = cv2.imread(str(folder / paths[total - 1 - number]), cv2.IMREAD_GRAYSCALE)
            picture = cv2.resize(np.rot90(picture, number), (96, 96), interpolation=cv2.INTER_AREA)
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(folder / path), picture, [cv2.IMWRITE_JPEG_QUALITY, 85])
    patients = np.arange(total) // 20
    pd.DataFrame({"path": paths, "label": patients % 2, "patient": patients}).to_csv(manifest, index=False)

with tempfile.TemporaryDirectory() as scratch:
    start = time.perf_counter()
    printed = subprocess.run(
        [sys.executable, "-m", "tfcyto", "audit", manifest, "--json", "--out", Path(scratch) / "audit"],
        env=os.environ | {"TFCYTO_CACHE": scratch},
        stdout=subprocess.PIPE,
        check=True,
    ).stdout
    seconds, used = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
found = {frozenset(each) for each in json.loads(printed)["duplicates"]}
true = {frozenset((paths[number], paths[-1 - number])) for number in range(planted)}
print(
    f"{total:,} images: {seconds:.0f} s, {used.ru_utime + used.ru_stime:.0f} s of CPU, {used.ru_maxrss / 1024:.0f} MB"
)
print(f"{len(found & true):,} of {planted:,} planted pairs found, and {len(found - true):,} other sets")
