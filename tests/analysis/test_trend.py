import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from tfcyto.analysis.trend import Trend, jonckheere_terpstra, order_strata, trend
from tfcyto.errors import UserError
from tfcyto.report.severity import Severity, summarise


@pytest.mark.parametrize(
    "ordered",
    [
        ["CT-0", "ct_1", "CT 2", "CT-10"],
        ["-2", "-1", "0,5", "0.75", "3"],
        ["Normal", "mild", "Moderate", "severe", "critical"],
        ["Stage I", "Stage IV", "stage V"],
    ],
)
def test_strata_are_put_mildest_first(ordered):
    assert order_strata(ordered[::-1]) == order_strata(sorted(ordered)) == ordered


@pytest.mark.parametrize("names", [["high", "low"], ["CT-0", "CT-1", "unknown"], ["1", "01"], ["T1", "N2"]])
def test_an_unclear_order_is_asked_for(names):
    with pytest.raises(UserError, match="--order"):
        order_strata(names)
    assert order_strata(names, [name.upper() for name in names[::-1]]) == names[::-1]


def test_the_test_is_jonckheeres():
    rng, grades = np.random.default_rng(0), np.repeat([0, 1, 2], [40, 30, 20])
    scores, sizes = rng.normal(size=90) + 0.3 * grades, np.bincount(grades)
    statistic = ((scores[:, None] > scores) & (grades[:, None] > grades)).sum()
    mean = (90**2 - (sizes**2).sum()) / 4
    variance = (90**2 * (2 * 90 + 3) - (sizes**2 * (2 * sizes + 3)).sum()) / 72
    assert jonckheere_terpstra(scores, grades)[1] == pytest.approx(
        2 * stats.norm.sf((statistic - mean) / variance**0.5)
    )


def test_few_patients_get_the_exact_chance():
    # Of the 90 ways to deal six patients into three pairs, one rises and one falls throughout.
    assert jonckheere_terpstra(np.arange(6), np.arange(6) // 2)[1] == pytest.approx(2 / 90, abs=0.005)


@given(st.lists(st.tuples(st.floats(0, 1), st.integers(0, 4)), min_size=2, max_size=12))
def test_reversing_the_grades_reverses_only_the_sign(patients):
    scores, grades = map(np.array, zip(*patients, strict=True))
    (tau, p), (reversed_tau, reversed_p) = (
        jonckheere_terpstra(scores, each) for each in (grades, 4 - grades)
    )
    assert (tau, p) == pytest.approx((-reversed_tau, reversed_p))
    assert 0 < p <= 1


def test_intervals_are_students_and_a_lone_patient_has_none():
    scores = np.array([0.3, 0.35, 0.5, 0.42, 0.9])
    strata = trend(scores, np.array([0, 0, 0, 0, 2]), ["a", "b", "c"]).strata.set_index("stratum")
    assert list(strata.loc["a", ["low", "high"]]) == pytest.approx(
        stats.ttest_1samp(scores[:4], 0).confidence_interval()
    )
    assert np.isnan(strata.loc["c", "low"])


def test_many_slices_of_few_patients_make_no_trend():
    rng, patients = np.random.default_rng(0), np.repeat(np.arange(80), 30)
    images = pd.DataFrame({"path": range(2400), "group": patients, "stratum": (patients % 5).astype(str)})
    p_values = []
    for _ in range(60):
        scores = {"model": images.assign(probability=rng.random(80)[patients])}
        found = summarise(
            scores, list("01234"), "ill", pd.DataFrame(), [], {"model": "mean"}, {"model": "image"}
        )
        p_values.append(found.trends["model"].p)
    assert stats.kstest(p_values, "uniform").pvalue > 0.01


def test_a_significant_trend_is_never_given_a_p_of_five_percent():
    rising, nothing = Trend(pd.DataFrame({"mean": [0.2, 0.8]}), tau=0.4, p=0.0497), pd.DataFrame()
    (sentence,) = Severity("ill", {"model": rising}, nothing, nothing, nothing, []).sentences()
    assert "rises with the grade" in sentence and "p = 0.049" in sentence
