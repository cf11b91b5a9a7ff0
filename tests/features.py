"""Synthetic feature files, as other tools write them."""

import h5py
import numpy as np
import pandas as pd


def write_features(path, features, name="features", **storage):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file.create_dataset(name, data=features, **storage)
        file["coords"] = 256 * np.stack(np.divmod(np.arange(len(features)), 10), axis=1)
    return path


def write_feature_slides(folder, slides, tiles=30, width=8, classes=("normal", "tumour"), seed=0):
    """Two slides for each patient. Outside the first class, every fifth tile stands out. Gives the table's path."""
    rng, rows = np.random.default_rng(seed), []
    for slide in range(slides):
        label, features = slide // 2 % len(classes), rng.normal(size=(tiles + slide % 3, width))
        features[::5, label] += 6 * (label > 0)
        path = f"h5/S{slide + 1:03}.h5"
        write_features(folder / path, features.astype(np.float16), "feats")
        rows.append((path, classes[label], f"P{slide // 2 + 1:03}"))
    pd.DataFrame(rows, columns=["path", "label", "patient"]).to_csv(folder / "slides.csv", index=False)
    return folder / "slides.csv"
