"""Streaming one slide's tiles through a model. The most suspicious tiles are read again for the gallery."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tfcyto.analysis.rule import Rule
from tfcyto.config.aggregates import MEAN
from tfcyto.data.images import decode, is_nearly_blank, pixel_hash
from tfcyto.files import safe_name
from tfcyto.inference.predictor import Batch, Predictor
from tfcyto.inference.provenance import Identity, Selection
from tfcyto.inference.worklist import OwnDecision, SlideRecord
from tfcyto.ingest.encoding import encode_jpeg
from tfcyto.ingest.tiling.scale import MeasuredSlide
from tfcyto.ingest.tiling.slide_pass import SlidePass, open_pass
from tfcyto.iterables import batched
from tfcyto.report.screening import Method, Suspect, write_slide_files

BATCH_PIXELS = 128 * 256 * 256
TILE_THRESHOLD = 0.5  # for counting suspicious tiles, unless the model has a threshold for images


@dataclass(frozen=True, kw_only=True)
class Screener:
    predictor: Predictor
    method: Method
    out: Path | None
    gallery: int
    jpeg: bool  # each tile is compressed first, and so has the very pixels that `tile` would have saved
    same_tiles: bool  # a threshold holds only for tiles that were cut and filtered as the study's were
    workers: int | None

    def rule(self, block: str | None) -> Rule:
        if self.predictor.has_bags:
            # Its one row of probabilities is already the slide's.
            return Rule.for_slides(
                self.predictor.classes, self.method.classes, MEAN, None
            ).without_thresholds()
        return self.predictor.rules.for_slide(self.method.classes, block, self.same_tiles)

    def screen(self, slide: MeasuredSlide, patient: str, pictures: Path | None) -> SlideRecord:
        """Score one slide and write its files. It is decided once all the slides are scored."""
        predictor, provenance = self.predictor, self.predictor.provenance
        block = provenance.block_of(Identity(group=patient), slide.fingerprint)
        selection = provenance.select(Identity(group=patient, block=block))
        with open_pass(slide, self.method.tiling, workers=self.workers) as slide_pass:
            tiles, probabilities, selection = self._score(slide_pass, selection)
            suspects = self._suspects(slide_pass, tiles.head(self.gallery), selection)
        threshold = self._tile_threshold(selection)
        folder, scores = f"slides/{safe_name(slide.name)}" if self.out else "", tiles["score"].astype(float)
        if self.out and pictures:
            write_slide_files(
                self.out / folder, slide_pass, tiles, suspects, threshold, pictures, self.method
            )
        rule = self.rule(block or provenance.block_of(selection.identity))
        pooled = rule.score(probabilities, np.zeros(len(probabilities), int)) if len(tiles) else None
        return SlideRecord(
            name=slide.name,
            folder=folder,
            rule=rule,
            scores=None if pooled is None else pooled[0].tolist(),
            own=self._own_decision(probabilities, selection) if predictor.has_bags and len(tiles) else None,
            seen=selection.seen or provenance.threshold_rests_on(slide.fingerprint),
            held_out=selection.held_out,
            tiles=len(tiles),
            blurred=slide_pass.counts()["blurred"],
            suspicious_tiles=int(np.sum(scores >= threshold)),
            highest=scores.max() if len(tiles) else None,
        )

    def _identify(self, _x: int, _y: int, pixels: np.ndarray) -> tuple[np.ndarray, Identity]:
        pixels = decode(encode_jpeg(pixels)).pixels if self.jpeg else pixels
        return pixels, Identity(pixel_hash(pixels), is_nearly_blank(pixels))

    def _tile_threshold(self, selection: Selection) -> float:
        if self.predictor.has_bags:
            return 0.0
        own = self.predictor.rules.for_images(selection).image_threshold()
        return TILE_THRESHOLD if own is None or self.method.classes != (self.predictor.positive,) else own

    def _own_decision(self, probabilities: np.ndarray, selection: Selection) -> OwnDecision:
        rules = self.predictor.rules
        (decided,) = rules.decide_images(probabilities, [selection])
        return OwnDecision(predicted=decided, threshold=rules.threshold_for(self.method.classes, selection))

    def _score(
        self, slide_pass: SlidePass, selection: Selection
    ) -> tuple[pd.DataFrame, np.ndarray, Selection]:
        """All tiles with the most suspicious first, their probabilities, and the models that scored them.

        With a bag model the tiles have evidence, and the one row of probabilities is the whole slide's.
        """
        predictor, provenance, revised = self.predictor, self.predictor.provenance, selection
        rows, parts = list[list[object]](), list[Any]()
        ask = predictor.outputs if predictor.has_bags else predictor.predict
        with slide_pass.tiles(self._identify) as all_tiles:
            for tiles in batched(all_tiles, max(1, BATCH_PIXELS // self.method.tiling.size**2)):
                images, identities = zip(*(tile.product for tile in tiles), strict=True)
                revised = provenance.join([selection, *map(provenance.select, identities)])
                if revised != selection:
                    break
                rows += [list(tile.row.values()) for tile in tiles]
                parts.append(ask(Batch.of(images, selection)))
        if revised != selection:
            # A study knows one of the tiles, so the slide starts again with the models that held it out.
            return self._score(slide_pass, revised)
        if predictor.has_bags and parts:
            answer = predictor.ensemble.pool(parts, selection.members)
            values, probabilities = answer.evidence, answer.probabilities[None]
        else:
            values = probabilities = np.concatenate([np.zeros((0, len(predictor.classes))), *parts])
        table = pd.DataFrame(rows, columns=slide_pass.columns).assign(
            score=values[:, self._suspicious].sum(axis=1)
        )
        table[self._columns] = values
        table = table.sort_values(["score", "y", "x"], ascending=[False, True, True], ignore_index=True)
        return table, probabilities, selection

    @property
    def _suspicious(self) -> np.ndarray:
        return np.array([self.predictor.classes.index(name) for name in self.method.classes])

    @property
    def _columns(self) -> list[str]:
        return [f"{'evidence' if self.predictor.has_bags else 'p'}_{name}" for name in self.predictor.classes]

    def _suspects(self, slide_pass: SlidePass, tiles: pd.DataFrame, selection: Selection) -> list[Suspect]:
        suspects, survey = [], slide_pass.survey
        for x, y, score in tiles[["x", "y", "score"]].itertuples(index=False):
            pixels, _ = slide_pass.reader.read(x, y, survey.stained_below, survey.near_filling(x, y))
            suspects.append(Suspect(x, y, score, self._identify(x, y, pixels)[0]))
        if suspects:
            from tfcyto.runtime.gradcam import NoMapError

            strongest = tiles[self._columns].to_numpy()[:, self._suspicious].argmax(axis=1)
            batch = Batch.of([each.pixels for each in suspects], selection)
            with suppress(NoMapError):
                maps = self.predictor.gradcam(batch, self._suspicious[strongest])
                for suspect, raw_map in zip(suspects, maps, strict=True):
                    suspect.raw_map = raw_map
        return suspects
