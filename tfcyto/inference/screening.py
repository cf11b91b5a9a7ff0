"""Whole slides through a model: a score for each tile and slide, and a work list ranked by suspicion."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from tfcyto.console import note, warn
from tfcyto.data.manifest import NO_PATIENT
from tfcyto.errors import UserError, count, some_of
from tfcyto.files import require_new, safe_name
from tfcyto.inference.predictor import Predictor
from tfcyto.inference.screening_scores import ScoredSlide, score_slide
from tfcyto.ingest.grid import Tiling
from tfcyto.ingest.id_tables import SlideTable, check_known, read_slide_table
from tfcyto.ingest.scale import measure_slides, same_scale, too_coarse
from tfcyto.ingest.scan import scanning
from tfcyto.ingest.slides import DamagedSlideError, find_slides
from tfcyto.report import screening as pages
from tfcyto.report.screening import FAILED, INADEQUATE, NEGATIVE, SUSPICIOUS
from tfcyto.report.screening_accuracy import Accuracy, slide_accuracy
from tfcyto.tables import fold

# A few abnormal cells among thousands make a slide positive, and a mean over all tiles would bury them.
DEFAULT_AGGREGATE = "top5"
DEFAULT_THRESHOLD = 0.5
MIN_TILES = 50
MOST_BLURRED = 0.75  # of the tiles with cells: the Bethesda system's limit for obscured cells
GALLERY = 24
WORKLIST_COLUMNS = (
    "slide",
    "result",
    "score",
    "threshold",
    "highest",
    "suspicious_tiles",
    "tiles",
    "blurred",
)


@dataclass(frozen=True)
class Screened:
    page: Path
    worklist: pd.DataFrame  # `folder` is where each slide's own files are, under `out`
    accuracy: Accuracy | None  # if the slides have labels


def screen_slides(
    predictor: Predictor,
    slides: Sequence[Path],
    out: Path,
    *,
    slides_table: Path | None = None,
    mpp: float | None = None,
    tile_size: int | None = None,
    slide_mpp: float | None = None,
    overlap: int = 0,
    min_sharpness: float = Tiling.min_sharpness,
    suspicious: Sequence[str] = (),
    aggregate: str | None = None,
    new_patients: bool = False,
    min_tiles: int = MIN_TILES,
    gallery: int = GALLERY,
    workers: int | None = None,
) -> Screened:
    """`slides` are files or folders. `mpp` and `tile_size` are for a model that does not know its own."""
    require_new(out)
    tiling = Tiling(*_scale(predictor, mpp, tile_size), overlap, min_sharpness)
    classes = _suspicious_classes(predictor, suspicious)
    aggregate = aggregate or predictor.card.aggregate.replace("mean", DEFAULT_AGGREGATE)
    top = _top_tiles(aggregate)
    paths = find_slides(slides)
    table = read_slide_table(slides_table, paths, required=False)
    truth = _truth(predictor, table, classes, slides_table)
    measured, problems = measure_slides(paths, table.mpp, slide_mpp)
    problems |= too_coarse(measured, tiling.mpp)
    if len(problems) == len(paths):
        raise UserError("\n".join(problems.values()))
    method = pages.Method(classes, tiling, top, min_tiles, len(predictor.members))
    indices = [predictor.classes.index(name) for name in classes]

    rows = []
    for number, slide in enumerate(usable := [each for each in measured if each.name not in problems], 1):
        try:
            with scanning(slide, tiling, workers) as scan:
                patient = "" if new_patients else _patient(table, slide.name)
                scored = score_slide(predictor, scan, indices, patient, gallery)
        except DamagedSlideError as error:
            problems[slide.name] = str(error)
            continue
        row = {"slide": slide.name, "folder": f"slides/{safe_name(slide.name)}"}
        rows.append(row := row | _judge(scored, scan.counts(), method))
        pages.write_slide(out / row["folder"], row, scan, scored.tiles, scored.suspects, method)
        note(
            f"[{number}/{len(usable)}] {slide.name}: {row['result']}, from {count(len(scored.tiles), 'tile')}"
        )
    for name, problem in problems.items():
        warn(problem)
        rows.append({"slide": name, "result": FAILED, "note": problem, "folder": "", "trained_on": False})

    worklist = _ranked(rows, table)
    names, accuracy = worklist["slide"], None
    if truth:
        accuracy = slide_accuracy(worklist, names.map(truth), names.map(lambda name: _patient(table, name)))
    return Screened(pages.write_worklist(out, worklist, accuracy, method), worklist, accuracy)


def _scale(predictor: Predictor, mpp: float | None, tile_size: int | None) -> tuple[float, int]:
    cards = [member.card for member in predictor.members]
    if any(card.window for card in cards):
        raise UserError("This model was trained on CT slices, and cannot screen slides.")
    own = {(card.mpp, card.tile_size) for card in cards}
    if len(own) > 1:
        raise UserError(
            "These models were trained on tiles of different scales or sizes. Screen with each alone."
        )
    own_mpp, own_size = own.pop()
    if (own_mpp and mpp and not same_scale(mpp, own_mpp)) or (own_size and tile_size not in (None, own_size)):
        raise UserError(
            f"This model was trained on tiles of {own_size} px at {own_mpp} µm per pixel, and screens at that "
            "scale only. Leave out --mpp and --tile-size."
        )
    mpp, tile_size = own_mpp or mpp, own_size or tile_size
    if not mpp or not tile_size:
        raise UserError(
            "This model does not know the scale of its training images, as they did not come from `tfcyto "
            "tile`. Give theirs: --mpp (µm per pixel) and --tile-size (a side, in pixels)."
        )
    return mpp, tile_size


def _suspicious_classes(predictor: Predictor, given: Sequence[str]) -> list[str]:
    check_known("--suspicious", given, predictor.classes)
    wanted = set(map(fold, given or [predictor.positive or ""]))
    classes = [name for name in predictor.classes if fold(name) in wanted]
    if not 0 < len(classes) < len(predictor.classes):
        raise UserError(
            f"Which of {some_of(predictor.classes, 30)} should screening look for? Give --suspicious for "
            "each, leaving out at least one."
        )
    if predictor.threshold is not None and classes != [predictor.positive]:
        warn(f"The threshold is for '{predictor.positive}' alone, and is applied to {' + '.join(classes)}.")
    return classes


def _top_tiles(aggregate: str) -> int | None:
    """How many of the most suspicious tiles a slide's score averages. None is all."""
    found = re.fullmatch(r"mean|max|top([1-9]\d*)", aggregate.lower())
    if not found:
        raise UserError(f"--aggregate is '{aggregate}'. Expected max, mean, or topK such as top5.")
    return None if found[0] == "mean" else int(found[1] or 1)


