"""One screened slide's own files: its table, its heat maps, its gallery, and GeoJSON for QuPath."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pandas as pd
from PIL import Image, ImageDraw, ImageFont

from tfcyto.files import safe_name, write_text
from tfcyto.ingest.encoding import save_picture
from tfcyto.ingest.tiling.pictures import paint_tiles, ring_cells, write_overview
from tfcyto.ingest.tiling.qupath import GUESS_KEY, SCREENING_CLASSES
from tfcyto.ingest.tiling.scale import Tiling
from tfcyto.ingest.tiling.slide_pass import SlidePass
from tfcyto.iterables import grouped
from tfcyto.report.overlay import is_empty, overlay
from tfcyto.report.page import Picture, image_uri
from tfcyto.tables import write_safe_csv

# At the lower end, the middle and the upper end.
HEAT = np.array([(0, 114, 178), (240, 228, 66), (200, 20, 20)])
HEAT_MAP = "heatmap.jpg"
EVIDENCE_SHOWN = 4
LEGEND_HEIGHT = 40
LEAST_ON_SLIDE = 50
LEAST_ON_PHOTOGRAPH = {"cell": 5, "tile": 1}


@dataclass(kw_only=True)
class Suspect:
    photograph: str  # if the slide is joined from several
    x: int  # a tile's top left corner, or a cell's centre
    y: int
    score: float
    strongest: int  # of the suspicious classes
    pixels: np.ndarray
    raw_map: np.ndarray | None = None  # of that class, if Grad-CAM has explained it


@dataclass(frozen=True, kw_only=True)
class Method:
    classes: tuple[str, ...]  # a tile's score is the sum of their probabilities or, with bags, their evidence
    all_classes: tuple[str, ...]
    tiling: Tiling
    has_cells: bool
    has_bags: bool
    min_tiles: int | None
    models: int

    @property
    def noun(self) -> str:
        return "cell" if self.has_cells else "tile"

    @property
    def measure(self) -> str:
        return "evidence" if self.has_bags else "score"

    @property
    def ends(self) -> tuple[int, int]:
        """Of the heat map's colours. They are the same for all slides, so that two maps can be compared."""
        return (-EVIDENCE_SHOWN, EVIDENCE_SHOWN) if self.has_bags else (0, 1)

    @property
    def count_columns(self) -> dict[str, str]:
        """The work list's column for each class. A bag model gives no cell a class, so its counts say less."""
        prefix = "n_supporting_" if self.has_bags else "n_"
        return {name: prefix + name for name in self.all_classes if self.has_cells}

    def least_tiles(self, is_photograph: bool) -> int:
        """A photograph that is judged alone shows one field, and cannot hold as much as a slide."""
        if self.min_tiles is not None:
            return max(self.min_tiles, 1)
        return LEAST_ON_PHOTOGRAPH[self.noun] if is_photograph else LEAST_ON_SLIDE


@dataclass(frozen=True)
class _Frame:
    """How one file's pixels lie on its heat map and in QuPath, which counts from the scanned part."""

    origin: np.ndarray
    scale: float
    extent: int


class SlideFiles:
    """All but the slide's page, which must wait for its result."""

    def __init__(self, folder: Path, method: Method) -> None:
        self.folder, self._method = folder, method
        self._frames: dict[str, _Frame] = {}

    def draw(self, photograph: str, run: SlidePass, tiles: pd.DataFrame) -> None:
        """The pictures of one of the slide's files. They are written at once, since there may be hundreds."""
        self._frames[photograph] = _Frame(run.survey.origin, run.survey.thumbnail_scale, run.reader.extent)
        folder = self.folder / _subfolder(photograph)
        write_overview(run, folder / "overview.jpg")
        save_picture(_heat_map(run, tiles, self._method), folder / HEAT_MAP)

    def finish(self, tiles: pd.DataFrame, suspects: Sequence[Suspect], for_page: Path) -> None:
        """`tiles` are in the order of `suspects`. What the page will show is kept in the file `for_page`."""
        method = self._method
        files = tiles["photograph"] if "photograph" in tiles else pd.Series("", tiles.index)
        extents = files.map({name: frame.extent for name, frame in self._frames.items()})
        table = tiles.drop(columns="suspicious").rename(columns={"score": method.measure})
        write_safe_csv(table.assign(extent=extents).round(6), self.folder / f"{method.noun}s.csv")
        rows, maps = files.groupby(files).indices, []
        ranked = grouped(enumerate(suspects, 1), lambda each: each[1].photograph)
        for name in dict.fromkeys([*files.unique(), *self._frames]):
            own, folder = tiles.iloc[rows.get(name, [])], self.folder / _subfolder(name)
            objects = _geojson(own, len(suspects), self._frames[name], method)
            write_text(folder / f"{method.noun}s.geojson", objects)
            if name in ranked:
                _number(folder / HEAT_MAP, ranked[name], self._frames[name])
            highest = f"{own['score'].max():.3f}" if len(own) else ""
            maps.append({"name": name, "folder": _subfolder(name), "tiles": len(own), "highest": highest})
        pictures = [asdict(_picture(rank, each, method)) for rank, each in enumerate(suspects, 1)]
        write_text(for_page, json.dumps({"pictures": pictures, "maps": maps}))


