"""A detector of nuclei: its file, and finding nuclei with it.

The file is in the safetensors format. It holds only numbers: the network's weights, and a few settings.
"""

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path

import cv2
import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from tfcyto.errors import UserError
from tfcyto.ingest.nuclei.architecture import DEEPEST_STRIDE, MAP_STRIDE
from tfcyto.ingest.nuclei.graph import INPUT, onnx_graph
from tfcyto.ingest.nuclei.peaks import nuclei_in

SHIPPED = Path(__file__).parent / "weights" / "papanicolaou.safetensors"
FORMAT = 1
MAX_FILE_BYTES = 20 * 1024**2
MPP_RANGE = (0.1, 4.0)
MARGIN = 32
LARGEST_SIDE, OVERLAP = 768, 64  # a larger image goes through the network in parts, to bound the memory

SETTINGS = "tfcyto.detector"  # the format, the scale and the threshold
TRAINED_ON = "tfcyto.trained_on"
CHECKSUM = "tfcyto.checksum"  # of all else, since damaged weights would only find the wrong things


class Detector:
    """Finds nuclei in images of `mpp` µm per pixel. Near an image's edge it wants `margin` pixels of context.

    `data` is the file's bytes. `trained_on` holds a checksum of each slide that shaped it, and no name.
    """

    margin = MARGIN

    def __init__(self, data: bytes) -> None:
        from tfcyto.onnx_sessions import open_session

        self.data, self.fingerprint = data, hashlib.sha256(data).hexdigest()
        tensors = safetensors.numpy.load(data)
        self.mpp, self.threshold = _read_settings(tensors.get(SETTINGS, np.zeros(0)))
        if not np.array_equal(tensors.pop(CHECKSUM, ()), _checksum(tensors)):
            raise ValueError("its contents do not match its checksum")
        self.trained_on = frozenset(tensors.get(TRAINED_ON, np.zeros(0)).ravel().tolist())
        self.weights = {name: each for name, each in tensors.items() if name not in (SETTINGS, TRAINED_ON)}
        self._session = open_session(onnx_graph(self.weights))

    def find(self, rgb: np.ndarray, threshold: float | None = None) -> np.ndarray:
        """A float32 row of x, y and a score from 0 to 1 for each nucleus. Several threads may call this at once.

        Positions count from the top left corner of the first pixel, whose centre is at 0.5, 0.5.
        """
        height, width = rgb.shape[:2]
        found = nuclei_in(self.logits(rgb))
        x, y, score = found.T
        return found[
            (x < width) & (y < height) & (score >= (self.threshold if threshold is None else threshold))
        ]

    def logits(self, rgb: np.ndarray) -> np.ndarray:
        """The network's two maps, as channels. They may reach a little beyond the image's right and bottom."""
        axis = int(rgb.shape[1] > rgb.shape[0])
        if (side := rgb.shape[axis]) <= LARGEST_SIDE + 2 * OVERLAP:
            below, right = (-each % DEEPEST_STRIDE for each in rgb.shape[:2])
            padded = cv2.copyMakeBorder(rgb, 0, below, 0, right, cv2.BORDER_REPLICATE)
            images = padded.transpose(2, 0, 1)[None].astype(np.float32, order="C")
            return self._session.run(None, {INPUT: images})[0][0].transpose(1, 2, 0)
        middle, lines = side // 2 // DEEPEST_STRIDE * DEEPEST_STRIDE, rgb.swapaxes(0, axis)
        first, second = (
            self.logits(part.swapaxes(0, axis)).swapaxes(0, axis)
            for part in (lines[: middle + OVERLAP], lines[middle - OVERLAP :])
        )
        halves = first[: middle // MAP_STRIDE], second[OVERLAP // MAP_STRIDE :]
        return np.concatenate(halves).swapaxes(0, axis)


def load_detector(source: Path | bytes | None = None) -> Detector:
    """From a file or its bytes. With no source, the detector that comes with tfcyto."""
    source = SHIPPED if source is None else source
    name = "The detector that is stored in the model" if isinstance(source, bytes) else str(source)
    try:
        return Detector(source if isinstance(source, bytes) else _read(source))
    except OSError as error:
        raise UserError(f"Cannot read the detector {name}: {error.strerror}.") from None
    # safetensors gives a KeyError for a type of number that NumPy does not have.
    except (SafetensorError, KeyError, ValueError) as error:
        cause = error if isinstance(error, ValueError) else "its contents cannot be read"
        raise UserError(
            f"{name} is damaged, or is not a detector of nuclei: {cause}. Expected a file that was written "
            "by `tfcyto detector`."
        ) from None


def detector_bytes(
    weights: Mapping[str, np.ndarray], mpp: float, threshold: float, trained_on: Iterable[int] = ()
) -> bytes:
    settings = np.array([FORMAT, mpp, threshold], np.float64)
    tensors = {**weights, SETTINGS: settings, TRAINED_ON: np.array(sorted(trained_on), np.uint64)}
    return safetensors.numpy.save({**tensors, CHECKSUM: _checksum(tensors)})


def _checksum(tensors: Mapping[str, np.ndarray]) -> np.ndarray:
    content = b"".join(tensors[name].tobytes() for name in sorted(tensors))
    return np.frombuffer(hashlib.sha256(content).digest(), np.uint8)


def _read(path: Path) -> bytes:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(f"it is larger than {MAX_FILE_BYTES // 1024**2} MB")
    return path.read_bytes()


def _read_settings(settings: np.ndarray) -> tuple[float, float]:
    values = settings.ravel().tolist()
    if values and values[0] > FORMAT:
        raise ValueError("it seems to come from a newer tfcyto, so please upgrade")
    if len(values) != 3 or not (MPP_RANGE[0] <= values[1] <= MPP_RANGE[1] and 0 < values[2] < 1):
        raise ValueError("it has no valid scale and threshold")
    return values[1], values[2]
