"""What lies around a tile or a cell on the slide or photograph that it was cut from."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np

from tfcyto.errors import UserError
from tfcyto.ingest.encoding import encode_jpeg, resized
from tfcyto.ingest.labelling.pictures import Pictures
from tfcyto.ingest.tiling.cut_slides import SLIDE_RECORD, Record
from tfcyto.ingest.tiling.scale import SAME_SCALE
from tfcyto.iterables import grouped
from tfcyto.output_folder import read_record
from tfcyto.parallel import in_parallel
from tfcyto.progress import track, warn
from tfcyto.spelling import spelling_key
from tfcyto.wording import count, some_of

if TYPE_CHECKING:
    from tfcyto.ingest.tiling.readers.slide import Slide

TILES_ACROSS = 3
SIDE = 768  # at most, in pixels
JPEG_QUALITY = 80
OUTLINE = (255, 214, 0)  # a colour that the usual stains lack


def encode_surroundings(images: Sequence[Path], slides: Sequence[Path], into: Pictures) -> None:
    """For those images that `tfcyto tile` cut from a slide that is at hand. `slides` says where else to look."""
    by_folder = grouped(images, lambda image: image.parent)
    records = {folder: record for folder in by_folder if (record := read_record(folder / SLIDE_RECORD))}
    if not records:
        if slides:
            warn("--slides is not used, because these images are not in a folder that `tfcyto tile` made.")
        return
    named, lacking = _slides_by_name(slides), []
    for folder, record in track(records.items(), "Surroundings"):
        path = named.get(spelling_key(record["slide"]))
        if not path:
            lacking.append(record["slide"])
            continue
        try:
            for image, content in _of_one_slide(path, record, by_folder[folder]):
                into[image] = content
        except UserError as error:
            warn(f"The page lacks surroundings from {record['slide']}. {error}")
    if lacking:
        warn(
            f"The page shows no surroundings for the images of {count(len(lacking), 'slide')} that tfcyto did not "
            f"find: {some_of(lacking)}. To show them, say where the slides are with --slides when you hand out."
        )


def _slides_by_name(sources: Sequence[Path]) -> Mapping[str, Path]:
    # The readers of slides are slow to import, and many images have no slide.
    from tfcyto.ingest.tiling.slide_names import name_slides
    from tfcyto.ingest.tiling.slides import find_slides

    found = find_slides([source for source in sources if source.exists()])
    named = name_slides(found).items()
    others = {spelling_key(other): path for path, called in named for other in called.others}
    return others | {spelling_key(called.name): path for path, called in named}


def _of_one_slide(path: Path, record: Record, images: Sequence[Path]) -> Iterator[tuple[Path, bytes]]:
    from tfcyto.ingest.tiling.readers.slide import open_slide

    tiles, wanted = record["tiles"], {image.name: image for image in images}
    # The record lists them row by row, so neighbours share what the reader has decoded.
    corners = {
        wanted[name]: (x, y)
        for tile, x, y in zip(tiles["path"], tiles["x"], tiles["y"], strict=True)
        if (name := tile.rpartition("/")[2]) in wanted
    }
    with open_slide(path) as slide:
        if slide.fingerprint != record["fingerprint"]:
            raise UserError(f"{path} is not the file that its images were cut from.")

        def encoded(image: Path) -> tuple[Path, bytes]:
            return image, encode_jpeg(_around(slide, *corners[image], record["extent"]), JPEG_QUALITY)

        yield from in_parallel(encoded, corners, None)


def _around(slide: "Slide", x: int, y: int, extent: int) -> np.ndarray:
    """The tile in the middle, with a line just outside it. Its corner and side are in level-0 pixels."""
    span, margin = TILES_ACROSS * extent, TILES_ACROSS // 2 * extent
    side = min(span, SIDE)
    coarsest = span / side * (1 + SAME_SCALE)
    level = max(level for level, each in enumerate(slide.downsamples) if each <= coarsest)
    stored = round(span / slide.downsamples[level])
    rgba = slide.read(level, x - margin, y - margin, stored, stored, slide.planes // 2)
    pixels = resized(slide.flatten(rgba)[0], side, side)
    start, width = round(side * margin / span), max(1, side // 384)
    for colour, gap in (((0, 0, 0), 2 * width), (OUTLINE, width)):
        cv2.rectangle(pixels, (start - gap - 1,) * 2, (side - start + gap,) * 2, colour, width)
    return pixels
