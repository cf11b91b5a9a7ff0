"""`tfcyto slices`: CT scans to slice images and their manifest, with no trace of who the patients are.

Each finished scan has a record in the folder, so that a run can go on.
"""

import functools
import hashlib
import itertools
import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from tfcyto.errors import UserError
from tfcyto.files import remove_partials, require_new, write_text
from tfcyto.ingest.id_tables import check_kept_names
from tfcyto.ingest.slicing.decoders import Render, release_decoders, render_apart
from tfcyto.ingest.slicing.patients import PatientRule, identify
from tfcyto.ingest.slicing.pseudonyms import Pseudonyms
from tfcyto.ingest.slicing.scan_labels import LabelTable, labels_from_folders, labels_from_table
from tfcyto.ingest.slicing.series import FoundVolumes, find_volumes
from tfcyto.ingest.slicing.volumes import Volume
from tfcyto.ingest.slicing.windowing import SliceChoice, Window, render
from tfcyto.iterables import grouped
from tfcyto.output_folder import LOCK, MANIFEST, OwnTables, read_record, resumable_folder
from tfcyto.parallel import in_parallel
from tfcyto.progress import note, track, warn
from tfcyto.wording import count, some_of

COLUMNS = ("path", "label", "patient", "series", "position", "site", "window")
RECORD = "slicing.json"
SCAN_RECORD = "scan.json"
PROBE_BYTES = 2**16


@dataclass(frozen=True)
class Sliced:
    manifest: Path
    slices: pd.DataFrame
    key: Path
    problems: list[str]  # files and scans that could not be converted

    @property
    def summary(self) -> pd.DataFrame:
        """How many patients, scans and slices each label has."""
        counts = self.slices.groupby("label")[["patient", "series", "path"]].nunique()
        return counts.set_axis(["patients", "scans", "slices"], axis=1)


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
        in_order = [self.scans[series] for series in sorted(self.scans)]
        earlier = grouped(in_order, lambda scan: (scan.patient, scan.fingerprint))
        wanted = list(zip(patients, map(_fingerprint, volumes), strict=True))
        found = [earlier[each].pop(0) if earlier.get(each) else None for each in wanted]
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


def slice_scans(
    sources: Sequence[Path],
    out: Path,
    *,
    window: str = "lung",
    selection: SliceChoice | None = None,
    rule: PatientRule | None = None,
    site: str = "",
    labels: Path | None = None,
    label_column: str = "label",
    keep: Sequence[str] = (),
    keep_anyway: Sequence[str] = (),
    key: Path | None = None,
    hu_offset: float | None = None,
    workers: int | None = None,
) -> Sliced:
    """Finished scans in `out` are not converted again: those given here are labelled afresh, and the rest stay.

    The key from pseudonyms to patients goes to `key`, by default beside `out` and never inside it.
    """
    selection, rule, chosen_window = selection or SliceChoice(), rule or PatientRule(), Window.parse(window)
    if labels and rule.class_folders:
        raise UserError("Give only one of --labels and --class-folders.")
    if (keep or keep_anyway) and not labels:
        raise UserError("--keep copies columns of the --labels table, and there is none.")
    check_kept_names([*keep, *keep_anyway], COLUMNS)
    if not (out / RECORD).exists():
        require_new(out)
    key = key or out.resolve().with_name(f"{out.resolve().name}-key.csv")
    if key.resolve().is_relative_to(out.resolve()) or key.suffix.lower() != ".csv":
        raise UserError(f"--key is {key}. It names the patients: expected a .csv file outside {out}.")
    found = _find(sources, rule, out)
    volumes = found.volumes
    ids = identify(volumes, rule)
    if labels:
        columns = labels_from_table(LabelTable(labels, label_column, keep, keep_anyway), volumes, ids, rule)
    else:
        columns = labels_from_folders(volumes, ids, rule) if rule.class_folders else [{}] * len(volumes)
    sites = [site or each.get("site", "") for each in columns]
    pseudonyms = Pseudonyms(key, rule.exact_ids)
    patients = pseudonyms.of(sites, ids)

    with _open_folder(out, {"window": chosen_window.name, **asdict(selection)}) as folder:
        own = OwnTables(out)
        own.refuse_if_edited(MANIFEST)
        scans = folder.place(volumes, patients, pseudonyms.digest)
        series, files = [scan.series for scan in scans], [str(volume.file) for volume in volumes]
        pseudonyms.record(zip(patients, sites, ids, series, files, strict=True))
        pending = []
        for volume, scan, given, its_site in zip(volumes, scans, columns, sites, strict=True):
            before, scan.columns = scan.columns, (given or scan.columns) | {"site": its_site}
            if not folder.is_finished(scan):
                pending.append((volume, scan))
            elif scan.columns != before:
                folder.record(scan)
        if finished := len(scans) - len(pending):
            note(f"Converted earlier: {finished:,} of {count(len(scans), 'scan')}.")
        draw = functools.partial(render, window=chosen_window, selection=selection, offset=hu_offset)
        problems = found.problems + _convert(pending, folder, draw, workers)
        if not folder.scans:
            raise UserError("No scan could be converted, for the reasons above.")
        slices = folder.manifest(chosen_window.name)
        own.write(slices, MANIFEST)
    return Sliced(out / MANIFEST, slices, key, problems)


def _find(sources: Sequence[Path], rule: PatientRule, out: Path) -> FoundVolumes:
    found = find_volumes(sources, rule.deepest_folder, leave_out=out)
    for reason, files in found.passed_over.items():
        note(f"Passed over {count(len(files), 'file')} ({reason}): {some_of(files, 2)}")
    for problem in found.problems:
        warn(problem)
    if not found.volumes:
        advice = "See the reasons above." if found.problems else "Expected DICOM files, .nii or .nii.gz."
        raise UserError(f"Found no axial CT scan that can be read in {some_of(sources)}. {advice}")
    return found


def _convert(
    pending: Sequence[tuple[Volume, ScanRecord]], folder: SliceFolder, draw: Render, workers: int | None
) -> list[str]:
    """Returns the problems of the scans that were left out."""
    problems, corrected = [], defaultdict(list)
    results = in_parallel(lambda job: render_apart(job[0], draw), pending, workers)
    done = track(results, "Converting", len(pending))
    try:
        with closing(results):
            for rendered, (volume, scan) in zip(done, pending, strict=True):
                if rendered.problem:
                    warn(rendered.problem)
                    problems.append(rendered.problem)
                    continue
                folder.write(scan, rendered.pictures)
                for correction in rendered.corrections:
                    corrected[correction].append(volume.file)
    finally:
        release_decoders()
        for correction, files in corrected.items():
            note(
                f"Corrected {count(len(files), 'scan')} to Hounsfield units, as {correction}: {some_of(files, 2)}"
            )
    return problems


@contextmanager
def _open_folder(out: Path, settings: dict[str, Any]) -> Iterator[SliceFolder]:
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
