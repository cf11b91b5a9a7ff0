"""What lies around a tile or a cell on the slide or photograph that it was cut from."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np

from tfcyto.ingest.encoding import encode_jpeg, resized
from tfcyto.ingest.labelling.pictures import Pictures
from tfcyto.ingest.tiling.cut_slides import SLIDE_RECORD, files_of, sources_of, tiles_by_file
from tfcyto.ingest.tiling.readers.formats import BadSlideError
from tfcyto.ingest.tiling.scale import SAME_SCALE
from tfcyto.iterables import grouped
from tfcyto.output_folder import read_record
from tfcyto.parallel import in_parallel
from tfcyto.progress import track, warn
from tfcyto.wording import count, some_of

if TYPE_CHECKING:  # The readers of slides are slow to import, and many images have no slide.
    from tfcyto.ingest.tiling.readers.slide import Slide

TILES_ACROSS, CELLS_ACROSS = 3, 5
SIDE = 768  # at most, in pixels
JPEG_QUALITY = 80
OUTLINE = (255, 214, 0)  # a colour that the usual stains lack


@dataclass(frozen=True)
class CutFile:
    """A slide or photograph, and those of the images that were cut from it. Lengths are in level-0 pixels."""

    slide: str
    fingerprint: str
    last_place: Path | None
    corners: dict[Path, tuple[int, int]]
    extent: int
    margin: int

    @property
    def identity(self) -> str:
        return _identity(self.fingerprint, self.slide)


def encode_surroundings(images: Sequence[Path], elsewhere: Sequence[Path], into: Pictures) -> None:
    """For the images that `tfcyto tile` cut from a file that is still in its place, or is found `elsewhere`."""
    files = list(_cut_files(images))
    if not files:
        if elsewhere:
            warn(
                "The page has no surroundings, because these images are not in a folder that `tfcyto tile` made."
            )
        return
    found, lacking = _by_identity(elsewhere), []
    for file in track(files, "Surroundings"):
        path = found.get(file.identity, file.last_place)
        if not (path and path.exists()):
            lacking.append(file.slide)
            continue
        try:
            for image, content in _encoded(file, path):
                into[image] = content
        except BadSlideError as error:
            warn(f"The page lacks surroundings from the slide {file.slide}. {error}")
    if slides := sorted(set(lacking)):
        warn(
            f"The page has no surroundings from {count(len(slides), 'slide')} that tfcyto did not find: "
            f"{some_of(slides)}. To show them, name their folder with --cut-from when you hand out the images."
        )


def _cut_files(images: Sequence[Path]) -> Iterator[CutFile]:
    for folder, inside in grouped(images, lambda image: image.parent).items():
        record, wanted = read_record(folder / SLIDE_RECORD), {image.name: image for image in inside}
        if "tiles" not in record:
            continue
        places, across = sources_of(record), CELLS_ACROSS if record.get("are_cells") else TILES_ACROSS
        for photograph, tiles in tiles_by_file(record).items():
            # The record lists them row by row, so neighbours share what the reader has decoded.
            corners = {
                wanted[name]: (x, y)
                for path, x, y in zip(tiles["path"], tiles["x"], tiles["y"], strict=True)
                if (name := path.rpartition("/")[2]) in wanted
            }
            if corners:
                file = files_of(record)[photograph]
                yield CutFile(
                    slide=record["slide"],
                    fingerprint=file["fingerprint"],
                    last_place=places.get(photograph),
                    corners=corners,
                    extent=file["extent"],
                    margin=across // 2 * file["extent"],
                )


def _identity(fingerprint: str, name: str) -> str:
    """The hash of a file's content. A slide that has none is known by its size and name."""
    size, _, content = fingerprint.partition("-")
    return content or f"{size} {name}"


def _by_identity(sources: Sequence[Path]) -> Mapping[str, Path]:
    from tfcyto.ingest.tiling.readers.slide import open_slide
    from tfcyto.ingest.tiling.slide_names import name_slides
    from tfcyto.ingest.tiling.slides import find_slides

    # A drive that was there for the raters may be gone when the decider's page is made.
    if gone := [source for source in sources if not source.exists()]:
        warn(f"--cut-from {some_of(gone)}: there is no such file or folder.")
    found = {}
    for path, called in name_slides(find_slides([each for each in sources if each not in gone])).items():
        try:
            with open_slide(path) as slide:
                found[_identity(slide.fingerprint, called.name)] = path
        except BadSlideError as error:
            warn(str(error))
    return found


def _encoded(file: CutFile, path: Path) -> Iterator[tuple[Path, bytes]]:
    from tfcyto.ingest.tiling.readers.slide import open_slide

    with open_slide(path) as slide:
        if _identity(slide.fingerprint, file.slide) != file.identity:
            raise BadSlideError(f"{path} is not the file that its images were cut from.")

        def encoded(image: Path) -> tuple[Path, bytes]:
            pixels = _around(slide, *file.corners[image], file.extent, file.margin)
            return image, encode_jpeg(pixels, JPEG_QUALITY)

        yield from in_parallel(encoded, file.corners, None)


def _around(slide: "Slide", x: int, y: int, extent: int, margin: int) -> np.ndarray:
    """The tile in the middle, with a line just outside it."""
    span = extent + 2 * margin
    side = min(span, SIDE)
    coarsest = span / side * (1 + SAME_SCALE)
    level = max(level for level, each in enumerate(slide.downsamples) if each <= coarsest)
    stored = round(span / slide.downsamples[level])
    rgba = slide.read(level, x - margin, y - margin, stored, stored, slide.planes // 2)
    pixels = resized(slide.flatten(rgba)[0], side, side)
    start = round(side * margin / span)
    for colour, gap in (((0, 0, 0), 4), (OUTLINE, 2)):
        cv2.rectangle(pixels, (start - gap - 1,) * 2, (side - start + gap,) * 2, colour, 2)
    return pixels
