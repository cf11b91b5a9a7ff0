"""What an audit found. `report.audit_text` puts it into words, and writes the JSON that a study keeps."""

from pathlib import Path

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from tfcyto.config.schema import ValueRange
from tfcyto.errors import UserError

FINDINGS, MEAN_IMAGES = "audit.json", "mean_images.npz"
LEAST_FLAGGED = 0.6  # the AUC below which a shortcut is too weak to matter


class CopiedImage(BaseModel):
    """One image of a set of copies. What its table does not say is empty."""

    path: str
    dataset: str
    label: str
    group: str
    split: str
    width: int
    height: int


class CopySet(BaseModel):
    images: list[CopiedImage]
    identical: bool
    labels_conflict: bool = False
    across_split: bool = False
    across_datasets: bool = False
    across_groups: bool = False
    empty_field: bool = False  # the scanner's own blank, which says nothing about who is who


class Probe(BaseModel):
    dataset: str
    probe: str  # size, format, border, brightness, or a column's heading
    auc: float | None = None  # None where there are too few groups to cross-validate
    ci: tuple[float, float] | None = None  # of no width where all the images are alike
    flagged: bool = False
    label: str | None = None  # with more than two classes, the one that is most surely told from the rest
    renamed: bool = Field(default=False, exclude=True)  # for sharing: `probe` is only the kind of column


class ClassDistance(BaseModel):
    dataset: str
    a: str
    b: str
    chi_squared: float
    within_classes: float | None  # the same distance between two halves of one class's groups


class DatasetSummary(BaseModel):
    name: str  # empty if there is only one
    images: int
    groups: int | None  # None: no groups are known
    classes: dict[str, int]
    groups_by_class: dict[str, int] = {}  # of the groups that are known


class Findings(BaseModel):
    datasets: list[DatasetSummary]
    copy_sets: list[CopySet]
    shortcuts: list[Probe]
    class_distances: list[ClassDistance]
    masks: list[str]
    blank: list[str]
    left_out: dict[str, str] = {}  # path: why
    notes: list[str] = []
    value_range: ValueRange | None = None

    @property
    def duplicates(self) -> list[list[str]]:
        return [[image.path for image in each.images] for each in self.copy_sets]


def load_findings(folder: Path) -> tuple[Findings, list[np.ndarray]]:
    try:
        findings = Findings.model_validate_json((folder / FINDINGS).read_bytes())
    except ValidationError:
        raise UserError(f"{folder / FINDINGS} is damaged. Move it away, and run the study again.") from None
    with np.load(folder / MEAN_IMAGES) as stored:
        return findings, [stored[f"arr_{number}"] for number in range(len(findings.datasets))]
