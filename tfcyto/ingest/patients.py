"""Whose scan each one is, and the pseudonym that stands for them."""

import hmac
import os
import re
import secrets
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import filelock
import pandas as pd
import platformdirs

from tfcyto.console import warn
from tfcyto.data.manifest import NO_PATIENT
from tfcyto.errors import UserError, some_of
from tfcyto.files import atomic
from tfcyto.ingest.volumes import NiftiVolume, Volume
from tfcyto.tables import fold, read_table

KEY_COLUMNS = ["pseudonym", "site", "id", "series", "source"]
_PLACEHOLDER = re.compile(
    r"anon(ymous|ymi[sz]ed)?|none|na|no ?id|patient( ?id)?|de-?identified|removed|0+|x+"
)
_OTHER_WAYS = "Use --patient-from folder or --patient-from name, whichever tells your patients apart."


@dataclass(frozen=True)
class PatientRule:
    origin: str = "auto"  # tag, folder or name; auto is the tag for DICOM and the name for NIfTI
    folder_depth: int = 1  # 1 is a folder straight under the source, or under a class folder
    pattern: str | None = None  # a regular expression that picks the id out of the tag or name
    class_folders: bool = False

    @property
    def deepest_folder(self) -> int | None:
        """How far below a source the folders still say something about a scan."""
        if self.origin == "folder":
            return self.class_folders + self.folder_depth
        return 1 if self.class_folders else None

    def class_of(self, volume: Volume) -> str:
        return next(iter(_folders(volume)), "") if self.class_folders else ""

    def origin_for(self, volume: Volume) -> str:
        return self.origin if self.origin != "auto" else "name" if isinstance(volume, NiftiVolume) else "tag"


def identify(volumes: Sequence[Volume], rule: PatientRule) -> list[str]:
    """Each volume's patient. A wrong answer would let one patient be trained and tested on, so doubt stops."""
    ids = [_id_of(volume, rule) for volume in volumes]
    blank = [volume.file for volume, each in zip(volumes, ids, strict=True) if _is_blank(each)]
    if blank:
        raise UserError(
            f"The patient id is blank, or a stand-in such as 'anonymous', for {some_of(blank)}. {_OTHER_WAYS}"
        )
    scans_of, ids_of_tag = defaultdict(list), defaultdict(set)
    for volume, each in zip(volumes, ids, strict=True):
        scans_of[fold(each)].append(volume)
        if not _is_blank(volume.person.id):
            ids_of_tag[volume.person.id].add(fold(each))
    for each, scans in scans_of.items():
        _check_one_person(each, scans, rule, alone=len(scans_of) == 1)
    if len(ids_of_tag) > 1 and (
        split := [" and ".join(sorted(s)) for s in ids_of_tag.values() if len(s) > 1]
    ):
        raise UserError(
            f"These would count as different patients, but their DICOM files have one PatientID: {some_of(split)}. "
            "Use --patient-from tag, or check --folder-depth and --patient-pattern."
        )
    return ids


def _id_of(volume: Volume, rule: PatientRule) -> str:
    origin = rule.origin_for(volume)
    if origin == "folder":
        top = volume.source.name if volume.source != volume.file else volume.file.parent.name
        folders = [top, *_folders(volume)[rule.class_folders :]]
        # Files that lie straight in the source belong to the folder that holds them.
        depth = rule.folder_depth if len(folders) > 1 or rule.class_folders else 0
        text = folders[depth] if depth < len(folders) else ""
    else:
        text = volume.name if origin == "name" else volume.person.id
    if rule.pattern is None:
        return text
    try:
        found = re.search(rule.pattern, text)
    except re.error as error:
        raise UserError(f"--patient-pattern {rule.pattern} is not a regular expression ({error}).") from None
    if not found:
        raise UserError(f"--patient-pattern {rule.pattern} does not match '{text}', from {volume.file}.")
    return (found[1] or "") if found.re.groups else found[0]


