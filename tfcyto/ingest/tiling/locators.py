"""Where on a slide the tiles are cut. All that follows knows a tile only by its position."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pandas as pd

from tfcyto.ingest.tiling.scale import MeasuredSlide
from tfcyto.ingest.tiling.survey import Survey
from tfcyto.ingest.tiling.tile_reader import TileReader

NEIGHBOURS = 8  # tiles are read in squares of this side, so that OpenSlide's cache serves shared parts


@dataclass(frozen=True)
class Locations:
    # A row for each tile, in the order of reading: its top left corner as `x` and `y`, in whole level-0 pixels,
    # and any other columns for the manifest. Tiles may overlap, and may reach beyond the slide.
    tiles: pd.DataFrame
    empty: int = 0  # how many more places the locator considered, and found bare
    are_cells: bool = False  # each tile is centred on a nucleus, so none is empty, however pale it is

    def __post_init__(self) -> None:
        if self.tiles.duplicated(["x", "y"]).any():
            raise ValueError("A tile is named after its position, so a locator must give each position once.")


class Locator(Protocol):
    def settings(self) -> dict[str, Any]:
        """What a tile folder records of this locator, so that it never mixes tiles placed in two ways."""

    def locate(self, slide: MeasuredSlide, reader: TileReader, survey: Survey) -> Locations: ...


@dataclass(frozen=True)
class GridLocator:
    """Rows and columns of tiles, less those that are plainly bare glass."""

    def settings(self) -> dict[str, Any]:
        return {}

    def locate(self, slide: MeasuredSlide, reader: TileReader, survey: Survey) -> Locations:
        places = np.argwhere(survey.occupied)
        rows, columns = places[np.lexsort((places // NEIGHBOURS).T[::-1])].T
        tiles = pd.DataFrame({"x": survey.xs[columns], "y": survey.ys[rows]})
        return Locations(tiles, empty=survey.occupied.size - len(tiles))


GRID = GridLocator()
