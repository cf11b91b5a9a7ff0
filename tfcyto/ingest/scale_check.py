"""Whether the images of a manifest were made at the scale, or in the window, that a model was trained on."""

import pandas as pd

from tfcyto.ingest.tiling.scale import same_scale
from tfcyto.spelling import spelling_key
from tfcyto.tables import find_column
from tfcyto.wording import some_of

WIDTH_TOLERANCE = 0.15


def scale_mismatch(
    rows: pd.DataFrame, *, mpp: float | None, tile_size: int | None, window: str | None
) -> str:
    """What `tile` or `slices` recorded that does not fit these settings, and what to do. Empty if all fits."""
    mpps, sizes, windows = (find_column(rows, name) for name in ("mpp", "tile_size", "window"))
    if windows and window and (others := set(rows[windows].map(spelling_key)) - {spelling_key(window), ""}):
        return (
            f"slices in the window {some_of(sorted(others))}, but the model was trained on {window}. "
            "Make them again with that window"
        )
    if mpps and sizes and mpp and tile_size:
        across, side = (
            pd.to_numeric(rows[name].str.replace(",", "."), errors="coerce") for name in (mpps, sizes)
        )
        # Tiles are resized for the network, so what counts is how much of the slide each covers.
        for width in (across * side).dropna().unique():
            if not same_scale(width, mpp * tile_size, WIDTH_TOLERANCE):
                return (
                    f"tiles {width:.0f} µm wide, but the model was trained on {mpp * tile_size:.0f} µm. "
                    f"Cut them again with `tfcyto tile --mpp {mpp:g} --size {tile_size}`"
                )
    return ""


def are_cells(rows: pd.DataFrame) -> bool:
    """Whether a manifest lists crops that `tile` centred on cells."""
    headings = [find_column(rows, name) for name in ("centre_x", "centre_y", "tile_size")]
    return all(heading and (rows[heading] != "").any() for heading in headings)
