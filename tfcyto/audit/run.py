"""Running an audit: on tables or folders for `tfcyto audit`, or on a study's images before it trains."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from tfcyto.audit.duplicates import find_duplicates, join_groups
from tfcyto.audit.examine import examine
from tfcyto.audit.findings import FINDINGS, Findings, load_findings
from tfcyto.audit.listing import list_images
from tfcyto.data.cache import THUMBNAIL, BadImagesError, CachedImages, ImageCache
from tfcyto.data.value_range import find_value_range, range_note
from tfcyto.files import require_new
from tfcyto.report.audit_text import audit_warnings, save_findings


@dataclass(frozen=True)
class Audit:
    findings: Findings
    mean_images: list[np.ndarray]
    files: dict[str, Path]  # by the paths that the findings use

    @property
    def warnings(self) -> list[str]:
        return audit_warnings(self.findings)

    def write_page(self, out: Path | None = None, *, images: bool = True) -> Path:
        """Write into a new folder: by default `audit`, then `audit-2`. Without `images`, the page can be shared."""
        from tfcyto.report.audit import write_audit  # matplotlib is slow to import

        names = (Path("audit" if number == 1 else f"audit-{number}") for number in itertools.count(1))
        out = out or next(name for name in names if not name.exists())
        require_new(out)
        return write_audit(out, self.findings, self.mean_images, self.files.__getitem__ if images else None)


def audit_data(
    paths: Sequence[Path],
    label: str | None = None,
    group: str | None = None,
    group_pattern: str | None = None,
    exact_ids: bool = False,
) -> Audit:
    """Audit tables of images or folders of class folders. With several, paths start with the set's name."""
    table, notes, left_out = list_images(
        paths, label=label, group=group, group_pattern=group_pattern, exact_ids=exact_ids
    )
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
            table = table[problem.isna()].reset_index(drop=True)
            facts, pixels = cache.load(list(table["file"]), [thumbnail])
        duplicates = find_duplicates(facts, pixels[thumbnail])
        table["block"] = join_groups(table["group"], duplicates)
        findings, mean_images = examine(table, facts, pixels[thumbnail], duplicates)
    findings.notes, findings.left_out, findings.value_range = notes, left_out, value_range
    return Audit(findings, mean_images, dict(zip(table["path"], table["file"], strict=True)))


def audit_study(
    out: Path, table: pd.DataFrame, facts: pd.DataFrame, thumbnails: CachedImages, copies: list[np.ndarray]
) -> list[str]:
    """Store in `out` what the report shows, unless it is there. Returns the warnings."""
    if not (out / FINDINGS).is_file():
        save_findings(out, *examine(table, facts, thumbnails, copies))
    return audit_warnings(load_findings(out)[0])
