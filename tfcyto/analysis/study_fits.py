"""A study folder's predictions, read as each arm's fits."""

from dataclasses import replace

import numpy as np
import pandas as pd

from tfcyto.analysis.classes import ClassScheme
from tfcyto.analysis.predictions import (
    ArmPredictions,
    Numbering,
    Predictions,
    Sets,
    by_sets,
    mean_size,
    predictions_by_fit,
)
from tfcyto.folder.study_folder import StudyFolder


class StudyFits:
    def __init__(
        self, folder: StudyFolder, scheme: ClassScheme | None = None, numbering: Numbering | None = None
    ) -> None:
        self.folder, self.scheme = folder, scheme or ClassScheme.of_study(folder.record)
        self._numbering = numbering or Numbering()
        paths = self._numbering(folder.images["path"])
        self._block_of = np.zeros(paths.max() + 1, np.int32)
        self._block_of[paths] = pd.factorize(folder.images["block"])[0]

    def read(self, table: pd.DataFrame) -> list[Predictions]:
        fits = predictions_by_fit(table, self.scheme, self._numbering) if len(table) else []
        return [replace(fit, blocks=self._block_of[fit.images]) for fit in fits]

    def of_arm(self, arm: str, repeat: int | None = None) -> dict[Sets, ArmPredictions]:
        record, images, found = self.folder.record, self.folder.images, {}
        held = self.folder.predictions(validation=True, arm=arm, repeat=repeat)
        for sets, table in by_sets(self.folder.predictions(arm=arm, repeat=repeat)):
            train_set, test_set = sets or ("", "")
            parts = self.read(held[held["train_set"] == train_set] if sets else held)
            validation = {(fit.repeat, fit.fold): fit for fit in parts}
            fits = [
                replace(fit, validation=validation.get((fit.repeat, fit.fold))) for fit in self.read(table)
            ]
            dataset = record.datasets[test_set]
            size = (images["dataset"] == test_set).sum() if sets else len(images)
            fixed = not fits or record.design == "given" or dataset.given_split or train_set != test_set
            share = 1.0 if fixed else mean_size(fits) / size
            found[sets] = ArmPredictions(fits, share, record.folds, grouped=dataset.grouped_by is not None)
        return found
