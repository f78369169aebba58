import re
import warnings

import numpy as np
import pytest

from gpuhist_dist import objectives
from gpuhist_dist.collective.group import SingleRank
from gpuhist_dist.errors import DataError, GPUHistWarning, ParameterError
from gpuhist_dist.params import parse_params
from tests.losses import on_shards, shard_of

NAN, INF = np.nan, np.inf
CLASSES = {"objective": "multi:softprob", "num_class": 3}
BOUNDED = {"label_lower_bound": [1] * 6, "label_upper_bound": [2] * 6}


def bound(params, targets, backend, group=None, rows=slice(None)):
    params = {"objective": params} if isinstance(params, str) else params
    return objectives.bind(
        parse_params(params), shard_of(targets, rows), backend, group or SingleRank()
    )


@pytest.mark.parametrize(
    ("params", "field", "value", "message"),
    [
        ("reg:squarederror", "label", NAN, "label is NaN in row 3; it must be finite"),
        ("reg:squarederror", "weight", -1, "weight is -1.0 in row 3; it must be finite and not"),
        ("reg:squarederror", "base_margin", INF, "base_margin is inf in row 3"),
        ("binary:logistic", "label", 2, "2.0 in row 3; for binary:logistic it must be between 0"),
        ("binary:hinge", "label", -1, "-1.0 in row 3; for binary:hinge it must be between 0"),
        ("reg:gamma", "label", 0, "0.0 in row 3; for reg:gamma it must be finite and above 0"),
        ("reg:squaredlogerror", "label", -1, "row 3; for reg:squaredlogerror it must be finite"),
        ("count:poisson", "label", -0.5, "-0.5 in row 3; for count:poisson"),
        (CLASSES, "label", 3, "3.0 in row 3; for multi:softprob it must be a whole number from 0"),
        (CLASSES, "label", 0.5, "0.5 in row 3; for multi:softprob"),
        ("rank:ndcg", "label", 32, "32.0 in row 3; for rank:ndcg it must be a whole number"),
        ("rank:map", "label", 2, "2.0 in row 3; for rank:map it must be 0 or 1"),
        ("rank:ndcg", "weight", 2, "weight changes within a query, in row 3"),
        ("survival:aft", "label_lower_bound", 3, "label_lower_bound is 3.0 in row 3"),
        ("survival:aft", "label_upper_bound", 0, "label_upper_bound is 0.0 in row 3"),
    ],
)
@pytest.mark.parametrize("kind", ["cpu", "emulated", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_every_rank_names_the_first_bad_row(params, field, value, message, kind):
    targets = {"label": [1] * 6, "qid": [0, 0, 1, 1, 1, 2], **BOUNDED}
    targets[field] = [*targets.get(field, [1] * 6)[:3], value, value, value]

    def refusal(*rank):
        with pytest.raises(DataError, match=re.escape(message)) as caught:
            bound(params, targets, *rank)
        return str(caught.value)

    assert len(set(on_shards([0, 2, 2, 5, 6], refusal, kind))) == 1


@pytest.mark.parametrize(
    ("params", "targets", "message"),
    [
        ("binary:logistic", {"label": [[0, 1], [1, 7]]}, "7.0 in row 1, column 1"),
        ("reg:squarederror", {"weight": [1]}, "reg:squarederror needs label"),
        ("survival:aft", {"label": [1]}, "survival:aft needs label_upper_bound"),
        ("reg:squarederror", {"label": [1], "weight": [0]}, "all weights are zero"),
        ("reg:squarederror", {"label": [3e38], "weight": [9]}, "too large for float32"),
        (CLASSES, {"label": [[0, 1]]}, "one column of labels, and the data has 2"),
        (CLASSES, {"label": [0], "base_margin": [0]}, "1 columns, for a model of 3 outputs"),
        ("rank:ndcg", {"label": [0, 1], "weight": [1, 2]}, "without qid is one query"),
    ],
)
def test_unusable_targets(params, targets, message, cpu):
    with pytest.raises(DataError, match=message):
        bound(params, targets, cpu).intercept()


def test_ranks_with_rows_must_have_the_same_targets():
    def work(backend, group, rows):
        with pytest.raises(DataError, match="weight must be given for all partitions"):
            weights = {"weight": [1, 1]} if group.rank else {}
            bound("reg:squarederror", {"label": [1, 2], **weights}, backend, group, rows)

    on_shards([0, 1, 2], work)


def test_a_rank_without_rows_need_not_know_the_columns():
    def work(backend, group, rows):
        targets = {"label": [[1, 4], [3, 8]], "weight": [1, 3]} if group.rank else {"qid": []}
        return bound("reg:squarederror", targets, backend, group, rows).intercept()

    assert on_shards([0, 0, 2], work) == [(2.5, 7.0)] * 2


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ("binary:logistics", "did you mean 'binary:logistic'"),
        ("xyz", "choose from reg:squarederror"),
        ("multi:softprob", "needs num_class"),
        ({"objective": "binary:logistic", "num_class": 2}, "num_class=2 needs multi:softprob"),
        ("reg:quantileerror", "needs quantile_alpha"),
        ({"quantile_alpha": [0.9, 0.1]}, "ascending"),
        ({"expectile_alpha": 1.5}, "between 0 and 1"),
        ({"huber_slope": 0}, "huber_slope=0"),
        ({"tweedie_variance_power": 2}, "less than 2"),
        ({"objective": "binary:logistic", "base_score": 2}, "between 0 and 1"),
        ({"objective": "count:poisson", "base_score": 0}, "above 0"),
        (CLASSES | {"base_score": [1, 2]}, "2 values, and the model has 3 outputs"),
    ],
)
def test_unusable_parameters(params, message, cpu):
    with pytest.raises(ParameterError, match=message):
        bound(params, {"label": [1]}, cpu).intercept()


def test_xgboosts_shorthands():
    assert parse_params({"objective": "reg:linear"}).objective == "reg:squarederror"
    assert parse_params({"num_class": 3}).objective == "multi:softmax"
    assert parse_params({"quantile_alpha": "[0.1,0.9]"}).quantile_alpha == (0.1, 0.9)


def test_a_parameter_that_nothing_reads_gets_a_warning(cpu):
    with pytest.warns(GPUHistWarning, match="scale_pos_weight has no effect on multi:softprob"):
        bound(CLASSES | {"scale_pos_weight": 2}, {"label": [1]}, cpu)
    with warnings.catch_warnings(action="error"):
        bound({"huber_slope": 2, "eval_metric": "mphe", "scale_pos_weight": 2}, {"label": [1]}, cpu)


@pytest.mark.parametrize("params", ["binary:logistic", "count:poisson", "reg:tweedie", CLASSES])
def test_labels_that_are_all_zero_start_from_finite_margins(params, cpu):
    loss = bound(params, {"label": [0, 0]}, cpu)
    assert np.isfinite(loss.objective.base_margins(loss.intercept())).all()
