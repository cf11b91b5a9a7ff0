"""Each pooling on bags of 500 real CRIC cells, of which 2% are abnormal in the positive bags.

    python benchmarks/bags_rare_cells.py CRIC/labels.csv [--synthetic]

The photographs are dealt into pools, and each bag draws its cells from one pool, with replacement. A pool counts as
a patient, so no cell or photograph is on both sides of a split. With --synthetic, the abnormal cells are drawn by
tfcyto, and are plainly unlike the real normal ones.
"""

import argparse
import tempfile
from pathlib import Path

import cv2
import h5py
import numpy as np
import pandas as pd

import tfcyto
from tfcyto.synthetic.slides import draw_cell, random_stain

POOLS, BAGS_IN_A_POOL, CELLS, ABNORMAL, TOP = 12, 6, 500, 10, 10
POOLINGS = ["auto", "mean", "topk", "attention"]


def with_synthetic_abnormal_cells(
    cells: pd.DataFrame, folder: Path, rng: np.random.Generator
) -> pd.DataFrame:
    paths = []
    for number in cells.index[cells["label"] == "abnormal"]:
        stain = random_stain(rng)
        light = cv2.resize(
            draw_cell(rng, stain, True) * stain.glass, (100, 100), interpolation=cv2.INTER_AREA
        )
        paths.append(str(folder / f"{number}.png"))
        cv2.imwrite(paths[-1], cv2.convertScaleAbs(light, alpha=255)[..., ::-1])
    cells.loc[cells["label"] == "abnormal", "path"] = paths
    return cells


def write_bags(
    cells: pd.DataFrame, features: np.ndarray, folder: Path, rng: np.random.Generator
) -> pd.DataFrame:
    """In a positive bag's file, the first cells are the abnormal ones. Their `coords` number them."""
    photograph = pd.factorize(cells["group"])[0]
    pool_of, is_abnormal = (
        rng.permutation(photograph.max() + 1)[photograph] % POOLS,
        cells["label"] == "abnormal",
    )
    rows = []
    for bag in range(POOLS * BAGS_IN_A_POOL):
        pool, abnormal = bag // BAGS_IN_A_POOL, ABNORMAL * (bag % 2)
        drawn = [
            rng.choice(np.flatnonzero((pool_of == pool) & (is_abnormal == kind)), number)
            for kind, number in ((True, abnormal), (False, CELLS - abnormal))
        ]
        with h5py.File(folder / f"bag{bag}.h5", "w") as file:
            file["features"] = features[np.concatenate(drawn)]
            file["coords"] = np.column_stack([np.arange(CELLS), np.zeros(CELLS, int)])
        label = "abnormal" if abnormal else "normal"
        rows.append(
            {
                "path": folder / f"bag{bag}.h5",
                "slide": f"bag{bag}",
                "slide_label": label,
                "patient": f"P{pool}",
            }
        )
    return pd.DataFrame(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("labels", type=Path)
    parser.add_argument("--synthetic", action="store_true")
    parser.add_argument("--repeats", type=int, default=2)
    asked, rng = parser.parse_args(), np.random.default_rng(0)
    cells = pd.read_csv(asked.labels, dtype=str)
    cells["path"] = [str(asked.labels.absolute().parent / path) for path in cells["path"]]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if asked.synthetic:
            cells = with_synthetic_abnormal_cells(cells, folder, rng)
        tfcyto.embed(cells[["path"]], out=folder / "cells.h5")
        with h5py.File(folder / "cells.h5") as file:
            features = file["features"][:][pd.Index(file["path"].asstr()[:]).get_indexer(cells["path"])]
        bags = write_bags(cells, features, folder, rng)
        overrides = {"grid.model.pooling": POOLINGS, "split.repeats": asked.repeats}
        study = tfcyto.kfold("slide_labels.yaml", data=bags, out=folder / "study", overrides=overrides).folder
        aucs = pd.read_csv(study.path / "metrics.csv").groupby("arm")["auc"].mean()
        evidence = pd.read_csv(study.path / "evidence.csv")
        positive = evidence[evidence["bag"].isin(bags["slide"][bags["slide_label"] == "abnormal"])]
        top = positive.sort_values("evidence_abnormal").groupby(["arm", "bag"]).tail(TOP)
        found = TOP * (top["x"] < ABNORMAL).groupby(top["arm"]).mean()
        print(pd.DataFrame({"AUC by bag": aucs, f"Abnormal cells in the top {TOP}": found}).round(3))


if __name__ == "__main__":
    main()
