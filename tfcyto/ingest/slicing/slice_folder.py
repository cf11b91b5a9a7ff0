"""The folder that `tfcyto slices` fills. Each finished scan has a record in it, so that a run can go on."""

import hashlib
import itertools
import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from tfcyto.errors import UserError
from tfcyto.files import remove_partials, write_text
from tfcyto.ingest.slicing.volumes import Volume
from tfcyto.output_folder import LOCK, MANIFEST, read_record, resumable_folder

COLUMNS = ("path", "label", "patient", "series", "position", "site", "window")
RECORD = "slicing.json"
SCAN_RECORD = "scan.json"
PROBE_BYTES = 2**16


@dataclass
class ScanRecord:
    """This is stored beside the images, so nothing in it may identify the patient."""

    patient: str
    series: str
    fingerprint: str
    source: str  # a keyed hash of where its first file was
    columns: dict[str, str] = field(default_factory=dict)
    positions: list[int] = field(default_factory=list)

    def path(self, position: int) -> str:
        return f"slices/{self.series}/{self.series}_{position:04}.png"


class SliceFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.scans = {scan.series: scan for scan in map(_read_scan, path.glob(f"slices/*/{SCAN_RECORD}"))}

    def place(
        self, volumes: Sequence[Volume], patients: Sequence[str], digest: Callable[[str], str]
    ) -> list[ScanRecord]:
        """For each volume, the scan that an earlier run made of it, or else a new one."""
        earlier = defaultdict(list)
        for _, scan in sorted(self.scans.items()):
            earlier[scan.patient, scan.fingerprint].append(scan)
        wanted = list(zip(patients, map(_fingerprint, volumes), strict=True))
        found = [earlier[each].pop(0) if earlier[each] else None for each in wanted]
        others = {mark: s for scans in earlier.values() for s in scans for mark in (s.fingerprint, s.source)}
        taken, placed = set(self.scans), []
        for volume, (patient, fingerprint), known in zip(volumes, wanted, found, strict=True):
            if known:
                placed.append(known)
                continue
            marks = [fingerprint, *(digest(str(file)) for file in volume.files)] if others else []
            if other := next(filter(None, map(others.get, marks)), None):
                raise UserError(
                    f"{self.path / 'slices' / other.series} holds slices of {volume.file} from an earlier run, when "
                    "its files or its patient's pseudonym were different. Use the same --site, --labels, --key and "
                    "patient options as then. To convert the scan afresh, delete that folder."
                )
            series = next(name for n in itertools.count(1) if (name := f"{patient}-{n}") not in taken)
            taken.add(series)
            placed.append(ScanRecord(patient, series, fingerprint, digest(str(volume.file))))
        return placed

    def is_finished(self, scan: ScanRecord) -> bool:
        return bool(scan.positions) and all((self.path / scan.path(each)).exists() for each in scan.positions)

    def write(self, scan: ScanRecord, pictures: Mapping[int, bytes]) -> None:
        folder = self.path / "slices" / scan.series
        folder.mkdir(parents=True, exist_ok=True)
        (folder / SCAN_RECORD).unlink(missing_ok=True)
        for position, picture in pictures.items():
            (self.path / scan.path(position)).write_bytes(picture)
        scan.positions = sorted(pictures)
        self.record(scan)

    def record(self, scan: ScanRecord) -> None:
        write_text(self.path / "slices" / scan.series / SCAN_RECORD, json.dumps(asdict(scan)))
        self.scans[scan.series] = scan

    def manifest(self, window: str) -> pd.DataFrame:
        # By pseudonym, since the order of the files would be the order of the hospital's ids.
        rows = [
            dict(scan.columns, path=scan.path(each), patient=scan.patient, series=series, position=each)
            for series, scan in sorted(self.scans.items())
            for each in scan.positions
        ]
        slices = pd.DataFrame(rows).assign(window=window)
        order = [*COLUMNS, *(name for name in slices if name not in COLUMNS)]
        return slices.reindex(columns=order, fill_value="").fillna("")


@contextmanager
def open_slice_folder(out: Path, settings: dict[str, Any]) -> Iterator[SliceFolder]:
    """A run that converts nothing leaves nothing, so that the next may use other settings."""
    is_new, is_empty = not out.exists(), False
    try:
        with resumable_folder(out / RECORD, settings):
            remove_partials(out)
            try:
                yield SliceFolder(out)
            finally:
                if is_empty := not (out / "slices").exists() and not (out / MANIFEST).exists():
                    (out / RECORD).unlink()
    finally:
        if is_new and is_empty:
            with suppress(OSError):
                (out / LOCK).unlink(missing_ok=True)
                out.rmdir()


def _read_scan(file: Path) -> ScanRecord:
    try:
        return replace(ScanRecord(**read_record(file)), series=file.parent.name)
    except TypeError:
        raise UserError(f"{file} is damaged. Delete its folder, and that scan is converted again.") from None


def _fingerprint(volume: Volume) -> str:
    """Knows a scan again after it has been moved, from a few small reads."""
    files = volume.files
    digest = hashlib.sha256(repr([volume.part, len(volume), [f.stat().st_size for f in files]]).encode())
    for file in dict.fromkeys([files[0], files[len(files) // 2], files[-1]]):
        size = file.stat().st_size
        with file.open("rb") as opened:
            for start in (size // 2, max(0, size - PROBE_BYTES)):
                opened.seek(start)
                digest.update(opened.read(PROBE_BYTES))
    return digest.hexdigest()[:32]
