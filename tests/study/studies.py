"""What the tests of whole studies share."""

import pandas as pd

STUDY = """\
data: {path: cells/manifest.csv, image_size: 32}
model: {name: tiny, dropout: 0.1}
train: {epochs: 3, batch_size: 16, learning_rate: 0.003}
split: {folds: 2, repeats: 1}
"""

# Runs a study that checkpoints every epoch, and kills itself just before its Nth file is renamed into place.
KILLED = """
import os, pathlib, signal, sys
from tfcyto.device import start_keras
start_keras()
from tfcyto.cli.main import main
from tfcyto.training import fit
fit.CHECKPOINT_SECONDS, replace, left = 0, pathlib.Path.replace, [int(sys.argv[2])]
def replace_or_die(partial, target):
    left[0] -= target.name == sys.argv[1]
    if not left[0]:
        os.kill(os.getpid(), signal.SIGKILL)
    return replace(partial, target)
pathlib.Path.replace = replace_or_die
main(sys.argv[3:])
"""


def sets(*overrides):
    return [f"--set={each}" for each in overrides]


def table(path):
    return pd.read_csv(path, dtype={"group": str}, keep_default_na=False)


def same_predictions(one, other, name="predictions.csv"):
    return (one / name).read_bytes() == (other / name).read_bytes()
