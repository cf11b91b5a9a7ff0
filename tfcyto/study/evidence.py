"""A bag study's evidence.csv: how strongly each held-out image speaks for each class."""

import itertools
from collections.abc import Iterator

import numpy as np
import pandas as pd

from tfcyto.analysis.evidence import held_out_evidence
from tfcyto.data.bags import BAG, IMAGE_LABEL
from tfcyto.data.feature_files import FeatureRows
from tfcyto.files import atomic
from tfcyto.folder.study_folder import EVIDENCE_TABLE, StudyFolder

ROWS_AT_ONCE = 50_000
IMAGE_COLUMNS = ["path", "x", "y", BAG, "group", "label", IMAGE_LABEL]


def write_evidence(folder: StudyFolder, features: FeatureRows | None) -> None:
    """`features` are the study's feature files, if it has any."""
    parts = _parts(folder, features)
    if (first := next(parts, None)) is None:
        return
    with (
        atomic(folder.path / EVIDENCE_TABLE) as partial,
        partial.open("w", encoding="utf-8", newline="") as file,
    ):
        for part in itertools.chain([first], parts):
            part.to_csv(file, header=part is first, index=False, lineterminator="\n")


def _parts(folder: StudyFolder, features: FeatureRows | None) -> Iterator[pd.DataFrame]:
    record = folder.record
    images = folder.images.filter(IMAGE_COLUMNS).rename(columns={"label": "bag_label"})
    for arm, train_set in itertools.product(record.arms, record.train_sets):
        evidence = held_out_evidence(folder, arm, train_set)
        for start in range(0, len(evidence), ROWS_AT_ONCE):
            scores = evidence.iloc[start : start + ROWS_AT_ONCE]
            rows = folder.image_rows[scores.index]
            part = images.iloc[rows].set_axis(scores.index)
            if features:
                places = _places(features, rows, scores.index.to_numpy()).set_axis(scores.index)
                part = pd.concat([part["path"], places, part[[BAG, "group", "bag_label"]]], axis=1)
            part = pd.concat([part, scores.round(4)], axis=1)
            part.insert(0, "arm", arm)
            if train_set:
                part = part.assign(train_set=train_set, test_set=folder.images["dataset"].to_numpy()[rows])
            yield part


def _places(features: FeatureRows, files: np.ndarray, tiles: np.ndarray) -> pd.DataFrame:
    """Each tile's `row` in its file, and its `x` and `y` if the file has them."""
    rows, coords = tiles - features.starts[files], np.full((len(tiles), 2), np.nan)
    for file in np.unique(files):
        if (stored := features.files[file].coords()) is not None:
            coords[files == file] = stored[rows[files == file]]
    return pd.DataFrame({"row": rows, "x": coords[:, 0], "y": coords[:, 1]}).round(2).convert_dtypes()
