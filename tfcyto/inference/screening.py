"""Whole slides through a model: a score for each tile and slide, and a work list ranked by suspicion."""

import copy
import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from tfcyto.data.patient_ids import is_no_patient
from tfcyto.errors import UserError
from tfcyto.files import require_new, write_text
from tfcyto.inference.predictor import Predictor
from tfcyto.inference.saved_answers import SavedAnswers
from tfcyto.inference.screener import Screener
from tfcyto.inference.worklist import SlideRecord, make_worklist
from tfcyto.ingest.id_tables import check_known
from tfcyto.ingest.tiling.cut_slides import tiling_of
from tfcyto.ingest.tiling.measuring import measure_slides
from tfcyto.ingest.tiling.readers.formats import BadSlideError
from tfcyto.ingest.tiling.scale import Tiling, same_scale, too_coarse
from tfcyto.ingest.tiling.slide_table import SlideTable, read_slide_table
from tfcyto.ingest.tiling.slides import find_slides
from tfcyto.models.card import TileSettings
from tfcyto.progress import note, warn
from tfcyto.report import screening as pages
from tfcyto.spelling import spelling_key
from tfcyto.wording import count, some_of


@dataclass(frozen=True)
class ScreeningResult:
    page: Path
    worklist: pd.DataFrame  # `folder` is where each slide's own files are, under `out`
    accuracy: pages.Accuracy | None  # if the slides have labels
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
    min_tiles: int = 50,
    gallery: int = 24,
    workers: int | None = None,
) -> ScreeningResult:
    """`slides` are files or folders. `mpp` and `tile_size` are for a model that does not know its own.

    A run that was stopped goes on if it is given the same `out`.
    """
    if aggregate:
        predictor = copy.copy(predictor)
        predictor.rules = dataclasses.replace(predictor.rules, given_aggregate=aggregate)
    checkpoint = SavedAnswers(out / pages.WORKLIST, predictor.ensemble)
    if not checkpoint.folder.is_dir():
        require_new(out)
    own = _tile_settings(predictor)
    usual = Tiling(*_scale(predictor, mpp, tile_size), **own.model_dump(exclude={"format"}) if own else {})
    asked: dict[str, Any] = {"overlap": overlap, "min_sharpness": min_sharpness}
    tiling = dataclasses.replace(usual, **{name: value for name, value in asked.items() if value is not None})
    classes = _suspicious_classes(predictor, suspicious)
    method = pages.Method(classes, tiling, min_tiles, len(predictor.members))
    paths = find_slides(slides)
    table = read_slide_table(slides_table, paths, required=False, exact_ids=exact_ids)
    diagnoses = _diagnoses(predictor, table, slides_table)
    if threshold_from_labels and not diagnoses:
        raise UserError("--threshold-from-labels needs a --slides table with a `slide_label` column.")
    measured, problems = measure_slides(paths, table.mpp, slide_mpp)
    problems |= too_coarse(measured, tiling.mpp)
    if not (usable := [each for each in measured if each.name not in problems]):
        raise UserError("\n".join(problems.values()))
    patients = {name: _patient(table, name) for name in [*(slide.name for slide in usable), *problems]}
    predictor.provenance.learn_spellings([patients[slide.name] for slide in usable], exact_ids)

    screener = Screener(
        predictor=predictor,
        method=method,
        out=out,
        gallery=gallery,
        jpeg=bool(own and own.format == "jpeg"),
        same_tiles=tiling == usual and not threshold_from_labels,
        workers=workers,
    )
    settings = [gallery, dataclasses.asdict(tiling), screener.rule(None).model_dump()]
    checkpoint.folder.mkdir(parents=True, exist_ok=True)
    records, galleries = [], {}
    for number, slide in enumerate(usable, 1):
        patient = "" if new_patients else patients[slide.name]
        file = checkpoint.file([slide.name, slide.fingerprint, slide.mpp, patient, *settings], ".json")
        galleries[slide.name] = file.with_suffix(".gallery")
        if not (resumed := file.is_file()):
            try:
                write_text(file, screener.screen(slide, patient, galleries[slide.name]).model_dump_json())
            except BadSlideError as error:
                problems[slide.name] = str(error)
                continue
        records.append(record := SlideRecord.model_validate_json(file.read_bytes()))
        note(
            f"[{number}/{len(usable)}] {slide.name}: {count(record.tiles, 'tile')}{', scored earlier' * resumed}"
        )
    for problem in problems.values():
        warn(problem)

    worklist, rule = make_worklist(
        predictor, records, problems=problems, diagnoses=diagnoses, patients=patients, min_tiles=min_tiles
    )
    if table.rows:
        worklist = worklist.join(pd.DataFrame.from_dict(table.rows, "index"), on="slide")
    names, accuracy = worklist["slide"], None
    if diagnoses:
        positive = names.map({name: label in classes for name, label in diagnoses.items()})
        accuracy = pages.slide_accuracy(worklist, positive, names.map(patients))
    page = pages.write_worklist(out, worklist, accuracy, method, rule, galleries)
    checkpoint.remove()
    return ScreeningResult(page, worklist, accuracy, rule)


def _tile_settings(predictor: Predictor) -> TileSettings | None:
    """A model of format 1 does not carry them, but its study's tile folder may still say."""
    source = predictor.sources[0]
    if predictor.card.tiling or not source.study:
        return predictor.card.tiling
    found = tiling_of(source.study.image_files(source.study.images_of(source.train_set)["path"]))
    return TileSettings.model_validate(found) if found else None


def _scale(predictor: Predictor, mpp: float | None, tile_size: int | None) -> tuple[float, int]:
    scales = predictor.ensemble.scales
    if any(window for _, _, window in scales):
        raise UserError("This model was trained on CT slices, and cannot screen slides.")
    if len(scales) > 1:
        raise UserError(
            "These models were trained on tiles of different scales or sizes. Screen with each alone."
        )
    own_mpp, own_size, _ = scales[0]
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
    if unknown := sorted({label for label in labels.values() if not predictor.class_of(label)}):
        raise UserError(
            f"{source}: the slide label {some_of(map(repr, unknown))} is not a class of the model. "
            f"Expected {some_of(predictor.classes, 30)}, or an empty cell."
        )
    return {slide: predictor.class_of(label) for slide, label in labels.items()}


def _patient(table: SlideTable, slide: str) -> str:
    patient = table.rows.get(slide, {}).get("patient", "")
    return slide if is_no_patient(patient, exact=True) else patient
