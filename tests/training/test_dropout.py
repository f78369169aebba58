"""DART: XGBoost's rules, and one model however a run is divided or interrupted."""

import json

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

import gpuhist_dist as gh
from gpuhist_dist.backend.kernels.cpu import CpuKernels
from gpuhist_dist.callback import EarlyStopping, LearningRateScheduler, TrainingCallback
from gpuhist_dist.params import Params
from gpuhist_dist.predict.drops import draw_dropped
from gpuhist_dist.training.loop import run
from tests.training.tasks import SAMPLED, classes, raw, regression, sharded
from tests.tree.growing import make_data

DATA, VALID = regression(), regression(150, seed=1)
DART = SAMPLED | {"rate_drop": 0.3}
SOFTPROB = {"objective": "multi:softprob", "num_class": 3}


def train(params=DART, rounds=8, data=DATA, library=gh, **options):
    return library.train(params, library.DMatrix(*data), rounds, verbose_eval=False, **options)


def weights(booster):
    return json.loads(raw(booster))["learner"]["gradient_booster"]["model"].get("weight_drop")


def rmse(booster, data=VALID):
    return np.sqrt(np.mean((booster.inplace_predict(data[0]) - data[1]) ** 2))


@pytest.mark.parametrize("normalize_type", ["tree", "forest"])
@pytest.mark.parametrize(
    ("more", "data"), [({}, DATA), (SOFTPROB, classes(3)), ({"num_parallel_tree": 2}, DATA)]
)
def test_dropping_every_tree_gives_xgboosts_model(normalize_type, more, data):
    xgboost = pytest.importorskip("xgboost", minversion="3.4")
    params = more | {"rate_drop": 1, "normalize_type": normalize_type, "max_depth": 2}
    ours, theirs = (train(params | {"base_score": 0.5}, 4, data, each) for each in (gh, xgboost))
    np.testing.assert_allclose(weights(ours), weights(theirs), rtol=1e-6)
    expected = theirs.inplace_predict(data[0])
    np.testing.assert_allclose(ours.inplace_predict(data[0]), expected, atol=1e-5)
    loaded = xgboost.Booster(model_file=ours.save_raw())
    np.testing.assert_allclose(loaded.inplace_predict(data[0]), expected, atol=1e-5)


def test_trees_are_dropped_as_often_as_the_parameters_say():
    def shares(**params):
        counts, tree_weights = np.zeros(4), np.float32([1, 1, 0.5, 0])
        for number in range(2000):
            counts[draw_dropped(Params(**params), number, tree_weights)] += 1
        return pytest.approx(counts / 2000, abs=0.04)

    assert shares(rate_drop=0.25) == [0.25] * 4
    assert shares(rate_drop=0.5, skip_drop=0.8) == [0.1] * 4
    assert shares(rate_drop=0.25, sample_type="weighted") == [0.4, 0.4, 0.2, 0]
    assert shares(one_drop=True) == [0.25] * 4
    assert shares(one_drop=True, skip_drop=0.5, sample_type="weighted") == [0.2, 0.2, 0.1, 0]


def test_the_name_dart_alone_drops_nothing():
    assert raw(train(SAMPLED | {"booster": "dart"})) == raw(train(SAMPLED))
    assert raw(train(DART | {"booster": "dart"})) == raw(train()) != raw(train(SAMPLED))


@settings(max_examples=25)
@given(
    st.fixed_dictionaries({
        "rate_drop": st.sampled_from([0.1, 0.6]),
        "one_drop": st.booleans(),
        "skip_drop": st.sampled_from([0, 0.4]),
        "sample_type": st.sampled_from(["uniform", "weighted"]),
        "normalize_type": st.sampled_from(["tree", "forest"]),
        "num_parallel_tree": st.integers(1, 2),
        "objective": st.sampled_from(["reg:squarederror", "reg:pseudohubererror"]),
        "seed": st.integers(0, 9),
    }),
    st.integers(1, 7),
    st.sampled_from([1, 1e-15, 1e15]),
)  # fmt: skip
@pytest.mark.filterwarnings("ignore:no tree has a split")
def test_a_run_in_two_parts_is_the_same_run(params, first, scale):
    params, data = SAMPLED | params, (DATA[0], DATA[1] * np.float32(scale))
    start = train(params, first, data).save_raw()
    assert raw(train(params, 8 - first, data, xgb_model=start)) == raw(train(params, 8, data))


