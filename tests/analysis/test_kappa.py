import numpy as np
import pytest
from sklearn.metrics import cohen_kappa_score

from tfcyto.analysis.kappa import equal_answers, kappa


def answers_of(table):
    first, second = np.indices(np.shape(table)).reshape(2, -1)
    return np.repeat(first, np.ravel(table)), np.repeat(second, np.ravel(table))


@pytest.mark.parametrize("seed", range(10))
def test_values_equal_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    first, second, groups = rng.choice([0, 1, 3, 4], (3, rng.integers(8, 60)))
    for weights in (None, "quadratic"):
        expected = cohen_kappa_score(first, second, labels=range(5), weights=weights)
        assert kappa(first, second, groups, quadratic=bool(weights)).value == pytest.approx(expected)
    assert equal_answers(first, second, groups).value == pytest.approx(np.mean(first == second))


def test_for_many_independent_images_the_interval_is_the_usual_one():
    table = np.array([[300, 40, 10], [30, 200, 50], [20, 50, 300]])
    shares, found = table / 1000, kappa(*answers_of(table), np.arange(1000))
    # The large-sample variance, by the delta method.
    rows, columns = shares.sum(axis=1), shares.sum(axis=0)
    slopes = (np.eye(3) - np.add.outer(columns, rows) * (1 - found.value)) / (1 - rows @ columns)
    half = 1.96 * np.sqrt(((shares * slopes**2).sum() - (shares * slopes).sum() ** 2) / 1000)
    assert (found.low, found.high) == pytest.approx((found.value - half, found.value + half), abs=0.003)


def test_copies_of_a_patients_image_do_not_narrow_the_interval():
    first, second = answers_of([[12, 3], [4, 11]])
    once = kappa(first, second, np.arange(30))
    copied = kappa(*(np.repeat(each, 20) for each in (first, second, np.arange(30))))
    assert (copied.low, copied.high) == pytest.approx((once.low, once.high))


def test_what_the_answers_cannot_show_is_left_open():
    same, one_answer = np.arange(20) % 2, np.zeros(20, int)
    perfect = kappa(same, same, np.arange(20))
    assert perfect.low < 0.7 and perfect.high == pytest.approx(1)
    assert np.isnan(kappa(same, same, np.arange(20) // 4).low)
    assert np.isnan(kappa(one_answer, one_answer, np.arange(20)).value)
    assert np.isnan(kappa(same[:0], same[:0], same[:0]).value)


def test_patients_who_happen_to_be_alike_do_not_narrow_the_interval():
    first, second = (np.tile(answers, 6) for answers in answers_of([[8, 2], [2, 8]]))
    alike, independent = kappa(first, second, np.arange(120) // 20), kappa(first, second, np.arange(120))
    assert alike.low < independent.low and independent.high < alike.high
