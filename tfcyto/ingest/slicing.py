"""`tfcyto slices`: CT scans to slice images and their manifest, with no trace of who the patients are."""

import queue
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

import pandas as pd
from joblib.externals import loky

from tfcyto.console import note, track, warn
from tfcyto.data.sources import PATIENT_HEADINGS
from tfcyto.errors import UserError, count, some_of
from tfcyto.files import require_new
from tfcyto.ingest.id_tables import SLIDE_COLUMNS, check_kept_names, check_matches, read_id_table
from tfcyto.ingest.output import MANIFEST
from tfcyto.ingest.parallel import in_parallel
from tfcyto.ingest.patients import PatientRule, Pseudonyms, identify
from tfcyto.ingest.series import Found, find_volumes
from tfcyto.ingest.volumes import BadScanError, Volume
from tfcyto.ingest.windowing import Selection, Window, render
from tfcyto.tables import fold, unify_spellings, write_csv

COLUMNS = ("path", "label", "patient", "series", "position", "site", "window")
ID_HEADINGS = (*PATIENT_HEADINGS, "id", "case", "case id", "scan", "folder", "file", "file name", "path")
IDLE_SECONDS = 10

_IDENTIFYING_WORDS = re.compile(
    r"(?<![a-z])((sur|first|last|full|patient)?name|(birth)?date|birth(day)?|born|dob|(patient|u)?id|mrn|nhs|ssn"
    r"|accession|address|phone|e?mail|postcode|zip)(?![a-z])"
)
_DATE = r"\d{1,4}[-/.]\d{1,2}[-/.]\d{2,4}|\b(?:19|20)\d{6}\b"
_idle_decoders: queue.SimpleQueue = queue.SimpleQueue()


@dataclass(frozen=True)
class Sliced:
    manifest: Path
    slices: pd.DataFrame
    key: Path
    problems: list[str]  # files and scans that could not be converted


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
    key: Path | None = None,
    workers: int | None = None,
) -> Sliced:
    """The key from pseudonyms to patients goes to `key`, by default beside `out` and never inside it."""
    selection, rule, chosen_window = selection or Selection(), rule or PatientRule(), Window.parse(window)
    if labels and rule.class_folders:
        raise UserError("Give only one of --labels and --class-folders.")
    require_new(out)
    key = key or out.resolve().with_name(f"{out.resolve().name}-key.csv")
    if key.resolve().is_relative_to(out.resolve()) or key.suffix.lower() != ".csv":
        raise UserError(f"--key is {key}. It names the patients: expected a .csv file outside {out}.")
    found = _find(sources, rule)
    ids = identify(found.volumes, rule)
    scans = _describe(found.volumes, ids, rule, labels, label_column, keep)
    scans["site"] = site or scans.get("site", "")
    pseudonyms = Pseudonyms(key)
    scans["patient"] = list(map(pseudonyms.of, scans["site"], ids))
    scans["series"] = scans["patient"] + "-" + (scans.groupby("patient").cumcount() + 1).astype(str)
    files = [str(volume.file) for volume in found.volumes]
    pseudonyms.record(zip(scans["patient"], scans["site"], ids, scans["series"], files, strict=True))

    rows, problems = [], found.problems
    rendered = in_parallel(
        lambda volume: _render_apart(volume, chosen_window, selection), found.volumes, workers
    )
    for pictures, scan in zip(
        track(rendered, "Converting", len(scans)), scans.to_dict("records"), strict=True
    ):
        if isinstance(pictures, str):
            warn(pictures)
            problems.append(pictures)
            continue
        (out / "slices" / scan["series"]).mkdir(parents=True)
        for position, picture in pictures.items():
            path = f"slices/{scan['series']}/{scan['series']}_{position:04}.png"
            (out / path).write_bytes(picture)
            rows.append({**scan, "path": path, "position": position, "window": chosen_window.name})
    if not rows:
        raise UserError("No scan could be converted, for the reasons above.")
    # By pseudonym, since the order of the files would be the order of the hospital's ids.
    slices = pd.DataFrame(rows).sort_values(["series", "position"], ignore_index=True)
    slices = slices[[*COLUMNS, *(name for name in slices if name not in COLUMNS)]]
    write_csv(slices, out / MANIFEST)
    return Sliced(out / MANIFEST, slices, key, problems)


