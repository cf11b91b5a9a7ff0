"""`tfcyto init`: look at a data set, and write a commented study file for it."""

import json
import os
import re
import shlex
from dataclasses import dataclass, replace
from pathlib import Path

import jinja2
import numpy as np

from tfcyto.config.schema import Settings
from tfcyto.data import images
from tfcyto.data.fields import FIELD_COLUMN, find_fields
from tfcyto.data.labels import guess_positive, natural_order
from tfcyto.data.patient_ids import find_patient_column, read_patients
from tfcyto.data.sources import Source, read_labels, read_source
from tfcyto.data.value_range import find_value_range
from tfcyto.data.vocabulary import LABEL_HEADINGS, likely_group_columns
from tfcyto.errors import UserError
from tfcyto.files import require_new, write_text
from tfcyto.progress import note, warn
from tfcyto.tables import SURE_TABLE_SUFFIXES, find_column
from tfcyto.wording import count, some_of

# An image is grey if its colour channels differ by less than this on average, of 255.
GREY_WITHIN = 3


@dataclass(frozen=True, kw_only=True)
class WrittenStudyFile:
    path: Path
    summary: str  # how many images and classes were found
    classes: list[str]
    to_do: list[str]  # the settings that the user must still fill in


def write_study_file(
    data: Path, out: Path = Path("study.yaml"), label: str | None = None
) -> WrittenStudyFile:
    require_new(out)
    source = read_source(data, label or "label")
    rows = source.rows
    heading = (label is None and find_column(rows, *LABEL_HEADINGS)) or source.label_column(label or "label")
    patient, field = find_patient_column(rows), None
    if not patient and (fields := find_fields(source)) and fields.are_most:
        source = replace(source, rows=rows[~fields.whole], notes=[*source.notes, fields.note])
        rows, field = source.rows, FIELD_COLUMN
    counts = read_labels(rows[heading]).value_counts().drop("", errors="ignore")
    classes = sorted(counts.index, key=natural_order)
    beside = sorted(source.path.iterdir()) if source.path.is_dir() else []
    tables = [file.name for file in beside if file.suffix.lower() in SURE_TABLE_SUFFIXES]
    if len(classes) < 2:
        raise UserError(
            f"{source.path}: a study needs two or more classes, and "
            + (f"there is only '{classes[0]}'." if classes else "no image has a label.")
            + (" Put each class's images in a folder of its own." if source.path.is_dir() else "")
            + (f" If {some_of(tables)} holds the labels, give that instead." if tables else "")
        )
    if patient:
        try:
            advice = "add `exact_ids: true` under `data` in the study file"
            read_patients(rows[patient], source.path, advice=advice)
        except UserError as error:
            warn(f"The study will not start yet. {error}")
    positive = guess_positive(classes) if len(classes) == 2 else None
    side, is_grey = _look_at_images(source)
    # `slices` writes the column `window`, and `tile` the column `mpp`.
    is_scan = find_column(rows, "window") is not None or (is_grey and not find_column(rows, "mpp"))
    defaults = Settings()
    summary = f"{count(int(counts.sum()), 'labelled image')} in {len(classes)} classes"
    text = _template().render(
        summary=summary,
        name=shlex.quote(out.name),
        path=Path(os.path.relpath(source.path.resolve(), out.resolve().parent)).as_posix(),
        label=heading,
        patient=patient,
        field=field,
        likely_groups={name: rows[name].nunique() for name in likely_group_columns(rows)},
        classes=classes,
        positive=positive,
        labels=some_of((f"{name}: {counts[name]:,}" for name in classes), 12),
        size=min(defaults.data.image_size, max(64, -(-side // 32) * 32)),
        side=side,
        is_scan=is_scan,
        defaults=defaults,
    )
    write_text(out, text)
    for text in source.notes:
        note(text)
    if tables:
        warn(f"The classes are the folders' names. If {some_of(tables)} holds the labels, give that instead.")
    is_set = {"data.group": patient or field, "data.positive": positive or len(classes) > 2}
    to_do = [key for key, done in is_set.items() if not done]
    return WrittenStudyFile(path=out, summary=summary, classes=classes, to_do=to_do)


def _look_at_images(source: Source) -> tuple[int, bool]:
    """A typical image's longer side, and whether nearly all are grey."""
    sides, grey, problem = [], [], None
    value_range = find_value_range(files := source.some_files())
    for file in files:
        try:
            pixels = images.read_picture(file, value_range)
        except UserError as error:
            problem = error  # the study itself lists every bad image
        else:
            sides.append(max(pixels.shape[:2]))
            grey.append(np.ptp(pixels[::4, ::4], axis=2).mean() < GREY_WITHIN)
    if not sides:
        raise UserError(
            f"{source.path}: none of the images tried can be read. {problem or 'No row has a path'}. A path starts "
            "from the table's folder, so keep the table with its images, or write their full paths in it."
        )
    return sorted(sides)[len(sides) // 2], bool(np.mean(grey) >= 0.8)


def _quoted(text: str) -> str:
    return (
        text if re.fullmatch(r"\w[\w./-]*", text) and text != "null" else json.dumps(text, ensure_ascii=False)
    )


def _template() -> jinja2.Template:
    """Users' text is `quoted` where it is a value, and kept to `one_line` where it is in a comment."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("tfcyto.study"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters |= {"quoted": _quoted, "one_line": lambda text: " ".join(text.split())}
    return templates.get_template("study.yaml.jinja")
