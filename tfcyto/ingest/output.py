"""An output folder that a command may come back to, without losing what a user changed in it."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock
import pandas as pd

from tfcyto.errors import UserError
from tfcyto.files import is_clutter, require_new, write_text
from tfcyto.tables import spreadsheet_text

MANIFEST = "manifest.csv"
SUMMARY = "summary.csv"
PREVIEWS = "previews"
# People open these in a spreadsheet, and no command reads them back.
FOR_PEOPLE = frozenset({SUMMARY, "agreement.csv", "disagreements.csv"})


def read_record(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes())) if path.is_file() else {}
    except (ValueError, TypeError):
        raise UserError(f"{path} is damaged. Give --out a new name.") from None


class OwnTables:
    """Tables that a command writes again each time it runs, unless someone has edited them since."""

    def __init__(self, folder: Path) -> None:
        self._record = folder / ".written.json"

    def refuse_if_edited(self, path: Path) -> None:
        ours = read_record(self._record).get(path.name, [])
        if path.exists() and _digest(path.read_text("utf-8", errors="replace")) not in ours:
            raise UserError(
                f"{path} has been edited, or was not written by this command, which would replace it. "
                "Rename it to keep it, then run the command again."
            )

    def write(self, table: pd.DataFrame, path: Path) -> None:
        self.refuse_if_edited(path)
        if path.name in FOR_PEOPLE:
            table = table.astype(object).map(spreadsheet_text).rename(columns=spreadsheet_text)
        text, record = table.to_csv(index=False, lineterminator="\n"), read_record(self._record)
        # The hash goes first, so that a crash between the two writes does not look like an edit.
        record[path.name] = sorted({*record.get(path.name, []), _digest(text)})
        write_text(self._record, json.dumps(record))
        write_text(path, text)


@contextmanager
def resumable_folder(path: Path, record_name: str, settings: dict[str, Any]) -> Iterator[None]:
    """Hold a folder that is new, or that an earlier run filled with the same settings."""
    only_previews = path.is_dir() and all(e.name == PREVIEWS or is_clutter(e.name) for e in path.iterdir())
    if not (path / record_name).exists() and not only_previews:
        require_new(path)
    path.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(path / ".lock").acquire(timeout=0)
    except filelock.Timeout:
        raise UserError(
            f"Another tfcyto is writing to {path}. Wait for it, or give --out a new name."
        ) from None
    with lock:
        before = read_record(path / record_name) or settings
        if changed := [f"{k} is {before.get(k)}, not {v}" for k, v in settings.items() if before.get(k) != v]:
            raise UserError(
                f"{path} holds images made with other settings ({'; '.join(changed)}), and one manifest "
                "never mixes them. Use the same settings, or give --out a new name."
            )
        write_text(path / record_name, json.dumps(settings, indent=2))
        yield


def _digest(text: str) -> str:
    return hashlib.sha256(text.replace("\r\n", "\n").encode()).hexdigest()[:16]
