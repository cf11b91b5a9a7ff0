"""The slides to screen, with their patients and diagnoses. Photographs may be joined into slides."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from tfcyto.data.patient_ids import is_no_patient
from tfcyto.errors import UserError
from tfcyto.inference.predictor import Predictor
from tfcyto.ingest.tiling.joining import join_photographs
from tfcyto.ingest.tiling.measuring import measure_slides
from tfcyto.ingest.tiling.readers.photograph import is_photograph
from tfcyto.ingest.tiling.scale import MeasuredSlide, too_coarse
from tfcyto.ingest.tiling.slide_table import SlideTable, read_slide_table
from tfcyto.ingest.tiling.slides import find_slides
from tfcyto.iterables import grouped
from tfcyto.progress import note
from tfcyto.spelling import spelling_key
from tfcyto.wording import some_of


@dataclass(frozen=True, kw_only=True)
class SlideList:
    """Each dict is by the slide's name."""

    slides: list[MeasuredSlide]  # those that open
    problems: dict[str, str]  # why the others do not
    patients: dict[str, str]
    diagnoses: dict[str, str]  # the class of each slide that has a label
    rows: dict[str, dict[str, str]]  # of the user's table


def list_slides(
    sources: Sequence[Path],
    predictor: Predictor,
    *,
    slides_table: Path | None,
    by_folder: bool,
    slide_mpp: float | None,
    tile_mpp: float,
    exact_ids: bool,
) -> SlideList:
    if by_folder and slides_table:
        raise UserError(
            "Give --by-folder or --slides, not both. In the table, write a folder's name as the `slide` to join its "
            "photographs."
        )
    paths = find_slides(sources)
    given = _table_of_folders(paths) if by_folder else slides_table
    table = read_slide_table(given, paths, required=False, exact_ids=exact_ids)
    diagnoses = _diagnoses(predictor, table, slides_table)
    files, problems = measure_slides(paths, table.mpp, slide_mpp)
    problems |= too_coarse(files, tile_mpp)
    slides, problems = join_photographs(
        [each for each in files if each.name not in problems], problems, table
    )
    if not slides:
        raise UserError("\n".join(problems.values()))
    if given is None and sum(map(is_photograph, paths)) > 1:
        note(
            "Each photograph is judged alone. To judge the photographs of one slide together, add --by-folder, or "
            "join them with --slides."
        )
    patients = {name: _patient(table, name) for name in [*(slide.name for slide in slides), *problems]}
    rows = {name: row for name, row in table.rows.items() if row}
    return SlideList(slides=slides, problems=problems, patients=patients, diagnoses=diagnoses, rows=rows)


def _table_of_folders(paths: Sequence[Path]) -> pd.DataFrame:
    photographs = [path.absolute() for path in paths if is_photograph(path)]
    if len(photographs) < len(paths):
        raise UserError("--by-folder joins photographs, but some inputs are whole slides. Screen them apart.")
    folders = sorted({path.parent for path in photographs})
    for namesakes in grouped(folders, lambda folder: spelling_key(folder.name)).values():
        if len(namesakes) > 1:
            raise UserError(
                f"With --by-folder, a slide is named after its folder, but {some_of(namesakes)} have the same name. "
                "Rename them, or join the photographs with --slides."
            )
    return pd.DataFrame(
        {"slide": [path.parent.name for path in photographs], "photograph": map(str, photographs)}
    )


def _diagnoses(predictor: Predictor, table: SlideTable, source: Path | None) -> dict[str, str]:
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
