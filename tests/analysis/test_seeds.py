import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from tfcyto.analysis import seeds
from tfcyto.report import seed_tables

# Ascencio-Cabral and Reyes-Aldasoro (2022): each experiment's MCC and its SD (Table 7), and its rank (Table 10).
MCC = [97.52, 97.84, 97.52, 97.66, 98.51, 98.35, 98.04, 98.17, 98.22, 98.20]
MCC += [98.14, 98.15, 98.30, 98.48, 98.53, 98.38, 98.36, 98.66, 97.94, 98.66]
SD = [0.65, 0.69, 0.83, 1.23, 0.28, 0.48, 0.83, 0.65, 0.34, 0.85]
SD += [0.50, 0.28, 0.55, 0.30, 0.26, 0.31, 0.55, 0.31, 0.46, 0.35]
RANK = [18.84, 16.49, 18.85, 17.30, 4.64, 8.15, 13.55, 11.57, 10.86, 10.88]
RANK += [12.60, 12.51, 9.19, 5.24, 4.29, 7.58, 7.85, 2.06, 15.52, 2.03]


def normal_scores(mean, sd, runs):
    scores = stats.norm.ppf((np.arange(runs) + 0.5) / runs)
    return pd.Series(mean + sd * scores / scores.std(ddof=1))


@pytest.mark.parametrize(
    ("a", "b", "published"),
    [
        ((0.8879, 0.0016), (0.8970, 0.0026), 4.143),
        ((0.6501, 0.0089), (0.7581, 0.0064), 13.721),
        ((0.8766, 0.0069), (0.9328, 0.0016), 10.997),
        ((0.9098, 0.0030), (0.9328, 0.0016), 9.529),
    ],
)
def test_hedges_g_is_the_cytology_papers(a, b, published):
    assert seeds.hedges_g(normal_scores(*a, 30), normal_scores(*b, 30)) == pytest.approx(published, rel=0.02)


def test_bootstrap_ranks_are_the_ct_papers():
    scores = pd.DataFrame(
        {arm: normal_scores(*each, 10) for arm, each in enumerate(zip(MCC, SD, strict=True))}
    )
    assert list(seeds.bootstrap(scores)["mean_rank"]) == pytest.approx(RANK, abs=0.5)


def test_effect_sizes_take_sawilowskys_labels():
    labels = [seeds.effect_label(g) for g in (0.01, -0.2, 0.79, 0.8, 1.2, -2)]
    assert labels == ["very small", "small", "medium", "large", "very large", "huge"]


@settings(max_examples=25)
@given(
    st.lists(st.integers(-4, 4), min_size=2, max_size=7)
    | st.lists(st.integers(-9, 9), min_size=14, max_size=30)
)
def test_the_signed_rank_test_sees_ties_through_floating_point_noise(steps):
    a = pd.Series(np.linspace(0.1, 0.7, len(steps)))
    p, least = seeds.signed_rank(a, a + np.array(steps) / 100)
    expected = stats.wilcoxon(steps, correction=True).pvalue if np.count_nonzero(steps) > 1 else 1
    assert p == pytest.approx(expected)
    assert least == min(1, 2.0 ** (1 - np.count_nonzero(steps)))


def test_five_repeats_are_said_to_be_too_few_for_wilcoxon():
    scores = pd.DataFrame({"a": np.arange(5) / 10, "b": np.arange(5) / 5 + 1})
    assert (
        "cannot give a p-value under 0.0625"
        in seed_tables.seed_pairs(scores, [("a", "b")], paired=True).caption
    )


def test_identical_arms_give_no_nan():
    runs = normal_scores(0.8, 0.01, 30)
    ranking = seeds.rank_arms(pd.DataFrame({"a": runs, "b": runs, "c": runs}))
    assert (seeds.signed_rank(runs, runs)[0], seeds.rank_sum(runs, runs), seeds.hedges_g(runs, runs)) == (
        1,
        1,
        0,
    )
    assert ranking.p == 1
    assert ranking.nemenyi.to_numpy() == pytest.approx(1)


def test_friedman_takes_repeats_as_blocks():
    scores = pd.DataFrame(np.random.default_rng(0).normal([0, 0.5, 1, 3], size=(14, 4)), columns=list("abcd"))
    ranking = seeds.rank_arms(scores)
    assert (ranking.statistic, ranking.p) == pytest.approx(
        tuple(stats.friedmanchisquare(*scores.T.to_numpy()))
    )
    assert ranking.mean_ranks.idxmin() == "d"
    # Demšar (2006) works this case out: four classifiers on 14 data sets.
    assert ranking.critical_difference == pytest.approx(1.25, abs=0.005)
    gaps = np.abs(np.subtract.outer(ranking.mean_ranks.to_numpy(), ranking.mean_ranks.to_numpy()))
    assert np.array_equal(ranking.nemenyi < 0.05, gaps > ranking.critical_difference)


def test_a_summary_over_seeds_matches_scipy():
    runs = pd.Series([0.81, 0.85, 0.84, 0.9, 0.83])
    found = seeds.describe(runs)
    assert (found["low"], found["high"]) == pytest.approx(stats.t.interval(0.95, 4, runs.mean(), runs.sem()))
    assert seeds.shapiro_p(runs) == pytest.approx(stats.shapiro(runs).pvalue)


def test_a_factors_value_is_the_mean_of_its_arms_where_all_ran():
    scores = pd.DataFrame({"a1": [1, 2], "a2": [3, np.nan], "b1": [5, 6]})
    pooled = seeds.by_factor(scores, {"a1": "a", "a2": "a", "b1": "b"})
    pd.testing.assert_frame_equal(pooled, pd.DataFrame({"a": [2, np.nan], "b": [5.0, 6]}))
