"""Cutting a slide for a model as its training images were cut: in a grid, or round each cell."""

from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from tfcyto.data.images import decode
from tfcyto.errors import UserError
from tfcyto.inference.predictor import Predictor
from tfcyto.ingest.encoding import encode_jpeg
from tfcyto.ingest.nuclei.detector import Detector, load_detector
from tfcyto.ingest.tiling.cell_locators import CellLocator
from tfcyto.ingest.tiling.cut_slides import tiling_of
from tfcyto.ingest.tiling.locators import GRID, Locator
from tfcyto.ingest.tiling.scale import MeasuredSlide, Tiling, same_scale
from tfcyto.ingest.tiling.slide_pass import SlidePass, open_pass
from tfcyto.models.card import TileSettings, read_detector


@dataclass(frozen=True)
class Cutting:
    tiling: Tiling
    jpeg: bool = False
    detector: Detector | None = None  # with none, a grid is cut

    @classmethod
    def like(cls, own: TileSettings | None, mpp: float, size: int, detector: Detector | None) -> "Cutting":
        if own is None:
            return cls(Tiling(mpp, size), detector=detector)
        return cls(Tiling(mpp, size, own.overlap, own.min_sharpness), own.format == "jpeg", detector)

    @property
    def noun(self) -> str:
        return "cell" if self.detector else "tile"

    def settings(self) -> dict[str, Any]:
        """Equal for two cuttings that give the same images."""
        return asdict(self.tiling) | {"format": "jpeg" if self.jpeg else "png"} | self._locator().settings()

    def changed(
        self, *, overlap: int | None, min_sharpness: float | None, detector: Path | None = None
    ) -> "Cutting":
        """With those options that the user gave."""
        if overlap and self.detector:
            raise UserError("--overlap is for a grid of tiles, but here each cell is cut out. Leave it out.")
        asked: dict[str, Any] = {"overlap": overlap, "min_sharpness": min_sharpness}
        tiling = replace(self.tiling, **{name: each for name, each in asked.items() if each is not None})
        return Cutting(tiling, self.jpeg, load_detector(detector) if detector else self.detector)

    def open(self, file: MeasuredSlide, workers: int | None = None) -> AbstractContextManager[SlidePass]:
        return open_pass(file, self.tiling, locator=self._locator(workers), workers=workers)

    def as_saved(self, pixels: np.ndarray) -> np.ndarray:
        """The very pixels that `tile` would have saved."""
        return decode(encode_jpeg(pixels)).pixels if self.jpeg else pixels

    def _locator(self, workers: int | None = None) -> Locator:
        return CellLocator(self.detector, workers) if self.detector else GRID


def training_cutting(
    predictor: Predictor, *, mpp: float | None = None, tile_size: int | None = None, cells: bool = False
) -> Cutting:
    """The arguments say what a model cannot know if its images did not come from `tile`."""
    own = _tile_settings(predictor)
    return Cutting.like(own, *_scale(predictor, mpp, tile_size), _detector(predictor, own, cells))


def _detector(predictor: Predictor, own: TileSettings | None, cells: bool) -> Detector | None:
    first = predictor.members[0]
    for other in predictor.members:
        if other.card.detector != first.card.detector:
            raise UserError(
                f"{first.path} and {other.path} do not cut a slide in the same way: they have different detectors, "
                "or only one of them was trained on cells. Screen with one at a time."
            )
    if first.card.detector:
        return load_detector(read_detector(first.path))
    if own and cells:
        raise UserError(
            f"{first.path} was trained on a grid of tiles, so it cannot judge single cells. Leave out --cells and "
            "--detector, or train a model on the crops of `tfcyto tile --cells`."
        )
    return load_detector() if cells else None


def _tile_settings(predictor: Predictor) -> TileSettings | None:
    """A model of format 1 does not carry them, but its study's tile folder may still say."""
    source = predictor.sources[0]
    if predictor.card.tiling or not source.study:
        return predictor.card.tiling
    found = tiling_of(source.study.image_files(source.study.images_of(source.train_set)["path"]))
    return TileSettings.model_validate(found) if found and "locator" not in found else None


def _scale(predictor: Predictor, mpp: float | None, tile_size: int | None) -> tuple[float, int]:
    scales = predictor.ensemble.scales
    if any(window for _, _, window in scales):
        raise UserError("This model was trained on CT slices, and cannot screen slides.")
    if len(scales) > 1:
        raise UserError("These models were trained on tiles of different scales or sizes. Use one at a time.")
    own_mpp, own_size, _ = scales[0]
    if (own_mpp and mpp and not same_scale(mpp, own_mpp)) or (own_size and tile_size not in (None, own_size)):
        raise UserError(
            f"This model was trained on tiles of {own_size} px at {own_mpp} µm per pixel, and screens at that "
            "scale only. Leave out --mpp and --tile-size."
        )
    mpp, tile_size = own_mpp or mpp, own_size or tile_size
    if not mpp or not tile_size:
        raise UserError(
            "This model does not know the scale of its training images, because they did not come from one run of "
            "`tfcyto tile`. Give their µm per pixel with --mpp, and their width in pixels with --tile-size. If "
            "each image was centred on one cell, also add --cells."
        )
    return mpp, tile_size
