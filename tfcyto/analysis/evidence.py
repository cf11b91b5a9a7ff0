"""Earlier names, until their last users have moved to `predictions` and `classes`."""

from __future__ import annotations

from dataclasses import replace

from tfcyto.analysis.classes import ClassScheme
from tfcyto.analysis.predictions import ArmPredictions, Numbering, Predictions, predictions_by_fit
from tfcyto.analysis.scoring import score

__all__ = ["Numbering"]
Tested = ArmPredictions
Predictions.cases = property(lambda self: self)
Predictions.score = score


def _fit(repeat, fold, cases, images, groups, blocks):
    return replace(
        Predictions(**cases, images=images, groups=groups, blocks=blocks), repeat=repeat, fold=fold
    )


def class_indices(names, classes):
    return ClassScheme(list(classes)).indices(names)


def grade_indices(grades, classes):
    return ClassScheme(list(classes), None, grades).grade_indices


def worst_classes(labels, groups, classes, positive, grades):
    return ClassScheme(list(classes), positive, grades).worst_labels(labels, groups)


def fits_of(table, classes, positive, numbering, grades=None):
    return predictions_by_fit(table, ClassScheme(list(classes), positive, grades), numbering)


class Fit:
    def __new__(cls, *values):
        return _fit(*values)
