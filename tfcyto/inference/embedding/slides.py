"""Features straight from whole slides, of the very tiles that `tfcyto tile` would save."""

import functools
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from tfcyto.arguments import TableLike
from tfcyto.data.feature_cache import CachedFeatures
from tfcyto.data.images import preprocess
from tfcyto.errors import UserError
from tfcyto.files import PARTIAL_PREFIX
from tfcyto.inference.cutting import Cutting
from tfcyto.inference.embedding.encoder import EncoderChoice
from tfcyto.inference.embedding.parts import BadPartError, Encode, Encoded, Part, pieces
from tfcyto.ingest.id_tables import SLIDE_COLUMNS, check_kept_names
from tfcyto.ingest.nuclei.detector import load_detector
from tfcyto.ingest.tiling.cell_locators import CELL_SIZE
from tfcyto.ingest.tiling.joining import join_photographs
from tfcyto.ingest.tiling.measuring import measure_slides
from tfcyto.ingest.tiling.readers.formats import BadSlideError
from tfcyto.ingest.tiling.scale import Tiling, choose_mpp, require_detail
from tfcyto.ingest.tiling.slide_table import read_slide_table
from tfcyto.ingest.tiling.slides import find_slides
from tfcyto.iterables import batched
from tfcyto.models.card import read_detector
from tfcyto.progress import warn
from tfcyto.wording import count

if TYPE_CHECKING:
    from tfcyto.runtime.frozen import FrozenEncoder

# No more than the readers work ahead, so that they never wait for the network.
TILES_AT_ONCE = 64


@dataclass(frozen=True, kw_only=True)
class SlideOptions:
    """As for `tile_slides`. An unset way of cutting is a saved model's own, or else the usual one."""

    mpp: float | None = None
    magnification: float | None = None
    deepzoom_level: int | None = None
    slide_mpp: float | None = None
    cells: bool = False
    detector: Path | None = None
    tile_size: int | None = None
    overlap: int | None = None
    min_sharpness: float | None = None
    slides_table: "TableLike | None" = None
    keep: Sequence[str] = ()
    keep_anyway: Sequence[str] = ()
    exact_ids: bool = False

    def given(self) -> list[str]:
        """As the command's options."""
        names = (name for name, value in vars(self).items() if _is_given(value))
        return [f"--{name.removesuffix('_table').replace('_', '-')}" for name in names]


class SlideInputs:
    def __init__(
        self, sources: Sequence[Path], choice: EncoderChoice, options: SlideOptions, workers: int | None
    ) -> None:
        paths, card = find_slides(sources), choice.card
        check_kept_names([*options.keep, *options.keep_anyway], ["path", "slide", *SLIDE_COLUMNS])
        table = read_slide_table(
            options.slides_table,
            paths,
            options.keep,
            keep_anyway=options.keep_anyway,
            exact_ids=options.exact_ids,
        )
        files, problems = measure_slides(paths, table.mpp, options.slide_mpp)
        slides, self.failed = join_photographs(files, problems, table)
        if not slides:
            raise UserError("\n".join(self.failed.values()))
        scale = options.mpp, options.magnification, options.deepzoom_level
        mpp = card.mpp if card and card.mpp and scale == (None,) * 3 else choose_mpp(files, *scale)
        require_detail(files, mpp)
        self._cutting = _cutting(choice, options, mpp)
        self._slides, self._workers = {slide.name: slide for slide in slides}, workers
        self.preprocessing = choice.preprocessing
        self.settings = self._cutting.settings()
        self.parts = [
            Part(
                name=slide.name,
                content=" ".join([slide.fingerprint, *(str(file.mpp) for file in slide.parts)]),
                columns={"slide": slide.name, **table.rows.get(slide.name, {})},
            )
            for slide in slides
        ]

    @contextmanager
    def encoding(self, parts: Sequence[Part], encoder: "FrozenEncoder", folder: Path) -> Iterator[Encode]:
        spool = folder / f"{PARTIAL_PREFIX}features"
        try:
            yield functools.partial(self._encode, encoder=encoder, spool=spool)
        finally:
            spool.unlink(missing_ok=True)

    def _encode(self, part: Part, encoder: "FrozenEncoder", spool: Path) -> Encoded:
        """Tiles are read in squares but listed in rows, so their features wait in `spool` to be put in order."""
        slide, corners, counts = self._slides[part.name], [], Counter[str]()
        try:
            with spool.open("wb") as file:
                for source in slide.parts:
                    with (
                        self._cutting.open(source, self._workers) as run,
                        run.tiles(self._prepare) as tiles,
                    ):
                        for some in batched(tiles, TILES_AT_ONCE):
                            corners += [(source.path.as_posix(), t.x, t.y, run.reader.extent) for t in some]
                            for features in encoder.encode(
                                np.stack([t.product for t in some]), np.arange(len(some))
                            ):
                                file.write(features.astype(np.float32).tobytes())
                    counts.update(run.counts())
        except BadSlideError as error:
            raise BadPartError(str(error)) from None
        if not corners or counts["blurred"] > counts["kept"]:
            warn(
                f"{slide.name} gave {count(counts['kept'], self._cutting.noun)}, because {counts['empty']:,} are "
                f"empty and {counts['blurred']:,} are blurred. Look at it with `tfcyto tile`, or lower "
                "--min-sharpness."
            )
        rows = pd.DataFrame(corners, columns=["path", "x", "y", "extent"]).sort_values(["path", "y", "x"])
        tiling = self._cutting.tiling
        rows = rows.assign(slide=slide.name, mpp=tiling.mpp, tile_size=tiling.size)
        in_order = CachedFeatures(encoder.width, [spool], np.zeros(len(rows), int), rows.index.to_numpy())
        return Encoded(rows, (in_order[some] for some in pieces(len(rows))))

    def _prepare(self, _x: int, _y: int, pixels: np.ndarray) -> np.ndarray:
        return preprocess(self._cutting.as_saved(pixels), self.preprocessing)


def _cutting(choice: EncoderChoice, options: SlideOptions, mpp: float) -> Cutting:
    card, cells = choice.card, options.cells or options.detector is not None
    detector = load_detector(read_detector(choice.saved)) if choice.saved and card and card.detector else None
    if cells and not detector:
        # An encoder that learnt from a grid can still describe cells, but its own way of cutting does not apply.
        detector, card = load_detector(), None
    own = card.tiling if card else None
    usual_size = (card and card.tile_size) or (CELL_SIZE if detector else Tiling.size)
    cutting = Cutting.like(own, mpp, usual_size if options.tile_size is None else options.tile_size, detector)
    return cutting.changed(
        overlap=options.overlap, min_sharpness=options.min_sharpness, detector=options.detector
    )


def _is_given(value: object) -> bool:
    return value is not None and value is not False and not (isinstance(value, list | tuple) and not value)
