"""Opening each slide before any work starts, to learn its scale or why it cannot be read."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from tfcyto.errors import UserError
from tfcyto.ingest.tiling.readers.formats import CONVERT, BadSlideError
from tfcyto.ingest.tiling.readers.photograph import is_photograph
from tfcyto.ingest.tiling.readers.slide import Slide, open_slide
from tfcyto.ingest.tiling.scale import (
    MOST_LISTED,
    MPP_AT_1X,
    PLAUSIBLE_MPP,
    MeasuredSlide,
    is_plausible,
    same_scale,
)
from tfcyto.ingest.tiling.slide_names import SlideName, name_slides
from tfcyto.progress import warn
from tfcyto.wording import some_of


def measure_slides(
    paths: Sequence[Path], overrides: Mapping[str, float], fallback: float | None
) -> tuple[list[MeasuredSlide], dict[str, str]]:
    """Returns the slides that open, and why the others do not."""
    if fallback is not None and not is_plausible(fallback):
        raise UserError(f"--slide-mpp is {fallback:g}. Expected {PLAUSIBLE_MPP[0]} to {PLAUSIBLE_MPP[1]:g}.")
    names = name_slides(paths)
    if not fallback and (
        bare := [path for path in paths if is_photograph(path) and names[path].name not in overrides]
    ):
        raise UserError(
            f"Photographs do not state their scale: {some_of(bare)}. Give their µm per pixel with --slide-mpp, "
            "or in a `slide_mpp` column of the --slides table. To measure it, photograph a stage micrometer "
            "with the same camera and objective, and divide a length in µm by its length in pixels."
        )
    measured, problems, unknown = [], {}, []
    for path, called in names.items():
        try:
            with open_slide(path) as slide:
                if mpp := overrides.get(called.name) or _own_mpp(slide, fallback):
                    measured.append(_measured(slide, called, mpp))
                else:
                    x, y = slide.number("mpp-x"), slide.number("mpp-y")
                    said = f"it says {x:.4g} × {y:.4g}" if x and y else "none given"
                    unknown.append(f"  {path}: {said}")
        except BadSlideError as error:
            problems[called.name] = str(error)
    if unknown:
        raise UserError(
            "These slides state no scale (µm per pixel), or one that cannot be right:\n"
            + "\n".join(unknown[:MOST_LISTED])
            + "\n"
            "Give the scale with --slide-mpp (about 0.5 for a 20× scan, 0.25 for 40×), "
            "or for each slide in a `slide_mpp` column of the --slides table."
        )
    return measured, problems


def _measured(slide: Slide, called: SlideName, mpp: float) -> MeasuredSlide:
    if (stored := slide.stored_planes()) > slide.planes:
        warn(
            f"{slide.path} has {stored} focal planes, and only one of them can be read in this format, so cells "
            f"that are sharp only in another are lost. To use them all, convert it. {CONVERT}"
        )
    return MeasuredSlide(
        path=slide.path,
        name=called.name,
        other_names=called.others,
        mpp=mpp,
        longest_side=max(slide.size),
        origin=tuple(slide.bounds[:2]),
        fingerprint=slide.fingerprint,
        is_stack=slide.pages > 1,
    )


def _own_mpp(slide: Slide, fallback: float | None) -> float | None:
    across, down = slide.number("mpp-x"), slide.number("mpp-y")
    if across and is_plausible(across) and same_scale(across, down or across):
        # One figure for a mixed folder must not overrule the slides that know their own.
        if fallback and not same_scale(fallback, across):
            warn(
                f"{slide.path} says that it has {across:.4g} µm per pixel, so --slide-mpp is not used for it. "
                "To correct a slide's scale, add a `slide_mpp` column to the --slides table."
            )
        return across
    power = slide.number("objective-power")
    if fallback is None and power and not is_plausible(across) and is_plausible(MPP_AT_1X / power):
        warn(
            f"{slide.path} gives only its objective, {power:g}×, so {MPP_AT_1X / power:g} µm per pixel is assumed."
        )
        return MPP_AT_1X / power
    return fallback
