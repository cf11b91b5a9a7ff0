"""torchmil's gated attention model on given features and splits: one whole bag a step, as in Ilse et al. (2018).

with_torchmil.py FEATURES.npz SPLITS.csv LEARNING_RATE
"""

import json
import sys
import time

import numpy as np
import pandas as pd
import torch
from sklearn.metrics import roc_auc_score
from torchmil.models import ABMIL

EPOCHS = 15


def main(features_file: str, splits_file: str, learning_rate: str) -> None:
    stored = np.load(features_file)
    features, rows = (
        torch.from_numpy(stored["features"]),
        pd.Series(stored["bags"]).groupby(stored["bags"]).indices,
    )
    labels = {bag: torch.tensor([float(stored["positive"][at[0]])]) for bag, at in rows.items()}
    aucs, started = [], time.perf_counter()
    for (repeat, fold), split in pd.read_csv(splits_file, dtype={"path": str}).groupby(["repeat", "fold"]):
        torch.manual_seed(100 * int(repeat) + int(fold))
        train, test = (list(split["path"][split["role"] == role]) for role in ("train", "test"))
        seen = features[np.concatenate([rows[bag] for bag in train])]
        mean, deviation = seen.mean(0), seen.std(0) + 1e-6
        bags = {bag: ((features[at] - mean) / deviation)[None] for bag, at in rows.items()}
        model = ABMIL(in_shape=(features.shape[1],), gated=True)
        optimizer = torch.optim.Adam(model.parameters(), float(learning_rate), fused=True)
        for _ in range(EPOCHS):
            for at in torch.randperm(len(train)):
                _, losses = model.compute_loss(labels[train[at]], bags[train[at]])
                optimizer.zero_grad()
                sum(losses.values()).backward()
                optimizer.step()
        with torch.inference_mode():
            scores = [float(model(bags[bag])) for bag in test]
        aucs.append(roc_auc_score([float(labels[bag]) for bag in test], scores))
    print(json.dumps({"auc": np.mean(aucs), "seconds": (time.perf_counter() - started) / len(aucs)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
