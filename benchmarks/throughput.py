"""Training images a second: tfcyto beside plain Keras and PyTorch, each in a process of its own.

    python benchmarks/throughput.py --torch-python OTHER_VENV/bin/python     # on a CPU
    KERAS_BACKEND=jax python benchmarks/throughput.py --gpu                  # the papers' sizes

Everyone takes uint8 images from the host, rotates, flips and shifts them, and trains with SGD and momentum.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RIVALS = Path(__file__).parent / "rivals"
CPU_CASES = ["mobilenetv3_large:128:16", "vgg16:128:16", "resnet50:128:16", "densenet121:128:16"]
GPU_CASES = ["vgg16:256:32", "resnet50:224:8", "resnet50:224:32"]
MODES = {"plain": {}, "SAM": {"sam_rho": 0.05}, "LookSAM": {"sam_rho": 0.05, "sam_every": 5}}


def time_tfcyto(
    name: str, size: int, batch: int, steps: int, rounds: int, modes: list[str]
) -> dict[str, float]:
    """The modes take turns, so that a slow spell of the machine falls on all of them."""
    import numpy as np

    from tfcyto.device import start_keras

    device = start_keras()
    from tfcyto.config.schema import Arm, ModelSettings, Preprocessing, TrainSettings
    from tfcyto.data.cache import CachedImages
    from tfcyto.data.splits import Split
    from tfcyto.folder.record import FitKey
    from tfcyto.runtime import backend
    from tfcyto.study.task import StudyData, Task
    from tfcyto.study.worker import Worker

    with tempfile.TemporaryDirectory() as folder:
        rng, stored, shard = np.random.default_rng(0), 256, Path(folder, "pixels.u8")
        rng.integers(0, 256, (stored, size, size, 3), np.uint8).tofile(shard)
        rows, form = np.arange(steps * batch), Preprocessing(image_size=size)
        pixels = CachedImages(size, [shard], np.zeros_like(rows), rows % stored)
        worker = Worker(StudyData({form: pixels}, rows % 2, [], ["a", "b"], "b"), device)
        fits, states, seconds = {}, {}, {mode: [] for mode in modes}
        for mode in modes:
            train = TrainSettings(batch_size=batch, optimizer="sgd", learning_rate=1e-4, **MODES[mode])
            arm = Arm(data=form, model=ModelSettings(name=name, weights="none"), train=train)
            split = Split(1, 1, rows, rows[:0], rows[:0])
            _, fits[mode] = worker.prepare(
                Task(FitKey(arm=mode, repeat=1, fold=1), arm, split, 0, Path(folder), False)
            )
            states[mode] = fits[mode].trainer.start()
        for epoch in range(rounds + 1):
            for mode, fit in fits.items():
                started = time.perf_counter()
                for state, _ in fit.train_epoch(states[mode], epoch):
                    states[mode] = state
                backend.to_host(states[mode].totals)
                seconds[mode].append(time.perf_counter() - started)
    speeds = {mode: steps * batch / statistics.median(times[1:]) for mode, times in seconds.items()}
    costs = {
        f"{mode} in plain steps": statistics.median(np.divide(seconds[mode], seconds["plain"])[1:])
        for mode in modes
        if mode != "plain"
    }
    return speeds | costs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="MODEL:SIZE:BATCH")
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument(
        "--modes", help="of plain,SAM,LookSAM; the default is plain on a CPU and all on a GPU"
    )
    parser.add_argument("--steps", type=int, help="in each timed round")
    parser.add_argument("--rounds", type=int, default=3, help="timed, after one that is not")
    parser.add_argument("--torch-python", default=sys.executable)
    parser.add_argument("--only", choices=["tfcyto", "Keras", "PyTorch"])
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    asked = parser.parse_args()
    steps = asked.steps or (100 if asked.gpu else 5)
    modes = asked.modes or (",".join(MODES) if asked.gpu else "plain")
    if "plain" not in modes.split(","):
        parser.error("--modes must include plain, which the others are measured against")
    for case in asked.cases or (GPU_CASES if asked.gpu else CPU_CASES):
        name, size, batch = case.split(":")
        if asked.child:
            print(json.dumps(time_tfcyto(name, int(size), int(batch), steps, asked.rounds, modes.split(","))))
            continue
        shape = ["throughput", name, size, batch, str(steps), str(asked.rounds), modes]
        options = [f"--steps={steps}", f"--rounds={asked.rounds}", f"--modes={modes}"]
        commands = {
            "tfcyto": [sys.executable, __file__, case, "--child", *options],
            "PyTorch": [asked.torch_python, RIVALS / "with_torch.py", *shape],
            **({} if asked.gpu else {"Keras": [sys.executable, RIVALS / "with_keras.py", *shape]}),
        }
        for who, command in commands.items():
            if asked.only in (None, who):
                output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
                speeds = ", ".join(
                    f"{mode} {value:.2f}" for mode, value in json.loads(output.splitlines()[-1]).items()
                )
                print(f"{name} at {size} px, batch {batch}, {who}: {speeds}", flush=True)


if __name__ == "__main__":
    main()
