"""Running an audit: on tables or folders for `tfcyto audit`, or on a study's images before it trains."""

import itertools
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from tfcyto.arguments import PathLike, TableLike, as_path, as_paths
from tfcyto.audit.appearance import chi_squared, histogram, measure
from tfcyto.audit.bag_probes import run_bag_probes
from tfcyto.audit.duplicates import find_duplicates, identical_blanks, join_groups
from tfcyto.audit.findings import (
    BAG_SIZE,
    FINDINGS,
    ClassDistance,
    CopiedImage,
    CopySet,
    DatasetSummary,
    Findings,
    load_findings,
)
from tfcyto.audit.listing import Listing, list_images
from tfcyto.audit.shortcuts import Scoring, find_shortcuts, scoring_by_bag, scoring_without_bags, size_measure
from tfcyto.data.bags import BAG, bag_noun
from tfcyto.data.cache import THUMBNAIL, BadImagesError, CachedImages, ImageCache
from tfcyto.data.labels import natural_order
from tfcyto.data.manifest import Manifest
from tfcyto.data.value_range import find_value_range, range_note
from tfcyto.data.vocabulary import ROLE_OF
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
from tfcyto.spelling import column_key, spelling_key
from tfcyto.tables import find_column
from tfcyto.wording import count

MASK_NAME = re.compile(r"(?:^|[/_. -])(?:masks?|seg|segmentations?)(?:[/_. -]|\d)", re.IGNORECASE)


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
        findings = _examine(table, facts, pixels[thumbnail], duplicates, scoring)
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
        save_findings(out, _examine(table, facts, thumbnails, copies, scoring))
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


def _examine(
    table: pd.DataFrame,
    facts: pd.DataFrame,
    thumbnails: CachedImages,
    duplicates: list[np.ndarray],
    scoring: Mapping[str, Scoring],
) -> Findings:
    """`table` is text: path, label, group (a path, where none is known), block, maybe dataset, and any others."""
    table, facts = table.reset_index(drop=True).fillna(""), facts.reset_index(drop=True)
    table["dataset"] = table.get("dataset", "")
    findings = Findings(
        datasets=[], copy_sets=_copy_sets(table, facts, duplicates), blank=list(table["path"][facts["blank"]])
    )
    for name, rows in table.groupby("dataset", sort=False):
        name, positions = str(name), rows.index.to_numpy()
        sizes = rows["label"][rows["label"] != ""].value_counts()
        classes = {label: int(sizes[label]) for label in sorted(sizes.index, key=natural_order)}
        scored = scoring.get(name) or Scoring(rows["label"].to_numpy(object))
        grouped = rows[~rows["group"].isin(rows["path"])]
        summary = DatasetSummary(
            name=name,
            images=len(rows),
            groups=rows["group"].nunique() if len(grouped) else None,
            bags=scored.bag_count,
            bag=scored.noun,
            classes=classes,
            groups_by_class=grouped[grouped["label"] != ""].groupby("label")["group"].nunique().to_dict(),
        )
        half_of = _class_halves(rows, list(classes))
        appearance = measure(thumbnails, positions, half_of, 2 * len(classes))
        summary.mean_images, distances = _compare_means(name, list(classes), appearance.sums, half_of)
        findings.datasets.append(summary)
        findings.class_distances += distances
        findings.masks += list(rows["path"][appearance.like_mask | _named_as_masks(rows["path"])])
        if len(classes) > 1:
            columns = rows.drop(columns="dataset")
            findings.shortcuts += find_shortcuts(name, columns, facts.iloc[positions], appearance, scored)
    return findings


def _named_as_masks(paths: pd.Series) -> np.ndarray:
    named = paths.map(MASK_NAME.search).notna().to_numpy()
    # A word that nearly every path has is the set's name, not a mark of some files.
    return named & (named.mean() < 0.9)


def _class_halves(rows: pd.DataFrame, classes: list[str]) -> np.ndarray:
    """A number for each half of each class. Its groups go to the two in turn."""
    labels = pd.Index(classes, dtype=str).get_indexer(rows["label"])
    half = rows.groupby("label")["block"].transform(lambda blocks: pd.factorize(blocks)[0] % 2)
    return np.where(labels >= 0, 2 * labels + half.to_numpy(int), -1)


def _compare_means(
    name: str, classes: list[str], sums: np.ndarray, half_of: np.ndarray
) -> tuple[np.ndarray, list[ClassDistance]]:
    sizes = np.bincount(half_of[half_of >= 0], minlength=2 * len(classes))
    means = (sums[::2] + sums[1::2]) / (sizes[::2] + sizes[1::2])[:, None, None, None]
    histograms = [histogram(mean) for mean in means]
    within = [
        chi_squared(histogram(sums[half] / sizes[half]), histogram(sums[half + 1] / sizes[half + 1]))
        if sizes[half + 1]
        else None
        for half in range(0, len(sizes), 2)
    ]
    distances = [
        ClassDistance(
            dataset=name,
            a=classes[a],
            b=classes[b],
            chi_squared=chi_squared(histograms[a], histograms[b]),
            within_classes=max((each for each in (within[a], within[b]) if each is not None), default=None),
        )
        for a, b in itertools.combinations(range(len(classes)), 2)
    ]
    return means.astype(np.float32), distances


def _copy_sets(table: pd.DataFrame, facts: pd.DataFrame, duplicates: list[np.ndarray]) -> list[CopySet]:
    """The sets that do most harm come first."""
    heading = find_column(table, "split")
    images = table[["path", "dataset", "label"]].assign(
        group=table["group"].mask(table["group"].isin(table["path"]), ""),
        split=table[heading] if heading else "",
        width=facts["width"],
        height=facts["height"],
    )
    labels_of = {
        name: set(map(spelling_key, set(labels))) for name, labels in table.groupby("dataset")["label"]
    }
    rows, hashes = images.to_numpy(object), facts["pixel_hash"].to_numpy(object)

    def copies_at(members: np.ndarray) -> list[CopiedImage]:
        return [CopiedImage(**dict(zip(images.columns, row, strict=True))) for row in rows[members]]

    sets = []
    for members in duplicates:
        copies = copies_at(members)
        labelled = {(copy.dataset, spelling_key(copy.label)) for copy in copies if copy.label}
        sets.append(
            CopySet(
                images=copies,
                identical=len(set(hashes[members])) == 1,
                # Two data sets may have different words for one class.
                labels_conflict=any(
                    a != b and a in labels_of[b_set] and b in labels_of[a_set]
                    for (a_set, a), (b_set, b) in itertools.combinations(labelled, 2)
                ),
                across_split=_varies({(c.dataset, _part(c.split)) for c in copies if c.split}),
                across_datasets=len({copy.dataset for copy in copies}) > 1,
                across_groups=_varies({(c.dataset, c.group) for c in copies if c.group}),
            )
        )
    sets.sort(
        key=lambda s: (s.labels_conflict, s.across_split, s.across_datasets, s.across_groups, s.identical),
        reverse=True,
    )
    joined = {at for members in duplicates for at in members}
    return sets + [
        CopySet(images=copies_at(members), identical=True, empty_field=True)
        for members in identical_blanks(facts)
        if joined.isdisjoint(members)
    ]


def _part(split: str) -> str:
    return ROLE_OF.get(column_key(split), column_key(split))


def _varies(values: set[tuple[str, str]]) -> bool:
    """Whether any one data set has two of these values."""
    return len(values) > len({dataset for dataset, _ in values})
