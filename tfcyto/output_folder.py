"""An output folder that a command may come back to, without losing what a user changed in it."""

import hashlib
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock
import pandas as pd

from tfcyto.errors import UserError
from tfcyto.files import is_clutter, require_new, write_text
from tfcyto.tables import spreadsheet_text

LOCK = ".lock"
MANIFEST = "manifest.csv"


def require_unused(folder: Path, is_leftover: Callable[[Path], bool]) -> None:
    """As `require_new`, but the folder may hold what an earlier command left there before the real work."""
    if not (folder.is_dir() and all(is_clutter(e.name) or is_leftover(e) for e in folder.iterdir())):
        require_new(folder)


@contextmanager
def locked(folder: Path, if_busy: str) -> Iterator[None]:
    """Make the folder, and be its only writer. The system releases the lock however the process ends."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / LOCK).acquire(blocking=False)
    except filelock.Timeout:
        raise UserError(if_busy) from None
    with lock:
        yield


@contextmanager
def resumable_folder(
    record: Path, settings: dict[str, Any], is_leftover: Callable[[Path], bool] = lambda _: False
) -> Iterator[None]:
    """Hold the folder of `record`. It must be unused, or filled by an earlier run with the same settings."""
    folder = record.parent
    if not record.exists():
        require_unused(folder, is_leftover)
    with locked(folder, f"Another tfcyto is writing to {folder}. Wait for it, or give --out a new name."):
        before = read_record(record) or settings
        if changed := [name for name in settings | before if before.get(name) != settings.get(name)]:
            listed = "; ".join(f"{name} is {before.get(name)}, not {settings.get(name)}" for name in changed)
            raise UserError(
                f"{folder} holds images made with other settings ({listed}), and one manifest "
                "never mixes them. Use the same settings, or give --out a new name."
            )
        write_text(record, json.dumps(settings, indent=2))
        yield


def read_record(path: Path, if_damaged: str = "Give --out a new name.") -> dict[str, Any]:
    """A JSON object that an earlier run wrote, or an empty one if there is no such file."""
    try:
        return dict(json.loads(path.read_bytes())) if path.is_file() else {}
    except (ValueError, TypeError):
        raise UserError(f"{path} is damaged. {if_damaged}") from None


class OwnTables:
    """Tables that a command writes again each time it runs, unless someone has edited them since."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._record = folder, folder / ".written.json"

    def refuse_if_edited(self, name: str) -> None:
        path, ours = self._folder / name, read_record(self._record).get(name, [])
        if path.exists() and _digest(path.read_text("utf-8", errors="replace")) not in ours:
            raise UserError(
                f"{path} has been edited, or was not written by this command, which would replace it. "
                "Rename it to keep it, then run the command again."
            )

    def write(self, table: pd.DataFrame, name: str, *, for_people: bool = False) -> Path:
        """A table `for_people` is opened in a spreadsheet and never read back, so formulas in it are disarmed."""
        self.refuse_if_edited(name)
        if for_people:
            table = table.astype(object).map(spreadsheet_text).rename(columns=spreadsheet_text)
        text, record = table.to_csv(index=False, lineterminator="\n"), read_record(self._record)
        # The hash goes first, so that a crash between the two writes does not look like an edit.
        record[name] = sorted({*record.get(name, []), _digest(text)})
        write_text(self._record, json.dumps(record))
        write_text(self._folder / name, text)
        return self._folder / name


def _digest(text: str) -> str:
    return hashlib.sha256(text.replace("\r\n", "\n").encode()).hexdigest()[:16]
