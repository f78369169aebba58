"""`process_type="update"` against XGBoost's, and the names of its growing updaters."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpuhist_dist as gh
from gpuhist_dist.training.loop import run
from tests.training.tasks import raw, regression, sharded

pytestmark = pytest.mark.filterwarnings("ignore:.*manually specified the `updater`")

ROUNDS = 3
PLAIN = {"max_depth": 4, "device": "cpu"}
REFRESH = {"process_type": "update", "updater": "refresh"}
BOTH = REFRESH | {"updater": "refresh,prune", "gamma": 2}
OLD, NEW = regression(), regression(200, seed=1, noise=2)


def train(params, data=OLD, model=None, rounds=ROUNDS, **options):
    options |= {"xgb_model": model, "verbose_eval": False}
    return gh.train(PLAIN | params, gh.DMatrix(*data), rounds, **options)


@pytest.fixture(scope="module")
def model():
    return train({})


def table(rows, seed, objective):
    """Numbers with gaps, categories, labels that suit the objective, and weights."""
    rng = np.random.default_rng(seed)
    x, codes = rng.normal(size=(rows, 2)), np.arange(rows) % 7
    signal = x[:, 0] + seed * x[:, 1] + codes % 3 - 1 + rng.normal(size=rows)
    x[rng.random(x.shape) < 0.1] = np.nan
    frame = pd.DataFrame(x, columns=["a", "b"]).assign(c=pd.Categorical(codes))
    labels = {"binary:logistic": signal > 0, "reg:squarederror": signal}
    label = labels.get(objective, np.digitize(signal, [-1, 1]))
    return {"data": frame, "label": label, "weight": rng.uniform(0.5, 2, rows)}


@settings(max_examples=40)
@given(
    st.sampled_from(["reg:squarederror", "binary:logistic", "multi:softprob", "count:poisson"]),
    st.integers(1, 2),
    st.fixed_dictionaries({
        "updater": st.sampled_from(["refresh", "prune", "refresh,prune", "prune,refresh"]),
        "refresh_leaf": st.booleans(),
        "gamma": st.sampled_from([0.01, 3]),
        "max_depth": st.sampled_from([2, 6]),
        "eta": st.sampled_from([0.3, 0.5]),
        "lambda": st.sampled_from([1, 4]),
        "min_child_weight": st.sampled_from([1, 10]),
    }),
    st.sampled_from([{}, {"alpha": 0.5}, {"max_delta_step": 0.5}]),
)  # fmt: skip
def test_updated_trees_are_xgboosts(objective, parallel, params, penalty):
    xgboost = pytest.importorskip("xgboost", minversion="3.4")
    task = {"objective": objective, "num_parallel_tree": parallel}
    task |= {"num_class": 3} if objective == "multi:softprob" else {}
    grown = task | {"max_depth": 4, "subsample": 0.8}
    start = xgboost.train(grown, xgboost.DMatrix(**table(500, 0, objective)), ROUNDS).save_raw()
    params, new = task | params | penalty | {"process_type": "update"}, table(120, 1, objective)
    ours = gh.train(params | {"device": "cpu"}, gh.DMatrix(**new), ROUNDS, xgb_model=start)
    theirs = xgboost.train(params, xgboost.DMatrix(**new), ROUNDS, xgb_model=start)
    # Through XGBoost, which must also read our file. Pruned trees differ in their nodes' numbers.
    found, expected = (
        each.trees_to_dataframe() for each in (xgboost.Booster(model_file=ours.save_raw()), theirs)
    )
    assert found["Feature"].tolist() == expected["Feature"].tolist()
    for column in "Gain", "Cover":
        np.testing.assert_allclose(found[column], expected[column], rtol=1e-4, atol=1e-4)
    margins = [each.inplace_predict(new["data"], predict_type="margin") for each in (ours, theirs)]
    np.testing.assert_allclose(*margins, atol=1e-5)


@pytest.mark.parametrize(
    "params",
    [
        {"objective": "reg:absoluteerror", "num_parallel_tree": 2},
        {"objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.8]},
        {"objective": "reg:pseudohubererror", "huber_slope": 0.1},
        {"monotone_constraints": (1, 1, 1), "alpha": 1, "max_delta_step": 1},
    ],
    ids=str,
)
def test_refreshing_on_the_training_rows_changes_no_prediction(params, device):
    grown = train(params)
    found = train(REFRESH | {"device": device}, model=grown).inplace_predict(OLD[0])
    np.testing.assert_allclose(found, grown.inplace_predict(OLD[0]), atol=1e-4)


def test_monotone_constraints_hold_against_the_new_labels():
    grown = train({"monotone_constraints": (1,)})
    refreshed = train(REFRESH, (OLD[0], np.sin(OLD[0][:, 0]) - OLD[1]), grown)
    lines = [refreshed.inplace_predict(np.c_[[value] * 400, OLD[0][:, 1:]]) for value in range(12)]
    assert np.diff(lines, axis=0).min() >= 0 < np.ptp(lines)


@pytest.mark.parametrize("refresh_leaf", [False, True])
def test_the_weights_of_dart_go_with_the_leaves(refresh_leaf):
    grown, history = train({"rate_drop": 1}), {}
    options = {"evals": [(gh.DMatrix(*NEW), "new")], "evals_result": history}
    refreshed = train(REFRESH | {"refresh_leaf": refresh_leaf}, NEW, grown, **options)
    assert refreshed._ensemble.tree_weights == (
        {} if refresh_leaf else grown._ensemble.tree_weights
    )
    errors = refreshed.inplace_predict(NEW[0]) - NEW[1]
    assert history["new"]["rmse"][-1] == pytest.approx(np.sqrt(np.mean(errors**2)))


@pytest.mark.parametrize("more", [{}, {"data_split_mode": "col"}, {"external_memory": "disk"}])
def test_ranks_do_not_matter(model, more):
    expected = train(BOTH, NEW, model, evals=[(gh.DMatrix(*OLD), "valid")])
    for found in sharded(3, PLAIN | BOTH | more, NEW, ROUNDS, OLD, xgb_model=model):
        assert (raw(found), found._history) == (raw(expected), expected._history)


@pytest.mark.parametrize("depth", [4, 14])
def test_the_gpu_gives_the_same_model(gpu, depth):
    grown = train({"max_depth": depth, "reg_lambda": 0}, regression(2500), rounds=2)
    assert depth == 4 or len(grown._ensemble.trees[0]) > 1024  # more than shared memory takes
    found = run(PLAIN | REFRESH, gh.DMatrix(*NEW), 2, xgb_model=grown, backend=gpu)
    assert raw(found) == raw(train(REFRESH, NEW, grown, 2))


def test_a_checkpoint_resumes_and_fewer_rounds_are_warned_of(model, tmp_path):
    saved = BOTH | {"checkpoint_dir": str(tmp_path)}
    with pytest.warns(gh.GPUHistWarning, match="keeps only that many of the model's 3 rounds"):
        assert train(saved, NEW, model, 2).num_boosted_rounds() == 2
    assert raw(train(saved, NEW, model)) == raw(train(BOTH, NEW, model))


def test_update_goes_through_the_rounds_once(model):
    booster = model.copy()
    for name, value in BOTH.items():
        booster.set_param(name, value)
    for number in range(ROUNDS):
        booster.update(gh.DMatrix(*NEW), number)  # a new matrix, and so a new session
    with pytest.raises(gh.ParameterError, match="adds no rounds"):
        booster.update(gh.DMatrix(*NEW), ROUNDS)
    assert raw(booster) == raw(train(BOTH, NEW, model))


def test_an_estimator_refreshes_and_the_result_trains_on(model):
    estimator = gh.XGBRegressor(n_estimators=ROUNDS, **PLAIN, **REFRESH).fit(*NEW, xgb_model=model)
    expected = train(REFRESH, NEW, model)
    np.testing.assert_array_equal(estimator.predict(OLD[0]), expected.inplace_predict(OLD[0]))
    assert train({}, NEW, expected).num_boosted_rounds() == 2 * ROUNDS


@pytest.mark.parametrize(
    ("updater", "same"),
    [
        ("grow_quantile_histmaker", {}),
        ("grow_gpu_hist,prune", {}),
        ("grow_histmaker", {"tree_method": "approx"}),
        ("grow_gpu_approx", {"tree_method": "approx"}),
        ("grow_colmaker,prune,refresh", {"tree_method": "exact"}),
        ("grow_colmaker", {"tree_method": "exact", "gamma": 0}),
    ],
)
def test_growing_updaters_are_tree_methods(updater, same):
    named = {"updater": updater, "tree_method": "hist", "seed_per_iteration": True}
    assert raw(train({"gamma": 9} | named)) == raw(train({"gamma": 9} | same))


@pytest.mark.parametrize(
    ("params", "options", "message"),
    [
        ({"updater": "refresh"}, {}, "updater='refresh'.*process_type='default'"),
        ({"process_type": "update"}, {}, "process_type='update'.*updater=None"),
        (REFRESH | {"updater": "grow_gpu_hist"}, {}, "process_type.*updater='grow_gpu_hist'"),
        ({"updater": "grow_colmaker", "external_memory": "disk"}, {}, "updater=.*external_memory"),
        ({"updater": "prune,grow_colmaker"}, {}, "updater=.*followed by"),
        ({"updater": "grow_colmaker,refresh", "subsample": 0.5}, {}, "updater.*subsample"),
        (REFRESH | {"one_drop": True}, {}, "one_drop.*process_type"),
        (REFRESH | {"num_parallel_tree": 3}, {}, "process_type.*num_parallel_tree=3"),
        (REFRESH, {"rounds": 4}, "process_type.*num_boost_round is 4.*has 3"),
        (REFRESH, {"model": None}, "process_type.*xgb_model"),
        (REFRESH, {"evals": [(gh.QuantileDMatrix(*OLD), "old")]}, "process_type.*QuantileDMatrix"),
    ],
)
def test_refusals(model, params, options, message):
    with pytest.raises(gh.ParameterError, match=message):
        train(params, NEW, **{"model": model} | options)


def test_vector_leaves_are_refused():
    data = OLD[0], np.c_[OLD[1], -OLD[1]]
    grown = train({"multi_strategy": "multi_output_tree"}, data).save_raw()
    with pytest.raises(gh.ParameterError, match=r"process_type.*multi_strategy"):
        train(REFRESH, data, grown)


def test_gradients_that_are_not_finite_are_an_error(model):
    with pytest.raises(gh.DataError, match="not finite"):
        train(REFRESH, NEW, model, obj=lambda margins, _: (margins * np.nan, margins * 0 + 1))
