"""Streaming slides through a model. Many small slides or photographs share a batch, and are read ahead."""

import functools
import heapq
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from tfcyto.config.schema import Preprocessing
from tfcyto.data.images import is_nearly_blank, pixel_hash, preprocess
from tfcyto.inference.batch import Batch
from tfcyto.inference.cutting import Cutting
from tfcyto.inference.ensemble import Outputs, Voters
from tfcyto.inference.predictor import Predictor
from tfcyto.inference.provenance import Identity, Selection
from tfcyto.ingest.tiling.readers.formats import BadSlideError
from tfcyto.ingest.tiling.readers.photograph import is_photograph
from tfcyto.ingest.tiling.scale import MeasuredSlide
from tfcyto.ingest.tiling.slide_pass import SlidePass, Tile
from tfcyto.iterables import grouped
from tfcyto.parallel import default_workers, in_parallel
from tfcyto.report.screened_slide import Suspect

BATCH_PIXELS, LARGEST_BATCH = 256 * 256**2, 512
# These two limit how many photographs are in memory.
MOST_READERS, MOST_WAITING = 4, 8


@dataclass(eq=False)
class SlideScores:
    """One slide's answers, which grow as its tiles are scored."""

    slide: MeasuredSlide
    selection: Selection  # it changes if a study knows one of the tiles
    voters: set[Voters] = field(default_factory=set)  # all that have scored some of its tiles
    outputs: list[Outputs] = field(default_factory=list)  # a bag model's
    suspects: list[Suspect] = field(default_factory=list)  # the most suspicious first
    problem: str = ""


@dataclass(eq=False)
class ScoredFile:
    """A slide, or one of its photographs."""

    scores: SlideScores
    file: MeasuredSlide
    run: SlidePass | None = None  # None if it could not be opened
    opened: ExitStack = field(default_factory=ExitStack)
    rows: list[list[Any]] = field(default_factory=list)  # under `run.columns`
    answers: list[pd.DataFrame] = field(default_factory=list)

    @property
    def is_last(self) -> bool:
        return self.file is self.scores.slide.parts[-1]


@dataclass(frozen=True)
class Crop:
    pixels: np.ndarray
    identity: Identity
    prepared: Callable[[Preprocessing], np.ndarray]


