"""Running an audit: on tables or folders for `tfcyto audit`, or on a study's images before it trains."""

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from tfcyto.arguments import PathLike, TableLike, as_path, as_paths
from tfcyto.audit.bag_probes import run_bag_probes
from tfcyto.audit.duplicates import find_duplicates, join_groups
from tfcyto.audit.examine import examine
from tfcyto.audit.findings import (
    BAG_SIZE,
    FINDINGS,
    DatasetSummary,
    Findings,
    load_findings,
)
from tfcyto.audit.listing import Listing, list_images
from tfcyto.audit.shortcuts import scoring_by_bag, scoring_without_bags, size_measure
from tfcyto.data.bags import BAG, bag_noun
from tfcyto.data.cache import THUMBNAIL, BadImagesError, CachedImages, ImageCache
from tfcyto.data.manifest import Manifest
from tfcyto.data.value_range import find_value_range, range_note
from tfcyto.files import require_new
from tfcyto.notebook import Displayable, Overview
from tfcyto.progress import Progress, note, reporting
from tfcyto.report.audit_text import (
    audit_warnings,
    copies_sentence,
    copies_table,
    save_findings,
    shortcuts_table,
    without_empty,
)
from tfcyto.wording import count


@dataclass(repr=False)
class Audit(Displayable):
    """What `audit_data` found.

    Attributes:
        findings: Everything, with the fields that `tfcyto audit --json` prints.
        files: Each image's file, by the path that the findings use.
        page: The page that was written last, or `None`.
    """

    findings: Findings
    files: dict[str, Path]
    page: Path | None = None

    @property
    def warnings(self) -> list[str]:
        """A sentence for each problem that was found."""
        return audit_warnings(self.findings)

    @property
    def shortcuts(self) -> pd.DataFrame:
        """A row for each probe: its `auc`, its interval (`low` to `high`), `flagged`, and the `finding` in words."""
        return shortcuts_table(self.findings)

    @property
    def copies(self) -> pd.DataFrame:
        """A row for each copied image. Copies of one another have the same number in `set`."""
        return copies_table(self.findings)

    def write_page(self, out: PathLike | None = None, *, images: bool = True) -> Path:
        """Writes the page into a new folder, by default `audit` or `audit-2`, and returns its path.

        With `images=False`, the page has no pictures, paths or ids, and can be shared.
        """
        from tfcyto.report.audit import write_audit  # matplotlib is slow to import

        names = (Path("audit" if number == 1 else f"audit-{number}") for number in itertools.count(1))
        folder = as_path(out) if out else next(name for name in names if not name.exists())
        require_new(folder)
        self.page = write_audit(folder, self.findings, self.files.__getitem__ if images else None)
        return self.page

    def overview(self) -> Overview:
        images = count(sum(each.images for each in self.findings.datasets), "image")
        probes = without_empty(self.shortcuts[["dataset", "probe", "auc", "low", "high", "flagged"]])
        return Overview(
            headline=f"{images} checked, with {count(len(self.warnings), 'warning')}.",
            table=probes if len(probes) else None,
            notes=[*self.warnings, copies_sentence(self.findings.copy_sets), *self.findings.notes],
            files={"Page": self.page},
        )


def audit_data(
    paths: "TableLike | Iterable[TableLike]",
    label: str | None = None,
    group: str | None = None,
    group_pattern: str | None = None,
    exact_ids: bool = False,
    *,
    bag: str | None = None,
    out: PathLike | None = None,
    images: bool = True,
    progress: Progress = False,
) -> Audit:
    """Looks for copied images, leaks and shortcuts, like the command `tfcyto audit`.

    Args:
        paths: A table of images, a DataFrame, or a folder of class folders. Give a list to also find the
            images that several data sets share. Each path in the result then starts with its data set's name.
        label: The column of labels, if it is not called `label`.
        group: The column of patients, or `"none"`. By default it is found by its heading.
        group_pattern: A regular expression that finds the patient in each image's path.
        exact_ids: Ids such as `001` and `1` are different patients.
        bag: The column of slides, scans or patients, if each of those has one label. `"auto"` finds it. A table
            that has only a `slide_label` or a `patient_label` is recognised without this.
        out: A new folder to write the page into. Without it, nothing is written until you call `write_page`.
        images: `False` leaves pictures, paths and ids out of the page, so that it can be shared.
        progress: `True` prints what is happening. A function is called with each `Event`.

    Returns:
        An `Audit`, with its `warnings`, the tables `shortcuts` and `copies`, and the `page`.

    Example:
        >>> import tfcyto
        >>> audit = tfcyto.audit_data("tiles/manifest.csv", out="checked")
        >>> list(audit.shortcuts["probe"][:4]), audit.page.name
        (['size', 'format', 'border', 'brightness'], 'audit.html')
    """
    if out:
        require_new(as_path(out))  # before the long part
    with reporting(progress):
        listed = list_images(
            as_paths(paths),
            label=label,
            group=group,
            group_pattern=group_pattern,
            exact_ids=exact_ids,
            bag=bag,
        )
        audit = _audit_images(listed)
        for text in audit.findings.notes:
            note(text)
        if out:
            audit.write_page(out, images=images)
    return audit


