"""Whole slides through a model: a score for each tile and slide, and a work list ranked by suspicion."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from tfcyto.arguments import PathLike, TableLike, as_path, as_paths
from tfcyto.config.aggregates import AUTO, MEAN
from tfcyto.data.patient_ids import is_no_patient
from tfcyto.errors import UserError
from tfcyto.files import require_new, write_text
from tfcyto.inference.predictor import ModelLike, Predictor, load_predictor
from tfcyto.inference.saved_answers import SavedAnswers
from tfcyto.inference.screener import Screener
from tfcyto.inference.sources import Names
from tfcyto.inference.worklist import SlideRecord, make_worklist
from tfcyto.ingest.id_tables import check_known
from tfcyto.ingest.tiling.cut_slides import tiling_of
from tfcyto.ingest.tiling.measuring import measure_slides
from tfcyto.ingest.tiling.readers.formats import BadSlideError
from tfcyto.ingest.tiling.scale import MeasuredSlide, Tiling, same_scale, too_coarse
from tfcyto.ingest.tiling.slide_table import SlideTable, read_slide_table
from tfcyto.ingest.tiling.slides import find_slides
from tfcyto.models.card import TileSettings
from tfcyto.notebook import Displayable, Overview
from tfcyto.progress import Progress, note, reporting, warn
from tfcyto.report import screening as pages
from tfcyto.spelling import spelling_key
from tfcyto.wording import count, some_of

SHOWN = ["rank", "slide", "result", "score", "suspicious_tiles", "tiles", "note"]


@dataclass(frozen=True, repr=False)
class ScreeningResult(Displayable):
    page: Path | None
    worklist: pd.DataFrame  # `folder` is where each slide's own files are, under `out`
    accuracy: pages.Accuracy | None  # if the slides have labels
    rule: list[str]  # how slides were scored and decided

    @property
    def scores(self) -> pd.DataFrame | None:
        """The metrics by slide."""
        return self.accuracy.table.exact if self.accuracy else None

    @property
    def shown(self) -> pd.DataFrame:
        return self.worklist.filter(SHOWN)

    def overview(self) -> Overview:
        results = self.worklist["result"].value_counts(sort=False)
        totals = ", ".join(f"{number:,} {name}" for name, number in results.items())
        return Overview(
            headline=f"Screened {count(len(self.worklist), 'slide')}: {totals}.",
            table=self.shown,
            notes=[" ".join(self.rule), "This is for research, not for diagnosis."],
            files={"Work list": self.page},
        )


def screen_slides(
    predictor: ModelLike,
    slides: PathLike | Sequence[PathLike],
    out: PathLike | None = None,
    *,
    arm: Names = None,
    train_set: Names = None,
    slides_table: "TableLike | None" = None,
    mpp: float | None = None,
    tile_size: int | None = None,
    slide_mpp: float | None = None,
    overlap: int | None = None,
    min_sharpness: float | None = None,
    suspicious: str | Sequence[str] = (),
    aggregate: str | None = None,
    threshold: float | None = None,
    target_sensitivity: float | None = None,
    threshold_from_labels: bool = False,
    new_patients: bool = False,
    exact_ids: bool = False,
    min_tiles: int = 50,
    gallery: int = 24,
    workers: int | None = None,
    progress: Progress = False,
) -> ScreeningResult:
    """Scores whole slides and ranks them by suspicion, like the command `tfcyto predict` with slides.

    Args:
        predictor: A saved model, a study folder, a study's result or a `Predictor`. A list makes an ensemble.
        slides: A slide or a folder of slides, or a list of these.
        out: A new folder for the work list and each slide's page. If a run was stopped, give the same folder
            to continue. Without it, no result is saved.
        arm: Which arm of a study that has several.
        train_set: Which training set of an external study.
        slides_table: A table or DataFrame with each `slide`, and its `patient` or `slide_label`.
        mpp: The µm per pixel of the training images, if the model does not know it.
        tile_size: The width of the training images in pixels, if the model does not know it.
        slide_mpp: The µm per pixel of slides that do not give their own.
        overlap: The pixels that neighbouring tiles share. The default is as in training.
        min_sharpness: Tiles that are less sharp than this are skipped. The default is as in training.
        suspicious: The classes to look for. The default is the positive class.
        aggregate: How the tiles become the slide's score, such as `"max"`. The default is the study's. A model
            that was trained on bags has its own way.
        threshold: A slide is suspicious from this score up.
        target_sensitivity: Use the threshold that is expected to reach this sensitivity, such as 0.95.
        threshold_from_labels: Set the threshold on the labelled slides given here, in place of the study's.
        new_patients: Patients who have the same id as a patient in the study are other people.
        exact_ids: Patient ids such as 001 and 1 are different people.
        min_tiles: A slide with fewer usable tiles is inadequate.
        gallery: How many of its most suspicious tiles each slide's page shows.
        workers: The number of threads that read tiles.
        progress: `True` prints what is happening. A function is called with each `Event`.

    Returns:
        A result with the DataFrame `worklist`, which has a row for each slide, and the `page` to open in a
        browser. If the slides have labels, `scores` has the metrics.

    Example:
        >>> import tfcyto
        >>> screened = tfcyto.screen_slides("runs/tiny", "new-patient.svs", "screened")
        >>> list(screened.worklist["slide"]), screened.page.name
        (['new-patient'], 'worklist.html')
    """
    if gallery < 1:
        raise UserError(f"`gallery` is {gallery}, but it must be 1 or more.")
    with reporting(progress):
        model = load_predictor(
            predictor,
            arm,
            train_set=train_set,
            threshold=threshold,
            target_sensitivity=target_sensitivity,
            aggregate=aggregate,
        )
        model.require_images("Screening")
        folder = None if out is None else as_path(out)
        checkpoint = SavedAnswers(folder / pages.WORKLIST, model.ensemble) if folder else None
        if folder and checkpoint and not checkpoint.folder.is_dir():
            require_new(folder)
        own = _tile_settings(model)
        usual = Tiling(*_scale(model, mpp, tile_size), **own.model_dump(exclude={"format"}) if own else {})
        asked: dict[str, Any] = {"overlap": overlap, "min_sharpness": min_sharpness}
        tiling = dataclasses.replace(
            usual, **{name: each for name, each in asked.items() if each is not None}
        )
        classes = _suspicious_classes(model, [suspicious] if isinstance(suspicious, str) else suspicious)
        method = pages.Method(classes, tiling, min_tiles, len(model.members), model.has_bags)
        paths, listed = find_slides(as_paths(slides)), None if slides_table is None else as_path(slides_table)
        table = read_slide_table(listed, paths, required=False, exact_ids=exact_ids)
        diagnoses = _diagnoses(model, table, listed)
        if threshold_from_labels and not diagnoses:
            raise UserError("--threshold-from-labels needs a --slides table with a `slide_label` column.")
        measured, problems = measure_slides(paths, table.mpp, slide_mpp)
        problems |= too_coarse(measured, tiling.mpp)
        if not (usable := [each for each in measured if each.name not in problems]):
            raise UserError("\n".join(problems.values()))
        patients = {name: _patient(table, name) for name in [*(slide.name for slide in usable), *problems]}
        model.provenance.learn_spellings([patients[slide.name] for slide in usable], exact_ids)
        if model.has_bags:
            _check_bag_model(model, tiling == usual, list(patients.values()))

        screener = Screener(
            predictor=model,
            method=method,
            out=folder,
            gallery=gallery if folder else 0,
            jpeg=bool(own and own.format == "jpeg"),
            same_tiles=tiling == usual and not threshold_from_labels,
            workers=workers,
        )
        ids = dict.fromkeys(patients, "") if new_patients else patients
        records, galleries = _screen_each(screener, usable, ids, checkpoint, problems)
        worklist, rule = make_worklist(
            model,
            records,
            problems=problems,
            diagnoses=diagnoses,
            patients=patients,
            method=method,
            threshold_from_labels=threshold_from_labels,
        )
        if table.rows:
            worklist = worklist.join(pd.DataFrame.from_dict(table.rows, "index"), on="slide")
        names, accuracy, page = worklist["slide"], None, None
        if diagnoses:
            positive = names.map({name: label in classes for name, label in diagnoses.items()})
            accuracy = pages.slide_accuracy(worklist, positive, names.map(patients))
        if folder and checkpoint:
            page = pages.write_worklist(folder, worklist, accuracy, method, rule, galleries)
            checkpoint.remove()
    return ScreeningResult(page, worklist, accuracy, rule)


def _screen_each(
    screener: Screener,
    slides: Sequence[MeasuredSlide],
    patients: dict[str, str],
    checkpoint: SavedAnswers | None,
    problems: dict[str, str],
) -> tuple[list[SlideRecord], dict[str, Path]]:
    """Each slide's record, and the file of its gallery. A slide that cannot be read is added to `problems`."""
    settings = [
        screener.gallery,
        dataclasses.asdict(screener.method.tiling),
        screener.rule(None).model_dump(),
    ]
    settings.append(screener.predictor.rules.target)
    records, galleries = [], {}
    if checkpoint:
        checkpoint.folder.mkdir(parents=True, exist_ok=True)
    for number, slide in enumerate(slides, 1):
        patient, file = patients[slide.name], None
        if checkpoint:
            file = checkpoint.file([slide.name, slide.fingerprint, slide.mpp, patient, *settings], ".json")
            galleries[slide.name] = file.with_suffix(".gallery")
        if file and file.is_file():
            record, when = SlideRecord.model_validate_json(file.read_bytes()), ", scored earlier"
        else:
            try:
                record, when = screener.screen(slide, patient, galleries.get(slide.name)), ""
            except BadSlideError as error:
                problems[slide.name] = str(error)
                continue
            if file:
                write_text(file, record.model_dump_json())
        records.append(record)
        note(f"[{number}/{len(slides)}] {slide.name}: {count(record.tiles, 'tile')}{when}")
    for problem in problems.values():
        warn(problem)
    return records, galleries


