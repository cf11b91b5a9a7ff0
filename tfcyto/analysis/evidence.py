"""In a bag study, how strongly each held-out image spoke for each class."""

import numpy as np
import pandas as pd

from tfcyto.folder.study_folder import StudyFolder


def held_out_evidence(
    folder: StudyFolder, arm: str, train_set: str = "", repeat: int | None = None
) -> pd.DataFrame:
    """`evidence_<class>` (log-odds) as the mean over the `fits` that were tested on the image.

    The index gives positions in `folder.image_rows`. An image that no finished fit was tested on is left out.
    """
    classes, images = folder.record.classes, len(folder.image_rows)
    total, fits = np.zeros((images, len(classes))), np.zeros(images, int)
    for result in folder.results():
        wanted = (result.arm, result.train_set) == (arm, train_set) and repeat in (None, result.repeat)
        if wanted and result.status == "done":
            rows, evidence = folder.fit_evidence(result)
            total[rows] += evidence
            fits[rows] += 1
    tested = np.flatnonzero(fits)
    means = (total[tested] / fits[tested, None]).astype(np.float32)
    return pd.DataFrame(means, tested, classes).add_prefix("evidence_").assign(fits=fits[tested])
