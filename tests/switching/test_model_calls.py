"""Training, models and estimators, beside XGBoost's."""

import copy
import json
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuhist_dist as gh
from gpuhist_dist.params import OBJECTIVES
from tests.training.tasks import classes, raw, regression, sharded

xgb = pytest.importorskip("xgboost")

X, Y = regression(120)
FLAGS = classes(2, 120)[1]
FRAME = pd.DataFrame(X, columns=list("abcd"))
TARGETS = np.c_[Y, -2 * Y]


def both(params, rounds=2, data=X, label=Y, **options):
    """Our model and XGBoost's."""
    return [each.train(params, each.DMatrix(data, label), rounds, **options) for each in (gh, xgb)]


@pytest.mark.parametrize("policy", ["depthwise", "lossguide"])
@pytest.mark.parametrize("method", ["hist", "approx", "exact"])
def test_without_limits_a_tree_grows_until_no_split_is_left(method, policy, device):
    rows, labels = np.arange(40.0)[:, None], 1.2 ** np.arange(40)
    params = {"max_depth": 0, "eta": 1, "lambda": 0, "tree_method": method, "grow_policy": policy}
    booster = gh.train(params | {"device": device}, gh.DMatrix(rows, labels), 1)
    assert booster.get_dump()[0].count("leaf") == 40
    assert_allclose(booster.inplace_predict(rows), labels, atol=1e-2)


@pytest.mark.parametrize("strategy", ["one_output_per_tree", "multi_output_tree"])
@pytest.mark.parametrize("label", [None, Y, TARGETS], ids=["none", "one", "both"])
def test_num_target_gives_a_custom_objective_its_outputs(label, strategy):
    def squared(margins, rows):
        return margins.reshape(TARGETS.shape) - TARGETS, np.ones(TARGETS.shape)

    params = {"num_target": 2, "multi_strategy": strategy, "max_depth": 2, "base_score": 0}
    ours = gh.train(params, gh.DMatrix(X, label), 2, obj=squared)
    theirs = xgb.train(params, xgb.DMatrix(X, TARGETS), 2, obj=squared)
    assert_allclose(ours.inplace_predict(X), theirs.inplace_predict(X), atol=1e-4)


def test_num_target_must_fit_the_labels_of_a_built_in_objective():
    assert gh.train({"num_target": 2}, gh.DMatrix(X, TARGETS), 1).inplace_predict(X).shape[1] == 2
    with pytest.raises(gh.ParameterError, match="num_target=2, but"):
        gh.train({"num_target": 2}, gh.DMatrix(X, Y), 1)


@pytest.mark.parametrize("library", [gh, xgb])
def test_an_objective_class_is_told_the_round(library):
    rounds = []

    class Squared(library.objective.TreeObjective):
        def __call__(self, iteration, y_pred, dtrain):
            rounds.append(iteration)
            return y_pred - dtrain.get_label(), np.ones_like(y_pred)

    class Reduced(Squared):
        def split_grad(self, iteration, grad, hess):
            return grad, hess

    expected = raw(gh.train({"base_score": 0.5}, gh.DMatrix(X, Y), 2))
    assert raw(gh.train({}, gh.DMatrix(X, Y), 2, obj=Squared())) == expected
    with pytest.warns(gh.GPUHistWarning, match="split_outputs"):
        fitted = gh.XGBRegressor(n_estimators=2, objective=Reduced()).fit(X, Y)
    assert raw(fitted.get_booster()) == expected and rounds == [0, 1, 0, 1]


def settings(booster):
    """What a configuration says of the trees, the objective and the metrics."""
    learner = json.loads(booster.save_config())["learner"]
    trees = learner["gradient_booster"]["tree_train_param"]
    trees["interaction_constraints"] = trees["interaction_constraints"].replace(" ", "")
    metrics = [each["name"] for each in learner["metrics"]]
    return trees, learner["objective"], metrics, learner["generic_param"]["seed"]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "given",
    [
        *({"objective": name} for name in OBJECTIVES),
        {"monotone_constraints": {"b": -1}, "interaction_constraints": [["a", "c"], ["b"]]},
        {"eval_metric": ["ndcg@3", "map-", "pre@2", "mphe", "quantile", "aft-nloglik", "auc"]},
        {"eta": 0.1, "subsample": 0.5, "seed": 7, "max_delta_step": 2, "tree_method": "approx"},
    ],
    ids=str,
)
def test_xgboost_loads_our_configuration(given):
    params = given | {"quantile_alpha": 0.25, "expectile_alpha": [0.25, 0.5]}
    params["device"] = "cpu"  # the two defaults differ where there is a GPU, and so would scores
    params |= {"num_class": 2} if "multi" in given.get("objective", "") else {}
    fields = {"label": np.ones(120), "label_lower_bound": X[:, 0] + 1}
    fields["label_upper_bound"] = X[:, 0] + 2
    ours, theirs = (each.train(params, each.DMatrix(FRAME, **fields), 1) for each in (gh, xgb))
    loaded = ours.to_xgboost()
    loaded.load_config(ours.save_config())
    assert settings(loaded) == settings(theirs)
    loaded.update(rows := xgb.DMatrix(FRAME, **fields), 1)
    scores = loaded.eval(rows)
    loaded.load_config(theirs.save_config())
    assert loaded.eval(rows) == scores
    before = ours._params
    ours.load_config(ours.save_config())
    assert (ours._params, ours._params.given()) == (before, before.given())


