"""What the tests of whole studies share."""

import pandas as pd

STUDY = """\
data: {path: cells/manifest.csv, image_size: 32}
model: {name: tiny, dropout: 0.1}
train: {epochs: 3, batch_size: 16, learning_rate: 0.003}
split: {folds: 2, repeats: 1}
"""


def sets(*overrides):
    return [f"--set={each}" for each in overrides]


def table(path):
    return pd.read_csv(path, dtype={"group": str}, keep_default_na=False)
