"""What screening writes: a work list, and for each slide a page, a heat map, a table and GeoJSON."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from PIL import Image, ImageDraw, ImageFont

from tfcyto.analysis.classes import ClassScheme
from tfcyto.analysis.intervals import estimate
from tfcyto.analysis.predictions import ArmPredictions, predictions_by_fit
from tfcyto.config.metrics import METRICS
from tfcyto.files import write_text
from tfcyto.ingest.tiling.pictures import paint_tiles, save_picture, write_overview
from tfcyto.ingest.tiling.qupath import GUESS_KEY, SCREENING_CLASSES
from tfcyto.ingest.tiling.scale import Tiling
from tfcyto.ingest.tiling.slide_pass import SlidePass
from tfcyto.report.overlay import colour_bar, is_empty, overlay
from tfcyto.report.page import Gallery, Picture, data_uri, image_uri, write_page
from tfcyto.report.table import MISSING, Table, cell_text
from tfcyto.spelling import spelling_key
from tfcyto.tables import write_safe_csv
from tfcyto.wording import count

SUSPICIOUS, INADEQUATE, FAILED, NEGATIVE = "suspicious", "inadequate", "failed", "negative"
RANKED = "ranked"  # scored, with no threshold to judge it by
WORKLIST = "worklist.html"
HEAT = np.array(
    [(0, 114, 178), (240, 228, 66), (200, 20, 20)]
)  # at the lower end, the middle and the upper end
EVIDENCE_SHOWN = 4
LEGEND_HEIGHT = 40
SHOWN_METRICS = ("sensitivity", "specificity", "accuracy", "auc")


@dataclass
class Suspect:
    x: int
    y: int
    score: float
    pixels: np.ndarray
    # Of the strongest of the suspicious classes. None if Grad-CAM cannot explain the network.
    raw_map: np.ndarray | None = None


@dataclass(frozen=True)
class Method:
    classes: tuple[
        str, ...
    ]  # a tile's score is their summed probability or, with bags, their summed evidence
    tiling: Tiling
    min_tiles: int
    models: int
    has_bags: bool

    @property
    def measure(self) -> str:
        return "evidence" if self.has_bags else "score"

    @property
    def ends(self) -> tuple[int, int]:
        """Of the heat map's colours. They are the same for all slides, so that two maps can be compared."""
        return (-EVIDENCE_SHOWN, EVIDENCE_SHOWN) if self.has_bags else (0, 1)


@dataclass(frozen=True)
class Accuracy:
    table: Table
    notes: list[str]


def slide_accuracy(worklist: pd.DataFrame, positive: pd.Series, patients: pd.Series) -> Accuracy:
    """`positive` is missing for a slide with no label. Intervals count a patient's slides as one."""
    unlabelled = positive.isna()
    trained_on = worklist["trained_on"].astype(bool) & ~unlabelled
    unscored = worklist["score"].isna() & ~unlabelled & ~trained_on
    used = ~(unlabelled | trained_on | unscored)
    slides = worklist[used]
    predictions = pd.DataFrame(
        {
            "path": slides["slide"],
            "group": patients[used].map(spelling_key),
            "label": np.where(positive[used].astype(bool), "yes", "no"),
            "prediction": slides["result"].map({SUSPICIOUS: "yes", NEGATIVE: "no"}).fillna(""),
            "p_no": 1 - slides["score"],
            "p_yes": slides["score"],
        }
    )
    tested = ArmPredictions(predictions_by_fit(predictions, ClassScheme(["no", "yes"], "yes")))
    found = {name: estimate(tested, name) for name in SHOWN_METRICS}
    shown = pd.DataFrame(
        [(METRICS[name], str(each), each.reason if used.any() else "") for name, each in found.items()],
        columns=["Metric", "Value (95% CI over patients)", "Note"],
    )
    exact = pd.DataFrame(
        [(name, each.value, each.low, each.high, len(slides)) for name, each in found.items()],
        columns=["metric", "value", "low", "high", "slides"],
    )
    positives = int(positive[used].sum())
    caption = f"Accuracy by slide, on {positives:,} positive and {len(slides) - positives:,} negative slides"
    left_out = {
        "that the model was trained on": trained_on,
        f"marked inadequate or failed, {int(positive[unscored].sum()):,} of them positive": unscored,
        "with no label": unlabelled,
    }
    notes = [
        f"These metrics leave out {count(int(these.sum()), 'slide')} {why}."
        for why, these in left_out.items()
        if these.any()
    ]
    return Accuracy(Table("metrics", caption, shown, exact), notes)


def write_slide_files(
    folder: Path,
    slide_pass: SlidePass,
    tiles: pd.DataFrame,
    suspects: Sequence[Suspect],
    tile_threshold: float,
    gallery: Path,
    method: Method,
) -> None:
    """All but the slide's page, which must wait for its result. Its pictures wait in the file `gallery`."""
    table = tiles.rename(columns={"score": method.measure}).assign(extent=slide_pass.reader.extent)
    write_safe_csv(table.round(6), folder / "tiles.csv")
    write_text(
        folder / "tiles.geojson", _geojson(slide_pass, tiles, len(suspects), tile_threshold, method.measure)
    )
    write_overview(slide_pass, folder / "overview.jpg")
    save_picture(_heat_map(slide_pass, tiles, suspects, method), folder / "heatmap.jpg")
    pictures = [_picture(rank, each, method.measure) for rank, each in enumerate(suspects, 1)]
    write_text(gallery, json.dumps(list(map(asdict, pictures))))


