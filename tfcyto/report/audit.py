"""The audit on a page: its own, or as a section of a study's report."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from markupsafe import Markup

from tfcyto.audit.appearance import HISTOGRAM_BINS, histogram
from tfcyto.audit.findings import FINDINGS, CopySet, DatasetSummary, Findings, hide_names, load_findings
from tfcyto.data.images import read_picture
from tfcyto.errors import UserError
from tfcyto.files import safe_name
from tfcyto.folder.study_folder import StudyFolder
from tfcyto.progress import note
from tfcyto.report.audit_text import (
    audit_warnings,
    copies_sentence,
    copies_table,
    copy_kind,
    copy_warnings,
    fault_names,
    save_findings,
    shortcut_warnings,
    shortcuts_table,
    without_empty,
)
from tfcyto.report.page import Gallery, Picture, Section, image_uri, write_page
from tfcyto.report.plots import PAGE_WIDTH, Plot, finish, new_figure, plot_style
from tfcyto.report.table import Table
from tfcyto.wording import count

PAGE = "audit.html"
MOST_PICTURES, MOST_IN_A_STUDY = 120, 8
MOST_SIDE_BY_SIDE, MOST_CLASSES, MOST_ROWS = 4, 8, 1000
KEPT_APART = "This study never trains on an image and then tests on its copy."
NO_PIXELS = (
    "This study has features and no images, so the audit could not look for copies or for other shortcuts."
)

# From a path in the findings to its file. None stands for a page with no pictures, paths or ids.
Locate = Callable[[str], Path] | None


def write_audit(out: Path, findings: Findings, locate: Locate) -> Path:
    """The page, with its tables, figures and JSON beside it."""
    if locate is None:
        findings = findings.model_copy(deep=True)
        if key := hide_names(findings):
            note(
                f"These names could identify a patient, so the page shows numbers in their place: {'; '.join(key)}."
            )
    sections = [
        Section("Data", [_datasets_table(findings), *findings.notes]),
        Section("Copies", _copies(findings, locate, MOST_PICTURES)),
        Section("Shortcuts", _shortcuts(findings)),
        Section("Mean images", _mean_images(findings, locate is not None)),
        Section("Masks, blanks and unreadable files", _odd_files(findings, locate, MOST_PICTURES)),
    ]
    for block in (block for section in sections for block in section.blocks):
        if isinstance(block, Table | Plot):
            block.save(out / ("tables" if isinstance(block, Table) else "figures"))
    if locate:
        save_findings(out, findings)
    return write_page(
        out / PAGE, "audit.html", "Data audit", warnings=audit_warnings(findings), sections=sections
    )


def flagged(folder: StudyFolder, images: bool) -> list[str]:
    """A sentence for each leak or shortcut that the study's audit flagged. Without `images`, fit for sharing."""
    if not (findings := _stored_audit(folder, images)):
        return []
    copies = [f"{warning} {KEPT_APART}" for warning in copy_warnings(findings)]
    return copies + shortcut_warnings(findings)


def _stored_audit(folder: StudyFolder, images: bool) -> Findings | None:
    if not (folder.path / "audit" / FINDINGS).is_file():
        return None
    findings = load_findings(folder.path / "audit")
    findings.value_range = folder.record.value_range
    if not images:
        # The rest of the report shows the study's classes and the names that its file gives the data sets.
        hide_names(findings, public=[*folder.record.classes, *folder.record.datasets])
    return findings


def audit_section(folder: StudyFolder, images: bool = True) -> Section | None:
    if not (findings := _stored_audit(folder, images)):
        return None
    locate = (lambda path: folder.image_files([path])[0]) if images else None
    blocks: list[object] = [
        Markup('<p class="warning">{}</p>').format(each) for each in audit_warnings(findings)
    ]
    blocks += _shortcuts(findings)
    if not findings.has_pixels:
        return Section("Data audit", [*blocks, NO_PIXELS])
    blocks += _copies(findings, locate, MOST_IN_A_STUDY)
    if findings.copy_sets:
        blanks = any(each.empty_field for each in findings.copy_sets)
        blocks.append(KEPT_APART + " Images of empty glass or air are the exception." * blanks)
    blocks += _mean_images(findings, images) + _odd_files(findings, locate, MOST_IN_A_STUDY)
    return Section("Data audit", blocks)


