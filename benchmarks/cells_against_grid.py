"""From photographs to a decision: finding and then classifying the cells, against a grid of tiles.

    python benchmarks/cells_against_grid.py CRIC-FIELDS --out DIR [--config STUDY.yaml] [--arms cells grid]

Every arm has the same network, recipe and four folds of photographs. The network sees each crop or tile at
0.5 µm per pixel, without resizing. Each photograph is then screened whole, by the model that held it out. The arms
learn from the marked points, or with --config slide_labels.yaml from each photograph's label alone. The network is
frozen, unless you give --config benchmarks/fine_tuned.yaml.
"""

import argparse
from pathlib import Path

import pandas as pd
from sklearn.model_selection import StratifiedKFold

import tfcyto
from tfcyto.ingest.nuclei.detector import SHIPPED

SLIDE_MPP, FOLDS = 0.25, 4
ARMS = {
    "cells": {"cells": True, "size": 96},
    "grid": {"size": 256},
    "small grid": {"size": 96},
}


def in_folds(slides: pd.DataFrame) -> pd.DataFrame:
    for fold, (_, rows) in enumerate(
        StratifiedKFold(FOLDS, shuffle=True, random_state=0).split(slides, slides["slide_label"]), 1
    ):
        slides.loc[rows, "part"] = str(fold)
    return slides


def screened(arm: str, data: Path, slides: pd.DataFrame, out: Path, config: str) -> pd.DataFrame:
    photographs = {"slide_mpp": SLIDE_MPP, "slides_table": slides}
    labels = {"annotations": data / "points.csv", "priority": ["abnormal", "normal"]}
    tiles = tfcyto.tile_slides(data / "photos", out / arm, keep="part", **photographs, **labels, **ARMS[arm])
    settings = {
        "data.positive": "abnormal",
        "data.image_size": ARMS[arm]["size"],
        "model.name": "mobilenetv3_large",
        "split.hold_out": "part",
        "split.repeats": 1,
    }
    study = tfcyto.kfold(
        config, data=tiles, out=out / f"{arm} {Path(config).stem}", overrides=settings, workers=1
    )
    worklist = tfcyto.screen_slides(study, data / "photos", min_tiles=1, **photographs).worklist
    assert not worklist["trained_on"].any()
    print(f"{arm}: {len(tiles.tiles):,} images; {dict(worklist['result'].value_counts())}", flush=True)
    rows = slides.merge(worklist[["slide", "score", "result"]], on="slide")
    return pd.DataFrame(
        {
            "arm": arm,
            "fold": rows["part"],
            "path": rows["slide"],
            "patient": rows["patient"],
            "label": rows["slide_label"],
            # Whatever is not called negative goes to a person.
            "prediction": rows["result"].eq("negative").map({True: "normal", False: "abnormal"}),
            "p_abnormal": rows["score"].fillna(0),
        }
    )


def show(title: str, predictions: pd.DataFrame, metric: str = "auc") -> None:
    comparison = tfcyto.compare(predictions, metric, "patient", baseline="cells", positive="abnormal")
    print(f"\n{title}\n{comparison.scores.round(3).to_string(index=False)}")
    print("\n".join([*comparison.verdict(), *comparison.notes()]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--config", default="quick.yaml")
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=list(ARMS))
    options = parser.parse_args()
    slides = in_folds(pd.read_csv(options.data / "slides.csv"))
    predictions = pd.concat(
        screened(arm, options.data, slides, options.out, options.config) for arm in options.arms
    )
    predictions.to_csv(options.out / f"predictions {Path(options.config).stem}.csv", index=False)
    for metric in ("auc", "sensitivity", "specificity"):
        show(f"All photographs, by {metric}", predictions, metric)
    parts = pd.read_csv(SHIPPED.with_name(f"{SHIPPED.stem}-slides.csv"))
    unseen = predictions["path"].isin(parts["slide"][parts["part"] != "train"])
    # Too few of these are normal for an AUC in each fold, so the folds are pooled.
    show("Photographs that the detector was not trained on", predictions[unseen].drop(columns="fold"))


if __name__ == "__main__":
    main()
