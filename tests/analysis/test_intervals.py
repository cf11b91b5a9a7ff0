import numpy as np
import pandas as pd
import pingouin
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import roc_auc_score

from benchmarks.error_rates import (
    BETTER_SHIFT,
    COHORTS,
    DESIGNS,
    OTHER_LEARNERS,
    SHIFT,
    Study,
    layout,
    ridges,
    simulate,
    simulate_repeats,
)
from tests.studies import SCHEME, TWO, cohort, predictions
from tfcyto.analysis import jackknife
from tfcyto.analysis.classes import ClassScheme
from tfcyto.analysis.intervals import (
    estimate,
    metric_range,
    paired_difference,
    unpaired_difference,
    wilson_interval,
)
from tfcyto.analysis.pairs import holm
from tfcyto.analysis.predictions import ArmPredictions, Numbering, predictions_by_fit
from tfcyto.config.metrics import METRICS


def arms_of(table, share):
    numbering = Numbering()
    return [
        ArmPredictions(predictions_by_fit(rows, SCHEME, numbering), share) for _, rows in table.groupby("arm")
    ]


def estimate_from_table(table, classes, positive, metric, test_share=1.0):
    fits = predictions_by_fit(table, ClassScheme(list(classes), positive))
    return estimate(ArmPredictions(fits, test_share), metric)


def one_test_set(chances, labels, groups=None):
    groups = np.arange(len(labels)) if groups is None else groups
    columns = {"p_abnormal": chances, "p_normal": 1 - chances, "label": np.array(TWO)[labels]}
    return pd.DataFrame(columns | {"group": groups.astype(str)})


def test_the_corrected_jackknife_follows_its_formula():
    table = predictions(cohort(24, 3), {"a": 0.8, "b": 1.2}, repeats=2).assign(
        abnormal=lambda rows: rows["label"] == "abnormal"
    )

    def gap(rows):
        a, b = (roc_auc_score(own["abnormal"], own["p_abnormal"]) for _, own in rows.groupby("arm"))
        return b - a

    gaps, moves = [], []
    for _, rows in table.groupby(["repeat", "fold"]):
        gaps.append(gap(rows))
        moves.append({name: gap(rows[rows["group"] != name]) - gaps[-1] for name in set(rows["group"])})
    # Each fold has three patients of each class.
    moves = pd.DataFrame(moves).fillna(0).to_numpy() * np.sqrt(2 / 3)
    of_mean, of_one = (moves.mean(axis=0) ** 2).sum(), (moves**2).sum() / 8
    a, b = arms_of(table, 0.25)
    auc = (estimate(a, "auc").value + estimate(b, "auc").value) / 2
    training = (0.25 + 0.85 * 2 * (1 - auc)) * of_one / 4
    between = max(0, np.var(gaps, ddof=1) - (of_one - of_mean) * 8 / 7) / 8
    error, degrees = np.sqrt(of_mean + training + between), 11
    found = paired_difference(a, b, "auc")
    assert found.value == pytest.approx(np.mean(gaps))
    assert found.p == pytest.approx(2 * stats.t.sf(abs(found.value) / error, degrees))
    assert (found.low, found.high) == pytest.approx(stats.t.interval(0.95, degrees, found.value, error))


def widths_by_repeats(design, patients, metric, seed):
    """Of one arm's interval, a paired difference and an unpaired one, after 1, 2, 3 and 5 repeats."""
    study, rng = Study(*layout(COHORTS[0], patients, design, 5, seed % 2), 0.5), np.random.default_rng(seed)
    arms = ridges(rng, study, SHIFT, SHIFT)[:2]
    share = {"k-fold": 0.25, "hold-out": 0.2, "fixed": 1.0}[design]
    for repeats in (1, 2, 3, 5):
        a, b = (ArmPredictions([fit for fit in fits if fit.repeat <= repeats], share) for fits in arms)
        found = estimate(a, metric), paired_difference(a, b, metric), unpaired_difference(a, b, metric)
        yield [each.high - each.low for each in found]


