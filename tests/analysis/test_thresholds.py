import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit, softmax
from scipy.stats import norm
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_curve

from tfcyto.analysis.calibration import Calibration
from tfcyto.analysis.thresholds import Threshold


@pytest.mark.parametrize(("patients", "images"), [(20, 1), (50, 1), (15, 40), (70, 10)])
def test_the_target_is_reached_on_new_patients_on_average_and_not_far_passed(patients, images):
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(patients + 1), images)
    reached = []
    for _ in range(300):
        scores = expit(rng.normal(0, 0.6, patients + 1)[groups] + rng.normal(0, 0.8, len(groups)))
        reached.append(norm.sf(logit(Threshold.set_on(scores, groups > 0, groups).at(0.95))))
    assert 0.94 <= np.mean(reached) <= 0.965


@given(st.lists(st.tuples(st.integers(0, 20), st.booleans()), min_size=2))
def test_youdens_point_is_the_best_of_scikit_learns_roc(cases):
    scores, truth = np.array([*cases, (20, True), (0, False)]).T
    scores, truth = scores / 20, truth.astype(bool)
    called = scores >= Threshold.set_on(scores, truth, np.arange(len(scores))).at(None)
    false_rate, sensitivity, _ = roc_curve(truth, scores, drop_intermediate=False)
    assert called[truth].mean() - called[~truth].mean() == pytest.approx(
        (sensitivity - false_rate)[1:-1].max()
    )


def test_there_is_no_threshold_without_both_sides():
    assert Threshold.set_on(np.array([0.2, 0.9]), np.array([True, True]), np.arange(2)) is None


def test_calibration_on_many_patients_is_logistic_regression_on_the_log_odds():
    rng = np.random.default_rng(0)
    odds = rng.normal(1, 6, 4000)
    labels = (rng.random(len(odds)) < expit(0.3 * odds - 1)).astype(int)
    given = np.column_stack([expit(-odds), expit(odds)])
    ours = Calibration(shifts=(0, 0)).refitted(given, labels, np.arange(len(odds)))(given)
    theirs = LogisticRegression(C=1e6).fit(odds[:, None], labels).predict_proba(odds[:, None])
    np.testing.assert_allclose(ours, theirs, atol=0.003)


def test_calibration_recovers_the_true_probabilities_of_several_classes():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 1.5, (6000, 4))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    given = softmax(3 * logits + np.array([2, 0, -1, 0]), axis=1)
    found = Calibration(shifts=(0,) * 4).refitted(given, labels, np.arange(6000))(given)
    assert np.abs(found - softmax(logits, axis=1)).mean() < 0.01


def test_two_patients_cannot_turn_a_calibration_upside_down_or_make_it_certain():
    given, groups = np.repeat([[0.7, 0.3], [0.3, 0.7]], 500, axis=0), np.repeat([0, 1], 500)
    right, wrong = (
        Calibration(shifts=(0, 0)).refitted(given, each, groups)(given) for each in (groups, 1 - groups)
    )
    assert 0.7 < right[-1, 1] < 0.97 and 0.5 < wrong[-1, 1] < 0.7
