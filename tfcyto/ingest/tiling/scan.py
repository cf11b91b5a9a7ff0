from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tfcyto.ingest.tiling.slide_pass import Tile as Tile
from tfcyto.ingest.tiling.slide_pass import open_pass

Scan = Any


@contextmanager
def scanning(slide: Any, tiling: Any, workers: int | None = None) -> Iterator[Any]:
    with open_pass(slide, tiling, workers=workers) as run:
        vars(run)["grid"] = run.reader
        yield run
