import hashlib

import numpy as np
import pytest
from pydantic import ValidationError
from scipy.spatial.distance import cdist

from tfcyto.models.familiarity.descriptors import NETWORK, WIDTH, describe
from tfcyto.models.familiarity.summary import TrainingSummary, summarise


def patients(rng, number, images, width=20):
    """Patients differ from one another as much as one patient's images do."""
    own = np.repeat(np.arange(number), images)
    return rng.normal(size=(number, width))[own] + rng.normal(size=(len(own), width)), own


@pytest.mark.parametrize("number", [3, 6, 60])
def test_the_limit_holds_for_new_patients_even_in_a_small_cohort(number):
    rng, marked, shifted = np.random.default_rng(number), [], []
    for _ in range(20):
        summary, (new, _) = summarise(*patients(rng, number, 600 // number)), patients(rng, 200, 2)
        marked.append(np.mean(summary.unlikeness(new) > 1))
        shifted.append(np.mean(summary.unlikeness(new + 4) > 1))
    assert np.mean(marked) < 0.04 and np.mean(shifted) > 0.9


def test_the_distance_is_scipys_mahalanobis_and_survives_saving():
    rng = np.random.default_rng(0)
    mixing = np.eye(4) + rng.uniform(0, 0.3, (4, 4))
    seen, new = rng.normal(size=(500, 4)) @ mixing, 3 * rng.normal(size=(10, 4))
    summary = TrainingSummary.model_validate_json(summarise(seen, np.arange(500)).model_dump_json())
    expected = cdist(new, [seen.mean(axis=0)], "mahalanobis", VI=np.linalg.inv(np.cov(seen.T)))[:, 0] / 2
    np.testing.assert_allclose(summary.unlikeness(new) * summary.limit, expected, rtol=0.04)


def test_a_summary_does_not_grow_with_the_data_and_needs_several_patients():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(400, 1536))
    summary = summarise(describe(features), np.arange(400) // 10)
    assert len(summary.mean) == WIDTH and len(summary.model_dump_json()) < 80_000
    assert summarise(describe(features), np.zeros(400)) is None
    assert summarise(describe(features[:5]), np.arange(5)) is None
    with pytest.raises(ValidationError, match="incomplete"):
        TrainingSummary(mean=summary.mean, whitening=summary.whitening[1:], limit=1)


def test_identical_training_images_are_familiar_and_nothing_else_is():
    white = np.full((30, 32, 32, 3), 255, np.uint8)
    summary = summarise(describe(white), np.arange(30))
    assert list(summary.unlikeness(describe(np.stack([white[0], white[0] // 2]))) > 1) == [False, True]


def test_the_network_that_saved_summaries_depend_on_is_unchanged():
    assert hashlib.sha256(NETWORK.read_bytes()).hexdigest()[:16] == "b8880dcab4954207"
