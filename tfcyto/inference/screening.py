"""Whole slides through a model: a score for each tile and slide, and a work list ranked by suspicion."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tfcyto.analysis.rule import Rule
from tfcyto.data.patient_ids import is_no_patient
from tfcyto.errors import UserError, count, some_of
from tfcyto.files import require_new, safe_name, write_text
from tfcyto.inference.members import Identity
from tfcyto.inference.predictor import Predictor
from tfcyto.inference.progress import Progress
from tfcyto.inference.screening_scores import score_slide
from tfcyto.inference.worklist import SlideRecord, make_worklist
from tfcyto.ingest.id_tables import check_known
from tfcyto.ingest.tiling.cut_slides import tiling_of
from tfcyto.ingest.tiling.grid import Tiling
from tfcyto.ingest.tiling.scale import MeasuredSlide, measure_slides, same_scale, too_coarse
from tfcyto.ingest.tiling.scan import scanning
from tfcyto.ingest.tiling.slide_table import SlideTable, read_slide_table
from tfcyto.ingest.tiling.slides import DamagedSlideError, find_slides
from tfcyto.models.card import TileSettings
from tfcyto.progress import note, warn
from tfcyto.report import screening as pages
from tfcyto.report.screening_accuracy import Accuracy, slide_accuracy
from tfcyto.tables import spelling_key

MIN_TILES = 50
GALLERY = 24
TILE_THRESHOLD = 0.5  # for counting suspicious tiles, unless the model has a threshold for images


@dataclass(frozen=True)
class Screened:
    page: Path
    worklist: pd.DataFrame  # `folder` is where each slide's own files are, under `out`
    accuracy: Accuracy | None  # if the slides have labels
    rule: list[str]  # how slides were scored and decided


def screen_slides(
    predictor: Predictor,
    slides: Sequence[Path],
    out: Path,
    *,
    slides_table: Path | None = None,
    mpp: float | None = None,
    tile_size: int | None = None,
    slide_mpp: float | None = None,
    overlap: int | None = None,
    min_sharpness: float | None = None,
    suspicious: Sequence[str] = (),
    aggregate: str | None = None,
    threshold_from_labels: bool = False,
    new_patients: bool = False,
    exact_ids: bool = False,
    min_tiles: int = MIN_TILES,
    gallery: int = GALLERY,
    workers: int | None = None,
) -> Screened:
    """`slides` are files or folders. `mpp` and `tile_size` are for a model that does not know its own.

    A run that was stopped goes on if it is given the same `out`.
    """
    if aggregate:
        predictor = predictor.with_aggregate(aggregate)
    progress = Progress(out / pages.WORKLIST, predictor)
    if not progress.folder.is_dir():
        require_new(out)
    own = _tile_settings(predictor)
    usual = Tiling(*_scale(predictor, mpp, tile_size), **own.model_dump(exclude={"format"}) if own else {})
    asked: dict[str, Any] = {"overlap": overlap, "min_sharpness": min_sharpness}
    tiling = dataclasses.replace(usual, **{name: value for name, value in asked.items() if value is not None})
    method = pages.Method(
        _suspicious_classes(predictor, suspicious), tiling, min_tiles, len(predictor.members)
    )
    paths = find_slides(slides)
    table = read_slide_table(slides_table, paths, required=False, exact_ids=exact_ids)
    diagnoses = _diagnoses(predictor, table, slides_table)
    if threshold_from_labels and not diagnoses:
        raise UserError("--threshold-from-labels needs a --slides table with a `slide_label` column.")
    measured, problems = measure_slides(paths, table.mpp, slide_mpp)
    problems |= too_coarse(measured, tiling.mpp)
    if not (usable := [each for each in measured if each.name not in problems]):
        raise UserError("\n".join(problems.values()))
    for cohort in filter(None, (source.cohort for source in predictor.sources)):
        cohort.learn_spellings((_patient(table, slide.name) for slide in usable), exact_ids)

    # A threshold holds only for tiles that were cut and filtered as the study's were.
    same_tiles = tiling == usual and not threshold_from_labels
    screener = Screener(
        predictor, method, out, gallery, bool(own and own.format == "jpeg"), same_tiles, workers
    )
    settings = [gallery, dataclasses.asdict(tiling), screener.rule(None).model_dump()]
    progress.folder.mkdir(parents=True, exist_ok=True)
    records, galleries = [], {}
    for number, slide in enumerate(usable, 1):
        patient = "" if new_patients else _patient(table, slide.name)
        file = progress.file([slide.name, slide.fingerprint, slide.mpp, patient, *settings], ".json")
        galleries[slide.name] = file.with_suffix(".gallery")
        if not (resumed := file.is_file()):
            try:
                write_text(file, screener.screen(slide, patient, galleries[slide.name]).model_dump_json())
            except DamagedSlideError as error:
                problems[slide.name] = str(error)
                continue
        records.append(record := SlideRecord.model_validate_json(file.read_bytes()))
        note(
            f"[{number}/{len(usable)}] {slide.name}: {count(record.tiles, 'tile')}{', scored earlier' * resumed}"
        )
    for problem in problems.values():
        warn(problem)

    patients = {name: _patient(table, name) for name in [*(record.name for record in records), *problems]}
    worklist, rule = make_worklist(predictor, records, problems, diagnoses, patients, min_tiles)
    if table.rows:
        worklist = worklist.join(pd.DataFrame.from_dict(table.rows, "index"), on="slide")
    names, accuracy = worklist["slide"], None
    if diagnoses:
        positive = names.map({name: label in method.classes for name, label in diagnoses.items()})
        accuracy = slide_accuracy(worklist, positive, names.map(patients))
    page = pages.write_worklist(out, worklist, accuracy, method, rule, galleries)
    progress.finish()
    return Screened(page, worklist, accuracy, rule)


@dataclass(frozen=True)
class Screener:
    predictor: Predictor
    method: pages.Method
    out: Path
    gallery: int
    jpeg: bool
    same_tiles: bool
    workers: int | None

    def rule(self, block: str | None) -> Rule:
        return self.predictor.judge.slide_rule(self.method.classes, block, self.same_tiles)

    def screen(self, slide: MeasuredSlide, patient: str, pictures: Path) -> SlideRecord:
        """Score one slide and write its files. It is judged once all the slides are scored."""
        predictor, judge, classes = self.predictor, self.predictor.judge, self.method.classes
        block = judge.block_of(Identity("", group=patient), slide.fingerprint)
        identity, indices = (
            Identity("", group=patient, block=block),
            list(map(predictor.classes.index, classes)),
        )
        with scanning(slide, self.method.tiling, self.workers) as scan:
            scored = score_slide(predictor, scan, indices, identity, self.gallery, self.jpeg)
        route, scores = scored.route, scored.tiles["score"].astype(float)
        own = judge.rules(route.choices[0]).image_threshold() if classes == (predictor.positive,) else None
        threshold, folder = TILE_THRESHOLD if own is None else own, f"slides/{safe_name(slide.name)}"
        pages.write_slide_files(self.out / folder, scan, scored.tiles, scored.suspects, threshold, pictures)
        # A model away from its study cannot set its threshold again without this slide.
        cards = [source.members[0].card for source in predictor.sources if not source.cohort]
        rule = self.rule(block or judge.block_of(scored.identity))
        probabilities = scored.tiles[[f"p_{name}" for name in predictor.classes]].to_numpy(float)
        return SlideRecord(
            name=slide.name,
            folder=folder,
            rule=rule,
            scores=rule.score(probabilities, np.zeros(len(scores), int))[0].tolist() if len(scores) else None,
            seen=route.seen or any(slide.fingerprint in card.threshold_slides for card in cards),
            held_out=route.held_out,
            tiles=len(scores),
            blurred=scan.counts()["blurred"],
            suspicious_tiles=int(np.sum(scores >= threshold)),
            highest=scores.max() if len(scores) else None,
        )


def _tile_settings(predictor: Predictor) -> TileSettings | None:
    """A model of format 1 does not carry them, but its study's tile folder may still say."""
    source = predictor.sources[0]
    if predictor.card.tiling or not source.cohort:
        return predictor.card.tiling
    found = tiling_of(source.cohort.folder.image_files(source.cohort.own["path"]))
    return TileSettings.model_validate(found) if found else None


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


