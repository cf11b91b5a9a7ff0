"""From slides to their records and files. They are decided later, once all the slides are scored."""

import shutil
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from tfcyto.analysis.rule import Rule
from tfcyto.config.aggregates import MEAN
from tfcyto.errors import NoMapError
from tfcyto.files import safe_name
from tfcyto.inference.batch import Batch
from tfcyto.inference.cutting import Cutting
from tfcyto.inference.predictor import Predictor
from tfcyto.inference.provenance import Identity, Selection
from tfcyto.inference.slide_stream import SlideScores, SlideStream
from tfcyto.inference.worklist import OwnDecision, SlideRecord
from tfcyto.ingest.tiling.readers.photograph import is_photograph
from tfcyto.ingest.tiling.scale import MeasuredSlide
from tfcyto.report.screened_slide import Method, SlideFiles

TILE_THRESHOLD = 0.5  # for counting suspicious tiles, unless the model has a threshold for images


@dataclass(frozen=True)
class Failure:
    name: str
    problem: str


@dataclass(frozen=True, kw_only=True)
class Screener:
    predictor: Predictor
    cutting: Cutting
    method: Method
    patients: Mapping[str, str]  # by slide
    out: Path | None
    gallery: int
    same_tiles: bool  # a threshold holds only for tiles that were cut and filtered as the study's were
    workers: int | None

    def rule(self, block: str | None) -> Rule:
        if self.predictor.has_bags:
            # Its one row of probabilities is already the slide's.
            return Rule.for_slides(
                self.predictor.classes, self.method.classes, MEAN, None
            ).without_thresholds()
        return self.predictor.rules.for_slide(self.method.classes, block, self.same_tiles)

    def screen(
        self, slides: Sequence[MeasuredSlide], pages: Mapping[str, Path]
    ) -> Generator[SlideRecord | Failure, None, None]:
        """Scores the slides and writes their files. What a slide's page will show waits in its file of `pages`."""
        select = self.predictor.provenance.select
        known = (Identity(group=self.patients[slide.name], block=self._block(slide)) for slide in slides)
        yield from self._screen(list(map(SlideScores, slides, map(select, known))), pages)

    def _screen(
        self, slides: list[SlideScores], pages: Mapping[str, Path]
    ) -> Iterator[SlideRecord | Failure]:
        stream = SlideStream(
            self.predictor,
            self.cutting,
            suspicious=self.method.classes,
            gallery=self.gallery,
            workers=self.workers,
        )
        tables, blurred, files, again = [], 0, None, []
        with closing(stream.score(slides)) as scored:
            for file in scored:
                scores, name = file.scores, file.scores.slide.name
                if self.out and not files:
                    files = SlideFiles(self.out / self._folder(name), self.method)
                if file.run and not scores.problem:
                    tables.append(stream.table(file))
                    blurred += file.run.counts()["blurred"]
                    if files:
                        files.draw(file.file.photograph, file.run, tables[-1])
                if not file.is_last:
                    continue
                if scores.problem:
                    if files:
                        shutil.rmtree(files.folder, ignore_errors=True)
                    yield Failure(name, scores.problem)
                elif scores.voters - {scores.selection.members}:
                    # A study knows one of the later tiles, so only the models that held it out may score any.
                    again.append(SlideScores(scores.slide, scores.selection))
                else:
                    tiles = self._classified(_by_suspicion(tables), stream.columns, scores.selection)
                    if files:
                        self._explain(scores)
                        files.finish(tiles, scores.suspects, pages[name])
                    yield self._record(scores, tiles, stream.columns, blurred)
                tables, blurred, files, scores.outputs, scores.suspects = [], 0, None, [], []
        if again:
            yield from self._screen(again, pages)

    def _folder(self, slide: str) -> str:
        return f"slides/{safe_name(slide)}" if self.out else ""

    def _block(self, slide: MeasuredSlide) -> str | None:
        return self.predictor.provenance.block_of(
            Identity(group=self.patients[slide.name]), slide.fingerprint
        )

    def _classified(self, tiles: pd.DataFrame, columns: list[str], selection: Selection) -> pd.DataFrame:
        """Adds whether each is `suspicious`. A cell also gets the class that `predict` would give its crop."""
        predictor, classes = self.predictor, np.array(self.predictor.classes)
        if predictor.has_bags:
            tiles = tiles.assign(suspicious=tiles["score"] >= 0)
            strongest = classes[tiles[columns].to_numpy().argmax(axis=1)]
            return tiles.assign(supports=strongest) if self.method.has_cells else tiles
        rules = predictor.rules.for_images(selection)
        if self.method.has_cells:
            decided = classes[rules.decide_images(tiles[columns].to_numpy(), predictor.scheme.positive_index)]
            return tiles.assign(prediction=decided, suspicious=np.isin(decided, self.method.classes))
        own = rules.image_threshold() if self.method.classes == (predictor.positive,) else None
        return tiles.assign(suspicious=tiles["score"] >= (TILE_THRESHOLD if own is None else own))

    def _record(
        self, scores: SlideScores, tiles: pd.DataFrame, columns: list[str], blurred: int
    ) -> SlideRecord:
        predictor, provenance = self.predictor, self.predictor.provenance
        slide, selection, pooled, own = scores.slide, scores.selection, None, None
        rule = self.rule(self._block(slide) or provenance.block_of(selection.identity))
        if len(tiles):
            probabilities = tiles[columns].to_numpy()
            if predictor.has_bags:
                probabilities = predictor.ensemble.pool(scores.outputs, selection.members).probabilities[None]
                own = self._own_decision(probabilities, selection)
            pooled = rule.score(probabilities, np.zeros(len(probabilities), int))[0].tolist()
        by_class = tiles.filter(["prediction", "supports"])
        return SlideRecord(
            name=slide.name,
            folder=self._folder(slide.name),
            rule=rule,
            scores=pooled,
            own=own,
            seen=selection.seen or provenance.threshold_rests_on(slide.fingerprint),
            held_out=selection.held_out,
            is_photograph=is_photograph(slide.path) and not slide.photographs,
            tiles=len(tiles),
            blurred=blurred,
            suspicious_tiles=int(tiles["suspicious"].sum()),
            by_class={name: int((by_class == name).to_numpy().sum()) for name in predictor.classes},
            highest=tiles["score"].max() if len(tiles) else None,
            unfamiliar_share=tiles["unfamiliar"].astype(float).mean() if "unfamiliar" in tiles else None,
        )

    def _own_decision(self, probabilities: np.ndarray, selection: Selection) -> OwnDecision:
        rules = self.predictor.rules
        (decided,) = rules.decide_images(probabilities, [selection])
        return OwnDecision(predicted=decided, threshold=rules.threshold_for(self.method.classes, selection))

    def _explain(self, scores: SlideScores) -> None:
        """A tile's map shows which of its cells counted. A crop of one cell needs none."""
        if self.method.has_cells or not scores.suspects:
            return
        batch = Batch.of([each.pixels for each in scores.suspects], scores.selection)
        with suppress(NoMapError):
            maps = self.predictor.gradcam(batch, np.array([each.strongest for each in scores.suspects]))
            for suspect, raw_map in zip(scores.suspects, maps, strict=True):
                suspect.raw_map = raw_map


def _by_suspicion(tables: list[pd.DataFrame]) -> pd.DataFrame:
    """In the same order as the gallery."""
    tiles = pd.concat([each for each in tables if len(each)] or tables[:1], ignore_index=True)
    places = list(tiles.filter(["photograph", "y", "x"]))
    return tiles.sort_values(["score", *places], ascending=[False] + [True] * len(places), ignore_index=True)
