"""Scoring a study's own slides as screening would, unlabelled tiles included, to set the slides' threshold."""

import functools
from collections import defaultdict
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from tfcyto.analysis.classes import ClassScheme
from tfcyto.data.images import read_image
from tfcyto.data.labels import class_finder
from tfcyto.data.patient_ids import is_no_patient, match_patients
from tfcyto.errors import UserError
from tfcyto.files import atomic
from tfcyto.folder.study_folder import SLIDE_COLUMNS, WHOLE_SLIDES, StudyFolder
from tfcyto.inference.cutting import Cutting, training_cutting
from tfcyto.inference.ensemble import share_engines
from tfcyto.inference.predictor import Batch, Predictor, preprocessor
from tfcyto.inference.provenance import Identity, Selection, patient_blocks
from tfcyto.inference.sources import open_study
from tfcyto.ingest.tiling.cut_slides import SLIDE_RECORD, CutSlide, cut_slide, files_of, tiling_of
from tfcyto.ingest.tiling.measuring import measure_slides
from tfcyto.ingest.tiling.scale import MeasuredSlide
from tfcyto.ingest.tiling.slide_names import name_slides
from tfcyto.iterables import batched
from tfcyto.output_folder import read_record
from tfcyto.parallel import in_parallel
from tfcyto.progress import note, track, warn
from tfcyto.tables import find_column, write_csv
from tfcyto.wording import count, some_of

BATCH = 128
MOST_REASONS = 3


@dataclass(frozen=True)
class StudySlide:
    cut: CutSlide
    dataset: str
    patient: str
    block: str
    diagnosis: str  # a class, or empty
    only_marked: bool  # its crops are those of `tile --at-points`, and not all that screening would find


def score_whole_slides(folder: StudyFolder) -> None:
    """Slides that are already scored are not scored again.

    A study of bags has judged its slides whole already. They are only listed, so that screening knows them.
    """
    slides = [each for dataset in folder.record.train_sets for each in _slides(folder, dataset)]
    if not slides or not (models := folder.models()):
        return
    rows = [(s.dataset, s.cut.name, s.patient, s.block, s.diagnosis, s.cut.fingerprint) for s in slides]
    write_csv(pd.DataFrame(rows, columns=SLIDE_COLUMNS), folder.path / WHOLE_SLIDES / "slides.csv")
    if folder.record.has_bags:
        return
    arms = dict.fromkeys((key.arm, key.train_set) for key in models)
    predictors = {pair: Predictor([open_study(folder, *pair)]) for pair in arms}

    def unscored(slide: StudySlide) -> Iterator[tuple[Path, Predictor, Selection]]:
        for (arm, dataset), predictor in predictors.items():
            file = folder.slide_scores_file(arm, dataset, slide.cut.name)
            selection = predictor.provenance.select(Identity(block=slide.block))
            if slide.diagnosis and dataset == slide.dataset and not selection.seen and not file.is_file():
                yield file, predictor, selection

    if not (waiting := [(slide, jobs) for slide in slides if (jobs := list(unscored(slide)))]):
        return
    noun = "cell" if any(each.card.detector for each in predictors.values()) else "tile"
    note(f"Scoring every {noun} of {count(len(waiting), 'test slide')}, to set the threshold for screening.")
    share_engines([predictor.ensemble for predictor in predictors.values()])
    problems, cutting_of = {}, functools.cache(training_cutting)
    for slide, jobs in track(waiting, "Scoring slides"):
        try:
            cutting = cutting_of(jobs[0][1]) if slide.only_marked else None
            with closing(_images(slide.cut, cutting)) as images:
                _score(images, jobs)
        except UserError as error:
            problems[slide.cut.name] = str(error)
    if problems:
        warn(
            f"The threshold for screening is set without {count(len(problems), 'slide')} ({some_of(problems)}). "
            + " ".join(list(dict.fromkeys(problems.values()))[:MOST_REASONS])
        )