def _find(sources: Sequence[Path], rule: PatientRule) -> Found:
    found = find_volumes(sources, rule.deepest_folder)
    for reason, files in found.passed_over.items():
        note(f"Passed over {count(len(files), 'file')} ({reason}): {some_of(files, 2)}")
    for problem in found.problems:
        warn(problem)
    if not found.volumes:
        raise UserError(
            f"Found no axial CT scan in {some_of(sources)}. Expected DICOM files, .nii or .nii.gz."
        )
    return found


def _describe(
    volumes: Sequence[Volume],
    ids: list[str],
    rule: PatientRule,
    labels: Path | None,
    label_column: str,
    keep: Sequence[str],
) -> pd.DataFrame:
    """A row for each volume: its label, and whatever else the label table may pass on."""
    known_ids = {fold(each) for each in [*ids, *(volume.person.id for volume in volumes)]} - {""}
    if labels is None:
        if keep:
            raise UserError("--keep copies columns of the --labels table, and there is none.")
        classes = unify_spellings(pd.Series([rule.class_of(volume) for volume in volumes]))
        tags = {fold(volume.person.id) for volume in volumes} - {""}
        if named := sorted(set(classes[classes.map(fold).isin(tags)])):
            raise UserError(
                f"--class-folders: {some_of(named)} are patients' folders, not classes. Use --labels."
            )
        return pd.DataFrame({"label": classes})
    check_kept_names(keep, COLUMNS)
    names = {
        fold(name): fold(each) for v, each in zip(volumes, ids, strict=True) for name in _file_names(v, rule)
    }
    names |= {fold(each): fold(each) for each in ids}
    table = read_id_table(
        labels,
        ID_HEADINGS,
        {"label": [label_column], "site": SLIDE_COLUMNS["site"]},
        keep,
        lambda text: names.get(fold(text)) or names.get(fold(PureWindowsPath(text).name), fold(text)),
    )
    if "label" not in table:
        raise UserError(f"{labels} has no column '{label_column}'. Name the one to use with --label-column.")
    check_matches(labels, table.index, list(dict.fromkeys(map(fold, ids))), "patient", required=False)
    for name in table:
        values = table[name].map(fold)
        words = fold(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))
        # A grade or an age may equal a short id by chance.
        is_ids = values[values.str.len() > 2].isin([*known_ids, *names]).any()
        if _IDENTIFYING_WORDS.search(words) or is_ids or values.str.contains(_DATE).any():
            raise UserError(
                f"{labels}: the column '{name}' looks like names, dates or ids, which are never written beside "
                "the images. Leave it out, and join it through the key file if you need it."
            )
    return table.reindex(list(map(fold, ids)), fill_value="").reset_index(drop=True)


def _file_names(volume: Volume, rule: PatientRule) -> tuple[str, ...]:
    return (volume.file.name, volume.name) if rule.origin_for(volume) == "name" else ()


def _render_apart(volume: Volume, window: Window, selection: Selection) -> dict[int, bytes] | str:
    """The pictures, or why there are none. In a process of its own, as a damaged file can abort GDCM."""
    try:
        decoder = _idle_decoders.get_nowait()
    except queue.Empty:
        decoder = loky.ProcessPoolExecutor(1, timeout=IDLE_SECONDS, env={"PYTHONFAULTHANDLER": ""})
    try:
        result = decoder.submit(render, volume, window, selection).result()
    except BadScanError as error:
        result = f"{error} That scan is left out."
    except loky.BrokenProcessPool:
        return f"The scan {volume.file} stopped its decoder: one of its files is damaged. It is left out."
    _idle_decoders.put(decoder)
    return result
