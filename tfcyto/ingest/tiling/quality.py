"""Judging one tile. Every measure looks at the cells alone, so one cell counts as much as a hundred."""

from dataclasses import dataclass
from enum import IntEnum

import cv2
import numpy as np

from tfcyto.ingest.tiling.scale import Tiling

MIN_STAINED_AREA = 12.0  # µm²: less than the smallest nucleus
MIN_CONTRAST = 20  # grey levels
CROWDED_COVER = 0.8
_NEIGHBOURHOOD = np.ones((9, 9), np.uint8)


class TileStatus(IntEnum):
    EMPTY = 0
    BLURRED = 1
    KEPT = 2
    CROWDED = 3  # kept too


@dataclass(frozen=True)
class Quality:
    status: TileStatus
    cover: float  # the share of the tile that is stained
    sharpness: float

    def columns(self) -> dict[str, float]:
        crowded = int(self.status == TileStatus.CROWDED)
        return {"cover": round(self.cover, 4), "sharpness": round(self.sharpness, 3), "crowded": crowded}


def assess(darkest: np.ndarray, stained_below: float, tiling: Tiling, is_cell: bool = False) -> Quality:
    """`darkest` holds each pixel's darkest channel, which any colour of stain lowers."""
    grey, shrink = _without_noise(darkest, tiling)
    stained = np.count_nonzero(grey < stained_below)
    cover = stained / grey.size
    contrast = int(cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, _NEIGHBOURHOOD).max())
    tinted_glass = contrast < MIN_CONTRAST and grey.min() > stained_below - MIN_CONTRAST
    if not is_cell and (stained * (shrink * tiling.mpp) ** 2 < MIN_STAINED_AREA or tinted_glass):
        return Quality(TileStatus.EMPTY, cover, 0.0)
    # The steepest step over two pixels, against the largest over nine: 1 for a perfect edge of any depth,
    # and 0.25 for an even slope.
    across, down = cv2.spatialGradient(grey)
    steepest = cv2.magnitude(across.astype(np.float32), down.astype(np.float32)).max() / 4
    sharpness = min(float(steepest) / max(contrast, MIN_CONTRAST), 1.0)
    if sharpness < tiling.min_sharpness:
        return Quality(TileStatus.BLURRED, cover, sharpness)
    return Quality(TileStatus.CROWDED if cover >= CROWDED_COVER else TileStatus.KEPT, cover, sharpness)


def focus(darkest: np.ndarray, tiling: Tiling) -> float:
    """The energy of all edges, which is highest in a tile's best focal plane. It cannot compare two tiles."""
    across, down = cv2.spatialGradient(_without_noise(darkest, tiling)[0])
    return float(cv2.norm(across, cv2.NORM_L2SQR) + cv2.norm(down, cv2.NORM_L2SQR))


def _without_noise(darkest: np.ndarray, tiling: Tiling) -> tuple[np.ndarray, int]:
    """About 1 µm per pixel keeps the edge of a nucleus and averages out sensor and JPEG noise."""
    shrink = max(1, min(round(1 / tiling.mpp), tiling.size // 16))
    return cv2.resize(darkest, None, fx=1 / shrink, fy=1 / shrink, interpolation=cv2.INTER_AREA), shrink
