import numpy as np
import pytest

from gpuhist_dist.errors import DataError, ParameterError
from gpuhist_dist.metrics import names_for
from gpuhist_dist.params import parse_params
from tests.losses import scores_of


def test_names_are_written_as_xgboost_writes_them():
    given = ["error@0.50", "error", "error@.70", "ams@0.150", "ndcg@10-", "map-", "error@-1"]
    written = ("error", "error@0.7", "ams@0.15", "ndcg@10-", "map-", "error@-1")
    assert names_for(parse_params({"eval_metric": given})) == written


def test_the_default_metric_can_be_left_out(cpu):
    params, margins = {"disable_default_eval_metric": True}, np.float32([[0]])
    assert scores_of(params, {"weight": [1]}, margins, cpu) == {}
    assert scores_of(params | {"eval_metric": "mae"}, {"label": [2]}, margins, cpu) == {"mae": 2}


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("log_loss", "did you mean 'logloss'"),
        ("AUC", "did you mean 'auc'"),
        ("", "choose from rmse"),
        ("rmse@3", "nothing may follow 'rmse'"),
        ("auc-", "nothing may follow"),
        ("ndcg@0", "whole number above 0"),
        ("ndcg@2.5", "whole number"),
        ("map@k", "whole number"),
        ("error@1e999", "threshold"),
        ("tweedie-nloglik", "write tweedie-nloglik@ and then a power"),
        ("ams@2", "a share from 0 to 1"),
    ],
)
def test_bad_names(name, message):
    with pytest.raises(ParameterError, match=message):
        names_for(parse_params({"eval_metric": name}))


@pytest.mark.parametrize(
    ("params", "label", "error", "message"),
    [
        ({"eval_metric": "logloss", "num_class": 3}, 1, ParameterError, "use mlogloss"),
        ({"eval_metric": "mlogloss"}, 1, ParameterError, "for two classes use logloss"),
        ({"eval_metric": "quantile"}, 1, ParameterError, "needs quantile_alpha"),
        ({"eval_metric": "quantile", "quantile_alpha": [0, 1]}, 1, ParameterError, "2 predictions"),
        ({"eval_metric": "merror", "num_class": 3}, 3, DataError, "3.0 in row 1; for the metric"),
        ({"eval_metric": "auc"}, 2, DataError, "metric auc it must be between 0 and 1"),
        ({"eval_metric": "pre@3"}, 2, DataError, "must be 0 or 1"),
    ],
)
def test_metrics_that_do_not_fit_the_data(params, label, error, message, cpu):
    margins = np.zeros((params.get("num_class", 1), 2), np.float32)
    with pytest.raises(error, match=message):
        scores_of(params, {"label": [0, label]}, margins, cpu)


def test_labels_must_have_a_column_for_each_output(cpu):
    with pytest.raises(DataError, match="the model has 1 outputs, but these labels"):
        scores_of({"objective": "binary:logistic"}, {"label": [[0, 1]]}, np.float32([[0]]), cpu)
