import numpy as np
import pytest

import gpuhist_dist as gh
from gpuhist_dist.errors import TrainingStopped
from gpuhist_dist.monitor import Monitor


def fit(**options):
    X = np.random.default_rng(0).normal(size=(200, 4))
    train, valid = (gh.DMatrix(rows[:, 1:], rows[:, 0] + rows[:, 1]) for rows in np.split(X, 2))
    options = {"evals": [(valid, "valid")], "verbose_eval": False} | options
    return gh.train({"eta": 0.5}, train, **options)


@pytest.mark.parametrize("earlier", [0, 2])
def test_updates_count_the_rounds_of_one_call_and_name_the_best(earlier):
    model, history, updates = fit(num_boost_round=earlier), {}, []
    with Monitor(updates.append):
        fit(num_boost_round=50, early_stopping_rounds=3, xgb_model=model, evals_result=history)
    start, *rounds = updates
    curve = history["valid"]["rmse"]
    assert (start.kind, start.done, start.total, start.best_round) == ("start", 0, 50, None)
    assert [(one.kind, one.done, one.history, one.best_round) for one in rounds] == [
        ("advance", done, {"valid": {"rmse": [score]}}, np.argmin(curve[:done]) + 1)
        for done, score in enumerate(curve, 1)
    ]
    assert rounds[-1].best_round == len(curve) - 3


def test_a_monitor_stops_only_the_fits_within_its_block():
    monitor = Monitor(lambda update: update.done == 2 and monitor.stop())
    with pytest.raises(TrainingStopped) as stopped, monitor:
        fit()
    assert stopped.value.booster.num_boosted_rounds() == 2
    assert fit().num_boosted_rounds() == 10
