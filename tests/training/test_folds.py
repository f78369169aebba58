import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import StratifiedKFold

import gpuhist_dist as gh
from gpuhist_dist.backend import open_backend
from gpuhist_dist.collective.group import SingleRank
from gpuhist_dist.training.folds import FoldRule


def splits_of(matrix, nfold=3, seed=0, **options):
    rule = FoldRule.checked(nfold, seed, **options)
    splits = rule.splits(matrix._shard, None, open_backend("cpu"), SingleRank())
    return [[np.flatnonzero(rows).tolist() for rows in split] for split in splits]


def rows_of(count, **targets):
    return gh.DMatrix(np.zeros((count, 1)), **targets)


@given(
    st.lists(st.integers(0, 3), min_size=17), st.integers(2, 5), st.integers(0, 9), st.booleans()
)
def test_stratified_folds_are_scikit_learns(labels, nfold, seed, shuffle):
    splitter = StratifiedKFold(nfold, shuffle=shuffle, random_state=seed if shuffle else None)
    with warnings.catch_warnings(action="ignore"):
        expected = [[rows.tolist() for rows in split] for split in splitter.split(labels, labels)]
        matrix = rows_of(len(labels), label=labels)
        assert splits_of(matrix, nfold, seed, stratified=True, shuffle=shuffle) == expected


@given(st.lists(st.sampled_from([0, 1, 2, 3, 3, 3, 3, 9]), min_size=1).map(np.array))
def test_folds_in_time_train_on_all_earlier_rows(times):
    if len(set(times)) < 4:
        with pytest.raises(gh.ParameterError, match="distinct times for its 4 periods"):
            splits_of(rows_of(len(times)), time=times)
        return
    splits = splits_of(rows_of(len(times)), time=times)
    for train, test in splits:
        assert train and train == np.flatnonzero(times < times[test].min()).tolist()
    held_out = [row for _, test in splits for row in test]
    assert sorted(splits[0][0] + held_out) == list(range(len(times)))


def test_rows_may_be_in_the_order_of_time():
    assert splits_of(rows_of(6), 2, time=True) == [[[0, 1], [2, 3]], [[0, 1, 2, 3], [4, 5]]]
    dates = pd.Series(pd.date_range("2020-01-01", periods=6, tz="UTC")[::-1])
    assert splits_of(rows_of(6), 2, time=dates)[0] == [[4, 5], [2, 3]]


def test_groups_stay_whole_however_they_are_given():
    shop = np.random.default_rng(0).integers(1, 9, 60)
    frame = pd.DataFrame({"x": np.arange(60), "shop": shop})
    splits = splits_of(gh.DMatrix(frame), groups="shop")
    assert sorted(row for _, test in splits for row in test) == list(range(60))
    assert all(test and not set(shop[train]) & set(shop[test]) for train, test in splits)
    assert splits_of(rows_of(60), groups=shop.astype(str)) == splits
    assert splits_of(gh.DMatrix(scipy.sparse.csr_array(frame.to_numpy())), groups=1) == splits
    assert splits_of(gh.DMatrix(frame), seed=1, groups="shop") != splits


@pytest.mark.parametrize(
    ("targets", "options", "message"),
    [
        ({}, {"groups": [1, 1, 1, 2, 2, 2]}, "nfold=3, but there are only 2 groups"),
        ({}, {"groups": [1, 2, 3]}, "groups has 3 values for 6 rows"),
        ({}, {"groups": "shop"}, "no column named 'shop'"),
        ({}, {"time": [1, 2, 3, 4, np.nan, 6]}, "time is missing in row 4"),
        ({}, {"time": True, "groups": 0}, "groups and time each decide the folds"),
        ({"qid": [0, 0, 1, 1, 2, 2]}, {"groups": range(6)}, "groups changes within the query"),
        ({"label": np.arange(6) / 4}, {"stratified": True}, "whole numbers"),
    ],
)
def test_folds_that_cannot_be_made_are_refused(targets, options, message):
    with pytest.raises(gh.errors.GPUHistError, match=message):
        splits_of(rows_of(6, **targets), **options)


def test_a_class_too_small_for_the_folds_is_named():
    with pytest.warns(gh.GPUHistWarning, match="class 1 has only 1 row,"):
        splits_of(rows_of(6, label=[0, 0, 0, 0, 0, 1]), stratified=True)