def _audit_images(listing: Listing) -> Audit:
    table, scoring, notes, left_out = listing.table, listing.scoring, listing.notes, listing.left_out
    value_range = find_value_range(*(list(files) for _, files in table.groupby("dataset")["file"]))
    if value_range:
        notes.append(range_note(value_range))
    thumbnail = THUMBNAIL.with_range(value_range)
    with ImageCache() as cache:
        try:
            facts, pixels = cache.load(list(table["file"]), [thumbnail])
        except BadImagesError as error:
            problem = table["file"].map(error.problems)
            if problem.notna().groupby(table["dataset"]).all().any():
                raise
            left_out |= dict(zip(table["path"][problem.notna()], problem.dropna(), strict=True))
            readable = problem.isna().groupby(table["dataset"])
            scoring = {str(name): scoring[str(name)].of_images(kept.to_numpy()) for name, kept in readable}
            table = table[problem.isna()].reset_index(drop=True)
            facts, pixels = cache.load(list(table["file"]), [thumbnail])
        duplicates = find_duplicates(facts, pixels[thumbnail])
        table["block"] = join_groups(table["group"], duplicates)
        findings = examine(table, facts, pixels[thumbnail], duplicates, scoring)
    findings.notes, findings.left_out, findings.value_range = notes, left_out, value_range
    return Audit(findings, dict(zip(table["path"], table["file"], strict=True)))


def audit_study(
    out: Path,
    table: pd.DataFrame,
    facts: pd.DataFrame,
    thumbnails: CachedImages,
    copies: list[np.ndarray],
    manifests: Mapping[str, Manifest] | None = None,
) -> list[str]:
    """Store in `out` what the report shows, unless it is there. Returns the warnings."""
    if not (out / FINDINGS).is_file():
        scoring = {}
        for name, manifest in (manifests or {}).items():
            rows = table[table["dataset"] == name] if name else table
            if manifest.bag_column:
                scoring[name] = scoring_by_bag(rows["label"], rows[BAG], bag_noun(manifest.bag_column))
            else:
                scoring[name] = scoring_without_bags(rows, manifest.label_column, manifest.positive)
        save_findings(out, examine(table, facts, thumbnails, copies, scoring))
    return audit_warnings(load_findings(out))


def audit_bag_sizes(out: Path, bags: pd.DataFrame, noun: str) -> list[str]:
    """As `audit_study`, for features with no pixels. `bags` has label, group, block, images and maybe dataset."""
    if not (out / FINDINGS).is_file():
        findings = Findings(datasets=[], has_pixels=False)
        bags = bags.assign(dataset=bags.get("dataset", ""), images=bags["images"].astype(int))
        for name, rows in bags.groupby("dataset", sort=False):
            summary = DatasetSummary(
                name=str(name),
                images=rows["images"].sum(),
                groups=rows["group"].nunique(),
                bags=len(rows),
                bag=noun,
                classes=rows.groupby("label")["images"].sum().to_dict(),
            )
            findings.datasets.append(summary)
            findings.shortcuts += run_bag_probes(
                str(name), rows, {BAG_SIZE: size_measure(rows["images"])}, noun
            )
        save_findings(out, findings)
    return audit_warnings(load_findings(out))
