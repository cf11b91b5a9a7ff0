"""Whether a scan's values are Hounsfield units, and how to correct them if they are not.

Headers can be wrong, so the pixels decide. A CT scan shows air near -1000, and a narrow peak of fat and muscle
near 0. Bone is spread over a wide range and makes no such peak.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

AIR = -1024
SAMPLED_SLICES = 5
SAMPLED_SIDE = 256
LEAST_SHARE = 0.01


class NotHounsfieldError(Exception):
    """The message says what the values are like."""


@dataclass(frozen=True)
class RawSlice:
    values: np.ndarray  # float32, rescaled as the header says, and NaN for padding
    spacing: tuple[float, float]  # mm between rows and between columns
    # For numbers stored without a sign: the value from which they would be negative with one, and by how much less.
    wrap: tuple[float, float] | None = None

    def with_sign(self) -> np.ndarray:
        if self.wrap is None:
            return self.values
        return np.where(self.values >= self.wrap[0], self.values - self.wrap[1], self.values)


def wrap_of(stored: np.ndarray, bits: int, slope: float, intercept: float) -> tuple[float, float] | None:
    """See `RawSlice.wrap`."""
    if stored.dtype.kind != "u" or bits <= 8 or slope <= 0:
        return None
    return 2 ** (bits - 1) * slope + intercept, 2**bits * slope


@dataclass(frozen=True)
class Correction:
    signed: bool = False
    offset: float = 0

    def __str__(self) -> str:
        faults = ["negative values were stored without their sign"] * self.signed
        if self.offset:
            faults.append(f"values were too {'high' if self.offset > 0 else 'low'} by {abs(self.offset):g}")
        return " and ".join(faults)

    def apply(self, raw: RawSlice) -> np.ndarray:
        values = raw.with_sign() if self.signed else raw.values
        corrected = values - self.offset
        corrected[~np.isfinite(corrected)] = AIR
        return corrected


USUAL_FAULTS = (
    Correction(signed=True),
    Correction(signed=True, offset=1024),
    Correction(offset=1024),  # a lost intercept
    Correction(offset=-1024),  # one applied twice
    Correction(offset=32768),  # 16 bits that start from zero
)


def find_correction(
    read: Callable[[int], RawSlice], indices: Sequence[int], has_intercept: bool, offset: float | None = None
) -> Correction:
    """`offset` is the user's word for a scan whose pixels do not settle the matter."""
    # The middle slice is enough for nearly every sound scan.
    if _is_sound(_sample([read(indices[len(indices) // 2])], signed=False)):
        return Correction()
    slices = [read(index) for index in spread_evenly(indices, SAMPLED_SLICES)]
    values, signed_values = _sample(slices, signed=False), _sample(slices, signed=True)
    if not values.size:
        raise NotHounsfieldError("only padding or missing values")
    if _is_sound(values):
        return Correction()
    for correction in USUAL_FAULTS:
        tried = signed_values if correction.signed else values
        changes = not correction.signed or np.mean(signed_values != values) >= LEAST_SHARE
        if changes and _is_explained(tried, correction.offset):
            return correction
    if _could_be_sound(values, has_intercept):
        return Correction()
    if offset is not None and np.ptp(values) >= 50:
        return Correction(offset=offset)
    raise NotHounsfieldError(f"values from {values.min():g} to {values.max():g}")


def spread_evenly(indices: Sequence[int], most: int) -> list[int]:
    """The centres of equal parts, so the two ends, which show least, are not taken."""
    parts = min(most, len(indices))
    return [indices[(2 * part + 1) * len(indices) // (2 * parts)] for part in range(parts)]


def _sample(slices: Sequence[RawSlice], signed: bool) -> np.ndarray:
    parts = []
    for raw in slices:
        step = math.ceil(max(raw.values.shape) / SAMPLED_SIDE)
        values = (raw.with_sign() if signed else raw.values)[::step, ::step]
        parts.append(values[np.isfinite(values)])
    return np.concatenate(parts)


def _share(values: np.ndarray, low: float, high: float = math.inf) -> float:
    return np.count_nonzero((values >= low) & (values < high)) / max(1, values.size)


def _has_air(values: np.ndarray) -> bool:
    return _share(values, -1100, -700) >= LEAST_SHARE


def _has_peak(values: np.ndarray, at: float, least: float = LEAST_SHARE) -> bool:
    beside = max(_share(values, at - 450, at - 150), _share(values, at + 150, at + 450))
    return _share(values, at - 150, at + 150) >= max(least, 2 * beside)


def _is_sound(values: np.ndarray) -> bool:
    # Where values are 1024 too high, air looks like tissue, and the filling around the field can look like air.
    too_high = _has_peak(values, 1024, least=0.15) or _share(values, 20_000) >= LEAST_SHARE
    return _has_air(values) and _has_peak(values, 0) and not too_high


def _is_explained(values: np.ndarray, offset: float) -> bool:
    corrected = values - offset
    if not _is_sound(corrected):
        return False
    if offset < 0:
        # A scanner's filling of -2048 beside real air would otherwise pass as air beside tissue.
        return _has_air(corrected[corrected > corrected.min()]) and not _has_peak(values, 0)
    return offset != 1024 or _air_is_at_minus_1000(corrected)


def _air_is_at_minus_1000(values: np.ndarray) -> bool:
    """Some scanners add 1000 and not 1024, which would spoil a narrow window. Only the air tells which."""
    # Exactly -1024 is where the scale ends, and so says nothing.
    counts, edges = np.histogram(values[values != AIR], np.arange(-1060, -930, 8))
    return bool(counts.any() and -1012 <= edges[counts.argmax()] <= -988)


def _could_be_sound(values: np.ndarray, has_intercept: bool) -> bool:
    """A narrow field of view, or a copy that is clipped or masked, can lack the air or the peak."""
    if np.ptp(values) < 100:
        return has_intercept and -1100 < values.min() < 1500
    inside = values[values > values.min()]  # without the filling around the field of view
    has_air = _has_air(values)
    is_far_off = not -1200 < np.median(inside) < 1500 or _share(-inside, 4500) >= LEAST_SHARE
    is_air_misplaced = not has_air and _share(inside, -700, -300) >= 0.25
    is_too_high = _has_peak(values, 1024, least=0.05) and not (has_intercept and _has_air(inside))
    if is_far_off or is_air_misplaced or is_too_high:
        return False
    if has_intercept:
        return not has_air or _share(inside, -150, 150) >= 0.05
    # Noise takes an MR scan's background a little below zero, but not as far as fat.
    below_zero = _share(values, -1100, -10 if _share(values, 300) < 0.15 else -50)
    return below_zero >= LEAST_SHARE
