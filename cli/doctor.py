"""Checking an installation by using it. Each check runs in its own process, as a broken library may crash."""

import subprocess
import sys
import tempfile

import click

from tfcyto.device import backend_name, start_keras, unused_gpu_warning
from tfcyto.errors import UserError
from tfcyto.wording import file_size

SECONDS = 300


def check_training() -> str:
    """A convolution and its gradient, against NumPy: a GPU can be listed and still lack cuDNN."""
    device = start_keras()
    import numpy as np
    from keras import ops

    from tfcyto.runtime import backend

    image = np.random.default_rng(0).random((1, 8, 8, 4), np.float32)

    def gradient_of_sum(kernel: object) -> object:
        return backend.gradient_and_extras(lambda at: (ops.sum(ops.conv(image, at)), ()), kernel)[0]

    ones = backend.to_device(np.ones((3, 3, 4, 2), np.float32))
    gradient = backend.to_host(backend.compiled(gradient_of_sum, device.uses_xla)(ones))
    expected = np.lib.stride_tricks.sliding_window_view(image[0], (6, 6), (0, 1)).sum(axis=(3, 4))
    np.testing.assert_allclose(gradient[..., 0], expected, rtol=0.01)
    if warning := unused_gpu_warning(device):
        raise UserError(warning)
    return f"a convolution and its gradient are right on {device}"


def check_images() -> str:
    import cv2
    import numpy as np

    from tfcyto.data.images import decode

    pixels = np.arange(48, dtype=np.uint8).reshape(4, 4, 3)
    np.testing.assert_array_equal(decode(cv2.imencode(".png", pixels)[1].tobytes()).pixels, pixels[..., ::-1])
    return f"OpenCV {cv2.__version__} and Pillow agree"


def check_slides() -> str:
    import openslide

    return f"OpenSlide {openslide.__library_version__}"


def check_scans() -> str:
    import nibabel
    import pydicom
    from pydicom.pixels import get_decoder

    if not get_decoder(pydicom.uid.JPEGLosslessSV1).is_available:
        raise ImportError("there is no decoder for JPEG Lossless")
    return f"pydicom {pydicom.__version__} with JPEG Lossless, and nibabel {nibabel.__version__}"


def check_statistics() -> str:
    import matplotlib
    import pingouin
    import scikit_posthocs

    return ", ".join(
        f"{each.__name__} {each.__version__}" for each in (pingouin, scikit_posthocs, matplotlib)
    )


def check_cache() -> str:
    from tfcyto.data.cache import ImageCache
    from tfcyto.files import free_bytes

    with ImageCache() as cache, tempfile.TemporaryFile(dir=cache.root) as file:
        file.write(b"x")
    return f"{cache.root} can be written, and has {file_size(free_bytes(cache.root))} free"


def _reinstall(packages: str) -> str:
    return f"In tfcyto's folder: pip install --force-reinstall -c constraints.txt {packages}"


FIXES = {
    "training": _reinstall("keras {backend}") + ". With an NVIDIA GPU, see also docs/gpu.md.",
    "images": "pip uninstall opencv-python opencv-contrib-python, which conflict with the one that tfcyto uses. "
    + _reinstall("opencv-python-headless pillow"),
    "slides": _reinstall("openslide-bin openslide-python"),
    "scans": _reinstall("pydicom python-gdcm nibabel"),
    "statistics": _reinstall("pingouin scikit-posthocs matplotlib"),
    "cache": "Set TFCYTO_CACHE to a folder that you can write to.",
}


@click.command()
def command() -> None:
    """Check the installation, and say how to fix what fails."""
    from tfcyto.console import say

    backend, healthy = backend_name(), True
    for name, fix in FIXES.items():
        passed, finding = _run_check(name)
        say(f"{'ok' if passed else 'FAILED':<7}{name}: {finding}")
        if not passed:
            say(f"       Fix: {fix.format(backend=backend)}")
            healthy = False
    sys.exit(0 if healthy else 1)


def _run_check(name: str) -> tuple[bool, str]:
    """Whether it passed, and what it found."""
    arguments = [sys.executable, "-m", __name__, name]
    try:
        done = subprocess.run(arguments, capture_output=True, text=True, timeout=SECONDS)
    except subprocess.TimeoutExpired:
        return False, f"no answer in {SECONDS} s"
    last_line = (done.stdout.strip() or done.stderr.strip()).rpartition("\n")[2]
    return done.returncode == 0, last_line or f"it crashed, with status {done.returncode}"


if __name__ == "__main__":
    try:
        print(globals()[f"check_{sys.argv[1]}"]())
    except Exception as error:
        print(" ".join(str(error).split())[:500] or type(error).__name__)
        sys.exit(1)
