"""Writing files so that a crash leaves no half of one, and a user's files are never replaced."""

import hashlib
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tfcyto.errors import UserError

PARTIAL_PREFIX = ".partial-"


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary name beside `path`, which becomes `path` once the block has written it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{PARTIAL_PREFIX}{uuid.uuid4().hex[:12]}{path.suffix}")
    try:
        yield partial
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8")


def remove_partials(folder: Path) -> None:
    """Clear up after a killed process. The caller holds the folder's lock."""
    for partial in folder.rglob(f"{PARTIAL_PREFIX}*"):
        partial.unlink(missing_ok=True)


def is_clutter(name: str) -> bool:
    """Whether a file or folder is one that operating systems and editors leave about."""
    return name.startswith((".", "~$")) or name.casefold() in {"thumbs.db", "desktop.ini", "__macosx"}


def require_exists(path: Path, advice: str = "") -> None:
    if not path.exists():
        raise UserError(f"{path}: there is no such file or folder. {advice}".strip())


def require_new(path: Path) -> None:
    """Refuse an output that would replace something. An empty folder counts as new."""
    if path.is_dir() and all(is_clutter(entry.name) for entry in path.iterdir()):
        return
    if path.exists():
        raise UserError(
            f"{path} already exists, and tfcyto never replaces your files. Give --out a new name."
        )


def safe_name(text: str) -> str:
    """A file name for a user's text. Different texts get different names, even if case is ignored."""
    plain = re.sub(r"[^a-z0-9_.+-]+", "-", text.lower()).strip(".-")[:60]
    return plain if plain and plain == text else f"{plain}-{hashlib.sha256(text.encode()).hexdigest()[:6]}"


def free_bytes(path: Path) -> int:
    """Free space on the disk that holds `path`, or will."""
    path = path.absolute()
    return shutil.disk_usage(next(place for place in (path, *path.parents) if place.exists())).free
