"""The three ways in which `tfcyto tile` places its tiles: on a grid, on found nuclei, or on marked points."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from tfcyto.errors import UserError
from tfcyto.ingest.tiling.cell_locators import CELL_SIZE, CellLocator, PointLocator
from tfcyto.ingest.tiling.cut_slides import DETECTOR, Record, tiles_by_file
from tfcyto.ingest.tiling.locators import GRID, Locator
from tfcyto.ingest.tiling.scale import MeasuredSlide, Tiling
from tfcyto.ingest.tiling.tile_labels import LabelPlan


@dataclass(frozen=True, kw_only=True)
class Placing:
    """What was asked for."""

    cells: bool
    detector: Path | None
    at_points: bool
    own_locator: Locator

    def __post_init__(self) -> None:
        if self.detector and not self.cells:
            raise UserError("--detector is used to find cells, so add --cells.")
        if self.cells and self.at_points:
            raise UserError(
                "--cells finds the cells, and --at-points takes them from your marks. Give only one."
            )
        if self.is_centred and self.own_locator is not GRID:
            raise UserError("`locator` places the tiles, so leave out `cells` and `at_points`.")

    @property
    def is_centred(self) -> bool:
        return self.cells or self.at_points

    def tiling(self, mpp: float, size: int | None, overlap: int, min_sharpness: float | None) -> Tiling:
        if self.is_centred and overlap:
            raise UserError("--overlap is only for a grid of tiles. Leave it out.")
        if size is None:
            size = CELL_SIZE if self.is_centred else Tiling.size
        if min_sharpness is None:
            min_sharpness = 0.0 if self.at_points else Tiling.min_sharpness
        return Tiling(mpp, size, overlap, min_sharpness)

    def locator(
        self,
        out: Path,
        slides: Mapping[str, MeasuredSlide],
        plans: Mapping[str, LabelPlan],
        records: Mapping[str, Record],
        workers: int | None,
    ) -> Locator:
        if self.cells:
            from tfcyto.ingest.nuclei.detector import load_detector  # slow to import

            # A folder goes on with its own detector, also if a newer tfcyto comes with another.
            kept = out / DETECTOR if (out / DETECTOR).is_file() else None
            return CellLocator(load_detector(self.detector or kept), workers)
        if not self.at_points:
            return self.own_locator
        points: dict[str, np.ndarray] = {}
        for given_as, slide in slides.items():
            # A file with no annotations in this run keeps the points that it had.
            known = {name: _centres(tiles) for name, tiles in tiles_by_file(records[given_as]).items()}
            known |= {name: marks.points for name, marks in plans[given_as].marks.items()}
            points |= {part.name: known.get(part.photograph, np.zeros((0, 2))) for part in slide.parts}
        if not any(map(len, points.values())):
            raise UserError(
                "--at-points needs marked cells. Give --annotations a table with the columns slide, x, y and "
                "label, or annotation files that have points or outlines of single cells."
            )
        return PointLocator(points)


def _centres(tiles: pd.DataFrame) -> np.ndarray:
    return tiles.reindex(columns=["centre_x", "centre_y"]).dropna().to_numpy(float)
