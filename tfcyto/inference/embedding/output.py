"""Filling `--out`: a folder with a file for each slide, or one file. Finished work is never done again."""

import hashlib
import json
import shutil
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from tfcyto import __version__
from tfcyto.errors import UserError
from tfcyto.files import remove_partials, require_new
from tfcyto.inference.embedding.parts import BadPartError, Encoded, Inputs, Part
from tfcyto.inference.embedding.storing import (
    FINGERPRINT,
    in_microns,
    read_attributes,
    read_features,
    read_rows,
    scale_attributes,
    write_features,
)
from tfcyto.ingest.file_names import folder_key, folder_name
from tfcyto.iterables import grouped
from tfcyto.output_folder import MANIFEST, OwnTables, locked, resumable_folder
from tfcyto.progress import note, warn
from tfcyto.tables import read_table
from tfcyto.wording import count, some_of

if TYPE_CHECKING:
    from tfcyto.runtime.frozen import FrozenEncoder

RECORD = "embedding.json"
NO_FEATURES = "No slide gave any features, for the reasons above."


@dataclass(frozen=True, kw_only=True)
class Embedding:
    inputs: Inputs
    encoder: "FrozenEncoder"
    encoder_name: str
    microns: bool

    def into_folder(self, out: Path) -> tuple[pd.DataFrame, dict[str, str]]:
        """Returns the manifest, with the slides of earlier runs too, and why any slide has no file."""
        parts = self.inputs.parts
        for alike in grouped(parts, lambda part: folder_key(part.name)).values():
            if len(alike) > 1:
                raise UserError(f"{some_of(p.name for p in alike)} would get the same file name. Rename one.")
        files = {part.name: out / f"{folder_name(part.name)}.h5" for part in parts}
        with resumable_folder(out / RECORD, self._settings):
            own = OwnTables(out)
            own.refuse_if_edited(MANIFEST)
            for part in parts:
                if files[part.name].exists() and not _is_file_of(files[part.name], self._fingerprint(part)):
                    raise UserError(
                        f"{files[part.name]} was made from another slide, or its images have changed since. To "
                        "compute it again, delete that file. To keep it, give --out a new name."
                    )
            for problem in self.inputs.failed.values():
                warn(problem)
            failed = self.inputs.failed | self._write_parts(files, out, warns=True)
            manifest = _manifest(out, {files[part.name].name: part.columns for part in parts})
            if manifest.empty:
                raise UserError(NO_FEATURES)
            own.write(manifest, MANIFEST)
        return manifest, failed

    def into_file(self, out: Path) -> None:
        """The file holds every image, or is not written. Until then, finished slides wait in a hidden folder."""
        parts, advice = self.inputs.parts, f"{out} was not written, because it would be incomplete."
        fingerprint = self._fingerprint(*parts)
        if self.inputs.failed:
            raise UserError(
                "\n".join([*self.inputs.failed.values(), f"{advice} Give only the other slides."])
            )
        if _is_file_of(out, fingerprint):
            note(f"{out} already holds these features.")
            return
        _require_no_file(out)
        waiting = out.with_name(f".{out.name}.unfinished")
        files = {part.name: waiting / f"{self._fingerprint(part)}.h5" for part in parts}
        busy = f"Another tfcyto is writing {out}. Wait for it, or give --out a new name."
        with ExitStack() as once_unlocked, locked(waiting, busy):
            once_unlocked.callback(_remove_if_useless, waiting, out)
            if failed := self._write_parts(files, waiting, warns=False):
                again = "When you run the command again, the finished work is not repeated."
                raise UserError("\n".join([*failed.values(), f"{advice} {again}"]))
            if not (written := [file for file in files.values() if file.exists()]):
                raise UserError(NO_FEATURES)
            whole = written[0] if len(parts) == 1 else waiting / "whole.h5"
            if len(parts) > 1:
                joined = Encoded(read_rows(written), read_features(written))
                attributes = read_attributes(written[0]) | {FINGERPRINT: fingerprint}
                write_features(whole, joined, self.encoder.width, attributes)
            _require_no_file(out)
            whole.rename(out)

    def _write_parts(self, files: Mapping[str, Path], folder: Path, *, warns: bool) -> dict[str, str]:
        """Returns why any part could not be written."""
        remove_partials(folder)
        pending, failed = [part for part in self.inputs.parts if not files[part.name].exists()], {}
        if finished := len(files) - len(pending):
            note(f"Computed earlier: {finished:,} of {count(len(files), 'file')}.")
        with self.inputs.encoding(pending, self.encoder, folder) as encode:
            for number, part in enumerate(pending, finished + 1):
                try:
                    encoded = encode(part)
                    if len(encoded.rows):
                        self._write(files[part.name], part, encoded)
                except BadPartError as error:
                    failed[part.name] = str(error)
                    if warns:
                        warn(f"{files[part.name]} was not written. {error}")
                    continue
                if part.name:
                    note(f"[{number}/{len(files)}] {part.name}: {count(len(encoded.rows), 'image')}")
        return failed

    def _write(self, file: Path, part: Part, encoded: Encoded) -> None:
        attributes = {
            "encoder": self.encoder_name,
            "image_size": self.inputs.preprocessing.image_size,
            **scale_attributes(encoded.rows, self.microns),
            "tfcyto_version": __version__,
            FINGERPRINT: self._fingerprint(part),
        }
        if self.microns:
            encoded = replace(encoded, rows=in_microns(encoded.rows))
        write_features(file, encoded, self.encoder.width, attributes)

    @cached_property
    def _settings(self) -> dict[str, Any]:
        return {
            "encoder": self.encoder_name,
            "encoder_hash": self.encoder.key,
            "preprocessing": self.inputs.preprocessing.key,
            "microns": self.microns,
            **self.inputs.settings,
        }

    def _fingerprint(self, *parts: Part) -> str:
        described = [self._settings, [(part.name, part.content) for part in parts]]
        return hashlib.sha256(json.dumps(described).encode()).hexdigest()[:32]


def _is_file_of(path: Path, fingerprint: str) -> bool:
    return str(read_attributes(path).get(FINGERPRINT)) == fingerprint


def _require_no_file(path: Path) -> None:
    if path.is_dir():
        raise UserError(f"{path} is a folder. Give --out a new name.")
    require_new(path)


def _remove_if_useless(waiting: Path, out: Path) -> None:
    if out.exists() or not any(waiting.glob("*.h5")):
        shutil.rmtree(waiting)


def _manifest(folder: Path, columns: Mapping[str, dict[str, str]]) -> pd.DataFrame:
    """A slide keeps the cells that an earlier run gave it, until a later one replaces them."""
    earlier = (
        read_table(folder / MANIFEST, ["path"]).to_dict("records") if (folder / MANIFEST).exists() else []
    )
    rows = {row["path"]: row for row in earlier}
    for name, cells in columns.items():
        rows[name] = rows.get(name, {"path": name}) | cells
    return pd.DataFrame([row for name, row in sorted(rows.items()) if (folder / name).exists()]).fillna("")
