"""Handing images to raters, and the key that says which image each id stands for."""

import json
import tempfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from tfcyto.data.sources import Source, read_source
from tfcyto.errors import UserError
from tfcyto.files import require_new, write_text
from tfcyto.ingest.id_tables import check_choice
from tfcyto.ingest.labelling.packets import (
    IMAGES,
    UNCLASSIFIABLE,
    UNSORTED,
    folder_key,
    folder_name,
    new_ids,
    write_packet,
)
from tfcyto.spelling import spelling_key
from tfcyto.tables import find_column
from tfcyto.wording import count, some_of

KEY = "key.json"


@dataclass(frozen=True, kw_only=True)
class RatingKey:
    classes: list[str]
    panel: list[str]  # the first raters; a deciding rater may join later
    form: str
    seed: int
    ids: dict[str, dict[str, str]] = field(default_factory=dict)  # by rater, each id's path

    @property
    def choices(self) -> list[str]:
        return [*self.classes, UNCLASSIFIABLE]

    def add_packet(self, rater: str, paths: pd.Series, source: Source, out: Path) -> Path:
        # The key grows with each packet, so each gets another order.
        rng = np.random.default_rng([self.seed, sum(map(len, self.ids.values()))])
        shuffled, ids = paths.iloc[rng.permutation(len(paths))], new_ids(len(paths))
        folder = packet_folder(out, rater)
        write_packet(folder, dict(zip(ids, source.files(shuffled), strict=True)), self.choices, self.form)
        self.ids.setdefault(rater, {}).update(zip(ids, shuffled, strict=True))
        write_text(out / KEY, json.dumps(asdict(self), indent=1))
        return folder


def hand_out(
    manifest: Path,
    raters: Sequence[str],
    classes: Sequence[str],
    out: Path | None = None,
    *,
    form: str = "sheet",
    labelled_too: bool = False,
    sample: int | None = None,
    seed: int = 0,
) -> dict[str, Path]:
    """Write each rater's packet: of the unlabelled images, unless `labelled_too`. Returns their folders."""
    check_choice("form", form, ("sheet", "csv", "folder"))
    source, rows = read_rows_to_label(manifest)
    out = out or source.root / "labelling"
    classes = [name for name in classes if spelling_key(name) != UNCLASSIFIABLE]
    check_names("--rater", raters, least=1, reserved=[])
    check_names("--classes", classes, least=2, reserved=[UNSORTED, IMAGES])
    paths = rows.loc[(rows["path"] != "") & ((rows["label"] == "") | labelled_too), "path"].drop_duplicates()
    if paths.empty:
        raise UserError(f"Every image of {source.path} has a label. Give --all to have them rated again.")
    if sample is not None and sample < len(paths):
        paths = paths.sample(sample, random_state=seed)
    if lost := [str(file) for file in source.files(paths) if not file.is_file()]:
        raise UserError(f"{source.path} lists {count(len(lost), 'missing image')}: {some_of(lost)}.")
    require_new(out)
    if out.parent == source.root and not out.exists() and not can_write_in(source.root):
        raise UserError(f"{source.root} is read-only. Name a folder elsewhere for the raters with --out.")
    key = RatingKey(classes=classes, panel=list(raters), form=form, seed=seed)
    return {rater: key.add_packet(rater, paths, source, out) for rater in raters}


def packet_folder(out: Path, rater: str) -> Path:
    return out / "raters" / folder_name(rater)


def read_rows_to_label(manifest: Path) -> tuple[Source, pd.DataFrame]:
    source = read_source(manifest)
    if source.path.is_dir():
        raise UserError(f"{manifest} has no manifest.csv. Give a table with a `path` column of images.")
    rows = source.rows
    for name in ("label", "label_note"):
        heading = find_column(rows, name)
        rows = rows.rename(columns={heading: name}) if heading else rows.assign(**{name: ""})
    return source, rows


def check_names(option: str, names: Sequence[str], least: int, reserved: Sequence[str]) -> None:
    keys = [folder_key(name) for name in [*names, *reserved]]
    if len(names) < least or "" in keys or len(set(keys)) < len(keys):
        others = f", other than {' and '.join(reserved)}" if reserved else ""
        raise UserError(
            f"{option}: expected {least} or more different names{others}; got {some_of(names, 20) or 'none'}."
        )


def can_write_in(folder: Path) -> bool:
    """By trying, as permissions do not tell what a network drive allows."""
    try:
        with tempfile.TemporaryFile(dir=folder):
            return True
    except OSError:
        return False
