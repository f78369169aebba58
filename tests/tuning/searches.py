"""Searches that take a fraction of a second."""

import numpy as np

import gpuhist_dist as gh
from tests.training.tasks import raw

FAST = {"eta": 0.5, "device": "cpu"}
SPACE = {"max_depth": (1, 3), "reg_lambda": (1, 300, "log")}
SMALL = {"trials": 3, "nfold": 3, "space": SPACE, "max_trees": 120, "verbose": False}


def tune(params, dmatrix, trials=3, **options):
    return gh.tune(params, dmatrix, **SMALL | {"trials": trials} | options)


def same(one, other):
    np.testing.assert_array_equal(one.predictions, other.predictions)
    assert one.trials.equals(other.trials), (one.trials, other.trials)
    return raw(one.booster) == raw(other.booster) and one.score == other.score
