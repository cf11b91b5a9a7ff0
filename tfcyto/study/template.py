"""`tfcyto init`: look at a data set, and write a commented study file for it."""

import json
import os
import re
import shlex
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tfcyto.config.schema import Settings
from tfcyto.data import images
from tfcyto.data.fields import FIELD_COLUMN, Fields, find_fields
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

TEMPLATE = """\
# A tfcyto study of {summary}.
# See what it would do:  tfcyto kfold --config {name} --dry-run
# Run it:                tfcyto kfold --config {name}

data:
  path: {path}  # relative to this file
  label: {label}
{group}
{positive}
  # To merge or choose among the labels ({labels}):
  # classes:
  #   negative: [...]
  #   positive: [...]
  aggregate: auto  # how a patient's images become one score: auto, mean, max, top5 or top10%
  image_size: {size}  # pixels; {typical}
  equalize: none  # none, histogram or clahe

model:
  name: {model.name}  # `tfcyto models` lists them
  weights: pretrained  # pretrained, none, or a .safetensors file
  freeze: none  # `backbone`, with `augment: none`, trains the last layer only, and takes minutes

train:
  epochs: {train.epochs}
  batch_size: {train.batch_size}
  optimizer: {train.optimizer}  # sgd, adam or adamw
  learning_rate: {train.learning_rate}
  schedule: {train.schedule.name}  # constant, warmup_step or warmup_cosine
  sam_rho: 0  # such as 0.05 for sharpness-aware minimisation, which takes twice as long
  balance: none  # none, weights or sampler, for classes of very different sizes
  augment: {augment}

split:
  folds: {split.folds}
  repeats: {split.repeats}  # more can be added to a finished study

compare:
  metric: auc  # decide it now, before you see any result

# To compare settings, list their values. Each combination is an arm.
# grid:
#   train.sam_rho: [0, 0.05]
"""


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
    fields = None if find_patient_column(rows) else find_fields(source)
    if fields and fields.are_most:
        source = replace(source, rows=rows[~fields.whole], notes=[*source.notes, fields.note])
        rows = source.rows
    counts = read_labels(rows[heading]).value_counts().drop("", errors="ignore")
    classes = sorted(counts.index, key=natural_order)
    tables = _tables_in(source)
    if len(classes) < 2:
        raise UserError(
            f"{source.path}: a study needs two or more classes, and "
            + (f"there is only '{classes[0]}'." if classes else "no image has a label.")
            + (" Put each class's images in a folder of its own." if source.path.is_dir() else "")
            + (f" If {some_of(tables)} holds the labels, give that instead." if tables else "")
        )
    (group, group_to_do), (positive, positive_to_do) = _group_line(source, fields), _positive_line(classes)
    side, is_grey = _look_at_images(source)
    # `slices` writes the column `window`, and `tile` the column `mpp`.
    is_scan = find_column(rows, "window") is not None or (is_grey and not find_column(rows, "mpp"))
    defaults = Settings()
    summary = f"{count(int(counts.sum()), 'labelled image')} in {len(classes)} classes"
    text = TEMPLATE.format(
        summary=summary,
        name=_in_comment(shlex.quote(out.name)),
        path=_quoted(Path(os.path.relpath(source.path.resolve(), out.resolve().parent)).as_posix()),
        label=_quoted(heading),
        group=group,
        positive=positive,
        labels=_in_comment(some_of((f"{name}: {counts[name]:,}" for name in classes), 12)),
        size=min(defaults.data.image_size, max(64, -(-side // 32) * 32)),
        typical=f"the images are about {side} across",
        augment="{rotate: 10, flip: horizontal, shift: 0.05}  # for scans, which have a right way up; "
        "for cells: {rotate: 180, flip: both}"
        if is_scan
        else "{rotate: 180, flip: both, shift: 0.1}  # for cells; for scans: {rotate: 10, flip: horizontal}",
        model=defaults.model,
        train=defaults.train,
        split=defaults.split,
    )
    write_text(out, text)
    for text in source.notes:
        note(text)
    if tables:
        warn(f"The classes are the folders' names. If {some_of(tables)} holds the labels, give that instead.")
    to_do = [key for key, due in (("data.group", group_to_do), ("data.positive", positive_to_do)) if due]
    return WrittenStudyFile(path=out, summary=summary, classes=classes, to_do=to_do)


def _tables_in(source: Source) -> list[str]:
    files = sorted(source.path.iterdir()) if source.path.is_dir() else []
    return [file.name for file in files if file.suffix.lower() in SURE_TABLE_SUFFIXES]


def _group_line(source: Source, fields: Fields | None) -> tuple[str, bool]:
    rows = source.rows
    if patient := find_patient_column(rows):
        try:
            read_patients(
                rows[patient], source.path, advice="add `exact_ids: true` under `data` in the study file"
            )
        except UserError as error:
            warn(f"The study will not start yet. {error}")
        return f"  group: {_quoted(patient)}  # no patient is both trained and tested on", False
    if fields and fields.are_most:
        return (
            f"  group: {FIELD_COLUMN}  # the cells cut from one field stay together; whole fields are left out",
            False,
        )
    likely = [
        f"  # group: {_quoted(name)}  # {rows[name].nunique():,} values"
        for name in likely_group_columns(rows)
    ]
    lines = [
        "  # TO DO: say which images are from one patient, by taking the # off one of these lines.",
        *(likely or ["  # group: COLUMN  # a column of patients, or of slides if each patient gave one"]),
        "  # group_pattern: '(P\\d+)_'  # a regular expression that finds the patient in the path",
        "  # group: none  # every image is from a different patient",
    ]
    return "\n".join(lines), True


def _positive_line(classes: list[str]) -> tuple[str, bool]:
    if len(classes) > 2:
        return "  # With more than two classes, sensitivity is given for each.", False
    if guess := guess_positive(classes):
        return f"  positive: {_quoted(guess)}  # the class that sensitivity refers to", False
    lines = ["  # TO DO: take the # off the class that sensitivity refers to."]
    return "\n".join(lines + [f"  # positive: {_quoted(name)}" for name in classes]), True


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


def _in_comment(text: str) -> str:
    return " ".join(text.split())
