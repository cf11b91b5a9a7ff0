"""A study's report: one HTML file, with its tables, figures and methods paragraph in a folder beside it."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import pandas as pd

from tfcyto.analysis.comparison import Comparison, compare_results
from tfcyto.analysis.cross_fitting import GROUP
from tfcyto.analysis.intervals import LEAST_GROUPS
from tfcyto.analysis.sources import OWN_COLUMNS, Results, StudyLike, gather, source_path, split_names
from tfcyto.arguments import PathLike, as_path
from tfcyto.data.draws import DRAW_COLUMNS
from tfcyto.errors import UserError
from tfcyto.files import require_new, write_text
from tfcyto.folder.study_folder import StudyFolder
from tfcyto.progress import Progress, reporting
from tfcyto.report import performance_plots
from tfcyto.report.audit import audit_section, flagged
from tfcyto.report.bag_gallery import bag_gallery_section
from tfcyto.report.cohort import cohort_blocks, cohort_line, leak_cautions
from tfcyto.report.gallery import gallery_section
from tfcyto.report.methods import methods_paragraph
from tfcyto.report.own_labels import own_label_blocks
from tfcyto.report.page import Section, write_page
from tfcyto.report.plots import Plot, plot_style
from tfcyto.report.result_tables import main_results
from tfcyto.report.results import matrix_blocks, result_sections, threshold_blocks
from tfcyto.report.rule_words import describe_decisions
from tfcyto.report.table import Table
from tfcyto.report.verdict import comparison_notes, verdict_sentences
from tfcyto.report.wording import arm_titles
from tfcyto.spelling import column_key

PAGE, METHODS = "report.html", "methods.txt"
LISTING = ".files"  # what a report wrote, so that the next replaces these and nothing else
OUR_MARK = b'<meta name="generator" content="tfcyto'
MOST_COLUMNS, MOST_VALUES, MOST_GABOR_ARMS = 4, 8, 8


def write_report(
    folder: StudyLike,
    images: bool = True,
    out: PathLike | None = None,
    by: str | Sequence[str] = (),
    aggregate: str | None = None,
    target_sensitivity: float | None = None,
    grades: str | Sequence[str] = (),
    *,
    progress: Progress = False,
) -> Path:
    """Writes the report of a finished or running study, like the command `tfcyto report`.

    It trains nothing. The arguments change only this report, and not the study.

    Args:
        folder: The study's folder, or what `kfold`, `train` or `external` returned.
        images: `False` leaves out patients' pictures, paths and ids, so that you can share the report.
        out: The HTML file to write. The default is `report.html` in the study's folder.
        by: Add tables by a column of the manifest, such as `"site"`, or by a setting, such as `"model.name"`.
        aggregate: How a patient's images become one score, such as `"mean"` or `"top10%"`.
        target_sensitivity: Set the thresholds for this sensitivity, such as 0.95.
        grades: The classes, mildest first, if their names do not give their order.
        progress: `True` prints what is happening. A function is called with each `Event`.

    Returns:
        The path of the page. Its tables, figures and methods paragraph are in a folder with the same name.

    Example:
        >>> import tfcyto
        >>> tfcyto.write_report("runs/tiny", images=False, out="shared.html").name
        'shared.html'
    """
    with reporting(progress):
        study = StudyFolder(source_path(folder))
        page = _page(study.path, as_path(out) if out else None)
        titles = arm_titles(study.record)
        results = gather(
            {study.path: study}, None, aggregate, target_sensitivity, split_names(grades), titles
        )
        return _write(page, study, results, images, split_names(by))


def write_first_report(folder: Path, finish_maps: Callable[[], None]) -> Path:
    """At a study's end. A worker may still be making the gallery's maps, so they are awaited as late as can be."""
    study = StudyFolder(folder)
    results = gather({folder: study}, titles=arm_titles(study.record))
    return _write(_page(folder, None), study, results, True, [], finish_maps)


def _write(
    page: Path,
    study: StudyFolder,
    results: Results,
    images: bool,
    by: Sequence[str],
    finish_maps: Callable[[], None] = lambda: None,
) -> Path:
    files, titles = page.with_suffix(""), results.names
    earlier = _earlier_files(page, files)
    if not images:
        results.columns = _without_rare_values(results.columns, study)
    sites = study.record.sites if images else _without_small_sites(study)
    results.sites = dict.fromkeys(results.sites, sites)
    comparison = compare_results(results)
    methods = methods_paragraph(study, comparison)
    main = main_results(comparison)
    external = study.record.design == "external" and comparison.evaluations
    gallery = bag_gallery_section if study.record.has_bags else gallery_section
    with plot_style():
        candidates = [
            Section("Cohort", list(cohort_blocks(study, images, sites))),
            Section("Across data sets", matrix_blocks(study, results)) if external else None,
            *result_sections(comparison, _groupings(study, comparison, by, images)),
            Section("Images with labels of their own", list(own_label_blocks(study, comparison, images))),
            Section("Thresholds for new patients", list(threshold_blocks(study, results, images))),
            Section("Training", list(_training(study, results, images))),
        ]
        finish_maps()
        candidates += [
            gallery(study, results) if images else None,
            audit_section(study, images),
            Section("Methods", [methods]),
            Section("Provenance", list(_provenance(study, results, images))),
        ]
    sections = [section for section in candidates if section and section.blocks]
    saved = list(_saved([main, *sections], titles))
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
    opening = {"cohort": cohort_line(study), "main": main, "flagged": flagged(study, images)}
    opening |= {
        "verdict": verdict_sentences(comparison),
        "notes": [*comparison_notes(comparison), *leak_cautions(study)],
        "rule": describe_decisions(results),
    }
    return write_page(page, "study.html", title, sections=sections, **opening)


def _saved(blocks: Iterable[object], titles: Mapping[str, str]) -> Iterator[Table | Plot]:
    """In a table of exact numbers, which programs read, an arm has the name that commands know it by."""
    arms = {title: arm for arm, title in titles.items()}
    for block in blocks:
        if isinstance(block, Section):
            yield from _saved(block.blocks, titles)
        elif isinstance(block, Table) and block.exact is not None:
            yield replace(block, exact=block.exact.replace(dict.fromkeys(["arm", "a", "b"], arms)))
        elif isinstance(block, Table | Plot):
            yield block


def _without_rare_values(columns: pd.DataFrame, study: StudyFolder) -> pd.DataFrame:
    """A value that few patients have may be a remark about one of them."""
    patients = pd.Series(study.examples["group"].to_numpy(), columns.index)
    sharing = columns.apply(lambda values: patients.groupby(values).transform("nunique"))
    return columns.mask(sharing < LEAST_GROUPS, "(other)")


def _without_small_sites(study: StudyFolder) -> list[str]:
    """The held-out column may be any, so a value that few patients have could name one of them."""
    if not study.record.sites:
        return []
    patients = study.splits().query("role == 'test'").groupby("fold")["group"].nunique()
    return [
        name if study.record.grouped and patients[fold] >= LEAST_GROUPS else f"fold {fold}"
        for fold, name in enumerate(study.record.sites, 1)
    ]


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
    cohort, factors = study.examples, pd.DataFrame(comparison.results.factors).T
    broad = []
    for column in cohort.columns.difference(OWN_COLUMNS, sort=False):
        patients = cohort["group"].groupby(cohort[column]).nunique()
        if patients.median() >= LEAST_GROUPS and (study.record.grouped or images):
            broad.append(column)
    asked = comparison.results.groupings(asked)
    if not images and (narrow := [name for name in asked if name not in (*factors, *broad)]):
        raise UserError(
            f"--by {narrow[0]} could identify single patients, so it cannot be used with --no-images."
        )
    if study.record.design == "external":
        return asked
    telling = [
        column
        for column in broad
        if 1 < cohort[column].nunique() <= MOST_VALUES
        and column.casefold() not in ("split", *DRAW_COLUMNS)
        and column_key(column) != column_key(study.record.settings.split.hold_out or "")
        and (comparison.level != GROUP or _describes_patients(study.images, column))
        and len(cohort[[column, "label"]].drop_duplicates()) > len(study.record.classes)
    ]
    even = factors.apply(lambda values: values.value_counts().nunique() == 1)
    varied = factors.loc[:, even & factors.nunique().between(2, len(factors) - 1)]
    # Settings that always change together give the same table.
    if varied.size:
        varied = varied.loc[:, ~varied.apply(lambda values: pd.factorize(values)[0]).T.duplicated()]
    return [*asked, *varied.columns[:MOST_COLUMNS], *telling[:MOST_COLUMNS]]


def _describes_patients(images: pd.DataFrame, column: str) -> bool:
    return column in images and bool((images.groupby("group")[column].nunique() == 1).all())


def _training(study: StudyFolder, results: Results, images: bool) -> Iterator[object]:
    fits, titles = results.training, results.names
    if len(history := study.history()):
        history["arm"] = history["arm"].map(titles)
        # Where images only inherited their labels, their accuracy would be a score against those labels.
        measures = ["loss"] + ["accuracy"] * (not any(unit.inherited_from for unit in results.units))
        yield from (performance_plots.learning_curves(history, measure) for measure in measures)
    filters = {
        titles[name]: found
        for name, arm in study.record.arms.items()
        if arm.model.gabor and (found := study.gabor_filters(name))
    }
    if filters:
        yield performance_plots.gabor_filters(dict(list(filters.items())[:MOST_GABOR_ARMS]))
    if len(failed := fits[fits["status"] == "failed"]):
        shown = failed.filter(["arm", "train_set", "repeat", "fold", *["error"] * images])
        yield Table("failed_fits", "The fits that failed.", shown, folded=len(failed) > 10)


def _provenance(study: StudyFolder, results: Results, images: bool) -> Iterator[object]:
    record, fits, titles = study.record, results.training, results.names
    facts = [("Report written", datetime.now().astimezone().strftime("%Y-%m-%d %H:%M %Z"))]
    if images:
        facts += [(f"Data {name}".strip(), each.source) for name, each in record.datasets.items()]
        facts += [
            (f"Grouping {name}".strip(), each.grouped_by or "none") for name, each in record.datasets.items()
        ]
    facts += [("Fingerprint of the data", record.fingerprint), ("Seed", str(record.settings.split.seed))]
    minutes = fits["seconds"].sum() / 60
    facts.append(("Fits ended", f"{len(fits):,} of {record.planned_fits:,}, in {minutes:,.1f} minutes"))
    if precisions := ", ".join(fits["precision"].unique()):
        facts.append(("Arithmetic", precisions))
    for run in record.runs:
        versions = ", ".join(f"{name} {version}" for name, version in run.versions.items())
        facts.append((f"Run of {run.started}", f"{run.device}; {run.machine}; {versions}"))
    yield Table(
        "provenance", "Where these results came from.", pd.DataFrame(facts, columns=["What", "Value"])
    )
    settings = pd.DataFrame(results.factors).T
    if not images and "model.weights" in settings:
        settings["model.weights"] = settings["model.weights"].where(
            settings["model.weights"].isin(["pretrained", "none"]), "a local file"
        )
    hashes = pd.Series(record.weights, dtype=str).rename(titles)
    settings["hash of the starting weights"] = hashes.str[:16].replace("", None)
    if any(arm != title for arm, title in titles.items()):
        settings.insert(0, "name in commands", list(titles))
    same = settings.nunique(dropna=False) == 1
    if not same.all():
        differing = settings.loc[:, ~same].reset_index(names="Arm")
        yield Table("arms", "How the arms differ.", differing, folded=len(settings) > 8)
    shared = settings.loc[:, same].iloc[0].dropna().rename_axis("Setting").reset_index(name="Value")
    yield Table("settings", "The settings of every arm.", shared, folded=True)
