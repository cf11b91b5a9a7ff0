"""From a table of images and their thumbnails to the audit's findings."""

import itertools
import re
from collections.abc import Mapping

import numpy as np
import pandas as pd

from tfcyto.audit.appearance import chi_squared, histogram, measure
from tfcyto.audit.duplicates import identical_blanks
from tfcyto.audit.findings import (
    ClassDistance,
    CopiedImage,
    CopySet,
    DatasetSummary,
    Findings,
)
from tfcyto.audit.shortcuts import Scoring, find_shortcuts
from tfcyto.data.cache import CachedImages
from tfcyto.data.labels import natural_order
from tfcyto.data.vocabulary import ROLE_OF
from tfcyto.spelling import column_key, spelling_key
from tfcyto.tables import find_column

MASK_NAME = re.compile(r"(?:^|[/_. -])(?:masks?|seg|segmentations?)(?:[/_. -]|\d)", re.IGNORECASE)


def examine(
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
