"""Starting Keras quietly, and finding the device that it will use."""

import functools
import logging
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tfcyto.errors import UserError
from tfcyto.parallel import usable_cores
from tfcyto.wording import first_line

BACKENDS = ("tensorflow", "jax")


@dataclass(frozen=True)
class Device:
    backend: str
    name: str
    is_gpu: bool
    has_bfloat16: bool = False

    def __str__(self) -> str:
        return f"{self.name}, with {'JAX' if self.backend == 'jax' else 'TensorFlow'}"

    @property
    def precision(self) -> str:
        """The Keras dtype policy that is fastest here."""
        if not self.is_gpu:
            return "float32"
        return "mixed_bfloat16" if self.has_bfloat16 else "mixed_float16"

    @property
    def uses_xla(self) -> bool:
        """XLA is about eight times slower than oneDNN on a CPU, but JAX has nothing else."""
        return self.is_gpu or self.backend == "jax"


def backend_name() -> str:
    """The back end that Keras already runs on, or else the one that it will."""
    keras = sys.modules.get("keras")
    name = keras.backend.backend() if keras else os.environ.get("KERAS_BACKEND") or "tensorflow"
    if name not in BACKENDS:
        raise UserError(
            f"tfcyto cannot use Keras's back end '{name}'. Set KERAS_BACKEND to tensorflow or jax."
        )
    return name


@functools.cache
def start_keras() -> Device:
    """The device that Keras uses. If nothing has imported Keras yet, this does so without its log lines."""
    backend = os.environ["KERAS_BACKEND"] = backend_name()
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # Take GPU memory as it is needed, so that several workers can share a card.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    was_started = "tensorflow" in sys.modules
    with _native_logs_hidden():
        try:
            import keras
        except ImportError as error:
            extra = '".[jax]"' if backend == "jax" else "."
            raise UserError(
                f"Keras cannot start ({error}). Run this in tfcyto's folder: pip install {extra}"
            ) from None
        if not was_started:  # otherwise the level is the user's
            logging.getLogger("tensorflow").setLevel(logging.ERROR)
        return _jax_device() if keras.backend.backend() == "jax" else _tensorflow_device()


def require_tensorflow(purpose: str) -> None:
    """Starts Keras."""
    if start_keras().backend != "tensorflow":
        raise UserError(
            f"{purpose} needs TensorFlow, whichever back end trained the model. Unset KERAS_BACKEND."
        )


def has_gpu() -> bool:
    """Whether Keras uses a GPU. This does not start Keras if the driver sees none."""
    return ("keras" in sys.modules or bool(visible_gpus())) and start_keras().is_gpu


def driver_gpus() -> list[str]:
    """The GPUs that NVIDIA's driver sees, whether or not Keras can use them."""
    if not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
    try:
        return subprocess.run(
            query, capture_output=True, text=True, timeout=20, check=True
        ).stdout.splitlines()
    except subprocess.SubprocessError:
        return []


def visible_gpus() -> list[str]:
    """The driver's GPUs that this process may use, as CUDA_VISIBLE_DEVICES names them."""
    numbers = [str(number) for number, _ in enumerate(driver_gpus())]
    if not numbers or (chosen := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return numbers
    return [name for name in map(str.strip, chosen.split(",")) if name not in ("", "-1")]


def unused_gpu_warning(device: Device) -> str | None:
    if device.is_gpu or not visible_gpus():
        return None
    package = "jax[cuda12]" if device.backend == "jax" else "tensorflow[and-cuda]"
    return (
        f"THE GPU IS NOT BEING USED. The driver sees {driver_gpus()[0]}, but {device.backend} does not, so training "
        f"runs on the CPU, many times slower. The usual fix is to run this in tfcyto's folder: "
        f'pip install -c constraints.txt "{package}"'
    )


def _cpu(backend: str) -> Device:
    return Device(backend, f"CPU ({usable_cores()} cores)", is_gpu=False)


def _tensorflow_device() -> Device:
    import tensorflow as tf

    gpus = tf.config.list_physical_devices("GPU")
    if not gpus:
        return _cpu("tensorflow")
    details = tf.config.experimental.get_device_details(gpus[0])
    recent = details.get("compute_capability", (0, 0)) >= (8, 0)
    return Device("tensorflow", f"GPU ({details.get('device_name', 'unnamed')})", True, recent)


def _jax_device() -> Device:
    import jax

    try:
        first = jax.devices()[0]
    except (RuntimeError, AssertionError) as error:  # the second if it was told to use a GPU and sees none
        raise UserError(
            f"JAX cannot start on the GPU ({first_line(error) or 'it sees none'}). Another program may be "
            "using all its memory: `nvidia-smi` shows this. Stop that program, choose another GPU with "
            "CUDA_VISIBLE_DEVICES, or set JAX_PLATFORMS=cpu to use the CPU."
        ) from None
    if first.platform == "cpu":
        return _cpu("jax")
    recent = float(getattr(first, "compute_capability", 0)) >= 8
    return Device("jax", f"GPU ({first.device_kind})", True, recent)


@contextmanager
def _native_logs_hidden() -> Iterator[None]:
    """TensorFlow's first log lines come before it reads its log level, straight to the descriptor."""
    sys.stderr.flush()
    saved = os.dup(2)
    with open(os.devnull, "w") as nowhere:  # noqa: PTH123
        os.dup2(nowhere.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)
