"""`tfcyto init`: look at a data set, and write a commented study file for it."""

import json
import os
import re
import shlex
from dataclasses import dataclass, replace
from pathlib import Path

import jinja2
import pandas as pd

from tfcyto.arguments import PathLike, TableLike, as_path, is_dataframe
from tfcyto.config.schema import COLOUR_AUGMENT, DataSettings, Settings
from tfcyto.config.study_file import read_study_file
from tfcyto.data import images
from tfcyto.data.bag_reading import Bags, read_bags
from tfcyto.data.bags import bag_noun, diagnosis_columns, has_diagnoses_only
from tfcyto.data.cache import THUMBNAIL
from tfcyto.data.colour import are_grey
from tfcyto.data.feature_files import is_feature_file
from tfcyto.data.fields import FIELD_COLUMN, find_fields
from tfcyto.data.labels import guess_positive, natural_order
from tfcyto.data.patient_ids import find_patient_column, read_patients
from tfcyto.data.sources import Source, read_labels, read_source
from tfcyto.data.value_range import find_value_range
from tfcyto.data.vocabulary import LABEL_HEADINGS, likely_group_columns
from tfcyto.errors import UserError
from tfcyto.files import require_new, write_text
from tfcyto.notebook import Displayable, Overview
from tfcyto.progress import Progress, note, reporting, warn
from tfcyto.tables import SURE_TABLE_SUFFIXES, find_column
from tfcyto.wording import count, some_of

BAG_STUDY = "slide_labels.yaml"


@dataclass(frozen=True, kw_only=True, repr=False)
class WrittenStudyFile(Displayable):
    """It can stand wherever the path of the file can."""

    path: Path
    summary: str  # how many images and classes were found
    classes: list[str]
    to_do: list[str]  # the settings that the user must still fill in

    def __fspath__(self) -> str:
        return str(self.path)

    def overview(self) -> Overview:
        to_do = f" Fill in {' and '.join(self.to_do)} before you run it." if self.to_do else ""
        headline = f"A study of {self.summary}: {some_of(self.classes, 12)}.{to_do}"
        return Overview(headline=headline, files={"Study file": self.path})


def write_study_file(
    data: TableLike, out: PathLike = "study.yaml", label: str | None = None, *, progress: Progress = False
) -> WrittenStudyFile:
    """Looks at your data and writes a commented study file for it, like the command `tfcyto init`.

    If the table has only a diagnosis for each slide or patient, or lists feature files, the study is one of bags.

    Args:
        data: A table of images, a folder of class folders, or a DataFrame. A file cannot name a DataFrame, so give
            it again as `data` when you run the study.
        out: The file to write. It must not exist yet.
        label: The column of labels, if it is not called `label`.
        progress: `True` prints what is happening. A function is called with each `Event`.

    Returns:
        The file's `path`, the `classes`, and `to_do`: the settings that you must still fill in.

    Example:
        >>> import tfcyto
        >>> written = tfcyto.write_study_file("tiles/manifest.csv", "my-study.yaml")
        >>> written.classes, written.to_do
        (['abnormal', 'normal'], [])
    """
    with reporting(progress):
        require_new(as_path(out))
        return _write(read_source(as_path(data), label or "label"), as_path(out), label)