def _check_bag_model(predictor: Predictor, same_tiles: bool, patients: list[str]) -> None:
    predictor.rules.require_image_threshold()
    if predictor.rules.given_aggregate not in (None, AUTO, MEAN):
        raise UserError(
            "A bag model combines a slide's tiles in the way that it learned. Leave out --aggregate."
        )
    if not same_tiles:
        warn(
            "--overlap or --min-sharpness gives other tiles than the model was trained on, so its probabilities "
            "and decisions may be less reliable."
        )
    if predictor.noun == "patient" and len(set(patients)) < len(patients):
        warn(
            "The model was trained on whole patients, but screening judges each slide alone. To judge a patient's "
            "slides together, cut them with `tfcyto tile` and give the manifest to `tfcyto predict`."
        )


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
        raise UserError("These models were trained on tiles of different scales or sizes. Use one at a time.")
    own_mpp, own_size, _ = scales[0]
    if (own_mpp and mpp and not same_scale(mpp, own_mpp)) or (own_size and tile_size not in (None, own_size)):
        raise UserError(
            f"This model was trained on tiles of {own_size} px at {own_mpp} µm per pixel, and screens at that "
            "scale only. Leave out --mpp and --tile-size."
        )
    mpp, tile_size = own_mpp or mpp, own_size or tile_size
    if not mpp or not tile_size:
        raise UserError(
            "This model does not know the scale of its training images, because they did not come from `tfcyto "
            "tile`. Give their µm per pixel with --mpp, and their width in pixels with --tile-size."
        )
    return mpp, tile_size


