import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sk

from tfcyto.analysis.curves import GRID, confusion_counts, mean_curves
from tfcyto.analysis.predictions import ArmPredictions, Predictions
from tfcyto.analysis.scoring import leave_one_out, score
from tfcyto.config.metrics import METRICS
from tfcyto.config.schema import Metric


def score_all(cases):
    return {name: score(cases, name) for name in METRICS}


def likeliest(labels, chances, positive, grades=None):
    own = dict.fromkeys(["images", "groups", "blocks"], np.arange(len(labels)))
    return Predictions(
        labels=labels,
        probabilities=chances,
        predicted=chances.argmax(axis=1),
        positive=positive,
        grades=grades,
        **own,
    )


@st.composite
def some_cases(draw):
    """Every class is present, and the probabilities are coarse enough to tie."""
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    classes = draw(st.integers(2, 5))
    labels = np.concatenate([np.arange(classes), rng.integers(classes, size=draw(st.integers(0, 40)))])
    weights = rng.integers(1, draw(st.sampled_from([2, 4, 1000])), (len(labels), classes))
    probabilities = weights / weights.sum(axis=1, keepdims=True)
    positive = draw(st.integers(0, classes - 1) if classes == 2 else st.none() | st.integers(0, classes - 1))
    return likeliest(labels, probabilities, positive, tuple(rng.permutation(classes)))


def from_scikit_learn(cases):
    truth, called, chances, positive = cases.labels, cases.predicted, cases.probabilities, cases.positive
    each = range(cases.classes) if positive is None else [positive]
    ranked = [positive] if cases.classes == 2 else range(cases.classes)
    macro = {"average": "macro", "zero_division": 0}

    def one_against_rest(metric, side):
        return np.mean([metric(truth == k, called == k, pos_label=side, zero_division=np.nan) for k in each])

    return {
        "accuracy": sk.accuracy_score(truth, called),
        "balanced_accuracy": sk.balanced_accuracy_score(truth, called),
        "precision": sk.precision_score(truth, called, **macro),
        "recall": sk.recall_score(truth, called, **macro),
        "sensitivity": one_against_rest(sk.recall_score, True),
        "specificity": one_against_rest(sk.recall_score, False),
        "f1": sk.f1_score(truth, called, **macro),
        "f2": sk.fbeta_score(truth, called, beta=2, **macro),
        "mcc": sk.matthews_corrcoef(truth, called),
        "auc": sk.roc_auc_score(truth == positive, chances[:, positive])
        if cases.classes == 2
        else sk.roc_auc_score(truth, chances, multi_class="ovr"),
        "pr_auc": np.mean([sk.average_precision_score(truth == k, chances[:, k]) for k in ranked]),
        "brier": sk.brier_score_loss(truth, chances),
        "ppv": one_against_rest(sk.precision_score, True),
        "npv": one_against_rest(sk.precision_score, False),
        "kappa": sk.cohen_kappa_score(truth, called, labels=list(cases.grades), weights="quadratic"),
    }


@given(some_cases())
def test_every_metric_matches_scikit_learn(cases):
    assert score_all(cases) == pytest.approx(from_scikit_learn(cases), nan_ok=True, abs=1e-12)


def test_every_metric_of_the_study_file_exists():
    assert set(Metric.__args__) <= set(METRICS)


@given(some_cases())
def test_confusion_counts_and_the_roc_curve_match_scikit_learn(cases):
    arm, order = ArmPredictions([cases]), np.array(cases.grades)
    expected = sk.confusion_matrix(cases.labels, cases.predicted, labels=order)
    np.testing.assert_array_equal(confusion_counts(arm, order), expected)
    false_rate, sensitivity, _ = sk.roc_curve(cases.labels == 0, cases.probabilities[:, 0])
    assert mean_curves(arm, [0])[0] == pytest.approx(np.interp(GRID, false_rate, sensitivity))


@given(some_cases(), st.integers(2, 8))
def test_leaving_groups_out_at_once_equals_doing_it_one_by_one(cases, most):
    groups = pd.factorize(np.random.default_rng(most).integers(most, size=len(cases.labels)))[0]
    for metric in METRICS:
        slow = [score(cases.take(groups != group), metric) for group in range(groups.max() + 1)]
        assert leave_one_out(cases, metric, groups) == pytest.approx(slow, nan_ok=True, abs=1e-9), metric


def test_without_its_only_patient_a_test_part_has_no_brier_score():
    for seed in range(10):
        chances = np.random.default_rng(seed).dirichlet([1, 1], 100)
        cases = likeliest(np.arange(100) % 2, chances, 1)
        assert np.isnan(leave_one_out(cases, "brier", np.zeros(100, int))).all()


def test_what_needs_a_missing_class_is_undefined():
    chances = np.array([[0.9, 0.1], [0.2, 0.8]])
    scores = score_all(likeliest(np.array([0, 0]), chances, 1))
    defined = {name: value for name, value in scores.items() if not np.isnan(value)}
    assert defined == pytest.approx({"accuracy": 0.5, "specificity": 0.5, "brier": 0.325, "ppv": 0, "npv": 1})
