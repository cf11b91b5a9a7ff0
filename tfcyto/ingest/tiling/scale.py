"""The tiles that are asked for, and how their scale compares with each slide's."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tfcyto.errors import UserError

DEFAULT_MPP = 0.5
MPP_AT_1X = 10.0  # by convention 20× is 0.5 µm per pixel, and 40× is 0.25
SAME_SCALE = 0.02  # scanners of one make differ by about this share
MAX_ENLARGEMENT = 1.25
PLAUSIBLE_MPP = (0.05, 20.0)
TILE_SIZES = (16, 4096)
MOST_LISTED = 20


@dataclass(frozen=True)
class Tiling:
    """What decides which tiles a slide gives. Screening uses a model's own scale and size."""

    mpp: float = DEFAULT_MPP
    size: int = 256
    overlap: int = 0
    min_sharpness: float = 0.38

    def __post_init__(self) -> None:
        if not TILE_SIZES[0] <= self.size <= TILE_SIZES[1]:
            raise UserError(
                f"The tile size is {self.size}. Expected {TILE_SIZES[0]} to {TILE_SIZES[1]} pixels."
            )
        if not 0 <= self.overlap < self.size:
            raise UserError(f"--overlap is {self.overlap}. Expected 0 to {self.size - 1} pixels.")
        if not 0 <= self.min_sharpness <= 1:
            raise UserError(f"--min-sharpness is {self.min_sharpness}. Expected 0 to 1.")


@dataclass(frozen=True, kw_only=True)
class MeasuredSlide:
    path: Path
    name: str
    other_names: tuple[str, ...]
    mpp: float  # at level 0
    longest_side: int
    origin: tuple[int, ...]  # the top left corner of its scanned part
    fingerprint: str
    is_stack: bool  # its colours or focal planes are pages of a TIFF
    photographs: "tuple[MeasuredSlide, ...]" = ()  # if the slide is joined from these
    photograph: str = ""  # if it is one of those, its name within the slide

    @property
    def parts(self) -> "tuple[MeasuredSlide, ...]":
        """The files to read, one after another."""
        return self.photographs or (self,)


def same_scale(a: float, b: float, tolerance: float = SAME_SCALE) -> bool:
    return abs(a / b - 1) <= tolerance


def is_plausible(mpp: float | None) -> bool:
    return mpp is not None and PLAUSIBLE_MPP[0] <= mpp <= PLAUSIBLE_MPP[1]


def choose_mpp(
    slides: Sequence[MeasuredSlide],
    mpp: float | None = None,
    magnification: float | None = None,
    deepzoom_level: int | None = None,
) -> float:
    """The one scale of all tiles, from whichever way it was asked for."""
    if sum(each is not None for each in (mpp, magnification, deepzoom_level)) > 1:
        raise UserError("Give only one of --mpp, --magnification and --deepzoom-level.")
    if deepzoom_level is not None:
        mpp = _deepzoom_mpp(slides, deepzoom_level)
    elif magnification is not None:
        mpp = MPP_AT_1X / magnification if magnification else math.inf
    elif mpp is None:
        mpp = DEFAULT_MPP
    if not is_plausible(mpp):
        raise UserError(
            f"The tiles would have {mpp:.4g} µm per pixel. Expected {PLAUSIBLE_MPP[0]} to "
            f"{PLAUSIBLE_MPP[1]:g}: --mpp 0.5 is --magnification 20."
        )
    return float(f"{mpp:.4g}")


def too_coarse(slides: Sequence[MeasuredSlide], mpp: float) -> dict[str, str]:
    """The slides that lack the detail for tiles at this scale, each with the reason."""
    return {
        slide.name: f"{slide.path} has {slide.mpp:.4g} µm per pixel, too coarse for tiles at {mpp:g}."
        for slide in slides
        if slide.mpp > mpp * MAX_ENLARGEMENT
    }


def require_detail(slides: Sequence[MeasuredSlide], mpp: float) -> None:
    if coarse := too_coarse(slides, mpp):
        enough = max(slide.mpp for slide in slides)
        raise UserError("\n".join([*list(coarse.values())[:MOST_LISTED], f"Use --mpp {enough:.4g} or more."]))


def _deepzoom_mpp(slides: Sequence[MeasuredSlide], level: int) -> float:
    """DeepZoom's level 0 is one pixel and its last is full size, so a number means nothing by itself."""
    scales = {}
    for slide in slides:
        last = (slide.longest_side - 1).bit_length()
        if not 0 <= level <= last:
            raise UserError(f"--deepzoom-level is {level}, but {slide.path} has the levels 0 to {last}.")
        scales[slide.path] = slide.mpp * 2 ** (last - level)
    middle = statistics.median_low(scales.values())
    if not all(same_scale(each, middle) for each in scales.values()):
        listed = "\n".join(f"  {path}: {each:.4g} µm per pixel" for path, each in scales.items())
        raise UserError(
            f"DeepZoom's level {level} means different scales on these slides:\n{listed}\n"
            f"Give the scale in µm per pixel instead, such as --mpp {middle:.4g}."
        )
    return middle