def _suspicious_classes(predictor: Predictor, given: Sequence[str]) -> tuple[str, ...]:
    check_known("--suspicious", given, predictor.classes)
    wanted = set(map(spelling_key, given or [predictor.positive or ""]))
    classes = [name for name in predictor.classes if spelling_key(name) in wanted]
    if not 0 < len(classes) < len(predictor.classes):
        raise UserError(
            f"Which of {some_of(predictor.classes, 30)} should screening look for? Name the classes with "
            "--suspicious, and leave out at least one."
        )
    return tuple(classes)


def _diagnoses(predictor: Predictor, table: SlideTable, source: Path | None) -> dict[str, str]:
    """Each labelled slide's class."""
    labels = {slide: table.label(slide) for slide in table.rows if table.label(slide)}
    if unknown := sorted({label for label in labels.values() if not predictor.class_of(label)}):
        raise UserError(
            f"{source}: the slide label {some_of(map(repr, unknown))} is not a class of the model. "
            f"Use one of {some_of(predictor.classes, 30)}, or leave the cell empty."
        )
    return {slide: predictor.class_of(label) for slide, label in labels.items()}


def _patient(table: SlideTable, slide: str) -> str:
    patient = table.rows.get(slide, {}).get("patient", "")
    return slide if is_no_patient(patient, exact=True) else patient
