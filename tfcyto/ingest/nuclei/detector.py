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
from scipy.special import expit

from tfcyto.errors import UserError
from tfcyto.ingest.nuclei.architecture import DEEPEST_STRIDE, MAP_STRIDE

SHIPPED = Path(__file__).parent / "weights" / "papanicolaou.safetensors"
FORMAT = 1
MAX_FILE_BYTES = 20 * 1024**2
MPP_RANGE = (0.1, 4.0)
MARGIN = 32
PEAK_WINDOW = 5  # in pixels of the map: of two peaks in one window, only the higher is a nucleus
LARGEST_SIDE = 1024  # a larger image is read in parts, to bound the memory

SETTINGS = "tfcyto.detector"  # the format, the scale and the threshold
TRAINED_ON = "tfcyto.trained_on"


class Detector:
    """Finds nuclei in images of `mpp` µm per pixel. Near an image's edge it wants `margin` pixels of context.

    `data` is the file's bytes. `trained_on` holds a checksum of each slide that shaped it, and no name.
    """

    margin = MARGIN

    def __init__(self, data: bytes) -> None:
        from tfcyto.ingest.nuclei.graph import onnx_graph
        from tfcyto.onnx_sessions import open_session

        self.data, self.fingerprint = data, hashlib.sha256(data).hexdigest()
        self.weights = safetensors.numpy.load(data)
        if not all(np.isfinite(each).all() for each in self.weights.values()):
            raise ValueError("some of its values are not numbers")
        self.mpp, self.threshold = _read_settings(self.weights.pop(SETTINGS, np.zeros(0)))
        self.trained_on = frozenset(self.weights.pop(TRAINED_ON, np.zeros(0)).ravel().tolist())
        self._session = open_session(onnx_graph(self.weights))

    def find(self, rgb: np.ndarray, threshold: float | None = None) -> np.ndarray:
        """A float32 row of x, y and a score from 0 to 1 for each nucleus. Several threads may call this at once.

        Positions count from the top left corner of the first pixel, whose centre is at 0.5, 0.5.
        """
        height, width = rgb.shape[:2]
        found = _peaks(self._scores(rgb), self.threshold if threshold is None else threshold)
        return found[(found[:, 0] < width) & (found[:, 1] < height)]

    def _scores(self, rgb: np.ndarray) -> np.ndarray:
        """The map, which may reach a little beyond the image's right and bottom."""
        axis = int(rgb.shape[1] > rgb.shape[0])
        if (side := rgb.shape[axis]) <= LARGEST_SIDE + 4 * MARGIN:
            below, right = (-each % DEEPEST_STRIDE for each in rgb.shape[:2])
            padded = cv2.copyMakeBorder(rgb, 0, below, 0, right, cv2.BORDER_REPLICATE)
            images = padded.transpose(2, 0, 1)[None].astype(np.float32, order="C")
            return expit(self._session.run(None, {self._session.get_inputs()[0].name: images})[0][0, 0])
        middle, overlap = side // 2 // DEEPEST_STRIDE * DEEPEST_STRIDE, 2 * MARGIN
        rows = rgb.swapaxes(0, axis)
        first, second = (
            self._scores(part.swapaxes(0, axis)).swapaxes(0, axis)
            for part in (rows[: middle + overlap], rows[middle - overlap :])
        )
        return np.concatenate([first[: middle // MAP_STRIDE], second[overlap // MAP_STRIDE :]]).swapaxes(
            0, axis
        )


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
    checksums = np.array(sorted(trained_on), np.uint64)
    return safetensors.numpy.save({**weights, SETTINGS: settings, TRAINED_ON: checksums})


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


def _peaks(scores: np.ndarray, threshold: float) -> np.ndarray:
    """The local maxima of the map, each moved to the centre of mass of the pixels next to it."""
    # The network is unsure of a large nucleus's centre, and smoothing joins its several peaks into one.
    scores = cv2.GaussianBlur(scores, (3, 3), 0)
    highest = cv2.dilate(scores, np.ones((PEAK_WINDOW, PEAK_WINDOW), np.uint8))
    rows, columns = np.nonzero((scores >= highest) & (scores >= threshold))
    steps = np.arange(-1, 2)
    near = np.pad(scores, 1)[rows[:, None, None] + 1 + steps[:, None], columns[:, None, None] + 1 + steps]
    near = near - near.min(axis=(1, 2), keepdims=True)
    mass = near.sum(axis=(1, 2)) + 1e-12
    x = (columns + 0.5 + near.sum(axis=1) @ steps / mass) * MAP_STRIDE
    y = (rows + 0.5 + near.sum(axis=2) @ steps / mass) * MAP_STRIDE
    return np.column_stack([x, y, scores[rows, columns]]).astype(np.float32)
