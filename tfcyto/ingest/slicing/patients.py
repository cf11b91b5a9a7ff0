"""Whose scan each one is."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from tfcyto.data.patient_ids import is_no_patient, same_patients
from tfcyto.errors import UserError
from tfcyto.ingest.id_tables import check_choice
from tfcyto.ingest.slicing.volumes import NiftiVolume, Volume
from tfcyto.progress import note, warn
from tfcyto.spelling import text_key
from tfcyto.wording import some_of

_PLACEHOLDER = re.compile(
    r"anon(ymous|ymi[sz]ed)?|none|na|no ?id|patient( ?id)?|de-?identified|removed|0+|x+"
)
# A folder that is named after an examination or its date, and not after a person.
_VISIT_WORD = re.compile(
    r"exam(ination|en)?|visite?|stud(y|ie)|series|session|ses|scan|ct|st|se|t|tp|time(point)?|day|week|month|year"
    r"|baseline|follow|up|followup|fu|(pre|post)(op)?|op|before|after|first|second|initial"
)
_DAY = re.compile(r"(19|20)\d\d[-_. ]?[01]\d[-_. ]?[0-3]\d|\d\d?[-_.]\d\d?[-_.](19|20)\d\d")
_OTHER_WAYS = "Use --patient-from folder or --patient-from name, whichever tells your patients apart."


@dataclass(frozen=True)
class PatientRule:
    origin: str = "auto"  # tag, folder or name; auto is the tag for DICOM and the name for NIfTI
    folder_depth: int | None = None  # 1, the default, is straight under the source or a class folder
    pattern: str | None = None  # a regular expression that picks the id out of the tag or name
    class_folders: bool = False
    exact_ids: bool = False  # ids that differ only in zeros or punctuation are different people

    def __post_init__(self) -> None:
        check_choice("patient_from", self.origin, ("auto", "tag", "folder", "name"))

    @property
    def depth(self) -> int:
        return 1 if self.folder_depth is None else self.folder_depth

    @property
    def deepest_folder(self) -> int | None:
        """How far below a source the folders still say something about a scan."""
        if self.origin == "folder":
            return self.class_folders + self.depth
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
            f"The patient id is blank, or a word such as 'anonymous', for {some_of(blank)}. {_OTHER_WAYS}"
        )
    if _folders_are_visits(volumes, ids, rule):
        note(
            f"The folders {some_of(sorted(set(ids)), 3)} count as one patient's examinations, because their files "
            "have one PatientID. If they hold different patients, add --folder-depth 1."
        )
        return [volume.person.id for volume in volumes]
    people, tags = people_of(ids, rule), people_of([volume.person.id for volume in volumes], rule)
    scans_of, people_of_tag = defaultdict(list), defaultdict(set)
    for volume, person, tag in zip(volumes, people, tags, strict=True):
        scans_of[person].append(volume)
        if not _is_blank(tag):
            people_of_tag[tag].add(person)
    alone = len(set(map(text_key, ids))) == 1
    for person, scans in scans_of.items():
        _check_one_person(person, scans, rule, alone)
    split = [" and ".join(sorted(each)) for each in people_of_tag.values() if len(each) > 1]
    # One PatientID in every file is an anonymiser's, and says nothing.
    if split and len(_tags(volumes)) > 1:
        raise UserError(
            f"These would count as different patients, but their DICOM files have one PatientID: {some_of(split)}. "
            "Use --patient-from tag, or check --folder-depth and --patient-pattern."
        )
    if not rule.exact_ids and (alike := same_patients(ids)):
        note(
            "Ids that differ only in zeros or punctuation count as one patient: "
            f"{some_of((' and '.join(each) for each in alike), 3)}. If they are different people, convert the "
            "scans again with --exact-ids and a new --out."
        )
    return ids


def people_of(ids: Sequence[str], rule: PatientRule) -> list[str]:
    """The ids, with one spelling for each patient."""
    alike = [] if rule.exact_ids else same_patients(map(text_key, ids))
    spelling = {each: group[0] for group in alike for each in group}
    return [spelling.get(each, each) for each in map(text_key, ids)]


def _tags(volumes: Sequence[Volume]) -> set[str]:
    return {text_key(volume.person.id) for volume in volumes if not _is_blank(volume.person.id)}


def _folders_are_visits(volumes: Sequence[Volume], folders: list[str], rule: PatientRule) -> bool:
    """Several folders with one PatientID are one person's examinations, or patients that an anonymiser renamed."""
    names = set(map(text_key, folders))
    is_settled = rule.folder_depth is not None or rule.pattern or rule.class_folders
    one_tag = len(_tags(volumes)) == 1 and not any(_is_blank(volume.person.id) for volume in volumes)
    if rule.origin != "folder" or is_settled or not one_tag or len(names) < 2 or _are_several_people(volumes):
        return False
    if all(map(_names_a_visit, names)):
        return True
    if all(re.search(r"\d", name) for name in names):  # numbered cases
        return False
    raise UserError(
        f"The files in the folders {some_of(sorted(set(folders)), 3)} all have one PatientID. If each folder is a "
        "patient, add --folder-depth 1. If they are one patient's examinations, add --folder-depth 0."
    )


