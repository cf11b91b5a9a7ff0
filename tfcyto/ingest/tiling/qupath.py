"""The objects in a QuPath GeoJSON file, and which of them a person drew or classified."""

import ast
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import shapely
from shapely.geometry import shape

# What screening writes into tiles.geojson. QuPath keeps an object's metadata, and may drop its measurements.
GUESS_KEY = "tfcyto_guess"
SCREENING_CLASSES = ("suspicious", "not suspicious")
_GALLERY_NAME = re.compile(r"\d+: [01]\.\d{3}")

_DETECTIONS = {"detection", "cell", "tile", "pathdetectionobject", "pathcellobject", "pathtileobject"}
_CONTAINERS = {"root", "tmacore", "tma_core", "pathrootobject", "tmacoreobject"}


class Origin(Enum):
    PERSON = auto()
    DETECTOR = auto()  # found by a program, whose classes a person may or may not have checked
    SCREENING = auto()  # written by `tfcyto predict`, and still in the class that the model gave it


@dataclass(frozen=True)
class QuPathObject:
    geometry: shapely.Geometry
    classification: str
    name: str
    is_detection: bool
    has_score: bool
    guess: str  # the class that screening gave it, if the file records that


def origins(objects: list[QuPathObject]) -> list[Origin]:
    """Screening's objects are squares of one size, which still shows when QuPath has dropped their marks."""
    squares = [_square(each.geometry) for each in objects]
    guessed = {square for each, square in zip(objects, squares, strict=True) if square and _is_guess(each)}
    sides = {side for *_, side in guessed}

    def origin(each: QuPathObject, square: tuple[int, int, int] | None) -> Origin:
        is_tile = square is not None and square[2] in sides and _is_scored_tile(each)
        if _is_marked(each) or is_tile or square in guessed:
            # Without a record of the guess, either of screening's classes may be the model's.
            guesses = [each.guess] if each.guess else SCREENING_CLASSES
            return Origin.SCREENING if each.classification in ("", *guesses) else Origin.PERSON
        return Origin.DETECTOR if each.is_detection else Origin.PERSON

    return list(map(origin, objects, squares))


def _is_guess(each: QuPathObject) -> bool:
    return _is_marked(each) or (each.classification in SCREENING_CLASSES and _is_scored_tile(each))


def _is_marked(each: QuPathObject) -> bool:
    return bool(each.guess or _GALLERY_NAME.fullmatch(each.name))


def _is_scored_tile(each: QuPathObject) -> bool:
    return each.is_detection or each.has_score


def _square(geometry: shapely.Geometry) -> tuple[int, int, int] | None:
    """Its left, top and side, if it is an upright square."""
    if shapely.get_num_coordinates(geometry) != 5:
        return None
    left, top, right, bottom = geometry.bounds
    side = right - left
    is_square = 0 < side < 1e9 and abs(bottom - top - side) < 0.5 and geometry.area > 0.99 * side**2
    return (round(left), round(top), round(side)) if is_square else None


def read_objects(content: Any) -> Iterator[QuPathObject]:
    """Every object with a shape, nested ones too."""
    for feature in content if isinstance(content, list) else [content]:
        if not isinstance(feature, dict):
            raise ValueError("it holds something that is not a GeoJSON object")
        if "features" in feature:
            yield from read_objects(feature["features"])
            continue
        properties = _unpacked(feature.get("properties")) or {}
        # QuPath has called an object's kind all of these, and at first kept it in the id.
        names = (*(properties.get(key) for key in ("objectType", "object_type", "type")), feature.get("id"))
        kind = next((str(each).casefold() for each in names if each), "")
        geometry = feature.get("geometry", feature)
        if geometry is not None and kind not in _CONTAINERS:
            if not isinstance(geometry, dict) or not isinstance(geometry.get("type"), str):
                raise ValueError("an object has no GeoJSON geometry, such as a Polygon or a Point")
            metadata = _unpacked(properties.get("metadata"))
            yield QuPathObject(
                shape(geometry),
                _class_name(properties.get("classification")),
                "" if properties.get("name") is None else str(properties["name"]).strip(),
                kind in _DETECTIONS,
                _has_score(_unpacked(properties.get("measurements"))),
                str(metadata.get(GUESS_KEY, "")) if isinstance(metadata, dict) else "",
            )
        for key in ("childObjects", "children"):
            if isinstance(children := _unpacked(properties.get(key)), list):
                yield from read_objects([each for each in children if isinstance(each, dict)])


def _has_score(measurements: Any) -> bool:
    if isinstance(measurements, list):
        return any(isinstance(each, dict) and each.get("name") == "score" for each in measurements)
    return isinstance(measurements, dict) and "score" in measurements


def _class_name(classification: Any) -> str:
    classification = _unpacked(classification)
    if isinstance(classification, dict):
        classification = classification.get("name") or classification.get("names")
    if isinstance(classification, list):
        classification = ": ".join(classification)
    return "" if classification is None else str(classification).strip()


def _unpacked(value: Any) -> Any:
    """Map software such as GeoPandas saves a nested value as text, in JSON's spelling or in Python's."""
    if not isinstance(value, str) or not re.match(r"""\s*(\{|\[\s*["'{])""", value):
        return value
    try:
        return json.loads(value)
    except ValueError:
        return ast.literal_eval(value.strip())
