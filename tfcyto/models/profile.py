"""How fast a network predicts on this machine, and in how much memory."""

import json
import re
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from tfcyto.config.schema import ModelSettings
from tfcyto.device import start_keras
from tfcyto.errors import UserError
from tfcyto.models.registry import ModelInfo
from tfcyto.progress import note

BATCH = 8
SECONDS = 2.0


@dataclass(frozen=True)
class Profile:
    device: str
    image_size: int
    seconds_per_image: float
    peak_bytes: int | None  # of the whole process, Keras included; unknown on Windows


def profile_model(info: ModelInfo, image_size: int) -> Profile:
    """Measured in a process of its own, so that one network's memory does not count towards the next's."""
    note(f"Measuring {info.name}.")
    # Not with multiprocessing, which would run the user's script again.
    command = [sys.executable, "-P", "-m", __name__, info.name, str(info.nearest_size(image_size))]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        reason = done.stderr.strip().rpartition("\n")[2] or "it may have run out of memory"
        raise UserError(f"{info.name} could not be measured ({reason}). Try a smaller image size.")
    return Profile(**json.loads(done.stdout.splitlines()[-1]))


def _measure(name: str, image_size: int) -> Profile:
    device = start_keras()
    import numpy as np

    from tfcyto.models.network import build_network

    # Random weights take as long as real ones, and need no download.
    model = build_network(ModelSettings(name=name, weights="none"), image_size, 2).model
    model.jit_compile = device.uses_xla
    images = np.random.default_rng(0).uniform(0, 255, (BATCH, image_size, image_size, 3)).astype("float32")
    model.predict_on_batch(images)  # this one traces
    times: list[float] = []
    while len(times) < 3 or sum(times) < SECONDS:
        started = time.perf_counter()
        model.predict_on_batch(images)
        times.append(time.perf_counter() - started)
    return Profile(str(device), image_size, float(np.median(times)) / BATCH, _peak_bytes())


def _peak_bytes() -> int | None:
    if sys.platform == "win32":
        return None
    if sys.platform == "linux":  # where ru_maxrss would include the process that started this one
        return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text("utf-8"))[0])
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


if __name__ == "__main__":
    json.dump(vars(_measure(sys.argv[1], int(sys.argv[2]))), sys.stdout)
