"""The one range of values that becomes black to white in all of a data set's 16-bit images.

A 12-bit camera fills a sixteenth of the 16 bits, and CT is stored with an offset. Scaling each image by itself
would lose how bright it is beside the others, which may be the finding.
"""

import itertools
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np

from tfcyto.config.schema import Preprocessing, ValueRange
from tfcyto.data.images import WHITE, may_be_16_bit, read_image
from tfcyto.errors import UserError

FILES_OPENED, IMAGES_MEASURED, SIDE_MEASURED = 2000, 200, 512
MARGIN = 0.05  # left beyond each end, for the images that were not measured
# Two data sets are on one scale if each fills this share of the range that they make together.
LEAST_SHARE = 1 / 8


def find_value_range(*datasets: Sequence[Path]) -> ValueRange | None:
    """One range for these lists of files. None if they have no 16-bit image, or fill most of the 16 bits."""
    return _with_margin([used for files in datasets if (used := _used_range(files))])


def shared_value_range(datasets: Mapping[str, Sequence[Path]]) -> ValueRange | None:
    """As `find_value_range`, but refuses data sets that one range would leave with no contrast."""
    used = {name: own for name, files in datasets.items() if (own := _used_range(files))}
    for (name, one), (other_name, other) in itertools.combinations(used.items(), 2):
        if min(one[1] - one[0], other[1] - other[0]) < LEAST_SHARE * np.ptp([*one, *other]):
            raise UserError(
                f"The 16-bit images of '{name}' hold values from {one[0]:,} to {one[1]:,}, and those of "
                f"'{other_name}' from {other[0]:,} to {other[1]:,}. One model cannot read both. Save both sets "
                "with the same number of bits and the same offset, or both as 8-bit images."
            )
    return _with_margin(list(used.values()))


def contrast_caution(files: Sequence[Path], preprocessings: Sequence[Preprocessing]) -> str:
    """Whether a model would see these images with hardly any contrast. Dim images may truly be so."""
    used = _used_range(files)
    low, high = max((each.value_range or (0, WHITE) for each in preprocessings), key=np.ptp)
    if used is None or np.ptp(used) >= LEAST_SHARE * (high - low):
        return ""
    return (
        f"These 16-bit images hold values from {used[0]:,} to {used[1]:,}, but the model reads {low:,} as black and "
        f"{high:,} as white. Its answers are reliable only if its training images were stored in the same way."
    )


def range_note(value_range: ValueRange) -> str:
    return "In every 16-bit image, the value {:,} is read as black and {:,} as white.".format(*value_range)


def _with_margin(used: list[ValueRange]) -> ValueRange | None:
    if not used:
        return None
    low, high = int(np.min(used)), int(np.max(used))
    # A camera's own range is the same for all its data sets, so it is preferred if it is half filled.
    camera_white = 2 ** max(high.bit_length(), 8) - 1
    if 2 * (high - low) >= camera_white:
        return None if camera_white == WHITE else (0, camera_white)
    margin = int(MARGIN * (high - low)) + 1
    return max(low - margin, 0), min(high + margin, WHITE)


def _used_range(files: Sequence[Path]) -> ValueRange | None:
    deep = [file for file in _evenly_spaced(files, FILES_OPENED) if may_be_16_bit(file)]
    measured = []
    for file in _evenly_spaced(deep, IMAGES_MEASURED):
        with suppress(UserError):  # it is reported with the other images that cannot be read
            if (pixels := read_image(file)).dtype == np.uint16:
                measured.append(_ends(pixels))
    if not measured:
        return None
    ends = np.array(measured)
    # A stray file of another kind must not take the contrast from all the others.
    low, high = np.quantile(ends[:, 0], 0.05, method="higher"), np.quantile(ends[:, 1], 0.95, method="lower")
    usual = ends[(ends[:, 0] >= low - 3 * (high - low)) & (ends[:, 1] <= high + 3 * (high - low))]
    kept = usual if high > low else ends
    return int(kept.min()), int(kept.max())


def _evenly_spaced(files: Sequence[Path], most: int) -> list[Path]:
    return [files[at] for at in np.linspace(0, len(files) - 1, min(most, len(files))).astype(int)]


def _ends(pixels: np.ndarray) -> ValueRange:
    """An image's lowest and highest values, but for hot pixels, padding and burnt-in text."""
    step = -(-max(pixels.shape[:2]) // SIDE_MEASURED)
    pixels = np.ascontiguousarray(pixels[::step, ::step])
    smooth = np.flatnonzero(np.bincount(cv2.medianBlur(pixels, 3).ravel()))
    # Padding and text are one value, far from all the others.
    if len(smooth) > 16:
        inner = smooth[1:-1]
        smooth = smooth[np.abs(smooth - np.clip(smooth, inner[0], inner[-1])) <= np.ptp(inner)]
    # The filter also takes the peaks off fine detail, which are wanted.
    reach = np.ptp(smooth) or WHITE
    values = np.flatnonzero(np.bincount(pixels.ravel()))
    near = values[(values >= smooth[0] - reach) & (values <= smooth[-1] + reach)]
    return int(near[0]), int(near[-1])
