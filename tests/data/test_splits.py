import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from tfcyto.data.splits import distinct_partitions, holdout_splits, kfold_splits, site_splits
from tfcyto.errors import UserError


def cohort(seed, patients, classes=2):
    rng = np.random.default_rng(seed)
    groups = np.repeat(np.arange(patients), rng.integers(1, 30, patients))
    own = (np.arange(patients) % classes)[groups]
    return np.where(rng.random(len(groups)) < 0.2, 0, own), groups


def eight_slides():
    """The cytology paper's shape: most tiles of the six cancers' slides are negative."""
    groups = np.repeat(np.arange(8), [300, 900, 700, 1200, 500, 800, 1000, 594])
    return (np.random.default_rng(0).random(len(groups)) < 0.2) & (groups < 6), groups


@given(st.integers(0, 10**6), st.integers(8, 60), st.integers(2, 4), st.integers(2, 5), st.booleans())
def test_no_group_straddles_a_split_and_every_class_trains(seed, patients, classes, folds, holdout):
    labels, groups = cohort(seed, patients, classes)
    assume(all(len(set(groups[labels == label])) >= 2 for label in range(classes)))
    shared = {"repeats": 2, "validation": 0.1, "seed": seed}
    if holdout:
        assume(patients > 5 * classes)
        splits = holdout_splits(labels, groups, test=0.2, **shared)
    else:
        splits = kfold_splits(labels, groups, folds=folds, **shared)
        tested = np.concatenate([split.test for split in splits if split.repeat == 2])
        assert sorted(tested) == list(range(len(labels)))
    for split in splits:
        parts = [split.train, split.validation, split.test]
        assert sorted(np.concatenate(parts)) == list(range(len(labels)))
        assert sum(len(set(groups[part])) for part in parts) == patients
        assert len(set(labels[split.train])) == classes
        assert len(set(labels[split.validation])) in (0, classes)


@given(st.integers(0, 10**6))
def test_more_repeats_leave_the_earlier_ones_alone(seed):
    labels, groups = cohort(seed, 20)
    few, many = (kfold_splits(labels, groups, folds=3, repeats=n, validation=0.2, seed=seed) for n in (2, 4))
    assert distinct_partitions(many) == 4
    for one, other in zip(few, many, strict=False):
        assert np.array_equal(one.test, other.test) and np.array_equal(one.validation, other.validation)


def test_folds_are_stratified_and_a_holdout_is_80_10_10():
    labels, groups = np.arange(1000) < 150, np.arange(1000)
    for split in kfold_splits(labels, groups, folds=4, repeats=2, validation=0.1, seed=0):
        assert labels[split.test].sum() in (37, 38)
    for split in holdout_splits(labels, groups, test=0.1, repeats=2, validation=0.1, seed=0):
        assert [len(split.train), len(split.validation), len(split.test)] == pytest.approx(
            [800, 100, 100], abs=2
        )


def test_the_eight_slide_cohort_gives_thirty_different_repeats():
    labels, groups = eight_slides()
    splits = kfold_splits(labels, groups, folds=4, repeats=30, validation=0.1, seed=0)
    assert distinct_partitions(splits) == 30
    assert all(len(set(labels[part])) == 2 for split in splits for part in (split.validation, split.test))


def test_when_partitions_run_out_they_are_reused():
    splits = kfold_splits([0, 0, 1, 1], [1, 2, 3, 4], folds=2, repeats=5, validation=0.1, seed=0)
    assert (len(splits), distinct_partitions(splits)) == (10, 2)
    assert all(len(split.validation) == 0 for split in splits)


def test_an_impossible_split_is_refused_with_its_counts():
    with pytest.raises(UserError, match=r"(?s)needs two patients.*ill: 1 patient\n  well: 2 patients"):
        kfold_splits(["ill", "ill", "well", "well"], [1, 1, 2, 3], folds=2, repeats=1, validation=0, seed=0)
    with pytest.raises(UserError, match=r"5 folds need at least 5 patients\. There are 4"):
        kfold_splits([0, 0, 1, 1], [1, 2, 3, 4], folds=5, repeats=1, validation=0, seed=0)


@given(st.integers(0, 10**6), st.integers(2, 5))
def test_each_site_is_tested_whole_and_nothing_linked_to_it_is_learnt(seed, number):
    labels, groups = cohort(seed, 60)
    rng, names = np.random.default_rng(seed), list(range(number))
    sites = groups // 2 % number
    sites[rng.choice(len(sites), 3)] = 0  # a few patients were also seen at the first site
    splits = site_splits(labels, groups, sites, names, repeats=2, validation=0.2, seed=seed)
    assert [(each.repeat, each.fold - 1) for each in splits] == [(r, n) for r in (1, 2) for n in names]
    for split in splits:
        assert list(split.test) == list(np.flatnonzero(sites == split.fold - 1))
        train, validation, test = (set(groups[part]) for part in (split.train, split.validation, split.test))
        assert validation and not (train & validation or train & test or validation & test)
        assert len(train | validation | test) == 60
