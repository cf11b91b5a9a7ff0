"""`tfcyto init`: look at a data set, and write a commented study file for it."""

import json
import os
import re
import shlex
from pathlib import Path

import pandas as pd

from tfcyto import console
from tfcyto.config.schema import Settings
from tfcyto.data import images
from tfcyto.data.labels import guess_positive, natural_order
from tfcyto.data.manifest import likely_group_columns
from tfcyto.data.sources import PATIENT_HEADINGS, Source, read_source
from tfcyto.errors import UserError, count, some_of
from tfcyto.files import require_new, write_text
from tfcyto.tables import TABLE_SUFFIXES, find_column, require_column, unify_spellings

LABEL_HEADINGS = ("label", "class", "diagnosis", "category", "target")
SIZES_SAMPLED = 40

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
  aggregate: mean  # a patient's score from their images: mean, max, or such as top5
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


def write_study_file(data: Path, out: Path = Path("study.yaml"), label: str | None = None) -> Path:
    require_new(out)
    source = read_source(data, label or "label")
    rows = source.rows
    heading = (label is None and find_column(rows, *LABEL_HEADINGS)) or require_column(
        rows, label or "label", source.path
    )
    counts = unify_spellings(rows[heading][rows[heading] != ""]).value_counts()
    classes = sorted(counts.index, key=natural_order)
    if len(classes) < 2:
        raise UserError(f"{source.path}: a study needs two or more classes, and it has {len(classes)}.")
    (group, group_to_do), (positive, positive_to_do) = _group_line(rows), _positive_line(classes)
    side = _typical_side(source)
    defaults, is_ct = Settings(), find_column(rows, "window") is not None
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
        augment="{rotate: 10, flip: horizontal, shift: 0.05}  # scans have a right way up"
        if is_ct
        else "{rotate: 180, flip: both, shift: 0.1}  # for cells; for scans: {rotate: 10, flip: horizontal}",
        model=defaults.model,
        train=defaults.train,
        split=defaults.split,
    )
    write_text(out, text)
    console.say(f"Wrote {out}, for {summary}.")
    if data.is_dir() and source.path == data:
        tables = [
            file.name
            for file in sorted(data.iterdir())
            if file.suffix.lower() in set(TABLE_SUFFIXES) - {".txt"}
        ]
        if tables:
            console.warn(
                f"The classes are the folders' names. If {some_of(tables)} holds the labels, give that instead."
            )
    to_do = [key for key, due in (("data.group", group_to_do), ("data.positive", positive_to_do)) if due]
    first = f"Fill in {' and '.join(to_do)} there, then" if to_do else "Next"
    console.say(f"{first}: tfcyto kfold --config {shlex.quote(str(out))} --dry-run")
    return out


def _group_line(rows: pd.DataFrame) -> tuple[str, bool]:
    if patient := find_column(rows, *PATIENT_HEADINGS):
        return f"  group: {_quoted(patient)}  # no patient is both trained and tested on", False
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


def _typical_side(source: Source) -> int:
    paths = source.rows["path"]
    sides, problem = [], None
    for file in source.files(paths.iloc[:: max(1, len(paths) // SIZES_SAMPLED)]):
        try:
            sides.append(max(images.read_image(file).shape[:2]))
        except UserError as error:
            problem = error  # the study itself lists every bad image
    if not sides:
        raise UserError(f"{source.path}: none of the images tried can be read. {problem}")
    return sorted(sides)[len(sides) // 2]


def _quoted(text: str) -> str:
    return (
        text if re.fullmatch(r"\w[\w./-]*", text) and text != "null" else json.dumps(text, ensure_ascii=False)
    )


def _in_comment(text: str) -> str:
    return " ".join(text.split())
