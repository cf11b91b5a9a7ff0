"""Tables of predictions or scores made by any software, checked and brought into our own form."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from tfcyto.analysis.predictions import SETS
from tfcyto.arguments import is_dataframe
from tfcyto.data.labels import natural_order
from tfcyto.data.patient_ids import find_patient_column, read_patients
from tfcyto.dataframes import name_dataframes
from tfcyto.errors import UserError
from tfcyto.spelling import spelling_key, unify_spellings
from tfcyto.tables import find_column, read_table, require_column
from tfcyto.wording import count, some_of

HEADINGS = ["arm", "repeat", "fold", "path", "group", "label"]
NO_SCORE = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "–"}
SUMMARIES = {"total", "sum", "mean", "average", "median", "sd", "std", "stdev"}
# Probabilities printed to two decimals may miss a sum of 1 by this much for each class.
ROUNDING = 0.006


@dataclass(frozen=True)
class PredictionTable:
    table: pd.DataFrame  # arm, repeat, fold, path, group, label, p_<class>; perhaps prediction and SETS
    arms: list[str]
    classes: list[str]
    others: pd.DataFrame  # the remaining columns, row for row


@dataclass(frozen=True)
class ScoreTable:
    table: pd.DataFrame  # arm, repeat, fold; perhaps level and SETS; then a column of numbers for each metric
    metrics: list[str]
    others: pd.DataFrame  # every column but the keys, as text: a number may be a setting too


def read_results(path: Path) -> PredictionTable | ScoreTable:
    table = read_table(path, HEADINGS)
    if table.empty:
        raise UserError(f"{path} has a header and no rows.")
    per_image = find_column(table, "label") or find_column(table, "path")
    return _predictions(table, path) if per_image else _scores(table, path)


def short_name(source: Path) -> str:
    return name_dataframes(str(source)) if is_dataframe(source) else source.resolve().stem


def _refuse_rows(wrong: pd.Series, values: pd.Series, path: Path, problem: str) -> None:
    if wrong.any():
        found = values[wrong].iloc[0]
        raise UserError(f"{path}, row {some_of(values.index[wrong])}: {values.name} is '{found}', {problem}")


def _names(table: pd.DataFrame, heading: str, path: Path) -> pd.Series:
    _refuse_rows(table[heading] == "", table[heading], path, "which is empty. Fill it in, or remove the row.")
    return unify_spellings(table[heading])


def _numbers(cells: pd.Series) -> pd.Series:
    """NaN for what is no number. Scores have no thousands, so a comma is a decimal comma."""
    values = pd.to_numeric(cells, errors="coerce").astype(float)
    odd = cells[values.isna()]
    plain = odd.str.replace({r"\s": "", ",": ".", "−": "-"}, regex=True).str.removesuffix("%")
    values[odd.index] = pd.to_numeric(plain, errors="coerce") / np.where(odd.str.endswith("%"), 100, 1)
    return values.where(np.isfinite(values))


def _keys(table: pd.DataFrame, path: Path, optional: list[str]) -> pd.DataFrame:
    """arm, repeat and fold, and those of `optional` that the table has. Their columns are taken out of it."""
    keys = pd.DataFrame({"arm": short_name(path), "repeat": 1, "fold": 1}, table.index)
    for name in ("arm", "repeat", "fold", *optional):
        if heading := find_column(table, name):
            keys[name] = _names(table, heading, path)
            del table[heading]
            if name in ("repeat", "fold"):
                texts = pd.Series(sorted(keys[name].unique(), key=natural_order))
                numbers = _numbers(texts)
                whole = numbers if (numbers % 1 == 0).all() else texts.index + 1
                keys[name] = keys[name].map(dict(zip(texts, map(int, whole), strict=True)))
    if len({*SETS} & {*keys}) == 1:
        raise UserError(f"{path} needs both of the columns train_set and test_set, or neither.")
    return keys


def _refuse_repeated(keys: pd.DataFrame, path: Path) -> None:
    repeated = keys.duplicated()
    if repeated.any():
        raise UserError(
            f"{path}, row {some_of(keys.index[repeated])}: an earlier row has the same {', '.join(keys)} "
            f"({some_of(keys[repeated].iloc[0], 9)}). Remove the copies, or give each run its own arm, repeat and fold."
        )


def _patients(cells: pd.Series, images: pd.Series, path: Path) -> pd.Series:
    if cells.isin(images.unique()).all():  # no patients are known, and an image stands for its copies
        return cells.str.replace("\\", "/")
    advice = "give them ids that differ in a letter, or give `compare` the study's folder if there is one"
    ids = read_patients(cells, path, advice=advice)
    _refuse_rows(ids == "", cells, path, "which is empty or names no patient. Fill it in, or remove the row.")
    return ids


def _predictions(table: pd.DataFrame, path: Path) -> PredictionTable:
    found = _keys(table, path, SETS)
    # A `group` beside a patient column may be the slide, or the arm of a trial.
    if not (group := find_patient_column(table) or find_column(table, "group")):
        raise UserError(
            f"{path} has no column 'group' or 'patient'. Add one with each image's patient. If every image is "
            "from a different patient, put a copy of its path there."
        )
    image, label = (require_column(table, name, path) for name in ("path", "label"))
    _refuse_rows(table[image] == "", table[image], path, "which is empty. Name the image.")
    slashed = {text: text.replace("\\", "/") for text in table[image].unique()}
    found["path"] = table[image].map(slashed)
    _refuse_repeated(found, path)
    found["group"] = _patients(table[group], table[image], path)
    found["label"] = _names(table, label, path)
    headings = {
        heading[2:].strip(): heading for heading in table if spelling_key(heading)[:2] in ("p_", "p ", "p-")
    }
    if not headings:
        raise UserError(f"{path} has no probabilities. Add a column p_<class> for each class.")
    chances = pd.DataFrame({name: _numbers(table[heading]) for name, heading in headings.items()})
    for name, heading in headings.items():
        _refuse_rows(~chances[name].between(0, 1), table[heading], path, "not a probability from 0 to 1.")
    # A heading may have lost its case, so a class is spelt as its label is.
    spelling = {spelling_key(text): text for text in found["label"].unique()}
    chances.columns = [spelling.get(spelling_key(name), name) for name in chances]
    rest = [text for text in spelling.values() if text not in chances]
    if len(headings) == 1 and len(rest) == 1:
        chances.insert(0, rest[0], 1 - chances.iloc[:, 0])
    classes, used = list(chances), [group, image, label, *headings.values()]
    if heading := find_column(table, "prediction"):
        found["prediction"] = _names(table, heading, path)
        used.append(heading)
    class_of = {spelling_key(name): name for name in classes}
    for name in sorted({"label", "prediction"} & {*found}):
        known = found[name].map({text: class_of.get(spelling_key(text)) for text in found[name].unique()})
        problem = f"which has no p_ column. There are: {some_of(headings.values(), 20)}."
        _refuse_rows(known.isna(), found[name], path, problem)
        found[name] = known
    total = chances.sum(axis=1).round(3).rename("the sum of the probabilities")
    _refuse_rows((total - 1).abs() > ROUNDING * len(classes), total, path, "not 1. Give one for every class.")
    if len(classes) < 2:
        raise UserError(f"{path} has only the class '{classes[0]}', and scoring needs two or more.")
    arms = list(found["arm"].unique())
    return PredictionTable(found.join(chances.add_prefix("p_")), arms, classes, table.drop(columns=used))


def _scores(table: pd.DataFrame, path: Path) -> ScoreTable:
    for name in ("arm", "repeat"):
        require_column(table, name, path)
    for heading in filter(None, (find_column(table, name) for name in ("arm", "repeat", "fold"))):
        # An arm may well be called "mean", but then it has several runs.
        lone = ~table[heading].duplicated(keep=False) | (spelling_key(heading) != "arm")
        summary = table[heading].str.casefold().isin(SUMMARIES) & lone
        _refuse_rows(summary, table[heading], path, "a summary and not a run. Remove the row.")
    found = _keys(table, path, ["level", *SETS])
    _refuse_repeated(found, path)
    metrics = {}
    for heading in table:
        values, blank = _numbers(table[heading]), table[heading].str.casefold().isin(NO_SCORE)
        if values.notna().sum() * 2 >= max((~blank).sum(), 1):
            _refuse_rows(
                values.isna() & ~blank, table[heading], path, "not a number. Correct it, or leave it empty."
            )
            metrics[heading] = values
    if not metrics:
        raise UserError(
            f"{path} has {count(len(table), 'row')} and no column of scores. A table of scores has arm, repeat "
            "and a column for each metric; one of predictions has arm, repeat, fold, path, group, label, p_<class>."
        )
    return ScoreTable(found.assign(**metrics), list(metrics), table)
