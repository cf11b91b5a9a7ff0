"""Streaming one slide's tiles through a model. Of the pixels, only the most suspicious tiles' are held."""

import heapq
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tfcyto.data.images import decode, is_nearly_blank, pixel_hash
from tfcyto.inference.gradcam import is_empty, overlay
from tfcyto.inference.members import Choice, Identity
from tfcyto.inference.predictor import Predictor, Route, preprocessor
from tfcyto.ingest.encoding import encode_jpeg
from tfcyto.ingest.tiling.scan import Scan, Tile
from tfcyto.report.screening import Suspect

BATCH_PIXELS = 128 * 256 * 256
PLACE_COLUMNS = ["x", "y", "cover", "sharpness", "crowded"]


@dataclass(frozen=True)
class ScoredSlide:
    tiles: pd.DataFrame  # the most suspicious first
    suspects: list[Suspect]
    route: Route
    identity: Identity  # what tied the slide to a study, if anything did


def score_slide(
    predictor: Predictor, scan: Scan, suspicious: Sequence[int], identity: Identity, gallery: int, jpeg: bool
) -> ScoredSlide:
    """A tile's score is the summed probability of the `suspicious` classes.

    With `jpeg` each tile is compressed first, and so has the very pixels that `tile` would have saved.
    """
    outcome: ScoredSlide | tuple[Route, Identity] = predictor.route(identity), identity
    # One tile that a study knows gives the whole slide away, so the slide starts again with the models
    # that held it out.
    while not isinstance(outcome, ScoredSlide):
        outcome = _score(predictor, scan, list(suspicious), *outcome, gallery, jpeg)
    return outcome


def _score(
    predictor: Predictor,
    scan: Scan,
    suspicious: list[int],
    route: Route,
    identity: Identity,
    gallery: int,
    jpeg: bool,
) -> ScoredSlide | tuple[Route, Identity]:
    def identify(x: int, y: int, pixels: np.ndarray) -> tuple[np.ndarray, Identity]:
        pixels = decode(encode_jpeg(pixels)).pixels if jpeg else pixels
        return pixels, Identity(pixel_hash(pixels), is_nearly_blank(pixels))

    rows, worst = [], []
    with scan.tiles(identify) as tiles:
        for batch in _batches(tiles, max(1, BATCH_PIXELS // scan.grid.tiling.size**2)):
            for tile in batch:
                known = predictor.route(tile.product[1])
                if known.familiarity > route.familiarity:
                    return known, tile.product[1]
                if known.held_out and route.held_out and known != route:
                    # Its tiles lie in several folds, as with group: none, so each model has learnt from it.
                    return Route(
                        tuple(Choice(each.members, seen=True) for each in predictor.sources)
                    ), identity
            images = [tile.product[0] for tile in batch]
            chances = predictor.probabilities_by_route([route] * len(batch), preprocessor(images))
            for tile, pixels, each in zip(batch, images, chances, strict=True):
                score = float(each[suspicious].sum())
                rows.append([tile.x, tile.y, *tile.columns().values(), score, *each])
                worst.append((-score, tile.y, tile.x, suspicious[each[suspicious].argmax()], pixels))
            worst = heapq.nsmallest(gallery, worst, key=lambda item: item[:3])
    table = pd.DataFrame(rows, columns=[*PLACE_COLUMNS, "score", *(f"p_{c}" for c in predictor.classes)])
    table = table.sort_values(["score", "y", "x"], ascending=[False, True, True], ignore_index=True)
    classes, images = np.array([item[3] for item in worst]), [item[4] for item in worst]
    maps = predictor.gradcam_by_route([route] * len(worst), preprocessor(images), classes)
    suspects = [
        Suspect(x, y, -negated, pixels, None if is_empty(raw) else overlay(pixels, raw))
        for (negated, y, x, _, pixels), raw in zip(worst, maps, strict=True)
    ]
    return ScoredSlide(table, suspects, route, identity)


def _batches(tiles: Iterator[Tile], size: int) -> Iterator[list[Tile]]:
    while batch := list(itertools.islice(tiles, size)):
        yield batch
