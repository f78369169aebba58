import pickle

import numpy as np
import pytest

import gpuhist_dist as gh
from gpuhist_dist.training import stepping
from tests.training.tasks import SAMPLED, classes, raw, regression

DATA = regression()


def test_a_loop_of_updates_is_train(device, monkeypatch):
    params = SAMPLED | {"objective": "multi:softprob", "num_class": 3, "device": device}
    dtrain, rates = gh.DMatrix(*classes(3)), [0.1, 0.6, 0.2]
    made, make = [], stepping.Session
    monkeypatch.setattr(stepping, "Session", lambda *given: made.append(1) or make(*given))
    booster = gh.Booster(params, [dtrain])
    for number, rate in enumerate(rates):
        booster.update(dtrain, number)
        booster.set_param("eta", rate)
    expected = gh.train(params, dtrain, 3, callbacks=[gh.callback.LearningRateScheduler(rates)])
    assert raw(pickle.loads(pickle.dumps(booster))) == raw(expected)
    assert len(made) == 1


def test_an_update_notices_other_rows_labels_and_models():
    first, second = gh.DMatrix(*DATA), gh.DMatrix(*regression(seed=1))
    booster = gh.train(SAMPLED, first, 1)
    saved = booster.save_raw()
    for rows, change in [
        (first, lambda: None),
        (second, lambda: None),
        (second, lambda: second.set_label(-DATA[1])),
        (second, lambda: booster.set_param("max_bin", 4)),
        (second, lambda: booster.load_model(saved)),
    ]:
        change()
        expected = gh.train({}, rows, 1, xgb_model=booster)
        booster.update(rows, 0)
        assert raw(booster) == raw(expected)


def test_boost_takes_the_callers_gradients():
    dtrain = gh.DMatrix(*DATA)
    booster = gh.Booster(SAMPLED, [dtrain])
    for number in range(3):
        margins = booster.predict(dtrain, output_margin=True, training=True)
        booster.boost(dtrain, number, grad=margins - DATA[1], hess=np.ones(400))
    assert raw(booster) == raw(gh.train(SAMPLED | {"base_score": 0.5}, dtrain, 3))


def test_eval_lines_are_xgboosts():
    xgb = pytest.importorskip("xgboost")
    params = {"objective": "binary:logistic", "eval_metric": ["auc", "error"], "max_depth": 2}
    lines = []
    for each in (xgb, gh):
        rows = each.DMatrix(*classes(2))
        booster = each.train(params, rows, 3)
        top = lambda scores, _: ("top", scores.max())  # noqa: E731
        text = f"{booster.eval(rows)}\t{booster.eval_set([(rows, 'a')], 7, top, False)}"
        lines.append([cell.partition(":") for cell in text.split("\t")])
    for (name, _, theirs), (our_name, _, ours) in zip(*lines, strict=True):
        assert our_name == name and float(ours or 0) == pytest.approx(float(theirs or 0), abs=1e-4)
