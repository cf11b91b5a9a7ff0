"""The three ways to pick a round's images. Images are rows of `features`, and `is_open` marks those on offer."""

import math

import numpy as np
import pandas as pd

from tfcyto.iterables import in_batches

RANDOM_SHARE = 0.1
PATIENT_SHARE = 0.25  # of a round's picks, from one patient
ROWS_AT_ONCE = 8192
MOST_COMPARED, VARIETY_WIDTH = 20_000, 64


def number_at_random(size: int, share: float | None) -> int:
    # Rounded first, since 0.1 × 30 is a little more than 3.
    return math.ceil(round((RANDOM_SHARE if share is None else share) * size, 6))


def random_order(paths: pd.Index, seed: int) -> np.ndarray:
    """The same in every round. Images that are added later fall into it at random."""
    return np.argsort(pd.util.hash_array(paths.to_numpy(object), hash_key=f"{seed:016}"), kind="stable")


def likeliest(
    features: np.ndarray, known: pd.Series, is_open: np.ndarray, patients: np.ndarray, number: int
) -> np.ndarray:
    """`known` says, by row, whether each labelled image is of the class. It needs both answers."""
    rows = np.flatnonzero(is_open)
    ranked = rows[np.argsort(-_scores(features, known, patients)[rows], kind="stable")]
    place = pd.Series(ranked).groupby(patients[ranked]).cumcount().to_numpy()
    return ranked[np.argsort(place // _most_of_one(patients[rows], number), kind="stable")[:number]]


def _scores(features: np.ndarray, known: pd.Series, patients: np.ndarray) -> np.ndarray:
    """From an image's features and the mean of its patient's, since a rare cell is common in a few patients."""
    from sklearn.linear_model import LogisticRegression

    sizes, batches = np.bincount(patients), in_batches(np.arange(len(features)), ROWS_AT_ONCE)
    labelled, patient_of = np.unique(patients[known.index], return_inverse=True)
    means = np.zeros((len(labelled), features.shape[1]))
    for rows in batches:
        part = pd.DataFrame(features[rows].astype(np.float32)).groupby(patients[rows]).sum()
        means += part.reindex(labelled, fill_value=0).to_numpy() / sizes[labelled, None]
    classifier = LogisticRegression(C=3, class_weight="balanced", max_iter=1000)
    classifier.fit(np.hstack([features[known.index], means[patient_of]]), known)
    weights = classifier.coef_.reshape(2, -1).T
    own, shared = np.concatenate([features[rows] @ weights for rows in batches]).T
    return own + np.bincount(patients, shared)[patients] / sizes[patients]


def varied(
    features: np.ndarray,
    seen: np.ndarray,
    is_open: np.ndarray,
    patients: np.ndarray,
    number: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Each is likely to be far from the `seen` rows and from the earlier picks, as the centres of k-means++ are."""
    rows = np.sort(rng.permutation(np.flatnonzero(is_open))[: max(MOST_COMPARED, number)])
    points, owners = _directions(features, rows), pd.factorize(patients[rows])[0]
    distance = np.full(len(rows), 2.0)
    for part in in_batches(seen, 256):
        distance = np.minimum(distance, 1 - (points @ _directions(features, part).T).max(axis=1))
    most, given, is_left = (
        _most_of_one(owners, number),
        np.zeros(owners.max() + 1, int),
        np.ones(len(rows), bool),
    )
    for _ in range(number):
        turn = given[owners] // most
        # The lower limit gives copies of an image a chance, when nothing else is left.
        weights = np.maximum(distance, 1e-12) * (is_left & (turn == turn[is_left].min()))
        pick = rng.choice(len(rows), p=weights / weights.sum())
        is_left[pick] = False
        given[owners[pick]] += 1
        distance = np.minimum(distance, 1 - points @ points[pick])
    return rows[~is_left]


def _directions(features: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Only the main components: in the many small ones, every image is far from every other."""
    points = features[rows, :VARIETY_WIDTH].astype(np.float32)
    return points / np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-12)


def _most_of_one(patients: np.ndarray, number: int) -> int:
    """A patient gives more than this only when every other patient has given as many, or has none left."""
    return math.ceil(number * max(PATIENT_SHARE, 1 / len(np.unique(patients))))
