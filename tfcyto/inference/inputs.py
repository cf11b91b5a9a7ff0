"""The images to predict: files, folders and manifests as one table, with labels and patients where known."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from tfcyto.arguments import is_dataframe
from tfcyto.config.schema import DataSettings
from tfcyto.data.bags import BAG, NOUNS, diagnosis_column
from tfcyto.data.draws import HOW_DRAWN, RANDOM_SAMPLE, REVIEW, cells_of
from tfcyto.data.feature_files import FeatureRows, is_feature_file, read_feature_files
from tfcyto.data.grouping import groups_from_paths
from tfcyto.data.images import IMAGE_SUFFIXES, list_files
from tfcyto.data.inherited_labels import inherited_from, is_diagnosis_column
from tfcyto.data.patient_ids import EXACT_IDS_OPTION, check_spellings, find_patient_column, read_patients
from tfcyto.data.seen_once import ImagesSeenOnce
from tfcyto.data.sources import Source, read_labels, read_source
from tfcyto.data.value_range import contrast_caution
from tfcyto.errors import UserError
from tfcyto.files import is_clutter, require_exists
from tfcyto.inference.bags import bags_from_table, settle_bags
from tfcyto.inference.batch import Batch, from_cache
from tfcyto.inference.image_kinds import check_for_fields, cutting_mismatch, is_from_tile
from tfcyto.inference.predictor import Predictor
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
    bag: str | None = None
    new_patients: bool = False  # ids that equal the study's are other people
    exact_ids: bool = False  # ids such as 001 and 1 are different people
    any_scale: bool = False


def load_inputs(
    paths: Sequence[Path], predictor: Predictor, cache: ImagesSeenOnce, options: InputOptions
) -> tuple[pd.DataFrame, Batch]:
    """Check and decode every image, and settle which models answer for it.

    The table has path, file, given_label, label (one of the model's classes), inherited (whose label that really
    is), group, bag, tile, selection, seen, and content, which is the same for exact copies of an image. Unknown
    cells are empty. Feature files have a row for each of their tiles, with its `row` in the file, `x` and `y`.
    """
    if not paths:
        raise UserError("The list of inputs is empty. Give an image, a folder of images or a table.")
    if options.bag and not predictor.has_bags:
        raise UserError(
            "--bag is only for a model that was trained on bags. For the column of patients, use --group."
        )
    study = next((source.data for source in predictor.sources if source.data), DataSettings())
    options = replace(options, exact_ids=options.exact_ids or study.exact_ids)
    tables = [_list(Path(path), len(paths) > 1, predictor, study, options) for path in paths]
    table = _each_once(pd.concat(tables, ignore_index=True).fillna(""))
    if not options.exact_ids:
        check_spellings(table["group"].unique(), some_of(paths), advice=EXACT_IDS_OPTION)
    table["group"] = unify_spellings(table["group"], text_key)
    _check_kind(table, predictor)
    if predictor.has_bags:
        own = predictor.card.bag_column or BAG
        settle_bags(table, list(paths), own, bool(predictor.card.feature_width), options.exact_ids)

    files, forms, features = list(table["file"]), predictor.ensemble.preprocessings, None
    if predictor.card.feature_width:
        features = _read_features(files, predictor.card.feature_width)
        facts = pd.DataFrame(
            {"pixel_hash": [each.digest for each in features.files], "blank": False, "file": files}
        )
        pixels = from_cache(dict.fromkeys(forms, features))
    else:
        facts, cached = cache.load(files, forms)
        pixels = from_cache(cached)
        if caution := contrast_caution(files, forms):
            warn(caution)
        if not options.any_scale:
            sides = facts[["width", "height"]].max(axis=1).mask(table["tile"], 0)
            check_for_fields(table["path"], sides, [each.card for each in predictor.members])
    batch = predictor.cached_batch(
        facts,
        pixels,
        list(table["group"]),
        new_patients=options.new_patients,
        exact_ids=options.exact_ids,
        bags=list(table[BAG]) if predictor.has_bags else None,
    )
    table["content"] = facts["pixel_hash"].mask(facts["blank"], table["path"])
    table["selection"], table["seen"] = batch.selections, [each.seen for each in batch.selections]
    cases = table.drop_duplicates(BAG) if predictor.has_bags else table
    if held_out := sum(each.held_out for each in cases["selection"]):
        note(
            f"{held_out:,} of {count(len(cases), predictor.noun)} are the study's own, or have the id of one of its "
            "patients. Each is judged only by the models that were not trained on that patient."
        )
    if features:
        table = _by_tile(table, features)
        batch = replace(batch, selections=list(table["selection"]))
    return table, batch


def _check_kind(table: pd.DataFrame, predictor: Predictor) -> None:
    takes_features = bool(predictor.card.feature_width)
    if len(others := table["path"][table["path"].map(is_feature_file) != takes_features]):
        wanted = "feature files (.h5), and not images" if takes_features else "images, and not feature files"
        raise UserError(f"The model was trained on {wanted}, so it cannot use {some_of(others)}.")


def _read_features(files: list[Path], width: int) -> FeatureRows:
    features = read_feature_files(files)
    if features.width != width:
        raise UserError(
            f"{files[0]} has {features.width:,} features for each tile, but the model was trained on {width:,}. "
            "Compute the features with the same network as in the model's study."
        )
    return features


def _by_tile(table: pd.DataFrame, features: FeatureRows) -> pd.DataFrame:
    places = [
        pd.DataFrame(file.coords(), pd.RangeIndex(len(file), name="row"), ["x", "y"], float).reset_index()
        for file in features.files
    ]
    tiles = table.iloc[np.repeat(np.arange(len(table)), list(map(len, places)))].reset_index(drop=True)
    return tiles.join(pd.concat(places, ignore_index=True).convert_dtypes())


def _list(
    path: Path, is_one_of_many: bool, predictor: Predictor, study: DataSettings, options: InputOptions
) -> pd.DataFrame:
    require_exists(path)
    if path.is_file() and path.suffix.lower() not in TABLE_SUFFIXES:
        source = Source(path, Path(), pd.DataFrame({"path": [path.as_posix()]}), [])
        options = InputOptions()
    elif predictor.card.feature_width and (found := _feature_files_in(path)):
        source = Source(path, path, pd.DataFrame({"path": found}), [])
    else:
        source = read_source(path, options.label or "label")
        _note_other_files(path, source)
    rows, is_table = source.rows, source.path.is_file() and source.path.suffix.lower() in TABLE_SUFFIXES
    for text in source.notes:
        note(text)
    if (rows["path"] == "").any():
        raise UserError(
            f"{source.path}, row {some_of(rows.index[rows['path'] == ''])}: the path is empty. Fill it in."
        )
    for mpp, size, window in [] if options.any_scale else predictor.ensemble.scales:
        problem = cutting_mismatch(rows, [each.card for each in predictor.members])
        if problem := problem or scale_mismatch(rows, mpp=mpp, tile_size=size, window=window):
            raise UserError(f"{source.path} has {problem}, or add --any-scale to use them as they are.")
    if options.bag and not is_table:
        raise UserError(f"--bag names a column of a table, but {path} is a folder with no manifest.csv.")
    heading = _label_column(source, predictor, study, options.label)
    # Two folders may each hold a 001.png.
    prefix = source.root if is_one_of_many and not is_dataframe(path) else Path()
    table = pd.DataFrame(
        {
            "path": rows["path"].map(lambda name: (prefix / name).as_posix()),
            "file": source.files(rows["path"]),
            "given_label": read_labels(rows[heading]) if heading else "",
            "group": _groups(source, study, options),
            "tile": is_from_tile(rows),
            BAG: "",
            "inherited": "",
        }
    )
    labels = table["given_label"]
    table["label"] = labels.map({label: predictor.class_of(label) for label in labels.unique()})
    if predictor.has_bags and is_table:
        table[BAG] = bags_from_table(source, predictor.card.bag_column or BAG, options.bag, options.exact_ids)
    elif predictor.has_bags and (table["label"] == "").all():
        table["given_label"] = ""  # the folders' names are those of the bags
    elif heading and not predictor.has_bags:
        labelled = rows.assign(label=table["label"], group=table["group"])
        table["inherited"] = inherited_from(labelled, heading, predictor.classes, predictor.positive)
        if not is_diagnosis_column(heading):
            table = table.assign(
                **{name: cells_of(rows, name) for name in (HOW_DRAWN, RANDOM_SAMPLE, REVIEW)}
            )
    return table


def _label_column(
    source: Source, predictor: Predictor, study: DataSettings, chosen: str | None
) -> str | None:
    if chosen:
        return source.label_column(chosen)
    rows, nouns = source.rows, sorted(NOUNS, key=lambda noun: noun != predictor.noun)
    found = [find_column(rows, study.label)] if study.label != "label" else []
    found += [diagnosis_column(rows, noun) for noun in nouns if predictor.has_bags]
    return next(filter(None, found), find_column(rows, "label"))


def _feature_files_in(folder: Path) -> list[str]:
    if not folder.is_dir() or (folder / "manifest.csv").is_file():
        return []
    return [file.relative_to(folder).as_posix() for file in list_files(folder) if is_feature_file(file)]


def _note_other_files(path: Path, source: Source) -> None:
    others = map(Path, source.passed_over + _loose_files(source))
    if skipped := [
        file.as_posix() for file in others if not (file.name == SLIDE_RECORD and slide_in(path / file.parent))
    ]:
        note(f"These files in {path} are not images, and were skipped: {some_of(skipped)}.")


def _each_once(table: pd.DataFrame) -> pd.DataFrame:
    files = table["file"].map(lambda file: str(file.resolve()))
    twice = files.duplicated()
    if not twice.any():
        return table
    facts = table[["given_label", "group", BAG]].map(spelling_key).assign(file=files)
    if (differs := twice & ~facts.duplicated()).any():
        raise UserError(
            "These images are listed more than once, with different labels, patients or bags: "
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