@pytest.mark.parametrize("metric", ["accuracy", "auc"])
@pytest.mark.parametrize("design", DESIGNS)
def test_more_repeats_do_not_widen_an_interval_much(design, metric):
    widths = np.array([list(widths_by_repeats(design, 60, metric, seed)) for seed in range(30)])
    growth = widths[:, 1:] / widths[:, :-1]
    assert np.median(growth, axis=0).max() < 1.02
    assert np.quantile(growth, 0.9, axis=0).max() < 1.25
    # Early hold-outs can miss the hard patients, and their interval is then narrower than is usual.
    before = np.maximum(widths, np.median(widths, axis=0)) if design == "hold-out" else widths
    assert (widths[:, 1:] / before[:, :-1]).max() < 1.5


@pytest.mark.parametrize(("hits", "trials"), [(0, 10), (7, 20), (39, 40), (5, 5)])
def test_wilsons_interval_is_scipys(hits, trials):
    expected = stats.binomtest(hits, trials).proportion_ci(method="wilson")
    assert wilson_interval(hits / trials, stats.norm.ppf(0.975) ** 2 / trials) == pytest.approx(
        tuple(expected)
    )


def test_one_missed_patient_does_not_make_the_interval_useless():
    labels = np.arange(40) % 2
    chances = np.where(np.arange(40) == 1, 0.1, 0.1 + 0.8 * labels)
    found = estimate_from_table(one_test_set(chances, labels), TWO, "abnormal", "sensitivity")
    assert 0 <= stats.binomtest(19, 20).proportion_ci().low - found.low < 0.1


def test_folds_of_one_patient_use_the_spread_of_their_scores():
    images = cohort(12)
    table = predictions(images, {"a": 1.0}, repeats=1, folds=12)
    right = (table["label"] == table["prediction"]).groupby(table["group"]).mean()
    found = estimate(*arms_of(table, 1 / 12), "accuracy")
    # No fold has an AUC to show that the models beat chance, so the allowance for training is the largest.
    assert found.variance == pytest.approx(stats.sem(right) ** 2 * 2.1)


def test_leaving_patients_out_in_batches_gives_about_the_same_variance(monkeypatch):
    table = predictions(cohort(200, 2), {"a": 0.8, "b": 1.2}, repeats=2)
    batched = paired_difference(*arms_of(table, 0.25), "pr_auc")
    monkeypatch.setattr(jackknife, "PR_BATCHES", 200)
    singly = paired_difference(*arms_of(table, 0.25), "pr_auc")
    assert batched.variance != singly.variance
    assert np.sqrt(batched.variance / singly.variance) == pytest.approx(1, abs=0.2)


def test_one_partition_repeated_adds_no_certainty():
    once = predictions(cohort(40), {"a": 0.8, "b": 1.2}, repeats=1)
    often = pd.concat(once.assign(repeat=repeat) for repeat in range(1, 31))
    first, second = (paired_difference(*arms_of(table, 0.25), "auc") for table in (once, often))
    assert (second.low, second.p) == pytest.approx((first.low, first.p))


def test_on_independent_images_the_jackknife_gives_delongs_variance():
    rng = np.random.default_rng(0)
    labels = np.arange(400) % 2
    chances = stats.norm.cdf(rng.normal(labels - 0.5))
    wins = chances[labels == 1][:, None] > chances[labels == 0]
    delong = (wins.mean(axis=0).var(ddof=1) + wins.mean(axis=1).var(ddof=1)) / 200
    found = estimate_from_table(one_test_set(chances, labels), TWO, "abnormal", "auc")
    assert found.variance == pytest.approx(delong)


def test_more_images_of_the_same_patients_do_not_narrow_the_interval():
    labels, chances = np.arange(30) % 2, np.random.default_rng(0).random(30)
    few = one_test_set(chances, labels)
    first, second = (
        estimate_from_table(each, TWO, "abnormal", "accuracy")
        for each in (few, pd.concat([few] * 50, ignore_index=True))
    )
    assert (second.low, second.high) == pytest.approx((first.low, first.high))


def test_runs_that_disagree_add_their_variance():
    labels = np.arange(200) % 2
    right, wrong = (
        one_test_set(0.1 + 0.8 * each, labels).assign(path=np.arange(200).astype(str))
        for each in (labels, 1 - labels)
    )
    runs = pd.concat(
        [right.assign(repeat=1), right.assign(repeat=2), wrong.assign(repeat=3)], ignore_index=True
    )
    assert estimate_from_table(runs, TWO, "abnormal", "accuracy").variance == pytest.approx(
        stats.sem([1, 1, 0]) ** 2
    )


