"""What the results of tiling, slicing and labelling have in common."""

import os
from dataclasses import dataclass
from pathlib import Path

from tfcyto.notebook import Displayable


@dataclass(frozen=True, repr=False)
class ManifestResult(Displayable):
    """It stands for its manifest wherever a path is expected, such as in `tfcyto.kfold(data=...)`."""

    manifest: Path

    def __fspath__(self) -> str:
        return os.fspath(self.manifest)