def _suspicious_classes(predictor: Predictor, given: Sequence[str]) -> tuple[str, ...]:
    check_known("--suspicious", given, predictor.classes)
    wanted = set(map(spelling_key, given or [predictor.positive or ""]))
    classes = [name for name in predictor.classes if spelling_key(name) in wanted]
    if not 0 < len(classes) < len(predictor.classes):
        raise UserError(
            f"Which of {some_of(predictor.classes, 30)} should screening look for? Give --suspicious for "
            "each, leaving out at least one."
        )
    return tuple(classes)


def _diagnoses(predictor: Predictor, table: SlideTable, source: Path | None) -> dict[str, str]:
    """Each labelled slide's class."""
    labels = {slide: table.label(slide) for slide in table.rows if table.label(slide)}
    if unknown := sorted({label for label in labels.values() if not predictor.judge.class_of(label)}):
        raise UserError(
            f"{source}: the slide label {some_of(map(repr, unknown))} is not a class of the model. "
            f"Expected {some_of(predictor.classes, 30)}, or an empty cell."
        )
    return {slide: predictor.judge.class_of(label) for slide, label in labels.items()}


def _patient(table: SlideTable, slide: str) -> str:
    patient = table.rows.get(slide, {}).get("patient", "")
    return slide if is_no_patient(patient, exact=True) else patient