def _datasets_table(findings: Findings) -> Table:
    rows = [
        {
            "data set": each.name,
            "images": f"{each.images:,}",
            "bags": count(each.bags, each.bag) if each.bags and each.bag else "",
            "patients or groups": "not given" if each.groups is None else f"{each.groups:,}",
            "images by label": ", ".join(f"{label} {size:,}" for label, size in each.classes.items())
            or "none",
        }
        for each in findings.datasets
    ]
    return Table("audit_data", "What was audited.", without_empty(pd.DataFrame(rows)))


def _copies(findings: Findings, locate: Locate, most: int) -> list[object]:
    sets = findings.copy_sets
    if not sets or locate is None:
        return [copies_sentence(sets)]
    listed = without_empty(copies_table(findings).drop(columns="dataset"))
    caption = (
        "Near copies are resized, recompressed, flipped, turned or cropped, or are named as versions of one file. "
        "The most harmful sets come first" + (f"; these are the first {most}." if len(sets) > most else ".")
    )
    pictures = [_side_by_side(number, each, locate, findings) for number, each in enumerate(sets[:most], 1)]
    return [
        copies_sentence(sets),
        Gallery(caption, pictures),
        _long_table("audit_copies", "Every copy", listed),
    ]


def _side_by_side(number: int, copies: CopySet, locate: Callable[[str], Path], findings: Findings) -> Picture:
    # In a large set, the images that disagree are the ones to see.
    kinds = pd.Series([(each.label, each.split, each.dataset) for each in copies.images])
    shown = [copies.images[at] for at in np.argsort(kinds.duplicated(), kind="stable")[:MOST_SIDE_BY_SIDE]]
    lines: list[str] = [f"Set {number}, {copy_kind(copies)}"]
    if faults := fault_names(copies):
        lines.append(Markup('<strong style="color: #b34700">{}</strong>').format(faults))
    for each in shown:
        about = ", ".join(filter(None, [each.label, each.group, each.split, f"{each.width}×{each.height}"]))
        lines.append(f"{each.path} ({about})")
    if len(copies.images) > len(shown):
        lines.append(f"and {len(copies.images) - len(shown):,} more")
    return Picture([uri for each in shown for uri in _uris(locate(each.path), findings)], lines)


def _uris(file: Path, findings: Findings) -> list[str]:
    try:
        return [image_uri(read_picture(file, findings.value_range), 200)]
    except UserError:  # a study's report is also made where its images are not
        return []


def _long_table(name: str, caption: str, table: pd.DataFrame) -> Table:
    if len(table) > MOST_ROWS:
        caption += f": the first {MOST_ROWS:,} of {len(table):,} rows; {name}.csv has all"
    return Table(name, f"{caption}.", table.head(MOST_ROWS), table, folded=True)


def _shortcuts(findings: Findings) -> list[object]:
    if not findings.shortcuts:
        return ["The audit did not look for shortcuts, because that needs two or more labels."]
    probes = shortcuts_table(findings)
    shown = probes[["dataset", "probe", "flagged", "finding"]].rename(columns={"dataset": "data set"})
    shown["flagged"] = shown["flagged"].map({True: "yes", False: "no"})
    return [
        "A probe is a simple model that tries to predict the label of new patients from one feature that is not the "
        "disease. An AUC of 0.5 is chance. If a probe succeeds, a network can learn the same shortcut, and may then "
        "fail at another hospital. A flag is a reason to look at the images, and it is not proof. For example, "
        "abnormal cells really are darker.",
        *(
            f"The labels belong to whole {noun}s. Each {noun} is therefore scored once, and no single image is scored."
            for noun in probes["bag"].dropna().unique()
        ),
        Table("audit_shortcuts", "Shortcut probes.", without_empty(shown), probes.drop(columns="finding")),
    ]


