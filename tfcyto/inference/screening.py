"""Slides or photographs through a model: a score for each tile or cell, and a work list ranked by suspicion."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from tfcyto.arguments import PathLike, TableLike, as_path, as_paths
from tfcyto.config.aggregates import AUTO, MEAN
from tfcyto.errors import UserError
from tfcyto.files import require_new, write_text
from tfcyto.inference.cutting import training_cutting
from tfcyto.inference.predictor import ModelLike, Predictor, load_predictor
from tfcyto.inference.saved_answers import SavedAnswers
from tfcyto.inference.screener import Failure, Screener
from tfcyto.inference.slide_list import list_slides
from tfcyto.inference.sources import Names
from tfcyto.inference.unfamiliar import NOT_CHECKED, headline
from tfcyto.inference.worklist import SlideRecord, make_worklist
from tfcyto.ingest.id_tables import check_known
from tfcyto.ingest.tiling.scale import MeasuredSlide
from tfcyto.notebook import Displayable, Overview
from tfcyto.progress import Progress, note, reporting, warn
from tfcyto.report import screening as pages
from tfcyto.report.screened_slide import Method
from tfcyto.spelling import spelling_key
from tfcyto.wording import count, some_of

SHOWN = ["rank", "slide", "result", "score", "suspicious_tiles", "tiles", "suspicious_cells", "cells", "note"]


@dataclass(frozen=True, repr=False)
class ScreeningResult(Displayable):
    page: Path | None
    worklist: pd.DataFrame  # `folder` is where each slide's own files are, under `out`
    accuracy: pages.Accuracy | None  # if the slides have labels
    rule: list[str]  # how slides were scored and decided
    caution: str  # what to read first, if most slides are unlike the training data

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
            headline=f"{self.caution} Screened {count(len(self.worklist), 'slide')}: {totals}.".lstrip(),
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
    by_folder: bool = False,
    cells: bool = False,
    detector: PathLike | None = None,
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
    min_tiles: int | None = None,
    gallery: int = 24,
    workers: int | None = None,
    progress: Progress = False,
) -> ScreeningResult:
    """Scores slides or photographs and ranks them by suspicion, like the command `tfcyto predict` with slides.

    A model that was trained on crops of cells finds and scores each cell. Any other model scores a grid of tiles.

    Args:
        predictor: A saved model, a study folder, a study's result or a `Predictor`. A list makes an ensemble.
        slides: A slide, a photograph or a folder of them, or a list of these.
        out: A new folder for the work list and each slide's page. If a run was stopped, give the same folder
            to continue. Without it, no result is saved.
        arm: Which arm of a study that has several.
        train_set: Which training set of an external study.
        slides_table: A table or DataFrame with each `slide`, and its `patient` or `slide_label`. It can
            also join photographs into slides, as for `tile_slides`.
        by_folder: The photographs in each folder are one slide. Use it when you have no table.
        cells: Screen cell by cell, with a model whose ready-made training images were each centred on one cell.
        detector: A file from `train_detector`, to find the cells with. The default is the model's own.
        mpp: The µm per pixel of the training images, if the model does not know it.
        tile_size: The width of the training images in pixels, if the model does not know it.
        slide_mpp: The µm per pixel of photographs, and of slides that do not give their own.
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
        min_tiles: A slide with fewer usable tiles or cells is inadequate. The default is 50. For a photograph
            that is judged alone, it is 5 cells or 1 tile.
        gallery: How many of its most suspicious tiles or cells each slide's page shows.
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
        usual = training_cutting(model, mpp=mpp, tile_size=tile_size, cells=cells or detector is not None)
        other_detector = None if detector is None else as_path(detector)
        cutting = usual.changed(overlap=overlap, min_sharpness=min_sharpness, detector=other_detector)
        same_tiles = cutting.settings() == usual.settings()
        method = Method(
            classes=_suspicious_classes(model, [suspicious] if isinstance(suspicious, str) else suspicious),
            all_classes=tuple(model.classes),
            tiling=cutting.tiling,
            has_cells=cutting.detector is not None,
            has_bags=model.has_bags,
            min_tiles=min_tiles,
            models=len(model.members),
        )
        listed = list_slides(
            as_paths(slides),
            model,
            slides_table=None if slides_table is None else as_path(slides_table),
            by_folder=by_folder,
            slide_mpp=slide_mpp,
            tile_mpp=cutting.tiling.mpp,
            exact_ids=exact_ids,
        )
        if threshold_from_labels and not listed.diagnoses:
            raise UserError("--threshold-from-labels needs a --slides table with a `slide_label` column.")
        patients = listed.patients
        model.provenance.learn_spellings([patients[slide.name] for slide in listed.slides], exact_ids)
        if model.has_bags:
            _check_bag_model(model, same_tiles, list(patients.values()))
        if cutting.detector and not (model.card.tiling and model.card.tiling.locator == "cells"):
            warn(
                "The model was trained on cells that people chose, but screening scores all that the detector "
                "finds, which may include white blood cells and debris. Look at the most suspicious cells."
            )

        screener = Screener(
            predictor=model,
            cutting=cutting,
            method=method,
            patients=dict.fromkeys(patients, "") if new_patients else patients,
            out=folder,
            gallery=gallery if folder else 0,
            same_tiles=same_tiles and not threshold_from_labels,
            workers=workers,
        )
        records, for_pages = _screen_each(screener, listed.slides, checkpoint, listed.problems)
        worklist, rule = make_worklist(
            model,
            records,
            problems=listed.problems,
            diagnoses=listed.diagnoses,
            patients=patients,
            method=method,
            threshold_from_labels=threshold_from_labels,
        )
        rule += [] if model.checks_familiarity else [NOT_CHECKED]
        caution = headline(int(worklist["unfamiliar"].sum()), int(worklist["unfamiliar"].count()), "slide")
        if listed.rows:
            worklist = worklist.join(pd.DataFrame.from_dict(listed.rows, "index"), on="slide")
        names, accuracy, page = worklist["slide"], None, None
        if listed.diagnoses:
            positive = names.map({name: label in method.classes for name, label in listed.diagnoses.items()})
            accuracy = pages.slide_accuracy(worklist, positive, names.map(patients))
        if folder and checkpoint:
            page = pages.write_worklist(
                folder,
                worklist,
                accuracy=accuracy,
                method=method,
                rule=rule,
                caution=caution,
                for_pages=for_pages,
            )
            checkpoint.remove()
    return ScreeningResult(page, worklist, accuracy, rule, caution)


