"""`tfcyto slices`: CT scans to slice images and their manifest, with no trace of who the patients are."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path

import pandas as pd

from tfcyto.errors import UserError
from tfcyto.files import require_new
from tfcyto.ingest.id_tables import check_kept_names
from tfcyto.ingest.slicing.decoders import Render, release_decoders, render_apart
from tfcyto.ingest.slicing.patients import PatientRule, identify
from tfcyto.ingest.slicing.pseudonyms import Pseudonyms
from tfcyto.ingest.slicing.scan_labels import LabelTable, labels_from_folders, labels_from_table
from tfcyto.ingest.slicing.series import FoundVolumes, find_volumes
from tfcyto.ingest.slicing.slice_folder import COLUMNS, RECORD, ScanRecord, SliceFolder, open_slice_folder
from tfcyto.ingest.slicing.volumes import Volume
from tfcyto.ingest.slicing.windowing import Selection, Window, render
from tfcyto.output_folder import MANIFEST, OwnTables
from tfcyto.parallel import in_parallel
from tfcyto.progress import note, track, warn
from tfcyto.wording import count, some_of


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


def slice_scans(
    sources: Sequence[Path],
    out: Path,
    *,
    window: str = "lung",
    selection: Selection | None = None,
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
    selection, rule, chosen_window = selection or Selection(), rule or PatientRule(), Window.parse(window)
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

    with open_slice_folder(out, {"window": chosen_window.name, **asdict(selection)}) as folder:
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
