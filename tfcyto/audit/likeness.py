"""Whether two 64 px thumbnails show the same picture, or only look alike.

Neighbouring CT slices correlate as well as a re-cropped copy does. Once the two are aligned, though, the copy
agrees in its fine detail everywhere, and the neighbour's vessels have moved.
"""

import cv2
import numpy as np

# What hard JPEG compression adds to the detail band, as a variance in grey levels.
COMPRESSION_NOISE = 0.8
LEAST_CORRELATION = 0.97
LEAST_DETAIL_CORRELATION = 0.75
# Beyond that noise, the share of the detail's energy that may differ: in all, and in the worst places.
MOST_DIFFERENCE = 0.02
MOST_LOCAL_DIFFERENCE = 0.15
# One round cell on empty glass is like any other, so detail must agree in this many of the 36 blocks.
LEAST_BLOCKS = 9
# The quietest share of a picture, the correlation that texture needs there, and two levels of its energy.
QUIET_SHARE, LEAST_TEXTURE, FAINT_TEXTURE, FLAT = 0.4, 0.3, 0.1, 0.02
# For pictures with no texture to compare: the noise allowed, and the difference in mean grey level.
PLAIN_NOISE, PLAIN_BRIGHTNESS = 0.2, 0.5
MOST_SHIFT = 4.0  # in thumbnail pixels, at any corner


def grey(thumbnails: np.ndarray) -> np.ndarray:
    """RGB thumbnails, one or a batch, as float32 luminance."""
    rows = thumbnails.reshape(-1, *thumbnails.shape[-2:])
    return cv2.cvtColor(rows, cv2.COLOR_RGB2GRAY).reshape(thumbnails.shape[:-1]).astype(np.float32)


def orient(picture: np.ndarray, orientation: int) -> np.ndarray:
    """One of the eight flips and quarter turns: bit 0 flips the rows, bit 1 the columns, bit 2 transposes."""
    flipped = picture[:: -1 if orientation & 1 else 1, :: -1 if orientation & 2 else 1]
    return np.ascontiguousarray(flipped.swapaxes(0, 1) if orientation & 4 else flipped)


def same_picture(first: np.ndarray, second: np.ndarray) -> bool:
    """For two grey thumbnails that are the same way up."""
    if _agree(first, second, aligned=False):
        return True
    aligned = _align(first, second)
    return aligned is not None and _agree(first, aligned, aligned=True)


def _agree(first: np.ndarray, second: np.ndarray, aligned: bool) -> bool:
    # The rim is left out: alignment has nothing to fill it with.
    inner = [picture[2:-2, 2:-2] for picture in (first, second)]
    spreads = [cv2.meanStdDev(part)[1].item() for part in inner]
    if min(spreads) == 0 or cv2.computeECC(*inner) < LEAST_CORRELATION:
        return False
    one, other = _matched_details(first, second, spreads[0] / spreads[1])
    energy, shared = _blocks((one * one + other * other) / 2), _blocks(one * other)
    if np.count_nonzero((shared > 0.1) & (shared > 0.5 * energy)) < LEAST_BLOCKS:
        return bool(np.abs(inner[0] - inner[1]).max() <= 1)
    difference = energy - shared - COMPRESSION_NOISE
    if (
        shared.sum() < LEAST_DETAIL_CORRELATION * energy.sum()
        or difference.sum() > MOST_DIFFERENCE * energy.sum()
        # One block may differ: an arrow, a letter.
        or np.count_nonzero(difference > MOST_LOCAL_DIFFERENCE * energy) > 1
    ):
        return False
    textures, shared_texture = _quiet_parts(one, other)
    if shared_texture >= LEAST_TEXTURE * (np.mean(textures) + FAINT_TEXTURE):
        return True
    if min(textures) > FLAT and shared_texture < LEAST_TEXTURE * np.sqrt(np.prod(textures)):
        return False  # each has a grain of its own
    # Any two smooth outlines can be stretched to fit, so these must match as they lie, and closely.
    return bool(
        not aligned
        and abs(first.mean() - second.mean()) <= PLAIN_BRIGHTNESS
        and (energy - shared - PLAIN_NOISE).sum() <= MOST_DIFFERENCE * energy.sum()
    )


def _quiet_parts(one: np.ndarray, other: np.ndarray) -> tuple[list[float], float]:
    """Away from any outline: the energy of each picture's detail, and how much of it they share."""
    around = cv2.GaussianBlur(one * one + other * other, (0, 0), 2)
    quiet = around <= np.quantile(around, QUIET_SHARE)
    one, other = one[quiet], other[quiet]
    return [float(np.mean(each * each)) for each in (one, other)], float(np.mean(one * other))


def _matched_details(first: np.ndarray, second: np.ndarray, contrast: float) -> tuple[np.ndarray, np.ndarray]:
    """Each picture's fine detail, as sharp and as strong as the other's: a smaller copy has lost some."""
    details = [_detail(first), _detail(second)]
    sharpness = (np.linalg.norm(details[0]) + 1e-6) / (np.linalg.norm(details[1]) + 1e-6) / contrast
    sharper, ratio = (0, sharpness) if sharpness > 1 else (1, 1 / sharpness)
    if ratio > 1.08:
        # Fitted to the detail that halving an image loses.
        blur = min(float(np.sqrt(0.9 * ratio - 0.8)), 2.0)
        details[sharper] = cv2.GaussianBlur(details[sharper], (0, 0), blur)
    strengths = [np.linalg.norm(each) + 1e-6 for each in details]
    return details[0] * (min(strengths) / strengths[0]), details[1] * (min(strengths) / strengths[1])


def _detail(picture: np.ndarray) -> np.ndarray:
    return (cv2.GaussianBlur(picture, (5, 5), 0.8) - cv2.GaussianBlur(picture, (9, 9), 1.6))[2:-2, 2:-2]


def _blocks(values: np.ndarray) -> np.ndarray:
    return cv2.resize(values, (6, 6), interpolation=cv2.INTER_AREA)


def _align(first: np.ndarray, second: np.ndarray) -> np.ndarray | None:
    """`second` on `first`'s grid, if it was cropped only a little differently."""
    size = len(first)
    halves = [
        cv2.resize(each, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA) for each in (first, second)
    ]
    until = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 6, 1e-3)
    try:
        _, warp = cv2.findTransformECC(
            *halves, np.eye(2, 3, dtype=np.float32), cv2.MOTION_AFFINE, until, None, 1
        )
    except cv2.error:  # how OpenCV says that it found no alignment
        return None
    # A half-size pixel x has its centre at 2x + 0.5.
    warp[:, 2] = 2 * warp[:, 2] + 0.5 - 0.5 * warp[:, :2].sum(axis=1)
    corners = np.array([[0, 0, size, size], [0, size, 0, size], [1, 1, 1, 1]])
    if np.abs(warp @ corners - corners[:2]).max() > MOST_SHIFT:
        return None
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(second, warp, (size, size), flags=flags, borderMode=cv2.BORDER_REPLICATE)