def _images(slide: CutSlide, cutting: Cutting | None) -> Generator[np.ndarray, None, None]:
    """Its tiles' files. With `cutting`, the slide itself is cut again."""
    if cutting is None:
        yield from in_parallel(read_image, slide.files, None)
        return
    for file in _source_files(slide):
        with cutting.open(file) as run, run.tiles(lambda _x, _y, pixels: cutting.as_saved(pixels)) as tiles:
            yield from (tile.product for tile in tiles)


def _source_files(slide: CutSlide) -> Iterator[MeasuredSlide]:
    for photograph, cut in files_of(read_record(slide.folder / SLIDE_RECORD)).items():
        path, found = slide.sources.get(photograph), list[MeasuredSlide]()
        if path and path.is_file():
            found, _ = measure_slides([path], {name_slides([path])[path].name: cut["slide_mpp"]}, None)
        if not found or found[0].fingerprint != cut["fingerprint"]:
            raise UserError(
                "Only the marked cells were cut, and the slides themselves were not found. Run the same `tfcyto tile` "
                "command again with their present place, and then this command."
            )
        yield found[0]


def _score(all_images: Iterator[np.ndarray], jobs: list[tuple[Path, Predictor, Selection]]) -> None:
    answers = defaultdict(list)
    for images in batched(all_images, BATCH):
        pixels = preprocessor(images)  # once for all the arms
        for file, predictor, selection in jobs:
            answers[file].append(predictor.predict(Batch(pixels, [selection] * len(images))))
    if not answers:
        raise UserError("The detector found no cell that is in focus.")
    for file, _, selection in jobs:
        fold = selection.key.fold if selection.key else 0
        with atomic(file) as partial:
            np.savez(partial, probabilities=np.concatenate(answers[file], dtype="f4"), fold=fold)


def _slides(folder: StudyFolder, dataset: str) -> Iterator[StudySlide]:
    """The slides that the study's table lists, with or without labelled tiles."""
    record, excluded = folder.record, folder.excluded()
    images = folder.images_of(dataset)
    files = folder.image_files(images["path"])
    if not (tiling := tiling_of(files)):
        return
    only_marked = tiling.get("locator") == "points"
    unlabelled = excluded["path"][(excluded["reason"] == "no label")]
    unlabelled = unlabelled[unlabelled.str.startswith(f"{dataset}/" if dataset else "")]
    rows_in = images.groupby(np.array([str(file.parent) for file in files])).indices
    folders = sorted({*map(Path, rows_in), *(file.parent for file in folder.image_files(unlabelled))})
    slides = [slide for each in folders if (slide := cut_slide(each)) and slide.files]
    class_of = class_finder(record.classes, record.data_of(dataset).classes)
    block_of = patient_blocks(folder, dataset)
    spelling = match_patients([slide.patient for slide in slides], block_of)
    heading, unknown = find_column(images, "slide label"), set()
    for slide in slides:
        own = images.iloc[rows_in.get(str(slide.folder), [])]
        patient = slide.name if is_no_patient(slide.patient) else spelling.get(slide.patient, slide.patient)
        label = (own[heading].iloc[0] if heading and len(own) else "") or slide.label
        diagnosis = class_of(label)
        if not label and len(own) == len(slide.files) and not only_marked:
            (worst,) = ClassScheme.of_study(record).worst_labels(own["label"], np.zeros(len(own), int))
            diagnosis = [*record.classes, ""][worst]
        if label and not diagnosis:
            unknown.add(label)
        blocks = set(own["block"]) or {block_of.get(patient, f"unlabelled/{patient}")}
        # If its tiles were split between parts, as with group: none, every model has learnt from the slide.
        yield StudySlide(
            slide, dataset, patient, min(blocks), diagnosis if len(blocks) == 1 else "", only_marked
        )
    if unknown and not record.has_bags:
        warn(
            f"The slide labels {some_of(map(repr, sorted(unknown)))} are not classes of the study "
            f"({some_of(record.classes, 20)}), so those slides cannot help to set the threshold for screening. "
            "Use the classes' names in the table of slides, then run `tfcyto tile` and this command again."
        )
