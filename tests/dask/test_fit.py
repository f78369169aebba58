"""A rank's session behaves as the local one does."""

import numpy as np
import pytest

import gpuhist_dist as gh
from gpuhist_dist import dask as dgh
from tests.dask.clusters import chunked
from tests.training.tasks import SAMPLED, raw, regression

X, Y = regression()
ROWS = chunked(X, 100), chunked(Y, 100)


@pytest.mark.parametrize(("mode", "bins"), [("row", [5, 3]), ("col", [5])])
def test_a_quantile_matrix_brings_its_max_bin(client, mode, bins):
    params, ours, theirs = SAMPLED | {"data_split_mode": mode}, None, None
    for max_bin in bins:  # the model does not take it over, so the second is no conflict
        dtrain = dgh.DaskQuantileDMatrix(client, *ROWS, max_bin=max_bin)
        evals = [(dgh.DaskQuantileDMatrix(client, *ROWS, ref=dtrain), "valid")]
        ours = dgh.train(client, params, dtrain, 2, evals, xgb_model=ours)["booster"]
        local = gh.QuantileDMatrix(X, Y, max_bin=max_bin)
        theirs = gh.train(SAMPLED, local, 2, xgb_model=theirs)
        assert raw(ours) == raw(theirs)


def test_a_parameter_set_on_one_rank_is_refused(client):
    class OnRankZero(gh.callback.TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            if gh.collective.get_rank() == 0:
                model.set_param("eta", 0.9)

    with pytest.raises(gh.ParameterError, match=r"rank 0 has eta=0\.9 and rank 1 has eta=0\.3"):
        dgh.train(client, SAMPLED, dgh.DaskDMatrix(client, *ROWS), 3, callbacks=[OnRankZero()])


def test_a_changed_matrix_is_refused_and_does_not_reach_the_next_fit(client):
    def relabelling(margins, matrix):
        matrix.set_label(matrix.get_label() + 1)
        return margins - matrix.get_label(), np.ones(len(margins))

    dtrain = dgh.DaskDMatrix(client, *ROWS)
    with pytest.raises(gh.DataError, match="matrix cannot be changed"):
        dgh.train(client, SAMPLED, dtrain, 1, obj=relabelling)
    booster = dgh.train(client, SAMPLED, dtrain, 2)["booster"]
    assert raw(booster) == raw(gh.train(SAMPLED, gh.DMatrix(X, Y), 2))


@pytest.mark.parametrize(
    ("params", "words"), [({"eta": 3}, "diverged"), ({"gamma": 1e9}, "no tree has a split")]
)
def test_a_failed_fit_warns_once_at_the_client(client, params, words):
    with pytest.warns(gh.GPUHistWarning, match=words) as caught:
        dgh.train(client, SAMPLED | params, dgh.DaskDMatrix(client, *ROWS), 5)
    assert sum(words in str(each.message) for each in caught) == 1


def test_a_scikit_learn_score_is_maximised(client):
    def r2(predictions, matrix):
        labels = matrix.get_label()
        return "r2_score", 1 - np.mean((labels - predictions) ** 2) / labels.var()

    dtrain = dgh.DaskDMatrix(client, *ROWS)
    options = {"evals": [(dtrain, "t")], "custom_metric": r2, "early_stopping_rounds": 2}
    assert dgh.train(client, SAMPLED, dtrain, 4, **options)["booster"].best_iteration == 3
