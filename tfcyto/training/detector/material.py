"""All that a detector is trained and tested on: the fields of the marked slides, each in its part."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from tfcyto.arguments import TableLike
from tfcyto.data.patient_ids import patient_cells
from tfcyto.errors import UserError
from tfcyto.ingest.tiling.joining import join_photographs
from tfcyto.ingest.tiling.measuring import measure_slides
from tfcyto.ingest.tiling.scale import MeasuredSlide, too_coarse
from tfcyto.ingest.tiling.slide_table import SlideTable, read_slide_table
from tfcyto.ingest.tiling.slides import find_slides
from tfcyto.iterables import grouped
from tfcyto.parallel import in_parallel
from tfcyto.progress import track
from tfcyto.training.detector.fields import Field, plan_fields, read_fields
from tfcyto.training.detector.marked import MarkedFile, read_marked_files
from tfcyto.training.detector.parts import GROUPS_FOR_ALL_PARTS, TEST, TRAIN, VALIDATION, assign_parts
from tfcyto.wording import count, some_of

LEAST_NUCLEI, ENOUGH_FOR_THRESHOLD = 20, 200


@dataclass(frozen=True)
class Material:
    fields: list[Field]
    # A row for each field: `file`, `slide`, `group`, `nuclei`, `part`, its file's `checksum`, whether its
    # area `is_guessed`, and whether the earlier detector has `seen` its group.
    table: pd.DataFrame
    by_patient: bool

    def fields_of(self, part: str) -> list[Field]:
        return [self.fields[row] for row in self._rows(part).index]

    def threshold_fields(self) -> list[Field]:
        """A threshold from a few nuclei is mostly chance, so the training fields then count too."""
        is_enough = self._rows(VALIDATION)["nuclei"].sum() >= ENOUGH_FOR_THRESHOLD
        return self.fields_of(VALIDATION) + ([] if is_enough else self.fields_of(TRAIN))

    def groups_of(self, part: str) -> list[str]:
        return self._rows(part)["group"].tolist()

    def checksums_outside_test(self) -> frozenset[int]:
        return frozenset(self.table["checksum"][self.table["part"] != TEST].tolist())

    def by_slide(self) -> pd.DataFrame:
        return self.table.groupby(["slide", "file", "part"], as_index=False)["nuclei"].sum()

    def describe(self) -> str:
        train, validation, test = (self._rows(part)["nuclei"].sum() for part in (TRAIN, VALIDATION, TEST))
        return (
            f"Of the marked nuclei, {train:,} train the detector, {validation:,} help to set its threshold, and "
            f"{test:,} are held out for the test."
        )

    def tested_on(self) -> str:
        if self._tests_within_a_group():
            return count(len(self._rows(TEST)), "held-out field")
        return count(len(set(self.groups_of(TEST))), f"held-out {self._noun()}")

    def cautions(self) -> list[str]:
        tested, cautions = self._rows(TEST), []
        if self._tests_within_a_group():
            cautions.append(
                f"All the marks are from one {self._noun()}, so the test fields are like the training fields. "
                "Expect worse figures on new patients. Mark nuclei from more patients for a fair test."
            )
        elif not self.by_patient:
            cautions.append(
                "Each slide or photograph was taken to be from a different patient. If that is not so, these "
                "figures are too good: give --slides and a table with the columns slide and patient."
            )
        if tested["seen"].any():
            cautions.append(
                "The earlier detector was trained on the held-out slides, so the figures of both detectors "
                "are too good. Mark new slides for a fair test."
            )
        if tested["is_guessed"].any():
            cautions.append(
                "Only the area between the marks was used, so false finds elsewhere are not counted. To include "
                "glass and debris, outline each region that you marked completely, with the class Region*."
            )
        return cautions

    def _rows(self, part: str) -> pd.DataFrame:
        return self.table[self.table["part"] == part]

    def _noun(self) -> str:
        return "patient" if self.by_patient else "slide"

    def _tests_within_a_group(self) -> bool:
        return not set(self.groups_of(TEST)).isdisjoint(self.groups_of(TRAIN))


def gather_material(
    sources: Sequence[Path],
    annotations: Path,
    mpp: float,
    seen: Collection[int],
    *,
    slides_table: "TableLike | None",
    slide_mpp: float | None,
    exact_ids: bool,
    partly_marked: bool,
    use_detections: bool,
    seed: int,
) -> Material:
    """At `mpp` µm per pixel. `seen` has the checksums of the files that the earlier detector was trained on."""
    paths = find_slides(sources)
    table = read_slide_table(slides_table, paths, exact_ids=exact_ids)
    measured, problems = measure_slides(paths, table.mpp, slide_mpp)
    slides, failed = join_photographs(measured, problems | too_coarse(measured, mpp), table)
    if failed:
        raise UserError("\n".join([*failed.values(), "Correct this, or leave those files out."]))
    files = read_marked_files(annotations, slides, partly_marked=partly_marked, use_detections=use_detections)
    _refuse_copies([file.slide for file in files])
    if (nuclei := sum(len(file.points) for file in files)) < LEAST_NUCLEI:
        raise UserError(
            f"{annotations} marks {count(nuclei, 'nucleus', 'nuclei')} on these slides. A detector needs at least "
            f"{LEAST_NUCLEI} to be trained and tested, and does better with several hundred."
        )
    groups, by_patient = _groups(files, table, exact_ids)
    pieces = plan_fields(files, mpp, need_several=len(set(groups)) < GROUPS_FOR_ALL_PARTS)
    read = in_parallel(lambda job: read_fields(*job, mpp), zip(files, pieces, strict=True), None)
    fields, rows = [], []
    for own, file, group in zip(
        track(read, "Reading the marked areas", len(files)), files, groups, strict=True
    ):
        name, checksum = file.slide.name, _checksum(file.slide)
        common = {"file": name, "slide": table.slide_of(name), "group": group, "is_guessed": file.is_guessed}
        rows += [common | {"checksum": checksum, "nuclei": each.holds(each.points).sum()} for each in own]
        fields += own
    listed = pd.DataFrame(rows)
    known = set(listed["group"][listed["checksum"].isin(seen)])
    parts = assign_parts(listed["group"], listed["nuclei"] > 0, known, seed)
    return Material(fields, listed.assign(part=parts, seen=listed["group"].isin(known)), by_patient)


def _groups(files: Sequence[MarkedFile], table: SlideTable, exact_ids: bool) -> tuple[list[str], bool]:
    """What each file is held out with, and whether those are patients."""
    slides = [table.slide_of(file.slide.name) for file in files]
    patients = patient_cells(
        pd.Series([table.rows.get(slide, {}).get("patient", "") for slide in slides]), exact=exact_ids
    )
    if (patients == "").all():
        return slides, False
    if unknown := {slide for slide, patient in zip(slides, patients, strict=True) if not patient}:
        raise UserError(
            f"The table of slides gives no patient for {some_of(sorted(unknown))}, so one patient could be both "
            "trained and tested on. Fill in the patients, or leave those slides out."
        )
    return patients.tolist(), True


def _refuse_copies(slides: Sequence[MeasuredSlide]) -> None:
    for copies in grouped(slides, lambda slide: slide.fingerprint).values():
        if len(copies) > 1:
            raise UserError(
                f"{some_of(each.path for each in copies)} are copies of one picture, which could be both trained "
                "and tested on. Give only one of them."
            )


def _checksum(slide: MeasuredSlide) -> int:
    return int.from_bytes(hashlib.sha256(slide.fingerprint.encode()).digest()[:7])
