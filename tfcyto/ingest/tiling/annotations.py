"""Reading outlines and points drawn in QuPath, ASAP or ImageScope."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import shapely
from shapely import affinity

from tfcyto.data.images import list_files
from tfcyto.errors import UserError
from tfcyto.files import require_exists
from tfcyto.ingest.tiling.qupath import Origin, origins, read_objects
from tfcyto.ingest.tiling.readers.recognising import may_be_read
from tfcyto.ingest.tiling.slide_names import SlideFinder
from tfcyto.iterables import grouped
from tfcyto.progress import warn
from tfcyto.wording import count, some_of

ANNOTATION_SUFFIXES = frozenset({".geojson", ".json", ".xml"})
# By file ending: what it is, and the way to a format that is read.
UNREAD_ANNOTATIONS = {
    ".ndpa": ("Hamamatsu's NDPA format", "Import it into QuPath with an NDPA extension, and export GeoJSON."),
    ".annotations": ("HALO's format", "Export the annotations from HALO as GeoJSON."),
    ".qpdata": ("QuPath's project format", "In QuPath, choose File > Export objects as GeoJSON."),
    ".qpproj": ("QuPath's project format", "In QuPath, choose File > Export objects as GeoJSON."),
}
MAX_ANNOTATION_BYTES = 512 * 1024**2

_EXPECTED = "Expected GeoJSON exported from QuPath, XML saved by ASAP or ImageScope, or a table of points."
_AUTOMATIC_NAME = re.compile(r"(annotation( group)?|layer) \d+|none|description", re.IGNORECASE)
_IMAGESCOPE_RECTANGLE, _IMAGESCOPE_ELLIPSE, _IMAGESCOPE_ARROW, _IMAGESCOPE_RULER = "1", "2", "3", "4"


@dataclass(frozen=True)
class Annotation:
    label: str  # empty if it has no class
    geometry: shapely.Geometry
    origin: Origin = Origin.PERSON

    @property
    def is_starred(self) -> bool:
        """In QuPath, a class such as Ignore* or Region* marks an area without saying what is in it."""
        return any(part.strip().endswith("*") for part in self.label.split(":"))


def read_annotations(path: Path, bounds_origin: Sequence[int] = (0, 0)) -> list[Annotation]:
    """A file's annotations in level-0 pixels. QuPath counts from the slide's bounds, and the others do not."""
    if path.suffix.lower() in UNREAD_ANNOTATIONS:
        raise UserError(_unread(path))
    if path.stat().st_size > MAX_ANNOTATION_BYTES:
        raise UserError(
            f"{path} is larger than the {MAX_ANNOTATION_BYTES >> 20} MB allowed for annotations. "
            "Export them without measurements, or without detections."
        )
    content = path.read_bytes()
    try:
        if path.suffix.lower() == ".xml":
            return list(_from_xml(ElementTree.fromstring(content)))
        return list(_from_geojson(json.loads(content), bounds_origin))
    except KeyError as error:
        raise UserError(f"{path}: an annotation has no {error}. {_EXPECTED}") from None
    except (
        Exception
    ) as error:  # content of the wrong shape fails in the parsers or shapely with almost any error
        raise UserError(f"{path} cannot be read ({error}). {_EXPECTED}") from None


def match_annotations(source: Path, slides: Sequence[Path]) -> dict[str, Path]:
    """Each slide's file, by name: a.geojson or a.svs.geojson for a.svs. One file serves one slide."""
    require_exists(source)
    find = SlideFinder(slides)
    wanted = [name for name, path in find.paths.items() if may_be_read(path)]
    if source.is_file() and len(wanted) == 1:
        return {wanted[0]: source}
    files = [source] if source.is_file() else list_files(source)

    def slide_of(file: Path) -> str:
        return find(f"{file.absolute().parent.name}/{file.stem}") or find(file.stem)

    readable = (file for file in files if file.suffix.lower() in ANNOTATION_SUFFIXES)
    found = grouped(readable, slide_of)
    unmatched = [file.name for file in found.pop("", [])]
    unread = [file for file in files if file.suffix.lower() in UNREAD_ANNOTATIONS]
    if unread and not found:
        raise UserError(_unread(unread[0]))
    for file in unread:
        if (name := slide_of(file)) and name not in found:
            warn(_unread(file))
    if not found:
        example = next(iter(wanted), "SLIDE")
        raise UserError(
            f"No annotations in {source} are named after a slide. Expected names such as "
            f"{example}.geojson or {example}.xml; found {some_of(unmatched) or 'none'}. "
            "For a table of points, give the table's own file."
        )
    for name, several in found.items():
        if len(several) > 1:
            raise UserError(
                f"{some_of(several)} all annotate the slide {name}. Keep only one of them in that folder."
            )
    if unmatched:
        warn(
            f"Skipped {count(len(unmatched), 'annotation file')} with a name that matches no slide: "
            f"{some_of(unmatched)}."
        )
    if bare := [name for name in wanted if name not in found]:
        warn(f"There is no annotation file for {count(len(bare), 'slide')}: {some_of(bare)}.")
    return {name: file for name, (file,) in found.items()}


def without(drawn: Sequence[Annotation], areas: Sequence[shapely.Geometry]) -> Iterator[Annotation]:
    """The annotations less those areas. One drawn inside an area is an island, which that area does not remove."""
    holes = shapely.STRtree(areas)
    for each in drawn:
        near = holes.geometries[holes.query(each.geometry)]
        near = near[~shapely.contains(near, each.geometry)]
        yield replace(each, geometry=each.geometry - shapely.union_all(near)) if len(near) else each


def _unread(path: Path) -> str:
    name, advice = UNREAD_ANNOTATIONS[path.suffix.lower()]
    return f"{path} holds annotations in {name}, which tfcyto does not read. {advice}"


def _from_geojson(content: Any, bounds_origin: Sequence[int]) -> Iterator[Annotation]:
    objects = [replace(each, geometry=_sound(each.geometry)) for each in read_objects(content)]
    found = list(zip(objects, origins(objects), strict=True))
    # Where people use classes, a name is only a remark.
    classified = any(each.classification for each, origin in found if origin == Origin.PERSON)
    with_classes = {origin for each, origin in found if each.classification}
    for each, origin in found:
        name = "" if classified or origin in with_classes else _first_name(each.name)
        geometry = affinity.translate(each.geometry, *bounds_origin) if any(bounds_origin) else each.geometry
        yield Annotation(each.classification or name, geometry, origin)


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
    return without(drawn, cut_out)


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
