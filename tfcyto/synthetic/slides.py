"""Synthetic cytology slides: pyramids that OpenSlide reads, with cells planted at known places."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import pandas as pd
import tifffile

from tfcyto.files import atomic, write_text
from tfcyto.tables import write_csv

MPP = 0.5
CELL_PIXELS = 160
LIFE_SIZE = 96  # cell pixels at which nuclei are as large as real ones, about 7 to 14 µm
STORED_TILE = 256
DOWNSAMPLES = (1, 4, 16, 64)
COHORT_SLIDE_SIZE = (3072, 2560)
CELLS_PER_SLIDE, ABNORMAL_CELLS = 56, 22  # of a positive slide


@dataclass(frozen=True)
class Stain:
    """One patient's look. Each colour is the share of red, green and blue light that gets through."""

    glass: np.ndarray
    cytoplasm: np.ndarray
    nucleus: np.ndarray


@dataclass(frozen=True)
class PlantedCell:
    x: int  # the centre of its nucleus, in level-0 pixels
    y: int
    label: str


@dataclass(frozen=True)
class SyntheticCohort:
    slides: Path  # a folder, for `tfcyto tile`
    annotations: Path  # a folder, for --annotations
    table: Path  # for --slides
    cells: dict[str, list[PlantedCell]]


def random_stain(rng: np.random.Generator) -> Stain:
    blue, pink = np.array([0.66, 0.84, 0.90]), np.array([0.93, 0.72, 0.80])
    mix, depth = rng.uniform(), rng.uniform(0.85, 1.15)
    return Stain(
        glass=rng.uniform(0.942, 0.948) + rng.uniform(-0.002, 0.002, 3),  # scanners balance their white
        cytoplasm=(mix * blue + (1 - mix) * pink) ** depth,
        nucleus=(np.array([0.47, 0.37, 0.60]) + rng.uniform(-0.04, 0.04, 3)) ** depth,
    )


def draw_cell(rng: np.random.Generator, stain: Stain, abnormal: bool, size: int = CELL_PIXELS) -> np.ndarray:
    """The light that one cell lets through, from 0 to 1, as size × size × 3. Multiply it onto glass.

    An abnormal cell has a larger, darker and rougher nucleus in less cytoplasm. The ranges overlap.
    """
    grade = np.clip(rng.normal(0.8 if abnormal else 0.15, 0.16), 0, 1)
    body = _blob(rng, size, radius=rng.uniform(0.29, 0.37) - 0.07 * grade, roughness=0.05)
    nucleus = _blob(rng, size, radius=0.055 + 0.1 * grade, roughness=0.02 + 0.05 * grade)
    folds = 1 + 0.15 * _texture(rng, size, grains=9)
    chromatin = (0.9 + 0.5 * grade) * (1 + (0.06 + 0.14 * grade) * _texture(rng, size, grains=40))
    density = (body * folds)[..., None] * np.log(stain.cytoplasm)
    density += (nucleus * chromatin)[..., None] * np.log(stain.nucleus)
    return np.exp(density).astype(np.float32)


def write_cohort(folder: Path, slides: int, seed: int, cell_pixels: int = CELL_PIXELS) -> SyntheticCohort:
    """A slide for each of `slides` patients, a QuPath file for each, and their table.

    Every fourth slide has no abnormal cell; the others have both kinds.
    """
    cohort = SyntheticCohort(folder / "slides", folder / "annotations", folder / "slides.csv", {})
    rows = []
    for number in range(1, slides + 1):
        name, positive = f"slide-{number:02}", number % 4 != 0
        abnormal = ABNORMAL_CELLS if positive else 0
        cohort.cells[name] = cells = write_slide(
            cohort.slides / f"{name}.svs",
            (seed, number),
            CELLS_PER_SLIDE - abnormal,
            abnormal,
            cell_pixels=cell_pixels,
        )
        write_annotations(cohort.annotations / f"{name}.geojson", cells)
        rows.append((name, f"patient-{number:02}", "synthetic", "abnormal" if positive else "normal"))
    write_csv(pd.DataFrame(rows, columns=["slide", "patient", "site", "slide_label"]), cohort.table)
    return cohort


def write_slide(
    path: Path,
    seed: int | tuple[int, int],
    normal: int = 60,
    abnormal: int = 5,
    size: tuple[int, int] = COHORT_SLIDE_SIZE,
    cell_pixels: int = CELL_PIXELS,
) -> list[PlantedCell]:
    """One slide of a new patient, in Aperio's format. Returns its cells."""
    # The leading 1 keeps the stream apart from any cohort's, since NumPy ignores trailing zeros.
    rng = np.random.default_rng([1, seed] if isinstance(seed, int) else [2, *seed])
    stain = random_stain(rng)
    labels = ["normal"] * normal + ["abnormal"] * abnormal
    places = _scatter(rng, len(labels), size)
    cells = [PlantedCell(x, y, label) for (x, y), label in zip(places, labels, strict=True)]
    half = cell_pixels // 2
    pictures = [
        (c.x - half, c.y - half, draw_cell(rng, stain, c.label == "abnormal", cell_pixels)) for c in cells
    ]
    write_pyramid(path, size, pictures, stain.glass)
    return cells


