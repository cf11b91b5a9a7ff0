"""`tfcyto tile --preview`: one spot of each slide at several scales, to help in choosing one."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from tfcyto.errors import UserError
from tfcyto.files import safe_name
from tfcyto.ingest.tiling.cut_slides import PREVIEWS
from tfcyto.ingest.tiling.measuring import measure_slides
from tfcyto.ingest.tiling.pictures import CAPTION_HEIGHT, save_picture
from tfcyto.ingest.tiling.readers.formats import BadSlideError
from tfcyto.ingest.tiling.readers.slide import open_slide
from tfcyto.ingest.tiling.scale import (
    MAX_ENLARGEMENT,
    MPP_AT_1X,
    MeasuredSlide,
    Tiling,
    choose_mpp,
    same_scale,
)
from tfcyto.ingest.tiling.slide_table import read_slide_table
from tfcyto.ingest.tiling.slides import find_slides
from tfcyto.ingest.tiling.survey import Survey, survey_slide
from tfcyto.ingest.tiling.tile_reader import TileReader
from tfcyto.progress import warn

PREVIEW_MPPS = (0.25, 0.5, 1.0, 2.0, 4.0)


def preview_slides(
    sources: Sequence[Path],
    out: Path,
    *,
    mpp: float | None = None,
    magnification: float | None = None,
    deepzoom_level: int | None = None,
    slide_mpp: float | None = None,
    size: int = Tiling.size,
    slides_table: Path | None = None,
    workers: int | None = None,
) -> list[Path]:
    """A picture for each slide of one spot at several scales. It leaves `out` free for tiling."""
    paths = find_slides(sources)
    slides, failed = measure_slides(
        paths, read_slide_table(slides_table, paths, exact_ids=True).mpp, slide_mpp
    )
    if not slides:
        raise UserError("\n".join(failed.values()))
    tiling = Tiling(choose_mpp(slides, mpp, magnification, deepzoom_level), size)
    written = []
    for slide in slides:
        picture = out / PREVIEWS / f"{safe_name(slide.name)}_{tiling.size}px_{tiling.mpp:g}mpp.png"
        try:
            if not picture.exists():
                save_picture(_side_by_side(_panels(slide, tiling, workers), size), picture)
            written.append(picture)
        except BadSlideError as error:
            failed[slide.name] = str(error)
    for problem in failed.values():
        warn(problem)
    return written


def _panels(slide: MeasuredSlide, tiling: Tiling, workers: int | None) -> list[tuple[str, np.ndarray]]:
    """One tile at each scale that the slide has the detail for, all centred on the same cells."""
    scales = sorted([tiling.mpp, *(each for each in PREVIEW_MPPS if not same_scale(each, tiling.mpp))])
    panels = []
    with open_slide(slide.path) as opened:
        survey = survey_slide(TileReader(opened, slide.mpp, Tiling(max(slide.mpp, 0.5))), workers)
        x, y = _busy_spot(survey)
        for mpp in (each for each in scales if slide.mpp <= each * MAX_ENLARGEMENT):
            try:
                reader = TileReader(opened, slide.mpp, Tiling(mpp, tiling.size))
            except BadSlideError:
                continue  # the slide has no level near this scale
            pixels, _ = reader.read(x - reader.extent // 2, y - reader.extent // 2, survey.stained_below)
            caption = f"--mpp {mpp:g}  ({MPP_AT_1X / mpp:.3g}x, {mpp * tiling.size:.0f} microns)"
            panels.append((caption, pixels))
    return panels


def _busy_spot(survey: Survey) -> tuple[int, int]:
    """The darkest point of the thumbnail in the area that has most stain, in level-0 pixels."""
    stain = np.clip(survey.stained_below - survey.thumbnail.min(axis=2), 0, 60).astype(np.float32)
    score = stain * cv2.blur(stain, (101, 101), borderType=cv2.BORDER_CONSTANT)
    spot = cv2.minMaxLoc(score)[3] if score.any() else (score.shape[1] / 2, score.shape[0] / 2)
    x, y = survey.origin + np.add(spot, 0.5) / survey.thumbnail_scale
    return int(x), int(y)


def _side_by_side(panels: Sequence[tuple[str, np.ndarray]], size: int) -> Image.Image:
    pitch = max(size, 256) + 12
    page = Image.new("RGB", (pitch * max(len(panels), 1) + 12, size + CAPTION_HEIGHT + 12), "white")
    for position, (caption, pixels) in enumerate(panels):
        ImageDraw.Draw(page).text((12 + position * pitch, 9), caption, "black", ImageFont.load_default(15))
        page.paste(Image.fromarray(pixels), (12 + position * pitch, CAPTION_HEIGHT))
    return page
