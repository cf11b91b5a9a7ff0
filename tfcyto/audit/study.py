"""The audit that a study runs before it trains."""

from pathlib import Path

import numpy as np
import pandas as pd

from tfcyto.audit.findings import FINDINGS, load_findings, save_findings
from tfcyto.data.cache import CachedImages


def audit_study(
    out: Path,
    table: pd.DataFrame,
    facts: pd.DataFrame,
    thumbnails: CachedImages,
    duplicates: list[np.ndarray],
) -> list[str]:
    """Store in `out` what the report shows, unless it is there. Returns the warnings."""
    if (out / FINDINGS).is_file():
        return load_findings(out)[0].warnings
    from tfcyto.audit.examine import examine  # a resumed study is spared SciPy

    findings, mean_images = examine(table, facts, thumbnails, duplicates)
    save_findings(out, findings, mean_images)
    return findings.warnings
