"""The ready study for bags beside torchmil's attention model, on the same features and splits.

    python benchmarks/bags_speed.py APL/labels.csv --torch-python OTHER_VENV/bin/python

The features are computed first, if they are not in the cache yet, and that time is not counted.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np
import pandas as pd

from tfcyto.folder.study_folder import StudyFolder

RIVAL = Path(__file__).parent / "rivals" / "with_torchmil.py"
RIVAL_RATES = ("0.0002", "0.001")


def tfcyto(*arguments: object) -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", "tfcyto", *map(str, arguments)], check=True, capture_output=True)
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("labels", type=Path)
    parser.add_argument("--torch-python", default=sys.executable)
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        embedded, out, given = (Path(scratch, name) for name in ("features.h5", "study", "features.npz"))
        tfcyto("embed", asked.labels, "--out", embedded)
        whole = tfcyto(
            "kfold", "--workers=1", "--config", "slide_labels.yaml", "--data", asked.labels, "--out", out
        )
        study = StudyFolder(out)
        auc, seconds = pd.read_csv(out / "metrics.csv")["auc"].mean(), study.fits()["seconds"]
        print(
            f"tfcyto: AUC {auc:.3f}; {seconds.mean():.2f} s a fit (median {seconds.median():.2f}); {whole:.0f} s in all"
        )

        with h5py.File(embedded) as file:
            images = study.images.set_index("path").loc[file["path"].asstr()[:]]
            positive = (images["label"] == study.record.positive).to_numpy()
            np.savez(given, features=file["features"], bags=images["bag"].to_numpy(str), positive=positive)
        for rate in RIVAL_RATES:
            command = [asked.torch_python, RIVAL, given, out / "splits.csv", rate]
            found = json.loads(subprocess.check_output(command).splitlines()[-1])
            print(
                f"torchmil at a rate of {rate}: AUC {found['auc']:.3f}; {found['seconds']:.2f} s a fit, "
                f"{found['seconds'] / seconds.mean():.1f} times tfcyto's"
            )


if __name__ == "__main__":
    main()
