"""One pass over a slide that gives its usable tiles. Tiling and screening both read slides through it."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from tfcyto.ingest.tiling.grid import Grid, Tiling
from tfcyto.ingest.tiling.quality import Quality, Verdict, focus, judge
from tfcyto.ingest.tiling.scale import MeasuredSlide
from tfcyto.ingest.tiling.slide_reader import open_slide
from tfcyto.ingest.tiling.survey import survey
from tfcyto.parallel import in_parallel
from tfcyto.progress import track

Product = TypeVar("Product")

NEIGHBOURS = 8  # tiles are read in squares of this side, so that OpenSlide's cache serves shared parts
PIXELS_PER_JOB = 32 * 256 * 256


@dataclass(frozen=True)
class Tile(Generic[Product]):
    x: int
    y: int
    quality: Quality
    product: Product

    def columns(self) -> dict[str, float]:
        return {
            "cover": round(self.quality.cover, 4),
            "sharpness": round(self.quality.sharpness, 3),
            "crowded": int(self.quality.verdict == Verdict.CROWDED),
        }


class Scan:
    def __init__(self, grid: Grid, workers: int | None, name: str) -> None:
        self.grid, self._workers, self._name = grid, workers, name
        self.survey = survey(grid, workers)
        self.verdicts = np.full(grid.shape, Verdict.EMPTY, np.uint8)

    @contextmanager
    def tiles(self, use: Callable[[int, int, np.ndarray], Product]) -> Iterator[Iterator[Tile[Product]]]:
        """The kept tiles. `use(x, y, pixels)` runs on the workers, and only its result is held.

        Leaving the block stops the workers.
        """
        places = np.argwhere(self.survey.candidates)
        places = places[np.lexsort((places // NEIGHBOURS).T[::-1])]
        batch = max(1, min(PIXELS_PER_JOB // self.grid.tiling.size**2, 64))
        jobs = [places[start : start + batch] for start in range(0, len(places), batch)]
        results = in_parallel(lambda job: self._read(job, use), jobs, self._workers)
        with closing(results), closing(track(results, self._name, len(jobs))) as done:
            yield (tile for tiles in done for tile in tiles)

    def counts(self) -> dict[str, int]:
        found = np.bincount(self.verdicts.ravel(), minlength=len(Verdict)).tolist()
        return {
            "kept": found[Verdict.KEPT] + found[Verdict.CROWDED],
            "crowded": found[Verdict.CROWDED],
            "blurred": found[Verdict.BLURRED],
            "empty": found[Verdict.EMPTY],
        }

    def _read(
        self, places: np.ndarray, use: Callable[[int, int, np.ndarray], Product]
    ) -> list[Tile[Product]]:
        kept = []
        for row, column in places.tolist():
            x, y = int(self.grid.xs[column]), int(self.grid.ys[row])
            near_filling = self.survey.near_filling[row, column]
            pixels, quality = read_sharpest(self.grid, x, y, self.survey.stained_below, near_filling)
            self.verdicts[row, column] = quality.verdict
            if quality.verdict.kept:
                kept.append(Tile(x, y, quality, use(x, y, pixels)))
        return kept


def read_sharpest(
    grid: Grid, x: int, y: int, stained_below: float, near_filling: bool = False
) -> tuple[np.ndarray, Quality]:
    """A tile from its best focal plane. One that passes quality control beats any that does not."""

    def read(plane: int) -> tuple[tuple[int, float], np.ndarray, Quality]:
        pixels, darkest = grid.read(x, y, plane, near_filling)
        quality = judge(darkest, stained_below, grid.tiling)
        edges = focus(darkest, grid.tiling) if grid.slide.planes > 1 else 0
        return (min(quality.verdict, Verdict.KEPT), edges), pixels, quality

    return max(map(read, range(grid.slide.planes)), key=lambda each: each[0])[1:]


@contextmanager
def scanning(slide: MeasuredSlide, tiling: Tiling, workers: int | None = None) -> Iterator[Scan]:
    with open_slide(slide.path) as opened:
        yield Scan(Grid(opened, slide.mpp, tiling), workers, slide.name)
