import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GroupKFold, KFold

import gpuhist_dist as gh
from tests.training.tasks import SAMPLED, classes, raw, regression

DATA = regression(900)
BINARY = {"objective": "binary:logistic"}


def reweighted(dtrain, dtest, params):
    return dtrain, dtest, params | {"scale_pos_weight": 1 + dtrain.get_label().mean()}


@pytest.mark.parametrize(
    ("params", "data", "options"),
    [
        ({}, DATA, {"seed": 3, "nfold": 4}),
        ({"eta": 1.2}, DATA, {"early_stopping_rounds": 1, "shuffle": False}),
        ({"eval_metric": "mae"}, DATA, {"folds": KFold(2)}),
        ({}, DATA, {"folds": [(range(500), range(500, 900))], "metrics": ["mae", "rmse"]}),
        (BINARY, classes(2, 900), {"stratified": True, "metrics": "auc"}),
        (BINARY | {"base_score": 0.5}, classes(2, 900), {"fpreproc": reweighted}),
        ({}, DATA, {"custom_metric": lambda scores, rows: ("top", scores.max())}),
    ],
)
def test_the_table_is_xgboosts(params, data, options):
    xgb = pytest.importorskip("xgboost")
    params = params | {"max_depth": 2}
    theirs, ours = (each.cv(params, each.DMatrix(*data), 15, **options) for each in (xgb, gh))
    pd.testing.assert_frame_equal(ours, theirs, atol=1e-4)
    assert (len(ours) < 15) == ("early_stopping_rounds" in options)


class KeepFolds(gh.callback.TrainingCallback):
    def after_training(self, model):
        self.folds = model.cvfolds
        return model


def test_each_fold_is_an_ordinary_run(device, capsys):
    keep, schedule = KeepFolds(), gh.callback.LearningRateScheduler([0.1, 0.5, 0.2])
    options = {"callbacks": [keep, schedule], "as_pandas": False, "verbose_eval": True}
    table = gh.cv(SAMPLED | {"device": device}, gh.DMatrix(*DATA), 3, **options)
    mean, deviation = table["test-rmse-mean"][2], table["test-rmse-std"][2]
    assert capsys.readouterr().out.endswith(f"test-rmse:{mean:.5f}+{deviation:.5f}\n")
    for fold in keep.folds:
        assert raw(fold.bst) == raw(gh.train(SAMPLED, fold.dtrain, 3, callbacks=[schedule]))


@pytest.mark.parametrize("folds", [None, GroupKFold(3)])
def test_queries_stay_whole(folds):
    keep, matrix = KeepFolds(), gh.DMatrix(*classes(3, 300), qid=np.arange(300) // 20)
    gh.cv({"objective": "rank:ndcg"}, matrix, 1, folds=folds, callbacks=[keep])
    assert [fold.dtest.get_group().tolist() for fold in keep.folds] == [[20] * 5] * 3


def test_what_cannot_work_is_refused(tmp_path):
    matrix = gh.DMatrix(*DATA)
    for nfold in (1, 2.5, 901):
        with pytest.raises(gh.ParameterError, match=f"nfold.*{nfold}"):
            gh.cv({}, matrix, nfold=nfold)
    for folds in (3, [], [(DATA[1] > 0, DATA[1] <= 0)], [(range(9), [])]):
        with pytest.raises(gh.ParameterError, match="folds must be a splitter"):
            gh.cv({}, matrix, folds=folds)
    with pytest.raises(gh.ParameterError, match="checkpoint_dir"):
        gh.cv({"checkpoint_dir": tmp_path}, matrix)
    with pytest.raises(gh.ParameterError, match="save_best"):
        gh.cv({}, matrix, callbacks=[gh.callback.EarlyStopping(rounds=2, save_best=True)])
    with pytest.raises(gh.ParameterError, match="needs the raw values"):
        gh.cv({"tree_method": "exact"}, gh.QuantileDMatrix(*DATA))


def test_the_folds_of_a_large_table_share_its_bins(device):
    x, y = regression(10_000)
    x[:, 3] = np.random.default_rng(0).normal(size=len(y))
    params, keep, matrix = SAMPLED | {"device": device}, KeepFolds(), gh.DMatrix(x, y)
    table = gh.cv(params, matrix, 2, callbacks=[keep])
    assert matrix._shard.binned and not any(fold.dtrain._shard.binned for fold in keep.folds)
    assert table.equals(gh.cv(params, gh.QuantileDMatrix(x, y), 2))
    held_out = np.array_split(np.random.RandomState(0).permutation(len(y)), 3)
    for fold, rows in zip(keep.folds, held_out, strict=True):
        np.testing.assert_array_equal(fold.dtest.get_data().toarray(), x[np.sort(rows)])
