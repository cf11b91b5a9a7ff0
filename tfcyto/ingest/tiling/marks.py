"""What people marked on each slide or photograph, from annotation files or from a table of points."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import shapely
from PIL import ExifTags, Image

from tfcyto.ingest.tiling.annotations import Annotation, match_annotations, read_annotations
from tfcyto.ingest.tiling.point_tables import read_point_table
from tfcyto.ingest.tiling.qupath import SCREENING_CLASSES, Origin
from tfcyto.ingest.tiling.readers.photograph import is_photograph
from tfcyto.ingest.tiling.readers.slide import open_slide
from tfcyto.ingest.tiling.scale import MeasuredSlide
from tfcyto.progress import note, warn
from tfcyto.spelling import spelling_key
from tfcyto.tables import TABLE_SUFFIXES
from tfcyto.wording import count, some_of

CELL_AREA = 100.0**2  # µm²: a smaller outline is taken for one cell's
SLIVER = 0.01  # of the largest piece of the same annotation: a brush leaves such crumbs
CLEARLY_DARKER = 10  # grey levels


@dataclass(frozen=True)
class Marks:
    """The annotations of one slide or photograph, in its level-0 pixels."""

    source: Path
    annotations: list[Annotation]

    def trusted(self, use_detections: bool) -> tuple[list[Annotation], list[shapely.Geometry]]:
        """What a person drew or checked, with or without a class, and the areas that are marked to be ignored."""
        found, file = self.annotations, self.source
        trusted = {Origin.PERSON, Origin.DETECTOR} if use_detections else {Origin.PERSON}
        if guesses := sum(each.origin == Origin.SCREENING for each in found):
            note(
                f"Skipped {count(guesses, 'object')} from screening in {file}, because a model must not "
                "learn from its own predictions. To use one, give it a class other than "
                f"{' or '.join(map(repr, SCREENING_CLASSES))}."
            )
        if not use_detections and (detected := sum(each.origin == Origin.DETECTOR for each in found)):
            warn(
                f"Skipped {count(detected, 'detection')} in {file}, because a program may have chosen the classes. "
                "If a person classified or checked them, add --use-detections."
            )
        found = [each for each in found if each.origin in trusted]
        if starred := [each for each in found if each.is_starred]:
            note(
                f"{file} has {count(len(starred), 'annotation')} in a class that ends in *. "
                "Such a class is not a label."
            )
        ignored = [each.geometry for each in starred if "ignore*" in spelling_key(each.label)]
        return [each for each in found if not each.is_starred], ignored


def read_marks(source: Path, slides: Sequence[MeasuredSlide], paths: Sequence[Path] = ()) -> dict[str, Marks]:
    """By the name of each file that has some. `paths` are all the files that were given, readable or not."""
    parts = {part.name: part for slide in slides for part in slide.parts}
    paths = paths or [part.path for part in parts.values()]
    if source.suffix.lower() in TABLE_SUFFIXES:
        tables = read_point_table(source, slides, paths)
        if bare := [name for name in parts if name not in tables]:
            warn(f"{source} has no point on {some_of(bare)}.")
        marks = {name: Marks(source, as_annotations(rows)) for name, rows in tables.items() if name in parts}
    else:
        marks = {
            name: Marks(file, read_annotations(file, parts[name].origin))
            for name, file in match_annotations(source, paths).items()
            if name in parts
        }
    return _upright(marks, parts)


def read_points(
    source: Path, slides: Sequence[MeasuredSlide], use_detections: bool = False
) -> dict[str, pd.DataFrame]:
    """The `x`, `y` and `label` of the cells that a person marked, by the name of each file that has marks."""
    mpp = {part.name: part.mpp for slide in slides for part in slide.parts}
    return {
        name: marked_cells(marks.trusted(use_detections)[0], CELL_AREA / mpp[name] ** 2)
        for name, marks in read_marks(source, slides).items()
    }


def marked_cells(annotations: Sequence[Annotation], largest_area: float) -> pd.DataFrame:
    """`x`, `y` and `label` of each point and of the centre of each small outline, indexed by its annotation."""
    pieces, owner = split_pieces([each.geometry for each in annotations])
    area, kind = shapely.area(pieces), shapely.get_dimensions(pieces)
    largest = pd.Series(area).groupby(owner).transform("max").to_numpy()
    is_cell = (kind == 0) | ((kind == 2) & (area < largest_area) & (area >= SLIVER * largest))
    is_cell &= ~shapely.is_empty(pieces)
    cells, centres = pieces[is_cell], shapely.centroid(pieces[is_cell])
    centres = np.where(shapely.contains(cells, centres), centres, shapely.point_on_surface(cells))
    points = pd.DataFrame(shapely.get_coordinates(centres), owner[is_cell], ["x", "y"])
    return points.assign(label=[annotations[number].label for number in points.index])


def split_pieces(geometries: Sequence[shapely.Geometry]) -> tuple[np.ndarray, np.ndarray]:
    """Single points, lines and polygons, and the number of the geometry that each came from."""
    # Twice, for a collection that holds multi-part shapes.
    pieces, owner = shapely.get_parts(np.array(geometries, object), return_index=True)
    pieces, outer = shapely.get_parts(pieces, return_index=True)
    return pieces, owner[outer]


def as_annotations(points: pd.DataFrame) -> list[Annotation]:
    return list(map(Annotation, points["label"], shapely.points(points[["x", "y"]].to_numpy(float))))


def _upright(marks: Mapping[str, Marks], parts: Mapping[str, MeasuredSlide]) -> dict[str, Marks]:
    """A camera may store a photograph on its side, with a tag that some programs obey and others ignore.

    Marks do not say which kind of program made them, but they lie on cells, which are darker than glass.
    """
    upright, turned, unsure = dict(marks), [], []
    for name, own in marks.items():
        path, shapes = parts[name].path, [each.geometry for each in own.annotations]
        if not shapes or not is_photograph(path) or (orientation := _orientation(path)) not in range(2, 9):
            continue
        with open_slide(path) as opened:
            darkest = cv2.blur(opened.flatten(opened.read(0, 0, 0, *opened.size))[1], (5, 5))
        moved = _turned(shapes, orientation, opened.size)
        gain = _brightness_under(shapes, darkest) - _brightness_under(moved, darkest)
        if gain > CLEARLY_DARKER:
            turned.append(name)
            annotations = [
                replace(each, geometry=to) for each, to in zip(own.annotations, moved, strict=True)
            ]
            upright[name] = Marks(own.source, annotations)
        elif gain > -CLEARLY_DARKER:
            unsure.append(name)
    if turned:
        note(
            f"The camera stored {some_of(turned)} with a tag that turns the picture. The annotations fit the "
            "picture without that turn, so they were turned with it."
        )
    if unsure:
        warn(
            f"The camera stored {some_of(unsure)} with a tag that turns the picture, and some programs ignore "
            "that tag. The annotations are taken to be on the turned picture. Check that your annotation "
            "program shows it the same way up as the picture in overviews/."
        )
    return upright


def _orientation(path: Path) -> int:
    with Image.open(path) as image:
        return image.getexif().get(ExifTags.Base.Orientation, 1)


def _turned(
    shapes: list[shapely.Geometry], orientation: int, size: tuple[int, int]
) -> list[shapely.Geometry]:
    """From the pixels as they are stored to the upright picture, which has this size."""
    is_mirrored = [orientation in (2, 3, 6, 7), orientation in (3, 4, 7, 8)]

    def move(points: np.ndarray) -> np.ndarray:
        points = points[:, ::-1] if orientation >= 5 else points
        return np.where(is_mirrored, np.subtract(size, points), points)

    return list(shapely.transform(np.array(shapes, object), move))


def _brightness_under(shapes: list[shapely.Geometry], darkest: np.ndarray) -> float:
    points = shapely.get_coordinates(shapely.point_on_surface(split_pieces(shapes)[0]))
    x, y = points[((points >= 0) & (points < darkest.shape[::-1])).all(axis=1)].astype(int).T
    return float(darkest[y, x].sum() + 255 * (len(points) - len(x))) / max(len(points), 1)
