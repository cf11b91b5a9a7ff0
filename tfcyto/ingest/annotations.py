"""Reading outlines and points drawn in QuPath, ASAP or ImageScope."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import shapely
from shapely import affinity
from shapely.geometry import shape

from tfcyto.console import warn
from tfcyto.data.images import list_files
from tfcyto.errors import UserError, count, some_of
from tfcyto.tables import fold

ANNOTATION_SUFFIXES = frozenset({".geojson", ".json", ".xml"})
MAX_ANNOTATION_BYTES = 512 * 1024**2

_EXPECTED = "Expected GeoJSON exported from QuPath, or XML saved by ASAP or ImageScope."
_AUTOMATIC_NAME = re.compile(r"(annotation( group)?|layer) \d+|none|description", re.IGNORECASE)
_IMAGESCOPE_RECTANGLE, _IMAGESCOPE_ELLIPSE, _IMAGESCOPE_ARROW, _IMAGESCOPE_RULER = "1", "2", "3", "4"


@dataclass(frozen=True)
class Annotation:
    label: str  # empty if it has no class
    geometry: shapely.Geometry


def read_annotations(path: Path, bounds_origin: Sequence[int] = (0, 0)) -> list[Annotation]:
    """A file's annotations in level-0 pixels. QuPath counts from the slide's bounds, and the others do not."""
    if path.stat().st_size > MAX_ANNOTATION_BYTES:
        raise UserError(
            f"{path} is larger than the {MAX_ANNOTATION_BYTES >> 20} MB that annotations may be. "
            "Export them without measurements, or without detections."
        )
    try:
        if path.suffix.lower() == ".xml":
            return list(_from_xml(ElementTree.parse(path).getroot()))
        return [
            Annotation(each.label, affinity.translate(each.geometry, *bounds_origin))
            if any(bounds_origin)
            else each
            for each in _from_geojson(json.loads(path.read_bytes()))
        ]
    except KeyError as error:
        raise UserError(f"{path}: an annotation has no {error}. {_EXPECTED}") from None
    except (
        ValueError,
        TypeError,
        AttributeError,
        LookupError,
        OverflowError,
        RecursionError,
        ElementTree.ParseError,
        shapely.errors.ShapelyError,
    ) as error:
        raise UserError(f"{path} cannot be read ({error}). {_EXPECTED}") from None


def match_annotations(source: Path, slides: Sequence[Path]) -> dict[str, Path]:
    """Each slide's file, by name: a.geojson or a.svs.geojson for a.svs. One file serves one slide."""
    if not source.exists():
        raise UserError(f"{source}: there is no such file or folder.")
    if source.is_file() and len(slides) == 1:
        return {slides[0].stem: source}
    files = [source] if source.is_file() else list_files(source)
    files = [file for file in files if file.suffix.lower() in ANNOTATION_SUFFIXES]
    names = {fold(each): slide.stem for slide in slides for each in (slide.name, slide.stem)}
    found = defaultdict(list)
    for file in files:
        found[names.get(fold(file.stem), "")].append(file)
    unmatched = [file.name for file in found.pop("", [])]
    if not found:
        raise UserError(
            f"No annotations in {source} are named after a slide. Expected names such as "
            f"{slides[0].stem}.geojson or {slides[0].stem}.xml; found {some_of(unmatched) or 'none'}."
        )
    for name, several in found.items():
        if len(several) > 1:
            raise UserError(f"{some_of(several)} all annotate the slide {name}. Keep one of them there.")
    if unmatched:
        warn(f"{count(len(unmatched), 'annotation file')} of no slide given here: {some_of(unmatched)}.")
    if bare := [slide.stem for slide in slides if slide.stem not in found]:
        warn(f"{count(len(bare), 'slide')} with no annotation file: {some_of(bare)}.")
    return {name: file for name, (file,) in found.items()}


def _from_geojson(content: Any) -> Iterator[Annotation]:
    features = content if isinstance(content, list) else content.get("features", [content])
    properties = [feature.get("properties") or {} for feature in features]
    classes = [_qupath_class(each.get("classification")) for each in properties]
    # Where classes are in use, a name is only a remark.
    labels = classes if any(classes) else [_first_name(each.get("name")) for each in properties]
    for feature, label in zip(features, labels, strict=True):
        geometry = feature.get("geometry", feature)
        if geometry is not None:
            yield Annotation(label, _sound(shape(geometry)))