def write_annotations(path: Path, cells: Sequence[PlantedCell]) -> None:
    """A ring around each nucleus, as QuPath exports it."""
    angles = np.linspace(0, 2 * np.pi, 16, endpoint=False)
    ring = 20 * np.column_stack([np.cos(angles), np.sin(angles)])[[*range(16), 0]]
    features = [
        {
            "type": "Feature",
            "geometry": {"type": "Polygon", "coordinates": [np.add(ring, (c.x, c.y)).round(1).tolist()]},
            "properties": {"objectType": "annotation", "classification": {"name": c.label}},
        }
        for c in cells
    ]
    write_text(path, json.dumps({"type": "FeatureCollection", "features": features}))


def write_pyramid(
    path: Path, size: tuple[int, int], pictures: Sequence[tuple[int, int, np.ndarray]], glass: np.ndarray
) -> None:
    """Pictures from `draw_cell`, each at its left and top, on glass. Only one stored tile is in memory."""
    description = f"Aperio format, synthetic\n{size[0]}x{size[1]}|AppMag = 20|MPP = {MPP}"
    with atomic(path) as partial, tifffile.TiffWriter(partial, bigtiff=True) as tiff:
        for downsample in DOWNSAMPLES:
            width, height = size[0] // downsample, size[1] // downsample
            tiff.write(
                _encoded_tiles(width, height, [_shrink(*each, downsample) for each in pictures], glass),
                shape=(height, width, 3),
                dtype=np.uint8,
                tile=(STORED_TILE, STORED_TILE),
                compression="jpeg",
                photometric="ycbcr",
                subsampling=(2, 2),
                description=description,
                metadata=None,
            )
            if max(width, height) <= 1024:
                break


def _encoded_tiles(
    width: int, height: int, pictures: Sequence[tuple[int, int, np.ndarray]], glass: np.ndarray
) -> Iterator[bytes]:
    side = STORED_TILE
    touching = defaultdict(list)
    for left, top, picture in pictures:
        for row in range(top // side, (top + picture.shape[0] - 1) // side + 1):
            for column in range(left // side, (left + picture.shape[1] - 1) // side + 1):
                touching[row, column].append((left - column * side, top - row * side, picture))
    blank = (255 * glass + np.random.default_rng(0).normal(0, 1.2, (side, side, 1))).astype(np.float32)
    encoded_blank = _jpeg(blank)
    for place in np.ndindex(-(-height // side), -(-width // side)):
        if place not in touching:
            yield encoded_blank
            continue
        tile = blank.copy()
        for left, top, picture in touching[place]:
            part = picture[max(-top, 0) : side - top, max(-left, 0) : side - left]
            tile[max(top, 0) :, max(left, 0) :][: part.shape[0], : part.shape[1]] *= part
        yield _jpeg(tile)


def _jpeg(tile: np.ndarray) -> bytes:
    return bytes(imagecodecs.jpeg8_encode(cv2.convertScaleAbs(tile), level=80, subsampling=(2, 2)))


def _shrink(left: int, top: int, picture: np.ndarray, factor: int) -> tuple[int, int, np.ndarray]:
    if factor == 1:
        return left, top, picture
    height, width = picture.shape[:2]
    margins = ((top % factor, -(top + height) % factor), (left % factor, -(left + width) % factor), (0, 0))
    aligned = np.pad(picture, margins, constant_values=1)
    small = cv2.resize(aligned, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA)
    return left // factor, top // factor, small


def _scatter(rng: np.random.Generator, number: int, size: tuple[int, int]) -> list[tuple[int, int]]:
    """Places where no two cells touch. Their lattice is out of step with any usual grid of tiles."""
    pitch = 300
    columns, rows = size[0] // pitch, size[1] // pitch
    if number > columns * rows:
        raise ValueError(f"a slide of {size[0]} × {size[1]} px has room for {columns * rows} cells")
    squares = np.divmod(rng.choice(columns * rows, number, replace=False), rows)
    jitter = rng.integers(CELL_PIXELS // 2, pitch - CELL_PIXELS // 2, (number, 2))
    return [(x, y) for x, y in (np.column_stack(squares) * pitch + jitter).tolist()]


def _blob(rng: np.random.Generator, size: int, radius: float, roughness: float) -> np.ndarray:
    angles = np.linspace(0, 2 * np.pi, 48, endpoint=False)
    waves = sum(roughness * rng.normal() * np.cos(n * angles + rng.uniform(0, 7)) for n in range(2, 6))
    reach = np.clip(radius * (1 + waves), 0.02, 0.47) * size
    outline = size / 2 + np.column_stack([reach * np.cos(angles), reach * np.sin(angles)])
    mask = np.zeros((size, size), np.uint8)
    cv2.fillPoly(mask, [np.round(outline * 16).astype(np.int32)], 255, cv2.LINE_AA, shift=4)
    return cv2.GaussianBlur(mask.astype(np.float32) / 255, (0, 0), 0.7)


def _texture(rng: np.random.Generator, size: int, grains: int) -> np.ndarray:
    coarse = rng.normal(size=(grains, grains)).astype(np.float32)
    return cv2.resize(coarse, (size, size), interpolation=cv2.INTER_CUBIC)
