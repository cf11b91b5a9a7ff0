"""The study to run on a manifest that a command has just written."""

import shlex
from pathlib import Path

from tfcyto.progress import note

BAG_STUDY = "slide_labels.yaml"


def suggest_study(config: str, manifest: Path, *, has_patients: bool = True) -> None:
    command = ["tfcyto", "kfold", "--config", config, "--data", str(manifest)]
    if not has_patients:
        note(
            "The patients are not known, so the next command assumes that each slide is from a different patient. "
            "If that is not true, first give --slides with a `patient` column."
        )
        command += ["--set", "data.group=slide"]
    note(f"Next: {shlex.join(command)}")
