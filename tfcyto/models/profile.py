"""How fast a network predicts on this machine, and in how much memory."""

import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

from tfcyto.config.schema import ModelSettings
from tfcyto.device import start_keras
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
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measure, info.name, info.nearest_size(image_size)).result()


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
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
