"""One pass over a slide that gives its usable tiles. Tiling and screening both read slides through it."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from tfcyto.ingest.tiling.locators import GRID, Locator
from tfcyto.ingest.tiling.quality import Quality, TileStatus
from tfcyto.ingest.tiling.readers.slide import open_slide
from tfcyto.ingest.tiling.scale import MeasuredSlide, Tiling
from tfcyto.ingest.tiling.survey import Survey
from tfcyto.ingest.tiling.tile_reader import TileReader
from tfcyto.parallel import in_parallel
from tfcyto.progress import track

Product = TypeVar("Product")
Use = Callable[[int, int, np.ndarray], Product]

PIXELS_PER_JOB = 32 * 256 * 256


@dataclass(frozen=True)
class Tile(Generic[Product]):
    x: int
    y: int
    row: dict[str, Any]  # for a table of tiles, under `SlidePass.columns`
    product: Product


class SlidePass:
    def __init__(
        self, slide: MeasuredSlide, reader: TileReader, locator: Locator, workers: int | None
    ) -> None:
        self.reader, self._workers, self._name = reader, workers, slide.name
        self.survey = Survey(reader, workers)
        self._located = locator.locate(slide, reader, self.survey)
        self._source = {"photograph": slide.photograph} if slide.photograph else {}
        self.columns = [*self._source, *self._located.tiles, "cover", "sharpness", "crowded"]
        self.are_cells = self._located.are_cells
        self.corners = self._located.tiles[["x", "y"]].to_numpy(int)
        self.statuses = np.full(len(self.corners), TileStatus.EMPTY, np.uint8)  # filled in as tiles are read

    @contextmanager
    def tiles(self, use: Use[Product]) -> Iterator[Iterator[Tile[Product]]]:
        """The kept tiles. `use(x, y, pixels)` runs on the workers, and only its result is held.

        Leaving the block stops the workers.
        """
        batch = max(1, min(PIXELS_PER_JOB // self.reader.tiling.size**2, 64))
        starts = range(0, len(self.corners), batch)
        jobs = ((at, self._located.tiles.iloc[at : at + batch].to_dict("records")) for at in starts)
        results = in_parallel(lambda job: self._read(*job, use), jobs, self._workers)
        with closing(results), closing(track(results, self._name, len(starts))) as done:
            yield (tile for tiles in done for tile in tiles)

    def read(self, x: int, y: int) -> tuple[np.ndarray, Quality]:
        """One tile, just as `tiles` gives it."""
        survey = self.survey
        return self.reader.read(x, y, survey.stained_below, survey.near_filling(x, y), self.are_cells)

    def counts(self) -> dict[str, int]:
        found = np.bincount(self.statuses, minlength=len(TileStatus)).tolist()
        return {
            "kept": found[TileStatus.KEPT] + found[TileStatus.CROWDED],
            "crowded": found[TileStatus.CROWDED],
            "blurred": found[TileStatus.BLURRED],
            "empty": found[TileStatus.EMPTY] + self._located.empty,
        }

    def _read(self, start: int, rows: list[dict[str, Any]], use: Use[Product]) -> list[Tile[Product]]:
        kept = []
        for number, row in enumerate(rows, start):
            x, y = row["x"], row["y"]
            pixels, quality = self.read(x, y)
            self.statuses[number] = quality.status
            if quality.status >= TileStatus.KEPT:
                kept.append(Tile(x, y, self._source | row | quality.columns(), use(x, y, pixels)))
        return kept


@contextmanager
def open_pass(
    slide: MeasuredSlide, tiling: Tiling, *, locator: Locator = GRID, workers: int | None = None
) -> Iterator[SlidePass]:
    with open_slide(slide.path) as opened:
        yield SlidePass(slide, TileReader(opened, slide.mpp, tiling), locator, workers)
