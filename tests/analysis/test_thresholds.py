import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

from tests.studies import write_study
from tfcyto.analysis.thresholds import deployed_threshold, require_enough_positives, threshold_for_sensitivity
from tfcyto.errors import UserError


@pytest.mark.parametrize(("patients", "images"), [(19, 1), (50, 1), (40, 10)])
def test_the_target_is_reached_on_new_patients_on_average(patients, images):
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(patients), images)
    reached = []
    for _ in range(500):
        scores = rng.normal(0, 0.6, patients)[groups] + rng.normal(0, 0.8, len(groups))
        reached.append(norm.sf(threshold_for_sensitivity(scores, np.ones(len(groups)), groups, 0.95)))
    assert 0.945 <= np.mean(reached) <= 0.98


@given(st.lists(st.tuples(st.integers(0, 20), st.integers(0, 9)), min_size=30), st.floats(0.1, 0.5))
def test_the_target_is_reached_by_image_on_the_data_at_hand(cases, target):
    scores, groups = np.array([*cases, (3, 10), (7, 11)]).T
    assert (
        np.mean(scores >= threshold_for_sensitivity(scores, np.ones(len(scores)), groups, target)) >= target
    )


def test_too_few_positive_patients_are_refused():
    require_enough_positives(19, 0.95, "here")
    with pytest.raises(UserError, match=r"at least 19 positive patients.*here has 18"):
        require_enough_positives(18, 0.95, "here")


def test_the_deployed_threshold_comes_from_out_of_fold_predictions(tmp_path):
    study = write_study(tmp_path, {"a": 1, "b": 1}, changes={"a": {"train": {"target_sensitivity": 0.8}}})
    positives = study.predictions(arm="a").query("label == 'abnormal'")["p_abnormal"]
    # Twenty patients of one size, and one more imagined: (20 × missed + 1) / 21 = 0.2.
    assert (positives < deployed_threshold(study, "a")).mean() == pytest.approx(0.16)
    assert deployed_threshold(study, "b") is None
