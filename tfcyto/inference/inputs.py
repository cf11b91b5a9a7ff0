"""The images to predict: files, folders and manifests as one table, with labels and patients where known."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from tfcyto.arguments import is_dataframe
from tfcyto.config.schema import DataSettings
from tfcyto.data.cache import ImageCache
from tfcyto.data.grouping import groups_from_paths
from tfcyto.data.images import IMAGE_SUFFIXES
from tfcyto.data.patient_ids import EXACT_IDS_OPTION, check_spellings, find_patient_column, read_patients
from tfcyto.data.sources import Source, read_labels, read_source
from tfcyto.data.value_range import contrast_caution
from tfcyto.errors import UserError
from tfcyto.files import is_clutter, require_exists
from tfcyto.inference.predictor import Batch, Predictor
from tfcyto.inference.provenance import slide_in
from tfcyto.ingest.scale_check import scale_mismatch
from tfcyto.ingest.tiling.cut_slides import SLIDE_RECORD
from tfcyto.progress import note, warn
from tfcyto.spelling import spelling_key, text_key, unify_spellings
from tfcyto.tables import TABLE_SUFFIXES, find_column, require_column
from tfcyto.wording import count, some_of


@dataclass(frozen=True, kw_only=True)
class InputOptions:
    """How to read the inputs. What is unset follows the study that trained the model."""

    label: str | None = None
    group: str | None = None
    new_patients: bool = False  # ids that equal the study's are other people
    exact_ids: bool = False  # ids such as 001 and 1 are different people
    any_scale: bool = False


def load_inputs(
    paths: Sequence[Path], predictor: Predictor, cache: ImageCache, options: InputOptions
) -> tuple[pd.DataFrame, Batch]:
    """Check and decode every image, and settle which models answer for it.

    The table has path, file, given_label, label (one of the model's classes), group, tile, selection, seen, and
    content, which is the same for exact copies of an image. Unknown cells are empty.
    """
    if not paths:
        raise UserError("The list of inputs is empty. Give an image, a folder of images or a table.")
    study = next((source.data for source in predictor.sources if source.data), DataSettings())
    options = replace(options, exact_ids=options.exact_ids or study.exact_ids)
    tables = [_list(Path(path), len(paths) > 1, predictor, study, options) for path in paths]
    table = _each_once(pd.concat(tables, ignore_index=True).fillna(""))
    if not options.exact_ids:
        check_spellings(table["group"].unique(), some_of(paths), advice=EXACT_IDS_OPTION)
    table["group"] = unify_spellings(table["group"], text_key)
    labels = table["given_label"]
    table["label"] = labels.map({label: predictor.class_of(label) for label in labels.unique()})

    files, forms = list(table["file"]), predictor.ensemble.preprocessings
    facts, pixels = cache.load(files, forms)
    if caution := contrast_caution(files, forms):
        warn(caution)
    batch = predictor.cached_batch(
        facts, pixels, list(table["group"]), new_patients=options.new_patients, exact_ids=options.exact_ids
    )
    table["content"] = facts["pixel_hash"].mask(facts["blank"], table["path"])
    table["selection"], table["seen"] = batch.selections, [each.seen for each in batch.selections]
    if held_out := sum(each.held_out for each in batch.selections):
        note(
            f"{held_out:,} of {count(len(table), 'image')} are the study's own, or have the id of one of its "
            "patients. Each is judged only by the models that were not trained on that patient."
        )
    return table, batch


def _list(
    path: Path, is_one_of_many: bool, predictor: Predictor, study: DataSettings, options: InputOptions
) -> pd.DataFrame:
    if path.is_file() and path.suffix.lower() not in TABLE_SUFFIXES:
        source = Source(path, Path(), pd.DataFrame({"path": [path.as_posix()]}), [])
        options = InputOptions()
    else:
        require_exists(path)
        source = read_source(path, options.label or "label")
    rows = source.rows
    for text in source.notes:
        note(text)
    others = map(Path, source.passed_over + _loose_files(source))
    if passed_over := [
        file.as_posix() for file in others if not (file.name == SLIDE_RECORD and slide_in(path / file.parent))
    ]:
        note(f"These files in {path} are not images, and were skipped: {some_of(passed_over)}.")
    if (rows["path"] == "").any():
        raise UserError(
            f"{source.path}, row {some_of(rows.index[rows['path'] == ''])}: the path is empty. Fill it in."
        )
    for mpp, size, window in [] if options.any_scale else predictor.ensemble.scales:
        if problem := scale_mismatch(rows, mpp=mpp, tile_size=size, window=window):
            raise UserError(f"{source.path} has {problem}, or add --any-scale to use them as they are.")
    label = source.label_column(options.label) if options.label else find_column(rows, study.label, "label")
    # Two folders may each hold a 001.png.
    prefix = source.root if is_one_of_many and not is_dataframe(path) else Path()
    return pd.DataFrame(
        {
            "path": rows["path"].map(lambda name: (prefix / name).as_posix()),
            "file": source.files(rows["path"]),
            "given_label": read_labels(rows[label]) if label else "",
            "group": _groups(source, study, options),
            "tile": bool(all(find_column(rows, name) for name in ("slide", "x", "y", "tile_size"))),
        }
    )


def _each_once(table: pd.DataFrame) -> pd.DataFrame:
    files = table["file"].map(lambda file: str(file.resolve()))
    twice = files.duplicated()
    if not twice.any():
        return table
    facts = table[["given_label", "group"]].map(spelling_key).assign(file=files)
    if (differs := twice & ~facts.duplicated()).any():
        raise UserError(
            "These images are listed more than once, with different labels or patients: "
            f"{some_of(table['path'][differs])}. List each image once."
        )
    note(f"These images are listed more than once, and each is used once: {some_of(table['path'][twice])}.")
    return table[~twice].reset_index(drop=True)


def _loose_files(source: Source) -> list[str]:
    """`read_source` reports only what lies in class folders, where a study's images are."""
    if not source.path.is_dir():
        return []
    ordinary = IMAGE_SUFFIXES | set(TABLE_SUFFIXES)
    files = (
        entry for entry in sorted(source.path.iterdir()) if entry.is_file() and not is_clutter(entry.name)
    )
    return [file.name for file in files if file.suffix.lower() not in ordinary]


def _groups(source: Source, study: DataSettings, options: InputOptions) -> pd.Series | str:
    rows, column = source.rows, options.group
    if column and spelling_key(column) == "none":
        return ""
    heading = require_column(rows, column, source.path) if column else find_patient_column(rows)
    pattern = study.group_pattern
    if not heading and pattern and rows["path"].map(re.compile(pattern).search).notna().any():
        return groups_from_paths(source, pattern)
    if not (heading := heading or find_column(rows, *filter(None, [study.group]), "group")):
        return ""
    return read_patients(rows[heading], source.path, exact=options.exact_ids, advice=EXACT_IDS_OPTION)
