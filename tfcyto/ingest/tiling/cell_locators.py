"""Crops that are centred on nuclei: those that a detector finds, or those that a person marked."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from tfcyto.ingest.tiling.locators import Locations
from tfcyto.ingest.tiling.nucleus_search import NucleusSearch
from tfcyto.ingest.tiling.scale import MeasuredSlide
from tfcyto.ingest.tiling.survey import Survey
from tfcyto.ingest.tiling.tile_reader import TileReader
from tfcyto.progress import note, warn
from tfcyto.wording import count

if TYPE_CHECKING:
    from tfcyto.ingest.nuclei.detector import Detector

CELL_SIZE = 96  # pixels: 48 µm at the usual scale, which takes in the nucleus and most of a squamous cell
CELL_COLUMNS = ("centre_x", "centre_y", "detection")
BLOCK = 2048  # level-0 pixels: crops are read in squares of this side, so that they share the stored tiles


@dataclass(frozen=True)
class CellLocator:
    detector: "Detector"
    workers: int | None = None

    def settings(self) -> dict[str, Any]:
        return {"locator": "cells", "detector": self.detector.fingerprint}

    def locate(self, slide: MeasuredSlide, reader: TileReader, survey: Survey) -> Locations:
        found = NucleusSearch(self.detector, reader, survey).run(slide.name, self.workers)
        return _centred(found[:, :2], reader.extent, detection=found[:, 2].round(3))


@dataclass(frozen=True)
class PointLocator:
    points: Mapping[str, np.ndarray]  # by the name of each file: rows of x and y, in level-0 pixels

    def settings(self) -> dict[str, Any]:
        return {"locator": "points"}

    def checksum(self, slide: MeasuredSlide) -> str:
        """It changes when a point is added, moved or removed, but not with the labels."""
        places = [
            np.unique(self.points[part.name].round().astype(int), axis=0).tolist() for part in slide.parts
        ]
        return hashlib.sha256(repr(places).encode()).hexdigest()[:16]

    def locate(self, slide: MeasuredSlide, reader: TileReader, survey: Survey) -> Locations:
        points = self.points[slide.name]
        inside = reader.slide.contains(points)
        if outside := int(np.sum(~inside)):
            width, height = reader.slide.size
            warn(
                f"Skipped {count(outside, 'point')} outside {slide.path}, which has {width:,} × {height:,} pixels. "
                "Check that all its points were marked on this picture, at its full size, and are given in pixels."
            )
        located = _centred(points[inside], reader.extent)
        if repeats := int(inside.sum()) - len(located.tiles):
            note(
                f"{slide.name}: {count(repeats, 'point')} with the same place as another gave no second crop."
            )
        return located


def _centred(points: np.ndarray, extent: int, **columns: np.ndarray) -> Locations:
    x, y = points.round().astype(int).T
    tiles = pd.DataFrame(
        {"x": x - extent // 2, "y": y - extent // 2, "centre_x": x, "centre_y": y, **columns}
    )
    in_order = tiles.iloc[np.lexsort((x, y, x // BLOCK, y // BLOCK))]
    return Locations(in_order.drop_duplicates(["x", "y"], ignore_index=True), are_cells=True)
