"""The study to run on a manifest that a command has just written."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from tfcyto.progress import note

if TYPE_CHECKING:
    import pandas as pd

BAG_STUDY = "slide_labels.yaml"


def suggest_study(config: str, manifest: Path, rows: "pd.DataFrame") -> None:
    from tfcyto.data.labels import guess_positive
    from tfcyto.data.patient_ids import find_patient_column

    command = ["tfcyto", "kfold", "--config", config, "--data", str(manifest)]
    if "slide" in rows and not find_patient_column(rows):
        note(
            "The patients are not known, so the next command assumes that each slide is from a different patient. "
            "If that is not true, first give --slides with a `patient` column."
        )
        command += ["--set", "data.group=slide"]
    classes = sorted(set(rows.get("label", ())) - {""})
    if config != BAG_STUDY and len(classes) == 2 and guess_positive(classes) is None:
        command += ["--set", "data.positive=auto"]
    note(f"Next: {shlex.join(command)}")