def _truth(
    predictor: Predictor, table: SlideTable, suspicious: list[str], source: Path | None
) -> dict[str, bool]:
    """Whether each labelled slide is positive. A label is a class, or one that the study merged into a class."""
    data = predictor.sources[0].data
    merged = (data and data.classes) or {}
    class_of = {fold(label): fold(name) for name, labels in merged.items() for label in labels}
    class_of |= {fold(name): fold(name) for name in predictor.classes}
    labels = {slide: table.label(slide) for slide in table.rows if table.label(slide)}
    if unknown := sorted({label for label in labels.values() if fold(label) not in class_of}):
        raise UserError(
            f"{source}: the slide label {some_of(map(repr, unknown))} is not a class of the model. "
            f"Expected {some_of(predictor.classes, 30)}, or an empty cell."
        )
    return {slide: class_of[fold(label)] in map(fold, suspicious) for slide, label in labels.items()}


def _patient(table: SlideTable, slide: str) -> str:
    patient = table.rows.get(slide, {}).get("patient", "")
    return slide if fold(patient) in NO_PATIENT else patient


def _judge(scored: ScoredSlide, counts: dict[str, int], method: pages.Method) -> dict[str, Any]:
    scores, route = scored.tiles["score"].astype(float), scored.route
    threshold = DEFAULT_THRESHOLD if route.threshold is None else route.threshold
    score, flagged = scores.iloc[: method.top].mean(), int((scores >= threshold).sum())
    lacks = []
    if counts["kept"] < max(method.min_tiles, 1):
        lacks.append(
            f"It has {count(counts['kept'], 'usable tile')}, and needs {max(method.min_tiles, 1):,}."
        )
    if counts["blurred"] > MOST_BLURRED * (counts["blurred"] + counts["kept"]):
        lacks.append(f"More than {MOST_BLURRED:.0%} of its tiles with cells are blurred.")
    result = INADEQUATE if lacks else SUSPICIOUS if score >= threshold else NEGATIVE
    notes = list(lacks)
    if flagged and result != SUSPICIOUS:
        notes.append(f"Look at its {count(flagged, 'suspicious tile')} all the same.")
    if route.seen:
        notes.append("The model was trained on this slide or its patient.")
    elif route.held_out:
        notes.append("It is in the study, so only models that held it out were used.")
    return {
        "result": result,
        "score": None if lacks else score,
        "threshold": threshold,
        "highest": scores.max(),
        "suspicious_tiles": flagged,
        "tiles": counts["kept"],
        "blurred": counts["blurred"],
        "trained_on": route.seen,
        "note": " ".join(notes),
    }


def _ranked(rows: list[dict[str, Any]], table: SlideTable) -> pd.DataFrame:
    """Slides that still need a person or a new scan come before the negative ones."""
    worklist = pd.DataFrame(rows, columns=[*WORKLIST_COLUMNS, "trained_on", "note", "folder"])
    worklist = worklist.astype(
        dict.fromkeys(["suspicious_tiles", "tiles", "blurred"], "Int64") | {"score": float, "highest": float}
    )
    urgency = worklist["result"].map([SUSPICIOUS, INADEQUATE, FAILED, NEGATIVE].index)
    order = worklist.assign(urgency=urgency).sort_values(
        ["urgency", "score", "highest", "slide"], ascending=[True, False, False, True]
    )
    worklist = worklist.loc[order.index].reset_index(drop=True)
    worklist.insert(0, "rank", worklist.index + 1)
    return worklist.join(pd.DataFrame.from_dict(table.rows, "index"), on="slide") if table.rows else worklist
