"""Situations in which other distributed boosters go wrong."""

import numpy as np

import gpuhist_dist as gh
from gpuhist_dist.training.loop import run
from tests.training.tasks import SAMPLED, raw, regression, sharded

DATA = regression()


def test_shards_with_opposite_trends_stop_where_the_global_metric_does():
    X, y = DATA
    params = SAMPLED | {"eta": 0.1}
    # The first shard gains from every round, and the second, with no signal, loses.
    valid = X, np.where(np.arange(400) < 200, y, y.mean())

    def alone(rows):
        evals = [(gh.DMatrix(*(array[rows] for array in valid)), "valid")]
        return run(params, gh.DMatrix(*DATA), 25, evals=evals, early_stopping_rounds=3)

    first, second, whole = map(alone, (slice(200), slice(200, 400), slice(400)))
    assert second.best_iteration < whole.best_iteration < first.best_iteration
    for booster in sharded(2, params, DATA, 25, valid, early_stopping_rounds=3):
        assert raw(booster) == raw(whole) and booster._history == whole._history


def test_ten_sampled_rounds_and_ten_more_on_other_ranks_are_twenty():
    first = sharded(2, SAMPLED, DATA, 10)[0]
    continued = sharded(3, SAMPLED, DATA, 10, xgb_model=first.save_raw())
    assert {raw(booster) for booster in continued} == {raw(run(SAMPLED, gh.DMatrix(*DATA), 20))}
