"""An audit's findings without the words that a user typed, any of which may name a patient."""

import itertools
import re
from collections.abc import Collection

from tfcyto.analysis.intervals import LEAST_GROUPS
from tfcyto.audit.findings import ClassDistance, DatasetSummary, Findings, Probe
from tfcyto.audit.probes import IMAGE_PROBES
from tfcyto.data.vocabulary import site_words


class Aliases:
    """What a page for sharing calls each data set and each label.

    A label keeps its name if it is `public`, or if enough patients share it that it cannot be a remark about
    one of them. Where no patients are known, a class folder may bear a patient's name.
    """

    def __init__(self, findings: Findings, public: Collection[str] = ()) -> None:
        sets = findings.datasets
        self.datasets = {
            each.name: each.name if each.name in ("", *public) else f"data set {number}"
            for number, each in enumerate(sets, 1)
        }
        labels = dict.fromkeys(label for each in sets for label in each.classes)
        common = {
            label for each in sets for label, groups in each.groups_by_class.items() if groups >= LEAST_GROUPS
        }
        hidden = [label for label in labels if label not in common and label not in public]
        free = (name for number in itertools.count(1) if (name := f"label {number}") not in labels)
        self.labels = {label: label for label in labels} | dict(zip(hidden, free, strict=False))

    @property
    def key(self) -> list[str]:
        """For the user alone: what each alias stands for."""
        pairs = [*self.datasets.items(), *self.labels.items()]
        return [f"{alias} is '{name}'" for name, alias in pairs if alias != name]


def for_sharing(findings: Findings, public: Collection[str] = ()) -> Findings:
    """The same findings, with every caution, under aliases. The lists of files stay, and are only to be counted."""
    aliases = Aliases(findings, public)
    return findings.model_copy(
        update={
            "datasets": [_dataset(each, aliases) for each in findings.datasets],
            "shortcuts": [_probe(each, aliases) for each in findings.shortcuts],
            "class_distances": [_distance(each, aliases) for each in findings.class_distances],
            "notes": [_note(each, aliases) for each in findings.notes],
        }
    )


def _dataset(dataset: DatasetSummary, aliases: Aliases) -> DatasetSummary:
    classes = {aliases.labels[label]: images for label, images in dataset.classes.items()}
    name = aliases.datasets[dataset.name]
    return DatasetSummary(name=name, images=dataset.images, groups=dataset.groups, classes=classes)


def _probe(probe: Probe, aliases: Aliases) -> Probe:
    name = probe.probe if probe.probe in IMAGE_PROBES else " ".join(site_words(probe.probe))
    dataset, label = aliases.datasets[probe.dataset], probe.label and aliases.labels[probe.label]
    return probe.model_copy(
        update={"dataset": dataset, "probe": name, "label": label, "renamed": name != probe.probe}
    )


def _distance(distance: ClassDistance, aliases: Aliases) -> ClassDistance:
    a, b = aliases.labels[distance.a], aliases.labels[distance.b]
    return distance.model_copy(update={"dataset": aliases.datasets[distance.dataset], "a": a, "b": b})


def _note(note: str, aliases: Aliases) -> str:
    note = re.sub(r"the folder '.*'", "one folder", note)
    for name in sorted(aliases.datasets, key=len, reverse=True):
        if name and note.startswith(f"{name}: "):
            return aliases.datasets[name] + note.removeprefix(name)
    return note
