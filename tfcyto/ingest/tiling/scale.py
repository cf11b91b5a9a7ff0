"""How many microns a pixel is: on each slide, and in the tiles that are asked for."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tfcyto.errors import UserError
from tfcyto.ingest.tiling.slide_formats import CONVERT
from tfcyto.ingest.tiling.slide_reader import PLAUSIBLE_MPP, Slide, is_plausible, open_slide
from tfcyto.ingest.tiling.slides import DamagedSlideError, name_slides
from tfcyto.progress import warn

DEFAULT_MPP = 0.5
MPP_AT_1X = 10.0  # by convention 20× is 0.5 µm per pixel, and 40× is 0.25
SAME_SCALE = 0.02  # scanners of one make differ by about this share
MAX_ENLARGEMENT = 1.25


@dataclass(frozen=True)
class MeasuredSlide:
    path: Path
    mpp: float  # at level 0
    longest_side: int
    fingerprint: str
    name: str
    is_stack: bool  # its colours or focal planes are pages of a TIFF


def same_scale(a: float, b: float) -> bool:
    return abs(a / b - 1) <= SAME_SCALE


def measure_slides(
    paths: Sequence[Path], overrides: Mapping[str, float], fallback: float | None
) -> tuple[list[MeasuredSlide], dict[str, str]]:
    """Open every slide before any work starts. Returns those that open, and why the others do not."""
    if fallback is not None and not is_plausible(fallback):
        raise UserError(f"--slide-mpp is {fallback:g}. Expected {PLAUSIBLE_MPP[0]} to {PLAUSIBLE_MPP[1]:g}.")
    measured, damaged, unknown = [], {}, []
    for path, called in name_slides(paths).items():
        try:
            with open_slide(path) as slide:
                if mpp := overrides.get(called.name) or _own_mpp(slide, fallback):
                    measured.append(
                        MeasuredSlide(
                            path, mpp, max(slide.size), slide.fingerprint, called.name, slide.pages > 1
                        )
                    )
                    _warn_of_unread_planes(slide)
                else:
                    x, y = slide.number("mpp-x"), slide.number("mpp-y")
                    unknown.append(
                        f"  {path}: " + (f"it says {x:.4g} × {y:.4g}" if x and y else "none given")
                    )
        except DamagedSlideError as error:
            damaged[called.name] = str(error)
    if unknown:
        raise UserError(
            "These slides have no believable size of pixel, in µm:\n" + "\n".join(unknown) + "\n"
            "Give it with --slide-mpp (about 0.5 for a 20× scan, 0.25 for 40×), "
            "or for each slide in a `slide_mpp` column of the --slides table."
        )
    return measured, damaged


def _warn_of_unread_planes(slide: Slide) -> None:
    if (stored := slide.stored_planes()) > slide.planes:
        warn(
            f"{slide.path} has {stored} focal planes, and only one of them can be read in this format, so cells "
            f"that are sharp only in another are lost. To use them all, convert it. {CONVERT}"
        )


def _own_mpp(slide: Slide, fallback: float | None) -> float | None:
    across, down = slide.number("mpp-x"), slide.number("mpp-y")
    if across and is_plausible(across) and same_scale(across, down or across):
        # One figure for a mixed folder must not overrule the slides that know their own.
        if fallback and not same_scale(fallback, across):
            warn(
                f"{slide.path} says that it has {across:.4g} µm per pixel, so --slide-mpp is not used for it. "
                "To overrule a slide, add a `slide_mpp` column to the --slides table."
            )
        return across
    power = slide.number("objective-power")
    if fallback is None and power and not is_plausible(across) and is_plausible(MPP_AT_1X / power):
        warn(f"{slide.path} gives only its objective, {power:g}×: taking {MPP_AT_1X / power:g} µm per pixel.")
        return MPP_AT_1X / power
    return fallback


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
            f"That asks for tiles at {mpp:.4g} µm per pixel. Expected {PLAUSIBLE_MPP[0]} to "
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
            f"DeepZoom's level {level} is not one scale on these slides:\n{listed}\n"
            f"Ask for the scale itself, such as --mpp {middle:.4g}."
        )
    return middle
