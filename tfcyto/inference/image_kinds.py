"""Noticing images of another kind than a model's own, which resizing would hide: fields, tiles and cells."""

from collections.abc import Sequence

import pandas as pd

from tfcyto.errors import UserError
from tfcyto.ingest.scale_check import are_cells
from tfcyto.models.card import ModelCard
from tfcyto.progress import warn
from tfcyto.tables import find_column
from tfcyto.wording import count, some_of

TOO_WIDE = 1.5  # times the widest training image


def is_from_tile(rows: pd.DataFrame) -> bool:
    return all(find_column(rows, name) for name in ("slide", "x", "y", "tile_size"))


def cutting_mismatch(rows: pd.DataFrame, cards: Sequence[ModelCard]) -> str:
    """How a manifest's images were cut, if a model's were cut in the other way, and what to do."""
    if not is_from_tile(rows):
        return ""
    if are_cells(rows):
        if any(card.tiling and not card.detector for card in cards):
            return (
                "crops of cells, but the model was trained on a grid of tiles. Cut them again without --cells"
            )
    # A user's own copy of a manifest may have lost the columns of the centres, and then proves nothing.
    elif find_column(rows, "label_note") and any(card.detector for card in cards):
        return "tiles from a grid, but the model was trained on crops of cells. Cut them again with --cells"
    return ""


def check_for_fields(paths: pd.Series, sides: pd.Series, cards: Sequence[ModelCard]) -> None:
    """`sides` are the longest sides of images whose scale is not known, in pixels."""
    known = [side for card in cards if not card.window and (side := card.longest_side or card.tile_size)]
    if not known or not (is_wide := sides > TOO_WIDE * max(known)).any():
        return
    found = (
        f"The model was trained on images of up to {max(known):,} px, but here it would have to shrink "
        f"{count(int(is_wide.sum()), 'image')} of up to {sides.max():,} px: {some_of(paths[is_wide], 3)}."
    )
    advice = "To screen photographs from a microscope, give their µm per pixel with --slide-mpp."
    if any(card.detector for card in cards):
        raise UserError(
            f"{found} It judges one cell at a time, so its answer for a whole field would mean nothing. {advice} "
            "If each image does show one cell, add --any-scale."
        )
    warn(
        f"{found} If these show a larger area than the training images did, its answers mean nothing. {advice}"
    )