def test_xgboost_trains_on_the_device_that_auto_stands_for():
    ours = gh.train({}, gh.DMatrix(X, Y), 1)
    loaded = ours.to_xgboost()
    loaded.load_config(ours.save_config())
    loaded.update(xgb.DMatrix(X, Y), 1)
    assert loaded.num_boosted_rounds() == 2


def test_an_edit_overrides_a_value_that_was_written_for_xgboost():
    booster = gh.train({"monotone_constraints": {"b": -1}}, gh.DMatrix(FRAME, Y), 1)
    config = json.loads(booster.save_config())
    config["learner"]["gradient_booster"]["tree_train_param"]["monotone_constraints"] = "(1,0)"
    config["learner"]["metrics"].append({"name": "mae"})
    booster.load_config(json.dumps(config))
    assert booster._params.given() == {
        "monotone_constraints": (1, 0),
        "eval_metric": ("rmse", "mae"),
    }


@pytest.mark.parametrize("strategy", ["one_output_per_tree", "multi_output_tree"])
def test_a_saved_leafs_base_weight_has_the_learning_rate(strategy):
    ours, theirs = both({"max_depth": 2, "multi_strategy": strategy}, label=TARGETS)
    documents = [json.loads(raw(each))["learner"]["gradient_booster"] for each in (ours, theirs)]
    weights = [[tree["base_weights"] for tree in each["model"]["trees"]] for each in documents]
    assert_allclose(*weights, atol=1e-4)
    loaded, prune = gh.Booster(model_file=raw(ours)), {"process_type": "update", "updater": "prune"}
    assert raw(loaded) == raw(ours)
    if strategy == "one_output_per_tree":
        options = prune | {"max_depth": 1}, gh.DMatrix(X, TARGETS), 2
        assert raw(gh.train(*options, xgb_model=loaded)) == raw(gh.train(*options, xgb_model=ours))


def test_quotes_in_a_dump_and_a_histogram_of_no_bins():
    name = "a \"b\" \\ 'c'\t"
    ours, theirs = both({"max_depth": 3}, data=FRAME.rename(columns={"a": name}))
    assert ours.get_dump()[0].splitlines()[0] == theirs.get_dump()[0].splitlines()[0]
    assert '\\"b' in ours.get_dump()[0]
    tables = [each.get_split_value_histogram("c", bins=0) for each in (ours, theirs)]
    pd.testing.assert_frame_equal(*tables)


def test_early_stopping_keeps_xgboosts_records():
    records = []
    for library in gh, xgb:
        scores, rows = iter([5, 3, 4, 2, 6, 7, 1]), library.DMatrix(X, Y)
        stop = library.callback.EarlyStopping(rounds=2)
        options = {"custom_metric": lambda *_, scores=scores: ("loss", next(scores))}
        options["xgb_model"] = library.train({}, rows, 1)
        library.train({}, rows, 7, evals=[(rows, "all")], callbacks=[stop], **options)
        names = "stopping_history", "best_scores", "current_rounds", "starting_round"
        records.append([getattr(stop, name) for name in names])
    assert records[0] == records[1]


