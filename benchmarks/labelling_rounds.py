"""How many rare cells rounds of labelling find, and how many wrong labels a review catches.

    python benchmarks/labelling_rounds.py find DATA/apl/labels.csv cell_type Promyelocyte [--size 50]
    python benchmarks/labelling_rounds.py review DATA/herlev/labels.csv [--set KEY=VALUE ...]

A column of the table stands in for the rater. Every step goes through the real hand-out and merge.
"""

import argparse
import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import tfcyto

LABELS, FLIPPED = 400, 0.05


def read(table: Path) -> pd.DataFrame:
    rows = pd.read_csv(table, dtype=str)
    return rows.assign(path=[str(table.absolute().parent / path) for path in rows["path"]])


def rate(packet: Path, out: Path, truth: pd.Series) -> None:
    paths = json.loads((out / "key.json").read_text())["ids"]["A"]
    (sheet,) = packet.glob("*.csv")
    ids = pd.read_csv(sheet)["id"]
    pd.DataFrame({"id": ids, "label": ids.map(paths).map(truth)}).to_csv(sheet, index=False)


def find(options: argparse.Namespace, seed: int, folder: Path) -> str:
    rows, wanted = read(options.table), options.wanted
    truth = rows.set_index("path")[options.column].where(lambda labels: labels == wanted, "other")
    manifest, out = folder / f"seed-{seed}" / "manifest.csv", folder / f"seed-{seed}" / "labelling"
    out.mkdir(parents=True)
    for features in list(folder.glob("*/labelling/.features-*"))[:1]:
        shutil.copy(features, out)  # they are the same for every seed
    rows.drop(columns=[options.column, "label"], errors="ignore").to_csv(manifest, index=False)
    for _ in range(LABELS // options.size):
        packets = tfcyto.hand_out_round(
            manifest, wanted, "A", [wanted, "other"], sample=options.size, form="csv", seed=seed
        )
        rate(packets["A"], out, truth)
        merged = tfcyto.merge_answers(manifest)
    labelled = pd.read_csv(merged.manifest).dropna(subset="label")
    found, by_chance = labelled[labelled["label"] == wanted], len(labelled) * (truth == wanted).mean()
    return (
        f"{len(found)} from {found['patient'].nunique()} patients in {len(labelled)} labels, "
        f"{len(found) / by_chance:.1f} times the {by_chance:.1f} of a random draw"
    )


def review(options: argparse.Namespace, seed: int, folder: Path) -> str:
    rows, folder = read(options.table), folder / f"seed-{seed}"
    truth = rows.set_index("path")["label"].copy()
    flipped = np.random.default_rng(seed).choice(len(rows), round(FLIPPED * len(rows)), replace=False)
    first, second = truth.unique()
    rows.loc[flipped, "label"] = rows["label"][flipped].map({first: second, second: first})
    folder.mkdir()
    rows[["path", "label", "group"]].to_csv(folder / "manifest.csv", index=False)
    overrides = ["data.group=group", "keep_models=none", *options.set]
    study = tfcyto.kfold(
        config="quick.yaml", data=folder / "manifest.csv", out=folder / "run", overrides=overrides
    )
    rate(tfcyto.hand_out_review(study, "A", form="csv", seed=seed)["A"], folder / "review", truth)
    outcomes = pd.read_csv(tfcyto.merge_answers(folder / "manifest.csv").manifest)["label_review"].dropna()
    caught = (outcomes == "changed").sum()
    return f"{caught} of {len(flipped)} flips ({caught / len(flipped):.0%}) in {len(outcomes)} of {len(rows)} images"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["find", "review"])
    parser.add_argument("table", type=Path)
    parser.add_argument("column", nargs="?")
    parser.add_argument("wanted", nargs="?")
    parser.add_argument("--size", type=int, default=50)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--set", action="append", default=[])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(options.seeds):
            task = find if options.task == "find" else review
            print(f"Seed {seed}: {task(options, seed, Path(folder))}", flush=True)


if __name__ == "__main__":
    main()
