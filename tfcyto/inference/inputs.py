"""The images to predict: files, folders and manifests as one table, with labels and patients where known."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from tfcyto import console
from tfcyto.config.schema import DataSettings
from tfcyto.data.cache import ImageCache
from tfcyto.data.images import IMAGE_SUFFIXES
from tfcyto.data.manifest import NO_PATIENT, groups_from_paths
from tfcyto.data.sources import PATIENT_HEADINGS, Source, read_source
from tfcyto.errors import UserError, count, some_of
from tfcyto.files import is_clutter
from tfcyto.inference.members import Identity
from tfcyto.inference.predictor import Pixels, Predictor, Route
from tfcyto.models.card import ModelCard
from tfcyto.tables import TABLE_SUFFIXES, find_column, fold, require_column, unify_spellings

SCALE_TOLERANCE = 0.15


@dataclass(frozen=True)
class Reading:
    """How to read the inputs. What is unset follows the study that trained the model."""

    label: str | None = None
    group: str | None = None
    new_patients: bool = False  # ids that equal the study's are other people
    any_scale: bool = False


@dataclass(frozen=True)
class Inputs:
    table: pd.DataFrame  # path, file, given_label, label (one of the model's classes), group, pixel_hash
    routes: list[Route]
    pixels: Pixels

    def part(self, start: int, stop: int) -> "Inputs":
        return Inputs(
            self.table[start:stop],
            self.routes[start:stop],
            lambda form, rows: self.pixels(form, rows + start),
        )


def load_inputs(paths: Sequence[Path], predictor: Predictor, cache: ImageCache, reading: Reading) -> Inputs:
    """Check and decode every image, and settle which models answer for it. Unknown cells are empty."""
    study = next((source.data for source in predictor.sources if source.data), DataSettings())
    tables = [_list(Path(path), len(paths) > 1, predictor, study, reading) for path in paths]
    table = pd.concat(tables, ignore_index=True).fillna("")
    table = _each_once(table)
    table["group"] = unify_spellings(table["group"])
    merged = {fold(label): fold(name) for name, labels in (study.classes or {}).items() for label in labels}
    class_of = {fold(name): name for name in predictor.classes}
    class_of |= {label: class_of[name] for label, name in merged.items() if name in class_of}
    table["label"] = table["given_label"].map(lambda label: class_of.get(fold(label), ""))

    files = list(table["file"])
    facts, pixels = cache.load(files, [member.card.preprocessing for member in predictor.members])
    table["pixel_hash"] = facts["pixel_hash"].mask(facts["blank"], "")
    groups = [""] * len(table) if reading.new_patients else table["group"]
    routes = [
        predictor.route(Identity(*known))
        for known in zip(facts["pixel_hash"], facts["blank"], files, groups, strict=True)
    ]
    if held_out := sum(route.held_out for route in routes):
        console.note(
            f"{held_out:,} of {count(len(routes), 'image')} are the study's own, or share a patient id with it. "
            "Each is answered only by the models that held that patient out."
        )
    return Inputs(table, routes, lambda form, rows: pixels[form][rows])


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
    if passed_over := source.passed_over + _loose_files(source):
        console.note(f"Not images, and passed over in {path}: {some_of(passed_over)}.")
    if (rows["path"] == "").any():
        raise UserError(f"{source.path}, row {some_of(rows.index[rows['path'] == ''])}: no path. Fill it in.")
    if not reading.any_scale:
        for card in {_scale(member.card): member.card for member in predictor.members}.values():
            _check_scale(source, card)
    label = (
        require_column(rows, reading.label, source.path)
        if reading.label
        else find_column(rows, study.label, "label")
    )
    # Two folders may each hold a 001.png.
    prefix = source.root if is_one_of_many else Path()
    return pd.DataFrame(
        {
            "path": rows["path"].map(lambda name: (prefix / name).as_posix()),
            "file": source.files(rows["path"]),
            "given_label": rows[label] if label else "",
            "group": _groups(source, study, reading.group),
        }
    )


def _each_once(table: pd.DataFrame) -> pd.DataFrame:
    files = table["file"].map(lambda file: str(file.resolve()))
    twice = files.duplicated()
    if not twice.any():
        return table
    facts = table[["given_label", "group"]].map(fold).assign(file=files)
    if (differs := twice & ~facts.duplicated()).any():
        raise UserError(
            f"Listed more than once, with different labels or patients: {some_of(table['path'][differs])}. "
            "List each image once."
        )
    console.note(f"Listed more than once, and used once: {some_of(table['path'][twice])}.")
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


def _groups(source: Source, study: DataSettings, column: str | None) -> pd.Series | str:
    rows = source.rows
    if column and fold(column) == "none":
        return ""
    if column:
        heading: str | None = require_column(rows, column, source.path)
    elif study.group_pattern and rows["path"].map(re.compile(study.group_pattern).search).notna().any():
        return groups_from_paths(source, study.group_pattern)
    else:
        heading = find_column(rows, *filter(None, [study.group]), *PATIENT_HEADINGS, "group")
    return rows[heading].mask(rows[heading].str.casefold().isin(NO_PATIENT), "") if heading else ""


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
    if window and card.window and (others := set(rows[window].map(fold)) - {fold(card.window), ""}):
        problem = (
            f"slices in the window {some_of(sorted(others))}, but the model was trained on {card.window}. "
            "Make them again with that window"
        )
    if problem:
        raise UserError(f"{source.path} has {problem}, or add --any-scale to go on regardless.")