def test_scores_are_those_of_each_rounds_model_even_as_the_leaves_grow(device):
    class Check(TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            assert evals_log["valid"]["rmse"][-1] == pytest.approx(rmse(model), rel=1e-6)

    params, evals = DART | {"device": device}, [(gh.DMatrix(*VALID), "valid")]
    rates = [1e-30, 1e-12, 1e-4, *[0.3] * 5]
    checked = train(params, evals=evals, callbacks=[LearningRateScheduler(rates), Check()])
    ahead = train(params, evals=evals, callbacks=[LearningRateScheduler(rates)])
    assert (raw(ahead), ahead._history) == (raw(checked), checked._history)
    assert rmse(checked) < 0.8 * rmse(checked[:1])


def test_a_round_walks_only_its_dropped_and_its_new_trees(monkeypatch):
    walked, reweight = [], CpuKernels.reweight_trees

    def counting(self, rows, forest, *args):
        walked.append(forest.n_trees)
        reweight(self, rows, forest, *args)

    monkeypatch.setattr(CpuKernels, "reweight_trees", counting)
    train(SAMPLED | {"one_drop": True}, 60)
    assert sum(walked) < 3 * 60  # two a round, and all of them at a change of scale


@pytest.mark.parametrize(
    "more",
    [
        {},
        {"data_split_mode": "col"},
        {"external_memory": "disk", "page_rows": 70},
        {"tree_method": "approx"},
        {"tree_method": "exact"},
        {"grow_policy": "lossguide", "max_depth": 0, "max_leaves": 7, "num_parallel_tree": 2},
    ],
    ids=str,
)
def test_ranks_do_not_matter(more):
    alone = train(DART | more, evals=[(gh.DMatrix(*VALID), "valid")])
    for booster in sharded(3, DART | more, DATA, 8, VALID):
        assert (raw(booster), booster._history) == (raw(alone), alone._history)


@pytest.mark.parametrize("kind", ["dense", "sparse", "quantile"])
def test_the_gpu_gives_the_same_model(gpu, kind):
    data = make_data(rows=300, missing=0.1, categories=(3, 40) * (kind != "sparse"))
    x = scipy.sparse.csr_array(np.nan_to_num(data.x)) if kind == "sparse" else data.x
    y, types = np.digitize(data.y, [-0.5, 0.5]), data.shard().schema.types
    params = SOFTPROB | {"max_depth": 2, "rate_drop": 0.7, "device": "cpu"}
    expected = gh.train(params, gh.DMatrix(x, y, feature_types=types), 4)
    matrix = (gh.QuantileDMatrix if kind == "quantile" else gh.DMatrix)(x, y, feature_types=types)
    assert raw(run(params, matrix, 4, backend=gpu)) == raw(expected)


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(300_000, 28), (20_000, 700)])
def test_the_gpu_gives_the_same_model_of_many_rows(shape):
    x = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    models = [
        train({"rate_drop": 0.5, "device": device}, 12, (x, x[:, 0] * x[:, 1] + x[:, -1]))
        for device in ("cpu", "cuda")
    ]
    assert raw(models[0]) == raw(models[1])


def test_target_encoding_drops_trees_from_the_cross_fitted_margins():
    data = make_data(rows=600, categories=(3, 40))
    matrix = gh.DMatrix(data.x, data.y, feature_types=data.shard().schema.types)
    plain, history = SAMPLED | {"category_encoding": "target"}, {}
    params, scored = plain | {"rate_drop": 0.5}, {"evals": [(matrix, "all")], "verbose_eval": False}
    whole = gh.train(params, matrix, 8, evals_result=history, **scored)
    assert raw(gh.train(params, matrix, 4, xgb_model=gh.train(params, matrix, 4))) == raw(whole)
    assert history["all"]["rmse"][-1] == pytest.approx(rmse(whole, (data.x, data.y)), rel=1e-6)
    never_dropped, expected = (gh.train(plain | {"rate_drop": r}, matrix, 4) for r in (1e-12, 0))
    np.testing.assert_allclose(never_dropped.predict(matrix), expected.predict(matrix), atol=1e-4)