def _qupath_class(classification: Any) -> str:
    if isinstance(classification, dict):
        classification = classification.get("name") or classification.get("names")
    if isinstance(classification, list):
        classification = ": ".join(classification)
    return "" if classification is None else str(classification).strip()


def _from_xml(root: ElementTree.Element) -> Iterator[Annotation]:
    if root.tag == "ASAP_Annotations":
        return _from_asap(root)
    if root.tag == "Annotations":
        return (each for layer in root.iterfind("Annotation") for each in _from_imagescope(layer))
    raise ValueError(f"it starts with <{root.tag}>")


def _from_asap(root: ElementTree.Element) -> Iterator[Annotation]:
    elements = [each for each in root.iterfind("Annotations/Annotation") if each.get("Type") != "Measurement"]
    groups = [each.get("PartOfGroup", "").strip() for each in elements]
    groups = ["" if group == "None" else group for group in groups]
    labels = groups if any(groups) else [_first_name(each.get("Name")) for each in elements]
    for element, label in zip(elements, labels, strict=True):
        points = _points(sorted(element.iter("Coordinate"), key=lambda each: int(each.get("Order", 0))))
        dots = element.get("Type") in ("Dot", "PointSet")
        yield Annotation(label, _sound(shapely.MultiPoint(points) if dots else _outline(points)))


def _from_imagescope(layer: ElementTree.Element) -> Iterator[Annotation]:
    drawn, cut_out = [], []
    for region in layer.iterfind("Regions/Region"):
        kind, points = region.get("Type"), _points(list(region.iter("Vertex")))
        if kind in (_IMAGESCOPE_ARROW, _IMAGESCOPE_RULER):
            continue
        if kind == _IMAGESCOPE_ELLIPSE and len(points) == 2:
            circle = shapely.Point(points.mean(axis=0)).buffer(1)
            geometry = affinity.scale(circle, *np.ptp(points, axis=0) / 2)
        elif kind == _IMAGESCOPE_RECTANGLE and len(points) == 2:
            geometry = shapely.box(*points.ravel())
        else:
            geometry = _outline(points)
        if region.get("NegativeROA") == "1":
            cut_out.append(_sound(geometry))
            continue
        label = _first_name(
            layer.get("Name"),
            region.get("Text"),
            *(each.get("Value") for each in region.iterfind("Attributes/Attribute")),
            *(each.get(key) for each in layer.iterfind("Attributes/Attribute") for key in ("Value", "Name")),
        )
        drawn.append(Annotation(label, _sound(geometry)))
    holes = shapely.STRtree(cut_out)
    for each in drawn:
        # A region drawn inside a hole is an island, which that hole does not remove.
        near = holes.geometries[holes.query(each.geometry)]
        near = near[~shapely.contains(near, each.geometry)]
        yield Annotation(each.label, each.geometry - shapely.union_all(near)) if len(near) else each


def _first_name(*candidates: object) -> str:
    names = (str(each).strip() for each in candidates if each is not None)
    return next((name for name in names if name and not _AUTOMATIC_NAME.fullmatch(name)), "")


def _points(elements: list[ElementTree.Element]) -> np.ndarray:
    # ASAP writes the decimal comma of the computer that it runs on.
    numbers = [float(each.attrib[axis].replace(",", ".")) for each in elements for axis in "XY"]
    return np.reshape(numbers, (-1, 2))


def _outline(points: np.ndarray) -> shapely.Geometry:
    return shapely.Polygon(points) if len(points) >= 3 else shapely.MultiPoint(points)


def _sound(geometry: shapely.Geometry) -> shapely.Geometry:
    """A freehand outline often crosses itself, which leaves its area undefined until it is mended."""
    if not np.isfinite(shapely.get_coordinates(geometry)).all():
        raise ValueError("a coordinate is not a number")
    return geometry if geometry.is_valid else shapely.make_valid(geometry, method="structure")
