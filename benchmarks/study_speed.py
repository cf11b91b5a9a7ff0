"""One study, as a whole process, three ways: tfcyto, a plain Keras script and a PyTorch script.

    python benchmarks/study_speed.py HERLEV/labels.csv --torch-python OTHER_VENV/bin/python

Herlev by group, 128 px, MobileNetV3-large, 4 folds × 2 repeats × 2 epochs, batch 32, the same splits and
turns, flips and shifts. tfcyto starts with an empty image cache. It also changes the stain, audits, saves models and
writes its report.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RIVALS = Path(__file__).parent / "rivals"
SETTINGS = [
    "data.group=group",
    "data.image_size=128",
    "model.name=mobilenetv3_large",
    "train.epochs=2",
    "train.batch_size=32",
    "train.optimizer=adamw",
    "train.learning_rate=0.001",
    "split.folds=4",
    "split.repeats=2",
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("labels", type=Path)
    parser.add_argument("--torch-python", default=sys.executable)
    parser.add_argument("--no-keras", action="store_true", help="leave out the Keras script, which is slow")
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        out, overrides = Path(folder, "study"), [f"--set={each}" for each in SETTINGS]
        commands = {
            "tfcyto": [
                sys.executable,
                "-m",
                "tfcyto",
                "kfold",
                "--data",
                asked.labels,
                "--out",
                out,
                *overrides,
            ],
            "PyTorch": [
                asked.torch_python,
                RIVALS / "with_torch.py",
                "study",
                asked.labels,
                out / "splits.csv",
            ],
            "Keras": [sys.executable, RIVALS / "with_keras.py", "study", asked.labels, out / "splits.csv"],
        }
        if asked.no_keras:
            del commands["Keras"]
        environment, seconds = os.environ | {"TFCYTO_CACHE": str(Path(folder, "cache"))}, {}
        for who, command in commands.items():
            started = time.perf_counter()
            subprocess.run(command, env=environment, check=True)
            seconds[who] = time.perf_counter() - started
            print(
                f"{who}: {seconds[who]:.0f} s, {seconds[who] / seconds['tfcyto']:.2f} times tfcyto's",
                flush=True,
            )


if __name__ == "__main__":
    main()
