"""A study's report: one HTML file, with its tables, figures and methods paragraph in a folder beside it."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path

import pandas as pd

from tfcyto.analysis.compare import choose, compare_results
from tfcyto.analysis.comparison import Comparison
from tfcyto.analysis.intervals import LEAST_GROUPS
from tfcyto.analysis.sources import OWN_COLUMNS, gather
from tfcyto.analysis.thresholds import deployed_threshold
from tfcyto.errors import UserError
from tfcyto.files import require_new, write_text
from tfcyto.folder.study_folder import StudyFolder
from tfcyto.report import performance_plots
from tfcyto.report.audit import audit_section
from tfcyto.report.external import external_section
from tfcyto.report.gallery import gallery_section
from tfcyto.report.methods import methods_paragraph
from tfcyto.report.page import Section, write_page
from tfcyto.report.plots import Plot, plot_style
from tfcyto.report.results import result_sections
from tfcyto.report.table import Table

PAGE, METHODS = "report.html", "methods.txt"
LISTING = ".files"  # what a report wrote, so that the next replaces these and nothing else
OUR_MARK = b'<meta name="generator" content="tfcyto'
MOST_COLUMNS, MOST_VALUES, MOST_GABOR_ARMS, MOST_ROWS = 4, 8, 8, 200


def write_report(
    folder: Path,
    images: bool = True,
    out: Path | None = None,
    by: Sequence[str] = (),
) -> Path:
    """Write the report of a finished or running study, and give the page's path.

    Without `images` it holds no picture, path or id of a patient. `by` adds tables by a setting or a manifest
    column.
    """
    study, page = StudyFolder(Path(folder)), _page(Path(folder), out and Path(out))
    files = page.with_suffix("")
    earlier = _earlier_files(page, files)
    comparison = compare_results(gather({study.path: study}))
    methods = methods_paragraph(study, comparison)
    with plot_style():
        candidates = [
            Section("Cohort", list(_cohort(study, images))),
            external_section(study) if comparison.panels else None,
            *result_sections(comparison, _groupings(study, comparison, by, images)),
            Section("Training", list(_training(study, comparison.results.training, images))),
            gallery_section(study) if images else None,
            audit_section(study, images),
            Section("Methods", [methods]),
            Section("Provenance", list(_provenance(study, comparison, images))),
        ]
    sections = [section for section in candidates if section and section.blocks]
    saved = [block for section in sections for block in section.blocks if isinstance(block, Table | Plot)]
    names = {METHODS, *(block.name + suffix for block in saved for suffix in block.SUFFIXES)}
    for name in names - earlier:
        require_new(files / name)
    write_text(files / LISTING, "\n".join(sorted(names | earlier)))
    for block in saved:
        block.save(files)
    write_text(files / METHODS, methods + "\n")
    for name in earlier - names:
        (files / name).unlink(missing_ok=True)
    write_text(files / LISTING, "\n".join(sorted(names)))
    title = f"Study report: {study.path.resolve().name}" if images else "Study report"
    return write_page(
        page, "study.html", title, verdict=comparison.verdict(), notes=comparison.notes(), sections=sections
    )


def _page(folder: Path, out: Path | None) -> Path:
    return out if out and out.suffix.lower() in (".html", ".htm") else (out or folder) / PAGE


def _earlier_files(page: Path, files: Path) -> set[str]:
    if page.is_file():
        with page.open("rb") as file:
            if OUR_MARK not in file.read(1000):
                require_new(page)
    if not (files / LISTING).is_file():
        return set()
    return set((files / LISTING).read_text("utf-8").split("\n")) & {path.name for path in files.iterdir()}


def _groupings(study: StudyFolder, comparison: Comparison, asked: Sequence[str], images: bool) -> list[str]:
    """What was asked for, the settings that divide the arms evenly, and columns such as site or sex."""
    cohort, factors = study.images, pd.DataFrame(comparison.results.factors).T
    broad = []
    for column in cohort.columns.difference(OWN_COLUMNS, sort=False):
        patients = cohort["group"].groupby(cohort[column]).nunique()
        if patients.median() >= LEAST_GROUPS and (study.record.grouped or images):
            broad.append(column)
    asked = [choose("--by", name, [*factors, *comparison.results.columns]) for name in asked]
    if not images and (narrow := [name for name in asked if name not in (*factors, *broad)]):
        raise UserError(f"--by {narrow[0]} could single out patients, so it cannot go with --no-images.")
    if study.record.design == "external":
        return asked
    telling = [
        column
        for column in broad
        if 1 < cohort[column].nunique() <= MOST_VALUES
        and column.casefold() != "split"
        and len(cohort[[column, "label"]].drop_duplicates()) > len(study.record.classes)
    ]
    even = factors.apply(lambda values: values.value_counts().nunique() == 1)
    varied = factors.loc[:, even & factors.nunique().between(2, len(factors) - 1)]
    # Settings that always change together give the same table.
    distinct = (
        varied.loc[:, ~varied.apply(lambda values: pd.factorize(values)[0]).T.duplicated()]
        if varied.size
        else varied
    )
    return [*asked, *distinct.columns[:MOST_COLUMNS], *telling[:MOST_COLUMNS]]


def _cohort(study: StudyFolder, images: bool) -> Iterator[object]:
    rows = []
    for name, dataset in study.record.datasets.items():
        own = study.images[study.images["dataset"] == name] if name else study.images
        for label, part in [
            *((label, own[own["label"] == label]) for label in study.record.classes),
            ("All", own),
        ]:
            groups = part["group"].nunique() if dataset.grouped_by else "not given"
            rows.append([name, label, len(part), f"{len(part) / len(own):.1%}", groups])
    table = pd.DataFrame(rows, columns=["Data set", "Class", "Images", "Share", "Patients or groups"])
    caption = (
        "The cohort. Each group is taken to be one patient, who counts under every class that they have."
    )
    yield Table(
        "cohort", caption, table if study.record.design == "external" else table.drop(columns="Data set")
    )
    excluded = study.excluded()
    if excluded.empty:
        yield "No image was excluded."
    else:
        reasons = excluded["reason"].value_counts().rename_axis("Reason").reset_index(name="Images")
        yield Table("exclusions", "Images that were left out.", reasons)
    # The notes can name files and patients.
    if images:
        if len(excluded):
            caption = "Each image that was left out" + f" (the first {MOST_ROWS})" * (
                len(excluded) > MOST_ROWS
            )
            yield Table("excluded_images", f"{caption}.", excluded.head(MOST_ROWS), excluded, folded=True)
        if study.record.notes:
            yield " ".join(study.record.notes)


def _training(study: StudyFolder, fits: pd.DataFrame, images: bool) -> Iterator[object]:
    if len(history := study.history()):
        yield from (performance_plots.learning_curves(history, measure) for measure in ("loss", "accuracy"))
    filters = {
        name: found
        for name, arm in study.record.arms.items()
        if arm.model.gabor and (found := study.gabor_filters(name))
    }
    if filters:
        yield performance_plots.gabor_filters(dict(list(filters.items())[:MOST_GABOR_ARMS]))
    if rows := list(_thresholds(study, fits)):
        caption = (
            "Thresholds. Each fit's comes from its own validation part and gave the results above. The one to deploy "
            "comes from all the out-of-fold predictions, and has not been tested on other patients."
        )
        yield Table(
            "thresholds",
            caption,
            pd.DataFrame(rows, columns=["Arm", "Target sensitivity", "Fits' thresholds", "To deploy"]),
        )
    if len(failed := fits[fits["status"] == "failed"]):
        columns = [
            name for name in ("arm", "train_set", "repeat", "fold", *["error"] * images) if name in failed
        ]
        yield Table("failed_fits", "Fits that failed.", failed[columns], folded=len(failed) > 10)


def _thresholds(study: StudyFolder, fits: pd.DataFrame) -> Iterator[list[object]]:
    table = fits.assign(train_set=fits.get("train_set", "")).dropna(subset="threshold")
    for (arm, train_set), own in table.groupby(["arm", "train_set"], sort=False)["threshold"]:
        try:
            deployed = f"{deployed_threshold(study, arm, train_set):.4g}"
        except UserError:
            deployed = "too few positive patients tested"
        target = study.record.arms[arm].train.target_sensitivity
        yield [
            arm + f", on {train_set}" * bool(train_set),
            target,
            f"{own.min():.4g} to {own.max():.4g}",
            deployed,
        ]


def _provenance(study: StudyFolder, comparison: Comparison, images: bool) -> Iterator[object]:
    record, fits = study.record, comparison.results.training
    facts = [("Report written", datetime.now().astimezone().strftime("%Y-%m-%d %H:%M %Z"))]
    facts += [(f"Data {name}".strip(), dataset.source) for name, dataset in record.datasets.items() if images]
    facts += [
        (f"Grouping {name}".strip(), dataset.grouped_by or "none")
        for name, dataset in record.datasets.items()
        if images
    ]
    facts += [("Fingerprint of the data", record.fingerprint), ("Seed", str(record.settings.split.seed))]
    facts.append(
        (
            "Fits ended",
            f"{len(fits):,} of {record.planned_fits:,}, in {fits['seconds'].sum() / 60:,.1f} minutes",
        )
    )
    if precisions := ", ".join(fits["precision"].unique()):
        facts.append(("Arithmetic", precisions))
    for run in record.runs:
        versions = ", ".join(f"{name} {version}" for name, version in run.versions.items())
        facts.append((f"Run of {run.started}", f"{run.device}; {run.machine}; {versions}"))
    yield Table(
        "provenance", "Where these results came from.", pd.DataFrame(facts, columns=["What", "Value"])
    )
    settings = pd.DataFrame(comparison.results.factors).T
    if not images:
        settings["model.weights"] = settings["model.weights"].where(
            settings["model.weights"].isin(["pretrained", "none"]), "a local file"
        )
    settings["hash of the starting weights"] = pd.Series(record.weights, dtype=str).str[:16].replace("", None)
    same = settings.nunique(dropna=False) == 1
    if not same.all():
        yield Table(
            "arms",
            "How the arms differ.",
            settings.loc[:, ~same].rename_axis("Arm").reset_index(),
            folded=len(settings) > 8,
        )
    shared = settings.loc[:, same].iloc[0].dropna().rename_axis("Setting").reset_index(name="Value")
    yield Table("settings", "The settings of every arm.", shared, folded=True)