def _folders(volume: Volume) -> tuple[str, ...]:
    return volume.file.relative_to(volume.source).parts[:-1]


def _is_blank(patient: str) -> bool:
    return fold(patient) in NO_PATIENT or bool(_PLACEHOLDER.fullmatch(fold(patient)))


def _check_one_person(patient: str, scans: list[Volume], rule: PatientRule, alone: bool) -> None:
    where = some_of((scan.file for scan in scans), 3)
    origins = {rule.origin_for(scan) for scan in scans}
    visits = {scan.person.study or position for position, scan in enumerate(scans)}
    in_own_folder = origins == {"folder"} and len({scan.person.id for scan in scans}) == 1
    if alone and len(visits) > 1 and not (in_own_folder and not _is_blank(scans[0].person.id)):
        raise UserError(f"Every scan has the same patient id, '{patient}': {where}. {_OTHER_WAYS}")
    people = (
        {fold(each) for each in trait} - {""}
        for trait in zip(*(s.person.traits for s in scans), strict=False)
    )
    if origins == {"tag"} and any(len(values) > 1 for values in people):
        raise UserError(
            f"The patient id '{patient}' comes with more than one name, date of birth or sex: {where}. "
            f"If hospitals reuse ids, convert each one's scans with its own --site. {_OTHER_WAYS}"
        )
    named_alike = {(rule.class_of(scan), scan.file.parent) for scan in scans}
    if (
        origins == {"name"}
        and not rule.pattern
        and len(named_alike) > len({label for label, _ in named_alike})
    ):
        raise UserError(
            f"Files in different folders are all called '{patient}': {where}. Use --patient-from folder."
        )
    if len({rule.class_of(scan) for scan in scans}) > 1:
        warn(f"The patient '{patient}' is in more than one class folder, and counts as one patient: {where}.")


class Pseudonyms:
    """A keyed hash, since anyone could undo a plain one by trying every hospital number.

    The secret belongs to the user's account, and the rows of an existing key file overrule it.
    """

    def __init__(self, key: Path) -> None:
        self.key, self._secret = key, _secret()
        self._known = {(fold(row.site), fold(row.id)): row.pseudonym for row in self._read().itertuples()}

    def of(self, site: str, patient: str) -> str:
        person = fold(site), fold(patient)
        return (
            self._known.get(person)
            or "p" + hmac.digest(self._secret, "\n".join(person).encode(), "sha256").hex()[:12]
        )

    def record(self, rows: Iterable[Sequence[str]]) -> None:
        """Add rows of KEY_COLUMNS to the key file, which only its owner can read."""
        table = (
            pd.concat([self._read(), pd.DataFrame(rows, columns=KEY_COLUMNS)]).fillna("").drop_duplicates()
        )
        with atomic(self.key) as partial:
            partial.touch(0o600)
            table.to_csv(partial, index=False, lineterminator="\n")

    def _read(self) -> pd.DataFrame:
        if not self.key.exists():
            return pd.DataFrame(columns=KEY_COLUMNS, dtype=str)
        table = read_table(self.key, KEY_COLUMNS)
        if not set(KEY_COLUMNS) <= set(table) or not table["pseudonym"].str.fullmatch(r"[\w-]+").all():
            raise UserError(
                f"{self.key} is not a key file that `tfcyto slices` wrote. Give --key a new name."
            )
        return table


def _secret() -> bytes:
    path = Path(
        os.environ.get("TFCYTO_SECRET") or platformdirs.user_config_path("tfcyto") / "pseudonym-secret"
    )
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(f"{path}.lock"):
            if not path.exists():
                with atomic(path) as partial:
                    partial.touch(0o600)
                    partial.write_text(secrets.token_hex(32), encoding="ascii")
    if len(secret := path.read_bytes().strip()) < 16:
        raise UserError(
            f"{path} is too short to keep pseudonyms secret. Expected 16 or more random characters."
        )
    return secret
