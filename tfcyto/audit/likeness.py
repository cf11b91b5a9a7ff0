"""Whether two 64 px thumbnails show the same picture, or only look alike.

Neighbouring CT slices correlate as well as a re-cropped copy does. Once the two are aligned, though, the copy
agrees in its fine detail everywhere, and the neighbour's vessels have moved.
"""

import cv2
import numpy as np

SIZE = 64
CENTRE = (SIZE - 1) / 2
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
# For a crop or a turned copy: how much it may be enlarged, and how much of it must lie on the other.
MOST_ZOOM, LEAST_OVERLAP = 1.6, 0.7
# The share of its texture that it must keep; and must keep if most of its blocks differ by over a slight share.
LEAST_WARPED_TEXTURE, UNTOUCHED_TEXTURE, SLIGHT_DIFFERENCE = 0.4, 0.92, 0.004
STRAIGHT = 0.02  # less of a turn (in radians) or of a stretch is none


def grey(thumbnails: np.ndarray) -> np.ndarray:
    """RGB thumbnails, one or a batch, as float32 luminance."""
    rows = thumbnails.reshape(-1, *thumbnails.shape[-2:])
    return cv2.cvtColor(rows, cv2.COLOR_RGB2GRAY).reshape(thumbnails.shape[:-1]).astype(np.float32)


def orient(picture: np.ndarray, orientation: int) -> np.ndarray:
    """One of the eight flips and quarter turns: bit 0 flips the rows, bit 1 the columns, bit 2 transposes."""
    flipped = picture[:: -1 if orientation & 1 else 1, :: -1 if orientation & 2 else 1]
    return np.ascontiguousarray(flipped.swapaxes(0, 1) if orientation & 4 else flipped)


def same_picture(first: np.ndarray, second: np.ndarray, orientation: int) -> bool:
    """For two grey thumbnails, and the orientation that puts the second the same way up."""
    second = orient(second, orientation)
    if _agree(first, second, aligned=False):
        return True
    aligned = _align(first, second)
    return aligned is not None and _agree(first, aligned, aligned=True)


def same_when_warped(first: np.ndarray, second: np.ndarray, warp: np.ndarray) -> bool:
    """For two grey thumbnails, and the warp from the first to the second (see `alignment`)."""
    stretches = np.linalg.svd(warp[:, :2], compute_uv=False)
    if max(stretches[0], 1 / max(stretches[1], 1e-6)) > MOST_ZOOM or _only_shifted(warp):
        return False
    # Both go onto one grid, which is no finer than either of them.
    scale = np.minimum(np.linalg.norm(warp[:, :2], axis=0), 1)
    width, height = np.round(SIZE * scale).astype(int)
    x, y = np.meshgrid(*((np.arange(side) - (side - 1) / 2) * SIZE / side for side in (width, height)))
    places = [np.stack([x, y]), np.tensordot(warp, np.stack([x, y, np.ones_like(x)]), 1)]
    inside = np.abs(places[1]).max(axis=0) <= CENTRE
    if inside.mean() < LEAST_OVERLAP:
        return False
    if np.abs(warp[:, :2]).min(axis=1).max() > STRAIGHT:
        # Turning fills the corners with black, white or a reflection.
        inside &= np.maximum(*(np.hypot(*each) for each in places)) <= CENTRE + 2
    laid = [
        cv2.remap(
            picture, *(at + CENTRE).astype(np.float32), cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE
        )
        for picture, at in zip((first, second), places, strict=True)
    ]
    inside = cv2.erode(inside.astype(np.uint8), np.ones((5, 5), np.uint8)).astype(bool)
    return _agree(laid[0], laid[1], aligned=True, inside=inside[2:-2, 2:-2])


def _only_shifted(warp: np.ndarray) -> bool:
    """Overlapping tiles, and neighbouring cells cut from one field, are not copies."""
    unscaled = np.abs(warp[:, :2] - warp[:, :2].round()).max() <= STRAIGHT
    return bool(unscaled and np.abs(warp[:, 2]).max() > MOST_SHIFT)


def _agree(first: np.ndarray, second: np.ndarray, aligned: bool, inside: np.ndarray | None = None) -> bool:
    # The rim is left out: alignment has nothing to fill it with.
    inner = [picture[2:-2, 2:-2] for picture in (first, second)]
    warped = inside is not None
    inside = np.ones(inner[0].shape, bool) if inside is None else inside
    inner = [part[inside] for part in inner]
    spreads = [cv2.meanStdDev(part)[1].item() for part in inner]
    if min(spreads) == 0 or cv2.computeECC(*inner) < LEAST_CORRELATION:
        return False
    one, other = _matched_details(_detail(first) * inside, _detail(second) * inside, spreads[0] / spreads[1])
    energy, shared = _blocks((one * one + other * other) / 2), _blocks(one * other)
    if np.count_nonzero((shared > 0.1) & (shared > 0.5 * energy)) < LEAST_BLOCKS:
        return not warped and bool(np.abs(inner[0] - inner[1]).max() <= 1)
    difference = energy - shared - COMPRESSION_NOISE
    if (
        shared.sum() < LEAST_DETAIL_CORRELATION * energy.sum()
        or difference.sum() > MOST_DIFFERENCE * energy.sum()
        # One block may differ: an arrow, a letter.
        or np.count_nonzero(difference > MOST_LOCAL_DIFFERENCE * energy) > 1
    ):
        return False
    textures, shared_texture = _quiet_parts(one, other, inside)
    kept_texture = shared_texture / (np.mean(textures) + FAINT_TEXTURE)
    if warped:
        # A copy that was drawn on differs in a few places. The next slice of a scan differs a little all over.
        differs = np.median(difference[energy > 0] / energy[energy > 0]) > SLIGHT_DIFFERENCE
        return bool(kept_texture >= (UNTOUCHED_TEXTURE if differs else LEAST_WARPED_TEXTURE))
    if kept_texture >= LEAST_TEXTURE:
        return True
    if min(textures) > FLAT and shared_texture < LEAST_TEXTURE * np.sqrt(np.prod(textures)):
        return False  # each has a grain of its own
    # Any two smooth outlines can be stretched to fit, so these must match as they lie, and closely.
    return bool(
        not aligned
        and abs(first.mean() - second.mean()) <= PLAIN_BRIGHTNESS
        and (energy - shared - PLAIN_NOISE).sum() <= MOST_DIFFERENCE * energy.sum()
    )


def _quiet_parts(one: np.ndarray, other: np.ndarray, inside: np.ndarray) -> tuple[list[float], float]:
    """Away from any outline: the energy of each picture's detail, and how much of it they share."""
    around = cv2.GaussianBlur(one * one + other * other, (0, 0), 2)
    rank = int(QUIET_SHARE * (np.count_nonzero(inside) - 1))
    quiet = inside & (around <= np.partition(around[inside], rank)[rank])
    one, other = one[quiet], other[quiet]
    return [float(np.mean(each * each)) for each in (one, other)], float(np.mean(one * other))


def _matched_details(first: np.ndarray, second: np.ndarray, contrast: float) -> tuple[np.ndarray, np.ndarray]:
    """Two pictures' fine detail, each as sharp and as strong as the other's: a smaller copy has lost some."""
    details = [first, second]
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
