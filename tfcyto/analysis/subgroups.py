"""Each arm's predictions on the images that have each value of a manifest column."""

import numpy as np
import pandas as pd

from tfcyto.analysis.comparison import Evaluation
from tfcyto.analysis.cross_fitting import GROUP, IMAGE
from tfcyto.analysis.predictions import ArmPredictions
from tfcyto.data.grades import known_order
from tfcyto.data.labels import natural_order
from tfcyto.errors import UserError
from tfcyto.spelling import unify_spellings

MOST_SUBGROUPS = 50
NOT_GIVEN = "(not given)"


def subgroups(evaluation: Evaluation, column: str) -> dict[tuple, ArmPredictions]:
    """By value, arm and number of images. A patient is in every subgroup that one of their images is in."""
    values = unify_spellings(evaluation.results.columns[column].fillna("")).replace("", NOT_GIVEN)
    if values.nunique() > MOST_SUBGROUPS:
        raise UserError(
            f"--by: the column '{column}' has {values.nunique():,} different values, and the limit is "
            f"{MOST_SUBGROUPS}. Add a column that puts them in bands."
        )
    names = known_order(list(values.unique())) or sorted(values.unique(), key=natural_order)
    value_of = np.zeros(values.index.max() + 1, int)
    value_of[values.index] = pd.Index(names).get_indexer(values)

    found = {}
    for index, value in enumerate(names):
        for name, arm in evaluation.at(IMAGE).items():
            if (part := _only(arm, "images", value_of == index)).fits:
                images = len(np.unique(np.concatenate([fit.images for fit in part.fits])))
                if evaluation.level == GROUP:
                    groups = np.concatenate([fit.groups for fit in part.fits])
                    chosen = np.bincount(groups, minlength=len(evaluation.results.numbering.number_of)) > 0
                    part = _only(evaluation.arms[name], "groups", chosen)
                found[value, name, images] = part
    return found


def _only(arm: ArmPredictions, numbers: str, chosen: np.ndarray) -> ArmPredictions:
    return arm.map(lambda fit: fit.take(chosen[getattr(fit, numbers)]))