@pytest.mark.parametrize("library", [gh, xgb])
def test_a_fold_acts_as_its_model(library):
    seen = []

    class Look(library.callback.TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            fold = model.cvfolds[0]
            line = fold.eval(epoch, None, False)
            seen.append((fold.num_boosted_rounds(), fold.watchlist[1][1], line.count("rmse")))

    library.training.cv({}, library.DMatrix(X, Y), 2, callbacks=[Look()])
    assert seen == [(1, "test", 2), (2, "test", 2)]


def test_a_fitted_estimators_model_follows_set_params():
    fitted = gh.XGBClassifier(n_estimators=2, max_depth=3, gamma=1).fit(X, FLAGS)
    before = fitted.predict_proba(X)
    fitted.set_params(max_depth=2, learning_rate=0.5, gamma=None, eval_metric="auc")
    fitted.set_params(objective="binary:hinge", subsample=7, n_estimators=3)
    assert fitted.get_booster()._params.given() == {
        "objective": "binary:logistic", "max_depth": 2, "eta": 0.5, "eval_metric": ("auc",),
    }  # fmt: skip
    assert_array_equal(fitted.predict_proba(X), before)
    with pytest.raises(gh.ParameterError, match="subsample=7"):
        fitted.fit(X, FLAGS)


def test_parameters_pass_between_estimators_and_train():
    with pytest.warns(gh.GPUHistWarning, match="use_label_encoder"):
        fitted = gh.XGBClassifier(n_estimators=2, use_label_encoder=False).fit(X, FLAGS)
    with pytest.warns(gh.GPUHistWarning, match="ignored"):
        booster = gh.training.train(fitted.get_params(), gh.DMatrix(X, FLAGS), 2)
    wrapped = gh.XGBClassifier()
    wrapped._Booster = booster
    assert_array_equal(wrapped.predict(X), fitted.predict(X))


@pytest.mark.parametrize("label", [Y, TARGETS], ids=["one", "two"])
def test_shap_values_of_the_interpret_module(label):
    fitted = gh.XGBRegressor(n_estimators=3, max_depth=2, missing=0).fit(X, label)
    fitted.get_booster().best_iteration = 1
    expected = xgb.interpret.shap_values(fitted.to_xgboost(), X, missing=0)
    rows = gh.DMatrix(X, missing=0)
    for found in (
        gh.interpret.shap_values(fitted, X),
        gh.interpret.shap_values(fitted.get_booster(), rows, iteration_range=(0, 2)),
    ):
        for ours, theirs in zip(found, expected, strict=True):
            assert_allclose(ours, theirs, atol=1e-5, strict=True)
    with pytest.raises(gh.ParameterError, match="its own `missing`"):
        gh.interpret.shap_values(fitted, rows, missing=1)


def test_an_estimators_first_arguments_by_position():
    assert gh.XGBClassifier("binary:hinge", max_depth=2).get_params()["objective"] == "binary:hinge"
    forest = gh.XGBRFRegressor(0.5, 0.6)
    assert (forest.learning_rate, forest.subsample, forest.objective) == (
        0.5,
        0.6,
        "reg:squarederror",
    )
    with pytest.raises(TypeError, match="by position only objective"):
        gh.XGBRegressor(3, 0.1)
    with pytest.raises(TypeError, match="objective twice"):
        gh.XGBRegressor("reg:gamma", objective="reg:gamma")


def test_xgboosts_own_booster_is_copied_and_its_matrix_named():
    theirs = both({})[1]
    ours = gh.Booster(model_file=theirs)
    assert_allclose(ours.inplace_predict(X), theirs.inplace_predict(X), atol=1e-5)
    with pytest.raises(TypeError, match=r"gpuhist_dist DMatrix, not xgboost\.core\.DMatrix"):
        ours.predict(xgb.DMatrix(X))


@pytest.mark.parametrize("library", [gh, xgb])
def test_a_scripts_own_fields_go_with_a_booster(library):
    booster = library.train({}, library.DMatrix(X, Y), 1)
    booster.threshold = 0.3
    for twin in pickle.loads(pickle.dumps(booster)), copy.deepcopy(booster), booster.copy():
        assert twin.threshold == 0.3


def test_a_field_that_cannot_be_pickled_is_left_out():
    booster = gh.train({}, rows := gh.DMatrix(X, Y), 1)
    booster.rows, booster.rule, booster.note = rows, lambda: 1, "kept"
    assert pickle.loads(pickle.dumps(booster))._user_fields() == {"note": "kept"}


def test_build_info_has_xgboosts_flags():
    assert gh.build_info().keys() <= xgb.build_info().keys() and "USE_CUDA" in gh.build_info()


@pytest.mark.parametrize("rankdir", ["BT", "RL"])
def test_plot_tree_takes_graphvizs_options(rankdir):
    from matplotlib.colors import to_hex
    from matplotlib.figure import Figure

    booster, ax = gh.train({"max_depth": 1}, gh.DMatrix(X, Y), 1), Figure().subplots()
    with pytest.warns(gh.GPUHistWarning, match="ignores size"):
        gh.plot_tree(booster, ax=ax, rankdir=rankdir, leaf_node_params={"fillcolor": "red"}, size=3)
    assert (ax.xaxis_inverted(), ax.yaxis_inverted()) == (rankdir == "RL",) * 2
    assert to_hex(ax.texts[-1].get_bbox_patch().get_facecolor()) == "#ff0000"


class Calls(gh.callback.TrainingCallback):
    def __init__(self, function):
        self.function = function

    def after_training(self, model):
        model.set_attr(result=self.function(gh.collective.get_rank()))
        return model


def results_of(function, size):
    boosters = sharded(size, {}, (X, Y), 1, make=lambda _: {"callbacks": [Calls(function)]})
    return [booster.attr("result") for booster in boosters]


@pytest.mark.parametrize(
    ("op", "expected"), list(zip(xgb.collective.Op, [7, 5, 18, 4, 7, 4], strict=True))
)
def test_a_callback_can_allreduce(op, expected):
    def reduced(rank):
        return gh.collective.allreduce(
            np.full((1, 2), rank + 5), gh.collective.Op[op.name]
        ).tolist()

    assert results_of(reduced, 3) == [str([[expected] * 2])] * 3
    assert gh.collective.Op[op.name] == op and reduced(0) == [[5, 5]]


def test_a_callback_can_broadcast_but_not_disagree():
    def shared(rank):
        return gh.collective.broadcast({"from": rank}, 1), gh.collective.is_distributed()

    assert results_of(shared, 2) == ["({'from': 1}, True)"] * 2
    with pytest.raises(gh.ParameterError, match="must make the same calls"):
        results_of(lambda rank: gh.collective.broadcast(1, rank), 2)
