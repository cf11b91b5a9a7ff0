"""What an audit found. `report.audit_text` puts it into words, and writes the JSON that a study keeps."""

import itertools
import re
from collections.abc import Collection
from pathlib import Path

import numpy as np
from pydantic import BaseModel, Field, InstanceOf, ValidationError

from tfcyto.analysis.intervals import LEAST_GROUPS
from tfcyto.config.schema import ValueRange
from tfcyto.data.vocabulary import site_words
from tfcyto.errors import UserError

FINDINGS, MEAN_IMAGES = "audit.json", "mean_images.npz"
IMAGE_PROBES = ("size", "format", "border", "brightness")
BAG_PROBES = BAG_SIZE, BAG_COLOUR = "bag_size", "bag_colour"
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
    probe: str  # one of IMAGE_PROBES or BAG_PROBES, or a column's heading
    auc: float | None = None  # None where there are too few groups to cross-validate
    ci: tuple[float, float] | None = None  # of no width where all the images are alike
    flagged: bool = False
    label: str | None = None  # with more than two classes, the one that is most surely told from the rest
    bag: str | None = None  # slide, scan, patient or bag, if those were scored in place of images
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
    bags: int | None = None  # if the labels belong to bags
    bag: str | None = None  # what to call one
    classes: dict[str, int]
    groups_by_class: dict[str, int] = {}  # of the groups that are known
    # Classes × height × width × 3. They are stored beside the JSON.
    mean_images: InstanceOf[np.ndarray] = Field(default=np.empty(0), exclude=True, repr=False)


class Findings(BaseModel):
    datasets: list[DatasetSummary]
    copy_sets: list[CopySet] = []
    shortcuts: list[Probe] = []
    class_distances: list[ClassDistance] = []
    masks: list[str] = []
    blank: list[str] = []
    left_out: dict[str, str] = {}  # path: why
    notes: list[str] = []
    value_range: ValueRange | None = None
    has_pixels: bool = True  # False for features that another tool made: only the bags' sizes were audited

    @property
    def duplicates(self) -> list[list[str]]:
        return [[image.path for image in each.images] for each in self.copy_sets]


def load_findings(folder: Path) -> Findings:
    try:
        findings = Findings.model_validate_json((folder / FINDINGS).read_bytes())
    except ValidationError:
        raise UserError(f"{folder / FINDINGS} is damaged. Move it away, and run the study again.") from None
    with np.load(folder / MEAN_IMAGES) as stored:
        for number, dataset in enumerate(findings.datasets):
            dataset.mean_images = stored[f"arr_{number}"]
    return findings


def hide_names(findings: Findings, public: Collection[str] = ()) -> list[str]:
    """Replace the words that a user typed, any of which may name a patient. Returns what each alias stands for.

    Every caution stays. So do the lists of files, which are only to be counted.
    """
    datasets = {
        each.name: each.name if each.name in ("", *public) else f"data set {number}"
        for number, each in enumerate(findings.datasets, 1)
    }
    labels = _label_aliases(findings.datasets, public)
    for dataset in findings.datasets:
        dataset.name, dataset.groups_by_class = datasets[dataset.name], {}
        dataset.classes = {labels[label]: images for label, images in dataset.classes.items()}
    for probe in findings.shortcuts:
        probe.dataset, probe.label = datasets[probe.dataset], probe.label and labels[probe.label]
        is_ours = probe.probe in (*IMAGE_PROBES, *BAG_PROBES)
        kind = probe.probe if is_ours else " ".join(site_words(probe.probe))
        probe.probe, probe.renamed = kind, kind != probe.probe
    for pair in findings.class_distances:
        pair.dataset, pair.a, pair.b = datasets[pair.dataset], labels[pair.a], labels[pair.b]
    findings.notes = [_note_without_names(note, datasets) for note in findings.notes]
    return [f"{alias} is '{name}'" for name, alias in (*datasets.items(), *labels.items()) if alias != name]


def _label_aliases(sets: list[DatasetSummary], public: Collection[str]) -> dict[str, str]:
    """A label keeps its name if it is `public`, or if enough patients share it that it is no remark about one.

    Where no patients are known, a class folder may bear a patient's name.
    """
    labels = {label: label for each in sets for label in each.classes}
    common = {label for each in sets for label, size in each.groups_by_class.items() if size >= LEAST_GROUPS}
    hidden = [label for label in labels if label not in common and label not in public]
    free = (name for number in itertools.count(1) if (name := f"label {number}") not in labels)
    return labels | dict(zip(hidden, free, strict=False))


def _note_without_names(note: str, datasets: dict[str, str]) -> str:
    """A note quotes only a folder or a column."""
    name = max((name for name in datasets if name and note.startswith(f"{name}: ")), key=len, default="")
    quoted = re.compile(r"([Tt]he (?:folder|column|same)) '.*'", re.DOTALL)
    return datasets.get(name, "") + quoted.sub(r"\1 (name hidden)", note.removeprefix(name))
