"""What an audit found. `audit --json` prints this, and a study keeps it in its folder."""

import json
from pathlib import Path

import numpy as np
from pydantic import BaseModel, ValidationError, computed_field

from tfcyto.config.schema import ValueRange
from tfcyto.errors import UserError, count
from tfcyto.files import atomic, write_text

FINDINGS, MEAN_IMAGES = "audit.json", "mean_images.npz"
FAULT_MEANINGS = {
    "labels_conflict": "conflicting labels. At least one label in each is wrong.",
    "across_split": "images in different parts of the given split, which makes a test on that split optimistic.",
    "across_datasets": "images in different data sets, so those are not independent of each other.",
    "across_groups": "images under different patients or groups. They may be one patient.",
}


class Copy(BaseModel):
    """One image of a set of copies. What its table does not say is empty."""

    path: str
    dataset: str
    label: str
    group: str
    split: str
    width: int
    height: int


class CopySet(BaseModel):
    images: list[Copy]
    identical: bool
    labels_conflict: bool
    across_split: bool
    across_datasets: bool
    across_groups: bool
    empty_field: bool = False  # the scanner's own blank, which says nothing about who is who

    @property
    def faults(self) -> list[str]:
        found = {
            "conflicting labels": self.labels_conflict,
            "across the given split": self.across_split,
            "between data sets": self.across_datasets,
            "in different patients": self.across_groups,
        }
        return [fault for fault, applies in found.items() if applies]


class Probe(BaseModel):
    dataset: str
    probe: str  # size, format, border, brightness, or a column's heading
    auc: float | None  # None where there are too few groups to cross-validate
    ci: tuple[float, float] | None
    flagged: bool
    label: str | None  # with more than two classes, the one that is most surely told from the rest
    sentence: str

    @property
    def named_sentence(self) -> str:
        return f"{self.dataset}: {self.sentence}" if self.dataset else self.sentence


class ClassDistance(BaseModel):
    dataset: str
    a: str
    b: str
    chi_squared: float
    within_classes: float | None  # the same distance between two halves of one class's groups


class Dataset(BaseModel):
    name: str  # empty if there is only one
    images: int
    groups: int | None  # None: no groups are known
    classes: dict[str, int]
    groups_by_class: dict[str, int] = {}  # of the groups that are known


class Findings(BaseModel):
    datasets: list[Dataset]
    copy_sets: list[CopySet]
    shortcuts: list[Probe]
    class_distances: list[ClassDistance]
    masks: list[str]
    blank: list[str]
    left_out: dict[str, str] = {}  # path: why
    notes: list[str] = []
    value_range: ValueRange | None = None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def warnings(self) -> list[str]:
        """These name no image."""
        warnings = self.copy_warnings()
        if self.masks:
            warnings.append(
                f"{count(len(self.masks), 'file looks like a mask', 'files look like masks')}. "
                "Check the audit's list, and leave masks out with data.exclude."
            )
        warnings += self.shortcut_warnings()
        if self.left_out:
            warnings.append(
                f"{count(len(self.left_out), 'file or row', 'files or rows')} could not be audited."
            )
        return warnings

    @computed_field  # type: ignore[prop-decorator]
    @property
    def duplicates(self) -> list[list[str]]:
        return [[image.path for image in each.images] for each in self.copy_sets]

    def copy_warnings(self) -> list[str]:
        return [
            f"{count(number, 'set of copies has', 'sets of copies have')} {meaning}"
            for fault, meaning in FAULT_MEANINGS.items()
            if (number := sum(getattr(each, fault) for each in self.copy_sets))
        ]

    def shortcut_warnings(self) -> list[str]:
        return [probe.named_sentence for probe in self.shortcuts if probe.flagged]

    def copies_sentence(self) -> str:
        sets = self.copy_sets
        if not sets:
            return "No image is a copy of another."
        identical = sum(each.identical for each in sets)
        blanks = sum(each.empty_field for each in sets)
        return (
            f"{count(sum(len(each.images) for each in sets), 'image')} are copies of one another, in "
            f"{count(len(sets), 'set')}: {identical:,} identical and {len(sets) - identical:,} near."
        ) + (
            f" Empty glass or air makes up {blanks:,} of these sets, which link no patients."
            if blanks
            else ""
        )


def save_findings(folder: Path, findings: Findings, mean_images: list[np.ndarray]) -> None:
    """`mean_images` has an array (classes × height × width × 3) for each data set. The JSON goes last."""
    with atomic(folder / MEAN_IMAGES) as partial:
        np.savez_compressed(partial, *mean_images)
    write_text(folder / FINDINGS, as_json(findings))


def as_json(findings: Findings) -> str:
    return json.dumps(findings.model_dump(), indent=2)


def load_findings(folder: Path) -> tuple[Findings, list[np.ndarray]]:
    try:
        findings = Findings.model_validate_json((folder / FINDINGS).read_bytes())
    except ValidationError:
        raise UserError(f"{folder / FINDINGS} is damaged. Move it away, and run the study again.") from None
    with np.load(folder / MEAN_IMAGES) as stored:
        return findings, [stored[f"arr_{number}"] for number in range(len(findings.datasets))]
