"""From a volume's Hounsfield units to the pictures of its chosen slices."""

import math
import re
from dataclasses import dataclass

import cv2
import numpy as np

from tfcyto.errors import UserError
from tfcyto.ingest.encoding import encode_png
from tfcyto.ingest.slicing.hounsfield import spread_evenly
from tfcyto.ingest.slicing.volumes import BadScanError, Volume
from tfcyto.wording import did_you_mean

# Centre and width, in Hounsfield units.
WINDOWS = {
    "lung": (-600, 1500),
    "mediastinum": (50, 350),
    "soft-tissue": (40, 400),
    "liver": (60, 160),
    "bone": (400, 1800),
    "brain": (40, 80),
}
BODY_ABOVE = -400  # HU
ROOM_AIR_BELOW = -980
LUNG_MASK_SIDE = 128


@dataclass(frozen=True)
class Window:
    name: str
    centre: float
    width: float

    @classmethod
    def parse(cls, text: str) -> "Window":
        """A name, or 'centre,width'. Equal windows get one name, so that data sets can be compared by it."""
        name = re.sub(r"[\s_]+", "-", text.strip().casefold())
        if name in WINDOWS:
            return cls(name, *WINDOWS[name])
        try:
            centre, width = map(float, text.replace("−", "-").split(","))
        except ValueError:
            centre = width = math.nan
        if not (math.isfinite(centre) and 0 < width < math.inf):
            raise UserError(
                f"--window is '{text}'. Expected a name, or CENTRE,WIDTH in Hounsfield units with a width above "
                f"0, such as -600,1500. {did_you_mean(name, WINDOWS)}"
            )
        named = (name for name, values in WINDOWS.items() if values == (centre, width))
        return cls(next(named, f"{centre:g},{width:g}"), centre, width)

    def apply(self, hounsfield: np.ndarray) -> np.ndarray:
        # In place, because a new array for each step takes longer than the arithmetic.
        shade = np.subtract(hounsfield, self.centre, dtype=np.float64)
        shade /= self.width
        shade += 0.5
        shade *= 255
        return shade.clip(0, 255, out=shade).round(out=shade).astype(np.uint8)


@dataclass(frozen=True)
class SliceChoice:
    """Which slices to take: all of them, unless one of the first three is set."""

    middle: bool = False
    number: int | None = None  # 1 is nearest the feet, and -1 nearest the head
    spread: int | None = None
    min_lung: float = 0.0
    crop: float = 1.0

    def __post_init__(self) -> None:
        if self.middle + (self.number is not None) + (self.spread is not None) > 1:
            raise UserError("Give only one of --middle, --slice and --spread.")
        if self.number == 0:
            raise UserError("--slice is 0. Slices count from 1 at the feet, or from -1 at the head.")
        if self.spread is not None and self.spread < 1:
            raise UserError(f"--spread is {self.spread}. Expected 1 or more slices.")
        if not 0 <= self.min_lung < 1:
            raise UserError(f"--min-lung is {self.min_lung:g}. Expected a share from 0 to 1, such as 0.2.")
        if not 0 < self.crop <= 1:
            raise UserError(f"--crop is {self.crop:g}. Expected the share of each side to keep, such as 0.8.")

    def among(self, indices: list[int]) -> list[int]:
        return spread_evenly(indices, 1 if self.middle else self.spread or len(indices))


def render(
    volume: Volume,
    window: Window,
    selection: SliceChoice,
    offset: float | None = None,
    notes: list[str] | None = None,
) -> dict[int, bytes]:
    """A PNG for each chosen slice, by its number from the feet. The rest is as for `Volume.hounsfield`."""
    indices = list(range(len(volume)))
    if selection.number is not None:
        if abs(selection.number) > len(indices):
            raise BadScanError(
                f"The scan {volume.file} has no slice {selection.number}: it has {len(indices)}."
            )
        indices = [indices[selection.number - (selection.number > 0)]]
    if not selection.min_lung:
        indices = selection.among(indices)
    pictures, most_lung = {}, 0.0
    for index, values in zip(indices, volume.hounsfield(indices, offset, notes), strict=True):
        lung = lung_share(values) if selection.min_lung else 0.0
        most_lung = max(most_lung, lung)
        if lung >= selection.min_lung:
            grey = window.apply(_centre(values, selection.crop))
            pictures[index] = encode_png(np.ascontiguousarray(255 - grey if volume.inverted else grey))
    if not pictures:
        raise BadScanError(
            f"No chosen slice of the scan {volume.file} has --min-lung {selection.min_lung:g}: "
            f"the most is {most_lung:.2f}."
        )
    return {index + 1: pictures[index] for index in selection.among(list(pictures))}


def lung_share(hounsfield: np.ndarray) -> float:
    """The share of the body's cross-section that is as airy as lung."""
    small = cv2.resize(np.ascontiguousarray(hounsfield), (LUNG_MASK_SIDE,) * 2, interpolation=cv2.INTER_AREA)
    square = np.ones((3, 3), np.uint8)
    # Opening parts the body from the thin couch.
    solid = cv2.morphologyEx((small > BODY_ABOVE).astype(np.uint8), cv2.MORPH_OPEN, square)
    _, parts, stats, _ = cv2.connectedComponentsWithStats(solid)
    areas = stats[1:, cv2.CC_STAT_AREA]
    if not len(areas):
        return 0.0
    # A hull, because a narrow field of view cuts through the lungs and leaves them open to the outside.
    large = np.isin(parts, 1 + np.flatnonzero(areas >= 0.25 * areas.max()))
    hull = cv2.convexHull(cv2.findNonZero(large.astype(np.uint8)))
    body = cv2.fillConvexPoly(np.zeros_like(solid), hull, 1)
    airy = body & (small <= BODY_ABOVE) & (small > ROOM_AIR_BELOW)
    return float(cv2.morphologyEx(airy, cv2.MORPH_OPEN, square).sum() / body.sum())


def _centre(values: np.ndarray, share: float) -> np.ndarray:
    height, width = (max(1, round(side * share)) for side in values.shape)
    top, left = (values.shape[0] - height) // 2, (values.shape[1] - width) // 2
    return values[top : top + height, left : left + width]