def _subfolder(photograph: str) -> str:
    return f"photographs/{safe_name(photograph)}" if photograph else "."


def _picture(rank: int, tile: Suspect, method: Method) -> Picture:
    plain = image_uri(tile.pixels, 384)
    lines = [f"{rank}. {method.measure.capitalize()} {tile.score:.3f} at x {tile.x}, y {tile.y}"]
    lines += [f"in {tile.photograph}"] * bool(tile.photograph)
    if method.has_cells:
        return Picture([plain], lines)
    if tile.raw_map is None:
        return Picture([plain], [*lines, "Grad-CAM cannot explain this network."])
    if is_empty(tile.raw_map):
        return Picture([plain], [*lines, "Its Grad-CAM map is empty."])
    return Picture([plain, image_uri(overlay(tile.pixels, tile.raw_map), 384)], lines)


def _colours(scores: np.ndarray) -> np.ndarray:
    return np.column_stack([np.interp(scores, (0, 0.5, 1), channel) for channel in HEAT.T]).astype(np.uint8)


def _heat_map(run: SlidePass, tiles: pd.DataFrame, method: Method) -> Image.Image:
    tiles = tiles.sort_values("score")  # so that the most suspicious lie on top
    scores, corners = np.interp(tiles["score"], method.ends, (0, 1)), tiles[["x", "y"]].to_numpy(int)
    if method.has_cells:
        painted = ring_cells(run, corners, _colours(scores))
    else:
        painted = paint_tiles(run, corners, _colours(scores), 0.25 + 0.35 * scores)
    page = Image.new("RGB", (max(painted.width, 480), painted.height + LEGEND_HEIGHT), "white")
    page.paste(painted, (0, LEGEND_HEIGHT))
    bar = cv2.resize(_colours(np.linspace(0, 1, 256))[None], (256, 20))
    page.paste(Image.fromarray(bar), (130, 10))
    draw, font = ImageDraw.Draw(page), ImageFont.load_default(20)
    measure = "Evidence" if method.has_bags else f"{method.noun.capitalize()} score"
    draw.text((122, 20), f"{measure}  {method.ends[0]}", "black", font, "rm")
    draw.text((394, 20), str(method.ends[1]), "black", font, "lm")
    return page


def _number(heat_map: Path, ranked: Sequence[tuple[int, Suspect]], frame: _Frame) -> None:
    with Image.open(heat_map) as stored:
        page = stored.convert("RGB")
    draw, font = ImageDraw.Draw(page), ImageFont.load_default(20)
    for rank, each in reversed(ranked):
        x, y = np.subtract((each.x, each.y), frame.origin) * frame.scale
        place = min(x + 6, page.width - 28), min(y + 4 + LEGEND_HEIGHT, page.height - 26)
        draw.text(place, str(rank), "black", font, stroke_width=2, stroke_fill="white")
    save_picture(page, heat_map)


def _geojson(tiles: pd.DataFrame, named: int, frame: _Frame, method: Method) -> str:
    """Every tile or cell as a detection, and the gallery's as annotations too. The index gives the ranks."""
    square = frame.extent * np.array([(0, 0), (1, 0), (1, 1), (0, 1), (0, 0)])
    places = tiles[["centre_x", "centre_y"] if method.has_cells else ["x", "y"]].to_numpy(int) - frame.origin
    verdicts = pd.Series(np.where(tiles["suspicious"], *SCREENING_CLASSES), tiles.index)
    classes = tiles.get("prediction", verdicts)
    features = []
    for row, place, score, verdict, name in zip(
        tiles.index, places, tiles["score"], verdicts, classes, strict=True
    ):
        if method.has_cells:
            geometry = {"type": "Point", "coordinates": place.tolist()}
        else:
            geometry = {"type": "Polygon", "coordinates": [(square + place).tolist()]}
        kinds: list[tuple[str, dict[str, Any]]] = [(name, {"objectType": "detection"})]
        if row < named:
            # Never in a class of the model, which `tile` could take for a person's label.
            kinds.append((verdict, {"objectType": "annotation", "name": f"{row + 1}: {score:.3f}"}))
        colour = HEAT[2 if verdict == SCREENING_CLASSES[0] else 0].tolist()
        for guess, kind in kinds:
            properties = kind | {
                "classification": {"name": guess, "color": colour},
                "metadata": {GUESS_KEY: guess},
                "measurements": {method.measure: round(score, 6)},
            }
            features.append(json.dumps({"type": "Feature", "geometry": geometry, "properties": properties}))
    return '{"type": "FeatureCollection", "features": [\n' + ",\n".join(features) + "\n]}\n"