def test_a_perfect_score_gets_clopper_and_pearsons_interval():
    labels = np.arange(40) % 2
    found = estimate_from_table(one_test_set(0.1 + 0.8 * labels, labels), TWO, "abnormal", "sensitivity")
    assert (found.low, found.high) == pytest.approx(tuple(stats.binomtest(20, 20).proportion_ci()))


def test_five_patients_give_a_score_and_no_interval():
    labels = np.arange(500) % 2
    found = estimate_from_table(
        one_test_set(0.1 + 0.8 * labels, labels, np.arange(500) % 5), TWO, "abnormal", "auc"
    )
    assert str(found) == "1.000 (no interval)"
    assert "only 5 patients" in found.reason


@given(st.integers(4, 20), st.floats(0, 8), st.sampled_from(list(METRICS)), st.sampled_from([0.5, 1.0]))
def test_intervals_hold_their_estimate_and_differences_are_symmetric(patients, skill, metric, share):
    table = predictions(cohort(patients, 2), {"a": skill, "b": 1}, repeats=1, folds=2)
    a, b = arms_of(table if share < 1 else table.assign(fold=1), share)
    alone, forth, back = estimate(a, metric), paired_difference(a, b, metric), paired_difference(b, a, metric)
    least, most = metric_range(metric, 2)
    # An interval needs six patients among the cases that the metric is a share of.
    column, name = {
        "sensitivity": ("label", "abnormal"),
        "specificity": ("label", "normal"),
        "ppv": ("prediction", "abnormal"),
        "npv": ("prediction", "normal"),
    }.get(metric, ("arm", "a"))
    if table[(table["arm"] == "a") & (table[column] == name)]["group"].nunique() < 6:
        assert alone.reason and np.isnan([alone.low, alone.high]).all()
        return
    assert not alone.reason
    assert least <= alone.low <= alone.value + 1e-9 <= alone.high + 2e-9 <= most + 2e-9
    assert alone.low < alone.high
    if metric not in ("ppv", "npv"):
        assert forth.low < forth.high
        assert (forth.low, forth.p) == pytest.approx((-back.high, back.p))
        assert (forth.p < 0.05) == (not forth.low <= 0 <= forth.high)


@given(st.lists(st.floats(0, 1), min_size=1, max_size=12))
def test_holm_matches_pingouin_and_passes_over_what_was_not_tested(p_values):
    adjusted = holm([np.nan, *p_values])
    assert np.isnan(adjusted[0])
    assert adjusted[1:] == pytest.approx(pingouin.multicomp(p_values, method="holm")[1])


@pytest.mark.parametrize(
    ("design", "kind", "patients"),
    [("k-fold", 3, 100), ("hold-out", 1, 24), ("fixed", 4, 100), ("fixed", 0, 24)],
)
def test_simulated_equal_learners_seldom_give_a_winner(design, kind, patients):
    for rates in simulate(COHORTS[kind], patients, design, trials=150, seed=1, repeats=3).values():
        assert rates["answered"] == 1
        assert rates["winner"] <= 0.07
        assert rates["covered"] >= 0.9


@pytest.mark.parametrize("name", ["unstable networks", "correlated networks"])
def test_other_kinds_of_equal_learners_seldom_give_a_winner(name):
    found = simulate_repeats(COHORTS[0], 24, "k-fold", 80, 1, [2], learners=OTHER_LEARNERS[name][0])
    for rates in found[2].values():
        assert rates["answered"] == 1
        # 7% and 95%, with room for the chance variation of so few trials.
        assert rates["winner"] <= 0.1
        assert rates["covered"] >= 0.88


def test_a_simulated_better_learner_is_found_even_with_one_repeat():
    found = simulate_repeats(COHORTS[0], 100, "k-fold", 150, 1, [1, 5], (SHIFT, BETTER_SHIFT))
    # 60% and 70%, less the chance variation of so few trials.
    for repeats, least in ((1, 0.52), (5, 0.65)):
        assert min(each["second"] for each in found[repeats].values()) >= least
