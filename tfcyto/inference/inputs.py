"""The images to predict: files, folders and manifests as one table, with labels and patients where known."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from tfcyto.config.schema import DataSettings
from tfcyto.data.cache import ImageCache
from tfcyto.data.grouping import groups_from_paths
from tfcyto.data.images import IMAGE_SUFFIXES
from tfcyto.data.patient_ids import check_spellings, find_patient_column, read_patients
from tfcyto.data.sources import Source, read_labels, read_source
from tfcyto.data.value_range import contrast_caution
from tfcyto.errors import UserError, count, some_of
from tfcyto.files import is_clutter
from tfcyto.inference.members import Identity
from tfcyto.inference.predictor import Pixels, Predictor, Route
from tfcyto.models.card import ModelCard
from tfcyto.progress import note, warn
from tfcyto.tables import TABLE_SUFFIXES, find_column, require_column, spelling_key, text_key, unify_spellings

SCALE_TOLERANCE = 0.15
EXACT_IDS = "add --exact-ids"


@dataclass(frozen=True)
class Reading:
    """How to read the inputs. What is unset follows the study that trained the model."""

    label: str | None = None
    group: str | None = None
    new_patients: bool = False  # ids that equal the study's are other people
    exact_ids: bool = False  # ids such as 001 and 1 are different people
    any_scale: bool = False


@dataclass(frozen=True)
class Inputs:
    table: (
        pd.DataFrame
    )  # path, file, given_label, label (one of the model's classes), group, tile, pixel_hash
    identities: list[Identity]
    routes: list[Route]
    pixels: Pixels

    def part(self, start: int, stop: int) -> "Inputs":
        return Inputs(
            self.table[start:stop],
            self.identities[start:stop],
            self.routes[start:stop],
            lambda form, rows: self.pixels(form, rows + start),
        )


def load_inputs(paths: Sequence[Path], predictor: Predictor, cache: ImageCache, reading: Reading) -> Inputs:
    """Check and decode every image, and settle which models answer for it. Unknown cells are empty."""
    study = next((source.cohort.data for source in predictor.sources if source.cohort), DataSettings())
    reading = replace(reading, exact_ids=reading.exact_ids or study.exact_ids)
    tables = [_list(Path(path), len(paths) > 1, predictor, study, reading) for path in paths]
    table = pd.concat(tables, ignore_index=True).fillna("")
    table = _each_once(table)
    check_spellings([] if reading.exact_ids else table["group"].unique(), some_of(paths), way_on=EXACT_IDS)
    table["group"] = unify_spellings(table["group"], text_key)
    labels = table["given_label"]
    table["label"] = labels.map({label: predictor.judge.class_of(label) for label in labels.unique()})

    files = list(table["file"])
    forms = [member.card.preprocessing for member in predictor.members]
    facts, pixels = cache.load(files, forms)
    if caution := contrast_caution(files, forms):
        warn(caution)
    table["pixel_hash"] = facts["pixel_hash"].mask(facts["blank"], "")
    groups = [""] * len(table) if reading.new_patients else table["group"]
    images = list(map(Identity, facts["pixel_hash"], facts["blank"], files, groups))
    routes = predictor.routes(images, list(table["group"]), reading.exact_ids)
    if held_out := sum(route.held_out for route in routes):
        note(
            f"{held_out:,} of {count(len(routes), 'image')} are the study's own, or share a patient id with it. "
            "Each is answered only by the models that held that patient out."
        )
    return Inputs(table, images, routes, lambda form, rows: pixels[form][rows])


def _list(
    path: Path, is_one_of_many: bool, predictor: Predictor, study: DataSettings, reading: Reading
) -> pd.DataFrame:
    if path.is_file() and path.suffix.lower() not in TABLE_SUFFIXES:
        source = Source(path, Path(), pd.DataFrame({"path": [path.as_posix()]}), [])
        reading = Reading()
    else:
        if not path.exists():
            raise UserError(f"{path}: there is no such file or folder.")
        source = read_source(path, reading.label or "label")
    rows = source.rows
    for text in source.notes:
        note(text)
    if passed_over := source.passed_over + _loose_files(source):
        note(f"Not images, and passed over in {path}: {some_of(passed_over)}.")
    if (rows["path"] == "").any():
        raise UserError(f"{source.path}, row {some_of(rows.index[rows['path'] == ''])}: no path. Fill it in.")
    if not reading.any_scale:
        for card in {_scale(member.card): member.card for member in predictor.members}.values():
            _check_scale(source, card)
    label = source.label_column(reading.label) if reading.label else find_column(rows, study.label, "label")
    # Two folders may each hold a 001.png.
    prefix = source.root if is_one_of_many else Path()
    return pd.DataFrame(
        {
            "path": rows["path"].map(lambda name: (prefix / name).as_posix()),
            "file": source.files(rows["path"]),
            "given_label": read_labels(rows[label]) if label else "",
            "group": _groups(source, study, reading),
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
            f"Listed more than once, with different labels or patients: {some_of(table['path'][differs])}. "
            "List each image once."
        )
    note(f"Listed more than once, and used once: {some_of(table['path'][twice])}.")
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


def _groups(source: Source, study: DataSettings, reading: Reading) -> pd.Series | str:
    rows, column = source.rows, reading.group
    if column and spelling_key(column) == "none":
        return ""
    heading = require_column(rows, column, source.path) if column else find_patient_column(rows)
    pattern = study.group_pattern
    if not heading and pattern and rows["path"].map(re.compile(pattern).search).notna().any():
        return groups_from_paths(source, pattern)
    heading = heading or find_column(rows, *filter(None, [study.group]), "group")
    return (
        read_patients(rows[heading], source.path, exact=reading.exact_ids, way_on=EXACT_IDS)
        if heading
        else ""
    )


def _scale(card: ModelCard) -> tuple[float | None, int | None, str | None]:
    return card.mpp, card.tile_size, card.window


def _check_scale(source: Source, card: ModelCard) -> None:
    """Compare what `tile` and `slices` recorded with what the model was trained on."""
    rows, problem = source.rows, ""
    mpp, size, window = (find_column(rows, name) for name in ("mpp", "tile_size", "window"))
    if mpp and size and card.mpp and card.tile_size:
        mpps, sizes = (
            pd.to_numeric(rows[name].str.replace(",", "."), errors="coerce") for name in (mpp, size)
        )
        # Tiles are resized for the network, so what counts is how much of the slide each covers.
        widths, trained = (mpps * sizes).dropna(), card.mpp * card.tile_size
        if len(off := widths[np.abs(widths / trained - 1) > SCALE_TOLERANCE]):
            problem = (
                f"tiles {off.iloc[0]:.0f} µm wide, but the model was trained on {trained:.0f} µm. "
                f"Cut them again with `tfcyto tile --mpp {card.mpp:g} --size {card.tile_size}`"
            )
    if (
        window
        and card.window
        and (others := set(rows[window].map(spelling_key)) - {spelling_key(card.window), ""})
    ):
        problem = (
            f"slices in the window {some_of(sorted(others))}, but the model was trained on {card.window}. "
            "Make them again with that window"
        )
    if problem:
        raise UserError(f"{source.path} has {problem}, or add --any-scale to go on regardless.")