def _screen_each(
    screener: Screener,
    slides: Sequence[MeasuredSlide],
    checkpoint: SavedAnswers | None,
    problems: dict[str, str],
) -> tuple[list[SlideRecord], dict[str, Path]]:
    """Each slide's record, and the file for its page. A slide that cannot be read is added to `problems`."""
    files = _checkpoint_files(screener, slides, checkpoint) if checkpoint else {}
    for_pages = {name: file.with_suffix(".page") for name, file in files.items()}
    records = {
        name: SlideRecord.model_validate_json(file.read_bytes())
        for name, file in files.items()
        if file.is_file()
    }
    if records:
        note(f"{len(records):,} of {count(len(slides), 'slide')} had already been scored.")
    waiting = [slide for slide in slides if slide.name not in records]
    with closing(screener.screen(waiting, for_pages)) as screened:
        for number, record in enumerate(screened, len(records) + 1):
            if isinstance(record, Failure):
                problems[record.name] = record.problem
                continue
            if checkpoint:
                write_text(files[record.name], record.model_dump_json())
            records[record.name] = record
            note(f"[{number}/{len(slides)}] {record.name}: {count(record.tiles, screener.method.noun)}")
    for problem in problems.values():
        warn(problem)
    return [records[slide.name] for slide in slides if slide.name in records], for_pages


def _checkpoint_files(
    screener: Screener, slides: Sequence[MeasuredSlide], checkpoint: SavedAnswers
) -> dict[str, Path]:
    checkpoint.folder.mkdir(parents=True, exist_ok=True)
    rule, target = screener.rule(None).model_dump(), screener.predictor.rules.target
    settings = [screener.gallery, screener.cutting.settings(), rule, target]
    files = {}
    for slide in slides:
        contents = [(part.photograph, part.fingerprint, part.mpp) for part in slide.parts]
        files[slide.name] = checkpoint.file(
            [slide.name, contents, screener.patients[slide.name], settings], ".json"
        )
    return files


def _check_bag_model(predictor: Predictor, same_tiles: bool, patients: list[str]) -> None:
    predictor.rules.require_image_threshold()
    if predictor.rules.given_aggregate not in (None, AUTO, MEAN):
        raise UserError(
            "A bag model combines a slide's tiles in the way that it learned. Leave out --aggregate."
        )
    if not same_tiles:
        warn(
            "--overlap, --min-sharpness or --detector gives other tiles than the model was trained on, so its "
            "probabilities and decisions may be less reliable."
        )
    if predictor.noun == "patient" and len(set(patients)) < len(patients):
        warn(
            "The model was trained on whole patients, but screening judges each slide alone. To judge a patient's "
            "slides together, cut them with `tfcyto tile` and give the manifest to `tfcyto predict`."
        )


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
