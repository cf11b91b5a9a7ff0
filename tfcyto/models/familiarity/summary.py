"""The mean and covariance of the training images' descriptors, and how far from them is unusually far."""

from typing import Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

# The share of new patients' images, from the same laboratory, that may be marked.
FALSE_MARKS = 0.025
LEAST_IMAGES, LEAST_PATIENTS, MOST_FOLDS = 20, 2, 8
# Added to each variance, as shares of itself and of the mean variance, so that the covariance has an inverse.
OWN_SHRINKAGE, SHARED_SHRINKAGE, LEAST_VARIANCE = 0.01, 1e-5, 1e-12
DIGITS = 5


class TrainingSummary(BaseModel):
    """It holds only sums over many images of several patients, and nothing of any single one."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    mean: list[float] = Field(min_length=1)
    # The lower triangle, row by row, of the matrix that takes the covariance to the identity.
    whitening: list[float]
    limit: float = Field(gt=0)  # of the distance

    @model_validator(mode="after")
    def _sizes_agree(self) -> Self:
        if 2 * len(self.whitening) != len(self.mean) * (len(self.mean) + 1):
            raise ValueError("its summary of the training images is incomplete")
        return self

    def unlikeness(self, descriptors: np.ndarray) -> np.ndarray:
        """Each one's distance from the training images, as a multiple of the limit."""
        whitening = np.zeros((len(self.mean),) * 2)
        whitening[np.tril_indices(len(self.mean))] = self.whitening
        return _distances(descriptors, np.array(self.mean), whitening) / self.limit


def summarise(descriptors: np.ndarray, patients: np.ndarray) -> TrainingSummary | None:
    """None if there are too few images or patients. No label is used."""
    names, patient_of = np.unique(patients, return_inverse=True)
    if len(descriptors) < LEAST_IMAGES or len(names) < LEAST_PATIENTS:
        return None
    descriptors, fold_of = descriptors.astype(np.float64), patient_of % MOST_FOLDS
    # The limit must hold for new patients, so each distance is from a summary that lacks that patient.
    held_out = [
        _distances(descriptors[fold_of == fold], *_mean_and_whitening(descriptors[fold_of != fold]))
        for fold in np.unique(fold_of)
    ]
    # The training images' own distances are about 1, unless they are all the same.
    limit = max(1.0, np.quantile(np.concatenate(held_out), 1 - FALSE_MARKS))
    mean, whitening = _mean_and_whitening(descriptors)
    return TrainingSummary(
        mean=mean.tolist(),
        whitening=[float(f"{value:.{DIGITS}g}") for value in whitening[np.tril_indices(len(mean))]],
        limit=limit,
    )


def _mean_and_whitening(descriptors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    covariance = np.atleast_2d(np.cov(descriptors, rowvar=False, bias=True))
    variances = np.diag(covariance)
    added = OWN_SHRINKAGE * variances + SHARED_SHRINKAGE * variances.mean() + LEAST_VARIANCE
    return descriptors.mean(axis=0), np.linalg.inv(np.linalg.cholesky(covariance + np.diag(added)))


def _distances(descriptors: np.ndarray, mean: np.ndarray, whitening: np.ndarray) -> np.ndarray:
    """Mahalanobis's distance, over the root of the number of dimensions."""
    return np.sqrt(np.mean(((descriptors - mean) @ whitening.T) ** 2, axis=1))