def write_worklist(
    out: Path,
    worklist: pd.DataFrame,
    accuracy: Accuracy | None,
    method: Method,
    rule: Sequence[str],
    galleries: Mapping[str, Path],
) -> Path:
    """The list, and a page for each slide that `write_slide_files` has been called for."""
    write_safe_csv(worklist.round(6), out / "worklist.csv")
    if accuracy:
        accuracy.table.save(out)
    slides = worklist.astype(object).map(cell_text).to_dict("records")
    shared = {"method": method, "rule": rule, "missing": MISSING}
    for slide in (each for each in slides if each["folder"]):
        folder = out / slide["folder"]
        pictures = [Picture(**each) for each in json.loads(galleries[slide["slide"]].read_bytes())]
        caption = (
            "Each tile is shown beside its Grad-CAM map. x and y give its top left corner, in pixels of the "
            "full-size slide."
        )
        write_page(
            folder / "slide.html",
            "screening.html",
            f"Slide {slide['slide']}",
            slide=slide,
            heat_map=data_uri((folder / "heatmap.jpg").read_bytes(), "image/jpeg"),
            gallery=Gallery(caption, pictures),
            colour_bar=image_uri(colour_bar()),
            **shared,
        )
    return write_page(
        out / WORKLIST, "screening.html", "Work list", slide=None, slides=slides, accuracy=accuracy, **shared
    )


def _picture(rank: int, tile: Suspect, measure: str) -> Picture:
    plain = image_uri(tile.pixels, 384)
    place = f"{rank}. {measure.capitalize()} {tile.score:.3f} at x {tile.x}, y {tile.y}"
    if tile.raw_map is None:
        return Picture([plain], [place, "Grad-CAM cannot explain this network."])
    if is_empty(tile.raw_map):
        return Picture([plain], [place, "Its Grad-CAM map is empty."])
    return Picture([plain, image_uri(overlay(tile.pixels, tile.raw_map), 384)], [place])


def _colours(scores: np.ndarray) -> np.ndarray:
    return np.column_stack([np.interp(scores, (0, 0.5, 1), channel) for channel in HEAT.T]).astype(np.uint8)


def _heat_map(
    slide_pass: SlidePass, tiles: pd.DataFrame, suspects: Sequence[Suspect], method: Method
) -> Image.Image:
    scores, corners = tiles["score"].to_numpy(float)[::-1], tiles[["x", "y"]].to_numpy(int)[::-1]
    scores = np.interp(scores, method.ends, (0, 1))
    painted = paint_tiles(slide_pass, corners, _colours(scores), 0.25 + 0.35 * scores)
    page = Image.new("RGB", (max(painted.width, 480), painted.height + LEGEND_HEIGHT), "white")
    page.paste(painted, (0, LEGEND_HEIGHT))
    bar = cv2.resize(_colours(np.linspace(0, 1, 256))[None], (256, 20))
    page.paste(Image.fromarray(bar), (130, 10))
    draw, font = ImageDraw.Draw(page), ImageFont.load_default(20)
    draw.text(
        (122, 20), f"{'Evidence' if method.has_bags else 'Tile score'}  {method.ends[0]}", "black", font, "rm"
    )
    draw.text((394, 20), str(method.ends[1]), "black", font, "lm")
    for rank, each in reversed(list(enumerate(suspects, 1))):
        x, y = slide_pass.survey.on_thumbnail(np.array([each.x, each.y]))
        place = min(x + 6, page.width - 28), min(y + 4 + LEGEND_HEIGHT, page.height - 26)
        draw.text(place, str(rank), "black", font, stroke_width=2, stroke_fill="white")
    return page


def _geojson(slide_pass: SlidePass, tiles: pd.DataFrame, named: int, threshold: float, measure: str) -> str:
    """Every tile as a detection, and the gallery's as annotations too, counted from the bounds as QuPath does."""
    square = (
        slide_pass.reader.extent * np.array([(0, 0), (1, 0), (1, 1), (0, 1), (0, 0)])
        - slide_pass.survey.origin
    )
    suspicious, not_suspicious = SCREENING_CLASSES
    features = []
    for rank, (x, y, score) in enumerate(tiles[["x", "y", "score"]].itertuples(index=False), 1):
        name, colour = (suspicious, HEAT[2]) if score >= threshold else (not_suspicious, HEAT[0])
        geometry = {"type": "Polygon", "coordinates": [np.add(square, (x, y)).tolist()]}
        shared = {
            "classification": {"name": name, "color": colour.tolist()},
            "metadata": {GUESS_KEY: name},
            "measurements": {measure: round(score, 6)},
        }
        kinds = [{"objectType": "detection"}]
        if rank <= named:
            kinds.append({"objectType": "annotation", "name": f"{rank}: {score:.3f}"})
        features += [
            json.dumps({"type": "Feature", "geometry": geometry, "properties": kind | shared})
            for kind in kinds
        ]
    return '{"type": "FeatureCollection", "features": [\n' + ",\n".join(features) + "\n]}\n"