def _write(source: Source, out: Path, label: str | None) -> WrittenStudyFile:
    rows = source.rows
    has_features = bool(rows["path"].map(is_feature_file).any())
    bags, heading = _bags_and_label(source, label, has_features)
    bag = bags.column if bags else None
    patient, field = find_patient_column(rows), None
    if not (patient or bag) and (fields := find_fields(source)) and fields.are_most:
        source = replace(source, rows=rows[~fields.whole], notes=[*source.notes, fields.note])
        rows, field = source.rows, FIELD_COLUMN
    labels = read_labels(rows[heading])
    if bags:
        labels = bags.source.rows[heading][bags.names != ""].groupby(bags.names).first()
    counts = labels.value_counts().drop("", errors="ignore")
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
    defaults = read_study_file(BAG_STUDY).resolve().settings if bag else Settings()
    side, is_grey = (0, False) if has_features else _look_at_images(source)
    # `slices` writes the column `window`, and `tile` the column `mpp`.
    is_scan = find_column(rows, "window") is not None or (is_grey and not find_column(rows, "mpp"))
    labelled = f"labelled {bag_noun(bag) if bag else 'image'}"
    summary = f"{count(int(counts.sum()), labelled)} in {len(classes)} classes"
    path = os.path.relpath(source.path.resolve(), out.resolve().parent)
    text = _template().render(
        summary=summary,
        name=shlex.quote(out.name),
        path=None if is_dataframe(source.path) else Path(path).as_posix(),
        label=heading,
        bag=bag,
        has_features=has_features,
        patient=patient,
        field=field,
        likely_groups={name: rows[name].nunique() for name in likely_group_columns(rows)},
        classes=classes,
        positive=positive,
        labels=some_of((f"{name}: {counts[name]:,}" for name in classes), 12),
        size=defaults.data.image_size if bag else min(defaults.data.image_size, max(64, -(-side // 32) * 32)),
        side=side,
        is_scan=is_scan,
        stain=0 if is_grey else COLOUR_AUGMENT.stain,
        defaults=defaults,
    )
    write_text(out, text)
    for text in source.notes:
        note(text)
    if bag:
        note(f"The column '{heading}' gives one diagnosis for each '{bag}', so the study learns from bags.")
    elif patient and _is_one_label_each(rows[patient], labels):
        note(
            f"All the images of each patient have the same label. If that is the patient's diagnosis, and nobody "
            f"labelled the single images, use the ready study {BAG_STUDY} instead."
        )
    if tables:
        warn(f"The classes are the folders' names. If {some_of(tables)} holds the labels, give that instead.")
    is_set = {"data.group": patient or field, "data.positive": positive or len(classes) > 2}
    to_do = [key for key, done in is_set.items() if not done]
    return WrittenStudyFile(path=out, summary=summary, classes=classes, to_do=to_do)


def _bags_and_label(source: Source, label: str | None, has_features: bool) -> tuple[Bags | None, str]:
    """The bags, unless images have labels of their own; and the column of labels."""
    rows = source.rows
    heading = source.label_column(label) if label else find_column(rows, *LABEL_HEADINGS)
    diagnosis = diagnosis_columns(rows)
    if diagnosis and (heading == diagnosis[1] or (label is None and has_diagnoses_only(rows))):
        heading = diagnosis[1]
    elif not has_features:
        return None, heading or source.label_column("label")
    # Doubtful ids do not stop the file from being written: `exact_ids` can only be set in it.
    settings = DataSettings(label=heading or "label", bag="auto", exact_ids=True)
    bags = read_bags(source, settings, rows["path"] != "")
    return bags, bags.label_column


def _is_one_label_each(patients: pd.Series, labels: pd.Series) -> bool:
    known = (patients != "") & (labels != "")
    return patients[known].duplicated().any() and (labels[known].groupby(patients).nunique() == 1).all()


def _look_at_images(source: Source) -> tuple[int, bool]:
    """A typical image's longer side, and whether nearly all are grey."""
    sides, small, problem = [], [], None
    value_range = find_value_range(files := source.some_files())
    for file in files:
        try:
            pixels = images.read_picture(file, value_range)
        except UserError as error:
            problem = error  # the study itself lists every bad image
        else:
            sides.append(max(pixels.shape[:2]))
            small.append(images.preprocess(pixels, THUMBNAIL))
    if not sides:
        raise UserError(
            f"{source.path}: tfcyto tried some of the images, and could read none. {problem or 'No row has a path'}. "
            "Paths start from the table's folder, so keep the table with its images, or write their full paths in it."
        )
    return sorted(sides)[len(sides) // 2], are_grey(small)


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
