"""Streaming one slide's tiles through a model. Of the pixels, only the most suspicious tiles' are held."""

import functools
import heapq
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from tfcyto.analysis.rule import Rule
from tfcyto.data.images import decode, is_nearly_blank, pixel_hash
from tfcyto.files import safe_name
from tfcyto.inference.predictor import Batch, Predictor
from tfcyto.inference.provenance import Identity, Selection
from tfcyto.inference.worklist import SlideRecord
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
        return self.predictor.rules.for_slide(self.method.classes, block, self.same_tiles)

    def screen(self, slide: MeasuredSlide, patient: str, pictures: Path | None) -> SlideRecord:
        """Score one slide and write its files. It is decided once all the slides are scored."""
        predictor, provenance = self.predictor, self.predictor.provenance
        block = provenance.block_of(Identity(group=patient), slide.fingerprint)
        selection = provenance.select(Identity(group=patient, block=block))
        with open_pass(slide, self.method.tiling, workers=self.workers) as slide_pass:
            tiles, suspects, selection = self._score(slide_pass, selection)
        own = predictor.rules.for_images(selection).image_threshold()
        threshold = TILE_THRESHOLD if own is None or self.method.classes != (predictor.positive,) else own
        folder, scores = f"slides/{safe_name(slide.name)}" if self.out else "", tiles["score"].astype(float)
        if self.out and pictures:
            write_slide_files(self.out / folder, slide_pass, tiles, suspects, threshold, pictures)
        rule = self.rule(block or provenance.block_of(selection.identity))
        probabilities = tiles[[f"p_{name}" for name in predictor.classes]].to_numpy(float)
        return SlideRecord(
            name=slide.name,
            folder=folder,
            rule=rule,
            scores=rule.score(probabilities, np.zeros(len(tiles), int))[0].tolist() if len(tiles) else None,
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

    def _score(
        self, slide_pass: SlidePass, selection: Selection
    ) -> tuple[pd.DataFrame, list[Suspect], Selection]:
        """All tiles with the most suspicious first, the gallery's tiles, and the models that scored them."""
        predictor, revised = self.predictor, selection
        rows, suspects = [], list[Suspect]()
        suspicious = [predictor.classes.index(name) for name in self.method.classes]
        with slide_pass.tiles(self._identify) as all_tiles:
            for tiles in batched(all_tiles, max(1, BATCH_PIXELS // self.method.tiling.size**2)):
                images, identities = zip(*(tile.product for tile in tiles), strict=True)
                revised = functools.reduce(predictor.provenance.revise, identities, selection)
                if revised != selection:
                    break
                chances = predictor.predict(Batch.of(images, selection))
                for tile, pixels, each in zip(tiles, images, chances, strict=True):
                    score, likeliest = float(each[suspicious].sum()), suspicious[each[suspicious].argmax()]
                    rows.append([*tile.row.values(), score, *each])
                    suspects.append(Suspect(tile.x, tile.y, score, pixels, likeliest))
                suspects = heapq.nsmallest(self.gallery, suspects, key=lambda s: (-s.score, s.y, s.x))
        if revised != selection:
            # A study knows one of the tiles, so the slide starts again with the models that held it out.
            return self._score(slide_pass, revised)
        if suspects:
            self._add_maps(suspects, selection)
        columns = [*slide_pass.columns, "score", *(f"p_{name}" for name in predictor.classes)]
        table = pd.DataFrame(rows, columns=columns).sort_values(
            ["score", "y", "x"], ascending=[False, True, True], ignore_index=True
        )
        return table, suspects, selection

    def _add_maps(self, suspects: list[Suspect], selection: Selection) -> None:
        from tfcyto.runtime.gradcam import NoMapError

        batch = Batch.of([each.pixels for each in suspects], selection)
        with suppress(NoMapError):
            maps = self.predictor.gradcam(batch, np.array([each.class_index for each in suspects]))
            for suspect, raw_map in zip(suspects, maps, strict=True):
                suspect.raw_map = raw_map