def _names_a_visit(folder: str) -> bool:
    words = re.findall(r"[^\W\d_]+", folder)
    return all(map(_VISIT_WORD.fullmatch, words)) if words else bool(_DAY.match(folder))


def _are_several_people(scans: Sequence[Volume]) -> bool:
    traits = zip(*(scan.person.traits for scan in scans), strict=False)
    return any(len({text_key(each).rstrip("^") for each in trait} - {""}) > 1 for trait in traits)


def _id_of(volume: Volume, rule: PatientRule) -> str:
    origin = rule.origin_for(volume)
    if origin == "folder":
        top = volume.source.name if volume.source != volume.file else volume.file.parent.name
        folders = [top, *_folders(volume)[rule.class_folders :]]
        # Files that lie straight in the source belong to the folder that holds them.
        depth = rule.depth if len(folders) > 1 or rule.class_folders else 0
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
    return is_no_patient(patient, exact=True) or bool(_PLACEHOLDER.fullmatch(text_key(patient)))


def _check_one_person(patient: str, scans: list[Volume], rule: PatientRule, alone: bool) -> None:
    where = some_of((scan.file for scan in scans), 3)
    origins = {rule.origin_for(scan) for scan in scans}
    visits = {scan.person.study or position for position, scan in enumerate(scans)}
    tags = [scan.person.id for scan in scans]
    in_own_folder = origins == {"folder"} and len(set(people_of(tags, rule))) == 1 and not _is_blank(tags[0])
    if alone and len(visits) > 1 and not in_own_folder:
        raise UserError(
            f"Every scan has the same patient id, '{patient}': {where}. {_OTHER_WAYS} If these are one "
            "patient's DICOM examinations, use --patient-from folder --folder-depth 0."
        )
    if origins == {"tag"} and _are_several_people(scans):
        spellings = sorted({text_key(_id_of(scan, rule)) for scan in scans})
        if len(spellings) > 1:
            raise UserError(
                f"The patient ids {some_of(spellings)} differ only in zeros or punctuation, but come with more than "
                f"one name, date of birth or sex: {where}. If they are different people, add --exact-ids."
            )
        raise UserError(
            f"The patient id '{patient}' comes with more than one name, date of birth or sex: {where}. "
            f"If hospitals reuse ids, convert each one's scans with its own --site. {_OTHER_WAYS}"
        )
    named_alike = {((rule.class_of(scan), text_key(scan.name)), scan.file.parent) for scan in scans}
    if origins == {"name"} and not rule.pattern and len(named_alike) > len({name for name, _ in named_alike}):
        raise UserError(
            f"Files in different folders are all called '{patient}': {where}. Use --patient-from folder."
        )
    if len({rule.class_of(scan) for scan in scans}) > 1:
        warn(f"The patient '{patient}' is in more than one class folder, and counts as one patient: {where}.")
