"""The audit that a study runs before it trains."""

from pathlib import Path

import numpy as np
import pandas as pd

from tfcyto.audit.findings import FINDINGS, load_findings
from tfcyto.data.cache import CachedImages
from tfcyto.report.audit_text import audit_warnings, save_findings


def audit_study(
    out: Path,
    table: pd.DataFrame,
    facts: pd.DataFrame,
    thumbnails: CachedImages,
    duplicates: list[np.ndarray],
) -> list[str]:
    """Store in `out` what the report shows, unless it is there. Returns the warnings."""
    if (out / FINDINGS).is_file():
        return audit_warnings(load_findings(out)[0])
    from tfcyto.audit.examine import examine  # a resumed study is spared SciPy

    findings, mean_images = examine(table, facts, thumbnails, duplicates)
    save_findings(out, findings, mean_images)
    return audit_warnings(findings)