def test_the_configuration_keeps_the_parameters():
    params = DART | {"booster": "dart", "one_drop": True, "updater": "grow_histmaker"}
    booster, loaded = train(params, 2), gh.Booster()
    loaded.load_config(booster.save_config())
    assert loaded._params.model_dump() == booster._params.model_dump()


def test_update_boost_and_a_custom_objective_follow_the_same_drops():
    def squared(margins, matrix):
        return margins - matrix.get_label(), np.ones(len(margins))

    params, matrix = DART | {"base_score": 0.5}, gh.DMatrix(*DATA)
    updated, boosted = gh.Booster(params, [matrix]), gh.Booster(params, [matrix])
    for number in range(8):
        updated.update(matrix, number)
        margins = boosted.predict(matrix, output_margin=True, training=True)
        boosted.boost(matrix, number, *squared(margins, matrix))
    assert raw(updated) == raw(train(params)) == raw(train(params, obj=squared))
    np.testing.assert_allclose(boosted.predict(matrix), updated.predict(matrix), atol=1e-5)


class Switch(TrainingCallback):
    """Turns dropout on for rounds 2 to 5."""

    def before_iteration(self, model, epoch, evals_log):
        if epoch in (2, 6):
            model.set_param("rate_drop", 0.5 * (epoch == 2))


@pytest.mark.parametrize("stop", [1, 4, 7])
@pytest.mark.parametrize(("params", "callbacks"), [(DART, []), (SAMPLED, [Switch()])])
def test_a_checkpoint_resumes_exactly(tmp_path, params, callbacks, stop):
    saved = params | {"checkpoint_dir": str(tmp_path)}
    train(saved, stop, callbacks=callbacks)
    expected = train(params, 9, callbacks=callbacks)
    assert weights(expected) and raw(train(saved, 9, callbacks=callbacks)) == raw(expected)


def test_save_best_gives_the_weights_of_the_best_round(tmp_path):
    def stopped_early(rounds, **more):
        stopping, evals = EarlyStopping(6, save_best=True), [(gh.DMatrix(*VALID), "valid")]
        return train(DART | {"eta": 1} | more, rounds, evals=evals, callbacks=[stopping])

    best = stopped_early(200)
    rounds = best.num_boosted_rounds()
    assert len(best._history["valid"]["rmse"]) == rounds + 6
    assert set(best.attributes()) == {"best_iteration", "best_score"}
    assert weights(best) == weights(train(DART | {"eta": 1}, rounds))
    assert rmse(best) == pytest.approx(best.best_score, rel=1e-6)
    stopped_early(rounds + 3, checkpoint_dir=str(tmp_path))
    assert raw(stopped_early(200, checkpoint_dir=str(tmp_path))) == raw(best)


def test_cv_and_the_estimators_drop_trees():
    folds = [(np.arange(300), np.arange(300, 400))] * 2
    table = gh.cv(DART, gh.DMatrix(*DATA), 8, folds=folds)
    held_out, fitted = [each[300:] for each in DATA], [each[:300] for each in DATA]
    assert table["test-rmse-mean"][7] == pytest.approx(rmse(train(data=fitted), held_out), rel=1e-6)
    model = gh.XGBRegressor(n_estimators=8, booster="dart", **DART).fit(*DATA)
    np.testing.assert_array_equal(model.predict(VALID[0]), train().inplace_predict(VALID[0]))


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"rate_drop": 1.5}, "rate_drop=1.5"),
        ({"sample_type": "random"}, "sample_type='random'"),
        ({"objective": "rank:ndcg", "lambdarank_unbiased": True}, "rate_drop.*lambdarank_unbiased"),
        ({"booster": "gblinear"}, "gblinear.*scikit-learn"),
        ({"booster": "gblinear", "updater": "shotgun"}, "gblinear.*scikit-learn"),
        ({"booster": "gblinear", "feature_selector": "cyclic"}, "gblinear.*scikit-learn"),
    ],
)
def test_refusals(params, message):
    with pytest.raises(gh.ParameterError, match=message):
        train(DART | params)
