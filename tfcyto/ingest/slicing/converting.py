"""`tfcyto slices`: CT scans to slice images and their manifest, with no trace of who the patients are.

Each finished scan has a record in the folder, so that a run can go on.
"""

import functools
import hashlib
import itertools
import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from tfcyto.arguments import PathLike, TableLike, as_path, as_paths
from tfcyto.errors import UserError
from tfcyto.files import remove_partials, require_new, write_text
from tfcyto.ingest.id_tables import as_names, check_kept_names
from tfcyto.ingest.results import ManifestResult
from tfcyto.ingest.slicing.decoders import Render, release_decoders, render_apart
from tfcyto.ingest.slicing.patients import PatientRule, identify
from tfcyto.ingest.slicing.pseudonyms import Pseudonyms
from tfcyto.ingest.slicing.scan_labels import LabelTable, labels_from_folders, labels_from_table
from tfcyto.ingest.slicing.series import FoundVolumes, find_volumes
from tfcyto.ingest.slicing.volumes import Volume
from tfcyto.ingest.slicing.windowing import SliceChoice, Window, render
from tfcyto.iterables import grouped
from tfcyto.notebook import Overview
from tfcyto.output_folder import LOCK, MANIFEST, OwnTables, read_record, resumable_folder
from tfcyto.parallel import in_parallel
from tfcyto.progress import Progress, note, reporting, track, warn
from tfcyto.wording import count, some_of

COLUMNS = ("path", "label", "patient", "series", "position", "site", "window")
RECORD = "slicing.json"
SCAN_RECORD = "scan.json"
PROBE_BYTES = 2**16


@dataclass(frozen=True, repr=False)
class Sliced(ManifestResult):
    slices: pd.DataFrame  # the manifest's rows
    key: Path
    problems: list[str]  # files and scans that could not be converted

    @property
    def summary(self) -> pd.DataFrame:
        """How many patients, scans and slices each label has."""
        counts = self.slices.groupby("label")[["patient", "series", "path"]].nunique()
        return counts.set_axis(["patients", "scans", "slices"], axis=1)

    def overview(self) -> Overview:
        headline = (
            f"{count(len(self.slices), 'slice')} from {count(self.slices['series'].nunique(), 'scan')}."
        )
        left_out = f" Left out: {count(len(self.problems), 'file or scan', 'files or scans')}."
        return Overview(
            headline=headline + (left_out if self.problems else ""),
            table=self.summary.rename({"": "no label"}),
            notes=self.problems,
            files={"Manifest": self.manifest, "Key (keep it private)": self.key},
        )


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
                    "patient options as then. To convert the scan again, delete that folder."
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
    sources: PathLike | Iterable[PathLike],
    out: PathLike,
    *,
    window: str = "lung",
    middle: bool = False,
    slice_number: int | None = None,
    spread: int | None = None,
    min_lung: float = 0.0,
    crop: float = 1.0,
    class_folders: bool = False,
    labels: "TableLike | None" = None,
    label_column: str = "label",
    keep: str | Sequence[str] = (),
    keep_anyway: str | Sequence[str] = (),
    patient_from: str = "auto",
    folder_depth: int | None = None,
    patient_pattern: str | None = None,
    exact_ids: bool = False,
    site: str = "",
    key: PathLike | None = None,
    hu_offset: float | None = None,
    workers: int | None = None,
    progress: Progress = False,
) -> Sliced:
    """Turns CT scans into PNG slices and lists them in a manifest, like the command `tfcyto slices`.

    Patient ids are replaced with pseudonyms. Call it again to continue or to add scans. Finished scans are not
    converted again, and they keep their labels unless you give new ones.

    Args:
        sources: DICOM or NIfTI files, or folders that hold them at any depth.
        out: The folder for the slices and `manifest.csv`.
        window: `"lung"`, `"mediastinum"`, `"soft-tissue"`, `"liver"`, `"bone"` or `"brain"`, or a centre and a
            width in Hounsfield units, such as `"-600,1500"`.
        middle: Take only the middle slice of each scan.
        slice_number: Take only this slice. 1 is nearest the feet, and -1 is nearest the head.
        spread: Take this many slices, evenly spread.
        min_lung: Take only slices where lung is at least this share of the body.
        crop: Keep this share of each side, around the centre.
        class_folders: The names of the folders directly under each source are the labels.
        labels: A table or DataFrame with the columns `patient` and `label`.
        label_column: The column of that table that holds the labels.
        keep: Other columns of that table to copy to the manifest.
        keep_anyway: Columns to copy although they look like names, dates or ids.
        patient_from: Where the patient's id is: `"tag"`, `"folder"` or `"name"`. By default, it is DICOM's
            PatientID tag or a NIfTI file's name.
        folder_depth: Which folder is the patient. 1, the default, is directly under the source or the class
            folder, and 0 is the source itself.
        patient_pattern: A regular expression that takes the id out of the tag or name.
        exact_ids: Ids such as 007 and 7 are different patients.
        site: The hospital. The same id at two sites is two patients.
        key: The file that links pseudonyms to real ids. By default it is `OUT-key.csv`, beside `out`. Keep it
            private.
        hu_offset: Subtract this from scans that would otherwise be refused as not in Hounsfield units.
        workers: The number of scans to convert at the same time.
        progress: `True` prints what is happening. A function is called with each `Event`.

    Returns:
        A result that you can give as `data` to `kfold` and the other functions. `manifest` is the manifest's path,
        and `slices` has its rows, with paths that start from `out`. `summary` counts the patients, scans and
        slices of each label, `key` is the key's path, and `problems` says why any scan was left out.

    Example:
        >>> import tfcyto
        >>> sliced = tfcyto.slice_scans("scans", "slices", class_folders=True, middle=True)
        >>> sliced.summary["patients"].to_dict()
        {'covid': 2, 'normal': 2}
    """
    selection = SliceChoice(middle=middle, number=slice_number, spread=spread, min_lung=min_lung, crop=crop)
    rule = PatientRule(
        origin=patient_from,
        folder_depth=folder_depth,
        pattern=patient_pattern,
        class_folders=class_folders,
        exact_ids=exact_ids,
    )
    out, keep, keep_anyway = as_path(out), as_names(keep), as_names(keep_anyway)
    table = (
        None
        if labels is None
        else LabelTable(as_path(labels, "the DataFrame of labels"), label_column, keep, keep_anyway)
    )
    chosen_window = Window.parse(window)
    if table and class_folders:
        raise UserError("Give only one of --labels and --class-folders.")
    if (keep or keep_anyway) and not table:
        raise UserError("--keep copies columns of the --labels table, but you gave no such table.")
    check_kept_names([*keep, *keep_anyway], COLUMNS)
    if not (out / RECORD).exists():
        require_new(out)
    key = as_path(key) if key else out.resolve().with_name(f"{out.resolve().name}-key.csv")
    if key.resolve().is_relative_to(out.resolve()) or key.suffix.lower() != ".csv":
        raise UserError(
            f"--key is {key}. The key identifies the patients, so it must be a .csv file outside {out}."
        )
    with reporting(progress):
        found = _find(as_paths(sources), rule, out)
        volumes = found.volumes
        ids = identify(volumes, rule)
        if table:
            columns = labels_from_table(table, volumes, ids, rule)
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
        note(f"Skipped {count(len(files), 'file')} ({reason}): {some_of(files, 2)}")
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
