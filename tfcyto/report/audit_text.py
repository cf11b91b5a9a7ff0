"""An audit's findings as sentences, as tables and as JSON. It draws nothing, and so is quick to import."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

from tfcyto.audit.findings import (
    BAG_COLOUR,
    BAG_SIZE,
    FINDINGS,
    LEAST_FLAGGED,
    MEAN_IMAGES,
    CopiedImage,
    CopySet,
    Findings,
    Probe,
)
from tfcyto.files import atomic, write_text
from tfcyto.wording import count

NOT_RULED_OUT, NEARLY_PERFECT = 0.7, 0.9  # AUCs
PROBED = {
    "size": "image size",
    "format": "file format and colour mode",
    "border": "the image's border",
    "brightness": "brightness and contrast",
    BAG_SIZE: "the number of images",
    BAG_COLOUR: "the mean colour of the images",
}
# What a user can do about a flag.
ADVICE = {
    BAG_SIZE: "Check whether the classes were sampled differently.",
    BAG_COLOUR: "Check whether the classes were stained or scanned differently.",
}
# For each of a CopySet's faults: its name, and what it means.
FAULTS = {
    "labels_conflict": ("conflicting labels", "conflicting labels. At least one label in each is wrong."),
    "across_split": (
        "across the given split",
        "images in different parts of the split that your table gives. A test on that split would look too good.",
    ),
    "across_datasets": (
        "between data sets",
        "images in different data sets, so those data sets are not independent of each other.",
    ),
    "across_groups": (
        "in different patients",
        "images that are listed under different patients. They may be one patient.",
    ),
}


def audit_warnings(findings: Findings) -> list[str]:
    """These name no image."""
    warnings = copy_warnings(findings)
    if findings.masks:
        warnings.append(
            f"{count(len(findings.masks), 'file looks like a mask', 'files look like masks')}. "
            "Check the audit's list, and leave masks out with data.exclude."
        )
    warnings += shortcut_warnings(findings)
    if findings.left_out:
        warnings.append(
            f"{count(len(findings.left_out), 'file or row', 'files or rows')} could not be audited."
        )
    return warnings


def copy_warnings(findings: Findings) -> list[str]:
    return [
        f"{count(number, 'set of copies has', 'sets of copies have')} {meaning}"
        for fault, (_, meaning) in FAULTS.items()
        if (number := sum(getattr(each, fault) for each in findings.copy_sets))
    ]


def shortcut_warnings(findings: Findings) -> list[str]:
    return [named_probe_sentence(probe) for probe in findings.shortcuts if probe.flagged]


def fault_names(copies: CopySet) -> str:
    return "; ".join(name for fault, (name, _) in FAULTS.items() if getattr(copies, fault))


def copy_kind(copies: CopySet) -> str:
    if copies.empty_field:
        return "empty glass or air"
    return "identical" if copies.identical else "near"


def copies_sentence(sets: list[CopySet]) -> str:
    if not sets:
        return "No image is a copy of another."
    identical, blanks = sum(each.identical for each in sets), sum(each.empty_field for each in sets)
    return (
        f"{count(sum(len(each.images) for each in sets), 'image')} are copies of one another, in "
        f"{count(len(sets), 'set')}: {identical:,} identical and {len(sets) - identical:,} nearly identical."
    ) + (
        f" In {blanks:,} of these sets the images show only empty glass or air, which does no harm."
        if blanks
        else ""
    )


def probe_sentence(probe: Probe) -> str:
    column = f"a column that gives the {probe.probe}" if probe.renamed else f"the column '{probe.probe}'"
    what = PROBED.get(probe.probe, column)
    label = f"a {probe.bag}'s label" if probe.bag else "the label"
    if probe.auc is None or probe.ci is None:
        return (
            f"There are too few patients in each class to test whether {label} can be predicted from {what}."
        )
    auc, (low, high), subject = probe.auc, probe.ci, label.capitalize()
    if low == high:
        alike = f"all {probe.bag or 'image'}s are alike in this respect"
        return f"{subject} cannot be predicted from {what}, because {alike}."
    who = subject
    if probe.label is not None:
        who = (
            f"Whether a {probe.bag} is of the class '{probe.label}'"
            if probe.bag
            else f"The class '{probe.label}'"
        )
    if probe.flagged:
        finding = f"{who} can be {'' if auc >= NEARLY_PERFECT else 'partly '}predicted from {what} alone"
    elif low > 0.5 and auc >= LEAST_FLAGGED:
        finding = f"{who} may be partly predicted from {what}, but the evidence is weak"
    elif low > 0.5:
        finding = f"{who} can be predicted from {what} only slightly better than by chance"
    elif high >= NOT_RULED_OUT:
        finding = f"There are too few patients to say whether {label} can be predicted from {what}"
    else:
        finding = f"{subject} cannot be predicted from {what}"
    advice = f" {ADVICE[probe.probe]}" if probe.flagged and probe.probe in ADVICE else ""
    return f"{finding} (AUC {auc:.2f}, 95% CI {low:.2f} to {high:.2f}).{advice}"


def named_probe_sentence(probe: Probe) -> str:
    return f"{probe.dataset}: {probe_sentence(probe)}" if probe.dataset else probe_sentence(probe)


def shortcuts_table(findings: Findings) -> pd.DataFrame:
    rows = [
        (p.dataset, p.probe, p.auc, p.flagged, p.label, p.bag, *(p.ci or (None, None)), probe_sentence(p))
        for p in findings.shortcuts
    ]
    table = pd.DataFrame(
        rows, columns=["dataset", "probe", "auc", "flagged", "label", "bag", "low", "high", "finding"]
    )
    return table.astype({"auc": float, "low": float, "high": float, "flagged": bool})


def copies_table(findings: Findings) -> pd.DataFrame:
    rows = [
        {"set": number, "kind": copy_kind(each), **image.model_dump(), "faults": fault_names(each)}
        for number, each in enumerate(findings.copy_sets, 1)
        for image in each.images
    ]
    return pd.DataFrame(rows, columns=["set", "kind", *CopiedImage.model_fields, "faults"])


def without_empty(table: pd.DataFrame) -> pd.DataFrame:
    return table.loc[:, (table != "").any()]


def findings_json(findings: Findings) -> str:
    worded = {
        "shortcuts": [each.model_dump() | {"sentence": probe_sentence(each)} for each in findings.shortcuts],
        "warnings": audit_warnings(findings),
        "duplicates": findings.duplicates,
    }
    return json.dumps(findings.model_dump() | worded, indent=2)


def save_findings(folder: Path, findings: Findings) -> None:
    """The JSON goes last, so that a folder with it is complete."""
    with atomic(folder / MEAN_IMAGES) as partial:
        np.savez_compressed(partial, *(each.mean_images for each in findings.datasets))
    write_text(folder / FINDINGS, findings_json(findings))
