"""Fair figures from images that a model chose for labelling: those of them that a random draw picked too."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tfcyto.analysis.comparison import Evaluation
from tfcyto.analysis.cross_fitting import IMAGE
from tfcyto.analysis.intervals import LEAST_GROUPS, Estimate, estimate
from tfcyto.analysis.predictions import ArmPredictions, Predictions
from tfcyto.data.draws import in_random_sample
from tfcyto.iterables import grouped

LEAST_OF_A_CLASS = 10


@dataclass(frozen=True)
class RandomSample:
    arms: dict[str, ArmPredictions]  # on the sample alone, with the decisions that hold for all images
    cases: Predictions  # each tested image of the sample, once. Only its labels and groups mean anything

    def size(self, index: int) -> int:
        return int((self.cases.labels == index).sum())

    @property
    def is_enough(self) -> bool:
        """For sensitivity, specificity and predictive values."""
        cases = self.cases
        return all(
            self.size(index) >= LEAST_OF_A_CLASS
            and len(np.unique(cases.groups[cases.labels == index])) >= LEAST_GROUPS
            for index in range(cases.classes)
        )

    def share(self, index: int) -> Estimate:
        """The accuracy of always naming a class is that class's share."""
        named = replace(self.cases, predicted=np.full(len(self.cases.labels), index))
        return estimate(ArmPredictions([named]), "accuracy")


def random_sample(evaluation: Evaluation) -> RandomSample | None:
    """None if no image was chosen, or if none of the sample was tested against a label of its own."""
    if not evaluation.draws.chosen or IMAGE not in evaluation.levels:
        return None
    columns = evaluation.results.columns
    sampled = columns.index[in_random_sample(columns)].to_numpy()
    arms = {
        name: part
        for name, arm in evaluation.at(IMAGE).items()
        if (part := arm.map(lambda fit: fit.take(np.isin(fit.images, sampled)))).fits
    }
    if not arms:
        return None
    pooled = {name: _folds_pooled(arm) for name, arm in arms.items()}
    return RandomSample(pooled, _each_once(next(iter(arms.values())).fits))


def _folds_pooled(arm: ArmPredictions) -> ArmPredictions:
    """One fold holds too few of the sample's rare images to be scored by itself."""
    if arm.folds == 1:
        return arm
    repeats = grouped(arm.fits, lambda fit: fit.repeat).values()
    return replace(arm, fits=list(map(_each_once, repeats)), folds=1, test_share=1.0)


def _each_once(fits: list[Predictions]) -> Predictions:
    names = ("labels", "probabilities", "predicted", "images", "groups", "blocks")
    arrays: dict[str, Any] = {name: np.concatenate([getattr(fit, name) for fit in fits]) for name in names}
    joined = replace(fits[0], validation=None, **arrays)
    return joined.take(np.unique(joined.images, return_index=True)[1])