class SlideStream:
    def __init__(
        self,
        predictor: Predictor,
        cutting: Cutting,
        *,
        suspicious: Sequence[str],
        gallery: int,
        workers: int | None,
    ) -> None:
        self._predictor, self._cutting, self._gallery, self._workers = predictor, cutting, gallery, workers
        self._suspicious = np.array([predictor.classes.index(name) for name in suspicious])
        self._forms = set(predictor.ensemble.preprocessings)
        self._batch_size = int(np.clip(BATCH_PIXELS // cutting.tiling.size**2, 1, LARGEST_BATCH))
        # Of each class: a tile's probability, or with a bag model its evidence.
        self.columns = [f"{'evidence' if predictor.has_bags else 'p'}_{name}" for name in predictor.classes]

    def score(self, slides: Sequence[SlideScores]) -> Generator[ScoredFile, None, None]:
        """Each file in turn, once all of its tiles have been scored."""
        files = (ScoredFile(scores, file) for scores in slides for file in scores.slide.parts)
        tiles: list[tuple[ScoredFile, Tile[Crop]]] = []
        read: list[ScoredFile] = []

        def catch_up() -> Iterator[ScoredFile]:
            if tiles:
                self._score_batch(tiles)
            yield from read
            tiles.clear()
            read.clear()

        readers = min(self._workers or default_workers(), MOST_READERS)
        with closing(in_parallel(self._open_early, files, readers)) as opened:
            for file in opened:
                with closing(self._tiles(file)) as own:
                    for tile in own:
                        tiles.append((file, tile))
                        if len(tiles) == self._batch_size:
                            yield from catch_up()
                read.append(file)
                # A large slide is finished at once, so that an interruption in the next one does not lose it.
                if len(file.rows) >= self._batch_size or len(read) == MOST_WAITING:
                    yield from catch_up()
        yield from catch_up()

    def table(self, file: ScoredFile) -> pd.DataFrame:
        """A row for each usable tile."""
        assert file.run is not None
        no_answers = pd.DataFrame(columns=["score", *self.columns], dtype=float)
        answers = pd.concat(file.answers or [no_answers], ignore_index=True)
        return pd.DataFrame(file.rows, columns=file.run.columns).join(answers)

    def _open_early(self, file: ScoredFile) -> ScoredFile:
        """A photograph is searched on a thread. A slide waits its turn, since Ctrl-C cannot stop a thread."""
        if is_photograph(file.file.path):
            self._open(file, workers=1)
        return file

    def _open(self, file: ScoredFile, workers: int | None) -> None:
        if not (file.run or file.scores.problem):
            with _noting_problem(file.scores):
                file.run = file.opened.enter_context(self._cutting.open(file.file, workers))

    def _tiles(self, file: ScoredFile) -> Generator[Tile[Crop], None, None]:
        with _noting_problem(file.scores), file.opened:
            self._open(file, self._workers)
            if file.run and not file.scores.problem:
                with file.run.tiles(self._prepare) as tiles:
                    yield from tiles

    def _prepare(self, _x: int, _y: int, pixels: np.ndarray) -> Crop:
        """This runs on the threads that read."""
        pixels = self._cutting.as_saved(pixels)
        prepared = functools.cache(functools.partial(preprocess, pixels))
        for form in self._forms:
            prepared(form)
        return Crop(pixels, Identity(pixel_hash(pixels), is_nearly_blank(pixels)), prepared)

    def _score_batch(self, waiting: Sequence[tuple[ScoredFile, Tile[Crop]]]) -> None:
        predictor, provenance = self._predictor, self._predictor.provenance
        files, tiles = zip(*waiting, strict=True)
        rows_of = grouped(range(len(tiles)), files.__getitem__)
        for file, rows in rows_of.items():
            known = (provenance.select(tiles[row].product.identity) for row in rows)
            file.scores.selection = provenance.join([file.scores.selection, *known])
        batch = Batch(
            lambda form, rows: np.stack([tiles[row].product.prepared(form) for row in rows]),
            [file.scores.selection for file in files],
        )
        found: Any = predictor.outputs(batch) if predictor.has_bags else predictor.predict(batch)
        marks = predictor.unfamiliar(batch)
        for file, rows in rows_of.items():
            scores, voters = file.scores, file.scores.selection.members
            scores.voters.add(voters)
            if predictor.has_bags:
                scores.outputs.append({member: found[member][rows] for member in sum(voters, ())})
                values = predictor.ensemble.pool(scores.outputs[-1:], voters).evidence
            else:
                values = found[rows]
            self._keep(file, [tiles[row] for row in rows], values, None if marks is None else marks[rows])

    def _keep(
        self, file: ScoredFile, tiles: Sequence[Tile[Crop]], values: np.ndarray, unfamiliar: np.ndarray | None
    ) -> None:
        """Only the most suspicious tiles keep their pixels."""
        suspicion = values[:, self._suspicious]
        scores, strongest = suspicion.sum(axis=1), self._suspicious[suspicion.argmax(axis=1)]
        answers = {"score": scores, **dict(zip(self.columns, values.T, strict=True))}
        file.answers.append(
            pd.DataFrame(answers | ({} if unfamiliar is None else {"unfamiliar": unfamiliar}))
        )
        file.rows += [list(tile.row.values()) for tile in tiles]
        new = (
            Suspect(
                photograph=file.file.photograph,
                x=tile.row.get("centre_x", tile.x),
                y=tile.row.get("centre_y", tile.y),
                score=score,
                strongest=own_class,
                pixels=tile.product.pixels,
            )
            for tile, score, own_class in zip(tiles, scores, strongest, strict=True)
        )
        file.scores.suspects = heapq.nsmallest(
            self._gallery, [*file.scores.suspects, *new], lambda e: (-e.score, e.photograph, e.y, e.x)
        )


@contextmanager
def _noting_problem(scores: SlideScores) -> Iterator[None]:
    """A slide that cannot be read fails alone, and the others go on."""
    try:
        yield
    except BadSlideError as error:
        scores.problem = str(error)