def _mean_images(findings: Findings, pictures: bool) -> list[object]:
    if not findings.class_distances:
        return ["The audit did not compare the classes, because that needs two or more labels."]
    plots = [_mean_images_plot(each, pictures) for each in findings.datasets if len(each.classes) > 1]
    distances = pd.DataFrame(each.model_dump() for each in findings.class_distances)
    headings = ["data set", "class", "other class", "χ² distance", "within a class"]
    caption = (
        "The χ² distance between the histograms of two classes' mean images: 0 means equal, and 1 means no "
        "overlap. The last column shows what chance alone gives: the same distance between two halves of the "
        "patients of one class (the larger of the two classes' values)."
    )
    shown = without_empty(distances.set_axis(headings, axis=1)).head(MOST_ROWS)
    return [*plots, Table("audit_class_distances", caption, shown, distances, folded=len(shown) > 10)]


def _mean_images_plot(dataset: DatasetSummary, pictures: bool) -> Plot:
    """Laid out by hand, in inches: every study's report draws it."""
    largest = sorted(np.argsort([-size for size in dataset.classes.values()], kind="stable")[:MOST_CLASSES])
    labels = [label if len(label) <= 24 else f"{label[:23]}…" for label in dataset.classes]
    columns, rows = (min(len(largest), 4), (len(largest) + 3) // 4) if pictures else (0, 1)
    side = min(1.45, 4.6 / max(columns, 1) - 0.1)
    left = columns * (side + 0.1) + 0.55
    width, height = min(PAGE_WIDTH, left + 3.0), max(1.85, rows * (side + 0.25) + 0.05)
    with plot_style():
        figure = new_figure(width, height, layout=None)
        axes = figure.add_axes((left / width, 0.4 / height, 1 - (left + 0.1) / width, 1 - 0.5 / height))
        for number, at in enumerate(largest):
            mean = dataset.mean_images[at]
            steps = axes.stairs(histogram(mean), np.linspace(0, 256, HISTOGRAM_BINS + 1), linewidth=1.2)
            if pictures:
                x, y = number % 4 * (side + 0.1), height - (number // 4 + 1) * (side + 0.25)
                picture = figure.add_axes((x / width, y / height, side / width, side / height))
                picture.imshow(mean.round().astype(np.uint8), interpolation="nearest")
                picture.set_title(
                    labels[at], color=steps.get_edgecolor(), fontsize=8 if columns < 4 else 6, pad=3
                )
                picture.set_axis_off()
        if not pictures:
            axes.legend(axes.patches, [labels[at] for at in largest], loc="upper left", fontsize=6)
        axes.set(xlabel="grey level", ylabel="share of pixels", xlim=(0, 256))
        which = f"the {MOST_CLASSES} largest classes" if len(labels) > MOST_CLASSES else "each class"
        what = (
            f"The mean image of {which}, and its histogram"
            if pictures
            else f"Histograms of the mean image of {which}"
        )
        name = "_".join(["audit_mean_images", *([safe_name(dataset.name)] if dataset.name else [])])
        caption = (
            f"{what}. A difference in framing, background or overall tone suggests that the classes were "
            "photographed or scanned differently."
        )
        return finish(figure, name, f"{dataset.name}: {caption}" if dataset.name else caption)


def _odd_files(findings: Findings, locate: Locate, most: int) -> list[object]:
    blocks: list[object] = [
        f"Files that look like masks: {len(findings.masks):,}. Nearly blank images: {len(findings.blank):,}."
        + (f" Not audited: {len(findings.left_out):,}." if findings.left_out else "")
    ]
    if locate is None:
        return blocks
    if findings.masks:
        pictures = [Picture(_uris(locate(path), findings), [path]) for path in findings.masks[:most]]
        blocks.append(
            Gallery(
                "These images have only a few flat regions, or their names say that they are masks.", pictures
            )
        )
    odd = [
        *((path, f"not audited: {why}") for path, why in findings.left_out.items()),
        *((path, "looks like a mask") for path in findings.masks),
        *((path, "nearly blank") for path in findings.blank),
    ]
    if odd:
        blocks.append(
            _long_table(
                "audit_files", "The list of these files", pd.DataFrame(odd, columns=["path", "finding"])
            )
        )
    return blocks
