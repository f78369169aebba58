"""What user code changes during training takes effect, or is refused."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import gpuhist_dist as gh
from gpuhist_dist.collective import get_rank
from gpuhist_dist.params import Params
from tests.training.tasks import SAMPLED, raw, regression, sharded

X, Y = DATA = regression()
VALID = regression(200, seed=1)


class At(gh.callback.TrainingCallback):
    """Calls `action(model)` after a round, or for None before training. True from it stops."""

    def __init__(self, epoch, action):
        self.epoch, self.action = epoch, action

    def before_training(self, model):
        if self.epoch is None:
            self.action(model)
        return model

    def after_iteration(self, model, epoch, evals_log):
        return epoch == self.epoch and self.action(model) is True


def setting(epoch, name, value):
    return At(epoch, lambda model: model.set_param(name, value))


SETTERS = {
    "label": lambda matrix: matrix.set_label(-matrix.get_label()),
    "weight": lambda matrix: matrix.set_weight(matrix.get_label() > 1),
    "base margin": lambda matrix: matrix.set_base_margin(np.ones(matrix.num_row())),
    "feature weights": lambda matrix: matrix.set_info(feature_weights=[0, 1, 1, 1]),
    "feature types": lambda matrix: matrix.set_info(feature_types=["c", "q", "q", "q"]),
}


@pytest.mark.parametrize("field", ["label", "weight", "base margin", "feature weights"])
def test_a_changed_training_matrix_is_trained_on(field, device):
    params, change = SAMPLED | {"device": device}, SETTERS[field]
    dtrain = gh.DMatrix(*DATA)
    booster = gh.train(params, dtrain, 4, callbacks=[At(1, lambda _: change(dtrain))])
    expected = gh.train(params, dtrain, 2, xgb_model=gh.train(params, gh.DMatrix(*DATA), 2))
    assert raw(booster) == raw(expected) != raw(gh.train(params, gh.DMatrix(*DATA), 4))


@pytest.mark.parametrize("field", SETTERS)
def test_a_change_before_the_first_round_is_one_before_training(field):
    dtrain = gh.DMatrix(*DATA)
    booster = gh.train(SAMPLED, dtrain, 2, callbacks=[At(None, lambda _: SETTERS[field](dtrain))])
    assert raw(booster) == raw(gh.train(SAMPLED, dtrain, 2))


def test_a_change_before_a_round_serves_that_round():
    dtrain, callback = gh.DMatrix(*DATA), gh.callback.TrainingCallback()
    first = gh.train(SAMPLED, dtrain, 2)
    callback.before_iteration = lambda model, epoch, log: epoch == 2 and dtrain.set_label(-Y)
    booster = gh.train(SAMPLED, dtrain, 3, callbacks=[callback])
    assert raw(booster) == raw(gh.train(SAMPLED, dtrain, 1, xgb_model=first))


def test_weights_and_labels_give_xgboosts_predictions():
    xgb = pytest.importorskip("xgboost")
    means = []
    for library in (xgb, gh):
        dtrain = library.DMatrix(X, Y)

        class Change(library.callback.TrainingCallback):
            def after_iteration(self, model, epoch, evals_log, dtrain=dtrain):
                dtrain.set_info(weight=1 + (epoch < Y), label=Y + epoch)

        model = library.train({"max_depth": 2}, dtrain, 5, callbacks=[Change()])
        means.append(model.inplace_predict(X))
    np.testing.assert_allclose(*means, atol=1e-4)


@pytest.mark.parametrize("field", ["label", "weight", "base margin"])
def test_a_changed_evaluation_set_is_scored(field):
    dvalid, history = gh.DMatrix(*VALID), {}
    options = {"evals": [(dvalid, "v")], "evals_result": history, "verbose_eval": False}
    change = At(0, lambda _: SETTERS[field](dvalid))
    booster = gh.train(SAMPLED, gh.DMatrix(*DATA), 3, callbacks=[change], **options)
    assert booster.eval(dvalid, "v") == f"[0]\tv-rmse:{history['v']['rmse'][-1]!r}"


def test_changed_queries_are_trained_on():
    params, grades = {"objective": "rank:pairwise"}, Y > 1
    dtrain = gh.DMatrix(X, grades, qid=np.arange(400) // 20)
    first = gh.train(params, dtrain, 1)
    change = At(0, lambda _: dtrain.set_info(qid=np.arange(400) % 7))
    booster = gh.train(params, dtrain, 3, callbacks=[change])
    assert raw(booster) == raw(gh.train(params, dtrain, 2, xgb_model=first))


def test_a_changed_fold_is_trained_on():
    def relabel(model):
        for fold in model.cvfolds:
            fold.dtrain.set_label(fold.dtrain.get_label() + 100)

    table = gh.cv(SAMPLED, gh.DMatrix(*DATA), 3, callbacks=[At(0, relabel)])
    assert table["test-rmse-mean"][0] < 2 and table["test-rmse-mean"][2] > 40


def relabelling(margins, matrix):
    matrix.set_label(matrix.get_label() + 1)
    return margins - matrix.get_label(), np.ones(len(margins))


def test_a_change_that_could_not_last_is_refused(tmp_path):
    dtrain, saved = gh.DMatrix(*DATA), gh.train(SAMPLED, gh.DMatrix(*VALID), 1).save_raw()
    params = SAMPLED | {"checkpoint_dir": tmp_path}
    with pytest.raises(gh.DataError, match=r"matrix cannot be changed .* checkpoint_dir"):
        gh.train(params, dtrain, 4, callbacks=[At(1, lambda _: dtrain.set_weight(Y > 1))])
    with pytest.raises(gh.ParameterError, match="model cannot be replaced"):
        gh.train(params, gh.DMatrix(*DATA), 4, callbacks=[At(1, lambda m: m.load_model(saved))])
    with pytest.raises(gh.DataError, match=r"matrix cannot be changed .* Dask"):
        sharded(2, SAMPLED, DATA, 2, obj=relabelling)
    with pytest.raises(gh.DataError, match=r"matrix cannot be changed .* Dask"):
        sharded(2, SAMPLED, DATA, 1, VALID, custom_metric=lambda *a: ("m", relabelling(*a)[1][0]))
    with pytest.raises(gh.DataError, match="sort its rows by qid"):
        gh.train(SAMPLED, gh.DMatrix(X, Y, qid=np.arange(400) % 7), 2, obj=relabelling)


def test_a_loaded_model_is_trained_on_and_kept_by_an_error():
    dtrain, other = gh.DMatrix(*DATA), gh.train(SAMPLED, gh.DMatrix(*VALID), 3)
    load = At(0, lambda model: model.load_model(other.save_raw()))
    expected = gh.train(SAMPLED, dtrain, 2, xgb_model=other)
    assert raw(gh.train(SAMPLED, dtrain, 3, callbacks=[load])) == raw(expected)
    with pytest.raises(ZeroDivisionError) as caught:
        gh.train(SAMPLED, dtrain, 9, callbacks=[load, At(3, lambda _: 1 / 0)])
    assert raw(caught.value.booster) == raw(expected)


def test_reloading_or_resetting_the_model_changes_nothing(tmp_path):
    harmless = [At(0, lambda m: m.load_model(m.save_raw())), At(1, lambda m: m.reset())]
    params, dtrain = SAMPLED | {"checkpoint_dir": tmp_path}, gh.DMatrix(*DATA)
    assert raw(gh.train(params, dtrain, 4, callbacks=harmless)) == raw(gh.train(SAMPLED, dtrain, 4))


CATEGORICAL = {"feature_types": ["c", "q", "q", "q"]}
POISSON = {"objective": "count:poisson", "subsample": 0.8, "max_leaves": 12}
ADJUSTABLE = {
    "eta": 0.1, "gamma": 3, "reg_lambda": 30, "reg_alpha": 3, "min_child_weight": 200,
    "max_delta_step": 0.1, "max_depth": 2, "max_leaves": 3, "grow_policy": "lossguide",
    "subsample": 0.4, "sampling_method": "gradient_based", "colsample_bytree": 0.5,
    "colsample_bylevel": 0.5, "colsample_bynode": 0.5, "monotone_constraints": (0, 1, 1, 1),
    "interaction_constraints": [[0], [1, 2]], "max_cat_to_onehot": 20, "max_cat_threshold": 2,
}  # fmt: skip
FIXED = {
    "objective": "reg:gamma", "base_score": 3, "eval_metric": "mae", "seed": 1, "max_bin": 3,
    "tree_method": "approx", "num_parallel_tree": 2, "scale_pos_weight": 2, "verbosity": 0,
}  # fmt: skip
# These may change too, but only act on DART or on vector leaves.
OF_OTHER_MODES = {
    "rate_drop", "one_drop", "skip_drop", "sample_type", "normalize_type", "split_outputs",
}  # fmt: skip


@pytest.mark.parametrize("name", ADJUSTABLE)
def test_a_changed_parameter_gives_the_trees_of_a_new_call(name):
    dtrain, value = gh.DMatrix(X, abs(Y), **CATEGORICAL), ADJUSTABLE[name]
    first = gh.train(POISSON, dtrain, 1)
    expected = gh.train({name: value}, dtrain, 2, xgb_model=first)
    assert expected.get_dump() != gh.train(POISSON, dtrain, 3).get_dump()
    assert raw(gh.train(POISSON, dtrain, 3, callbacks=[setting(0, name, value)])) == raw(expected)
    stepped = gh.Booster(POISSON, [dtrain])
    for number in range(3):
        stepped.update(dtrain, number)
        stepped.set_param(name, value)
    assert raw(stepped) == raw(expected)


def test_every_other_parameter_is_refused_and_spoils_no_checkpoint(tmp_path):
    params, dtrain = POISSON | {"checkpoint_dir": tmp_path}, gh.DMatrix(X, abs(Y))
    changes = [setting(1, name, value) for name, value in FIXED.items()]
    for name in Params.model_fields.keys() - ADJUSTABLE.keys() - FIXED.keys() - OF_OTHER_MODES:

        def force(model, name=name):
            model._params = model._params.model_copy(update={name: "another value"})

        with pytest.raises(gh.ParameterError, match=f"{name} cannot change"):
            gh.train(POISSON, dtrain, 2, callbacks=[At(0, force)])
    for name, change in zip(FIXED, changes, strict=True):
        with pytest.raises(gh.ParameterError, match=f"{name} cannot change"):
            gh.train(params, dtrain, 3, callbacks=[change])
    assert raw(gh.train(params, dtrain, 3)) == raw(gh.train(POISSON, dtrain, 3))


def test_base_score_between_updates_takes_effect_or_warns():
    dtrain = gh.DMatrix(*DATA)
    booster = gh.Booster(SAMPLED, [dtrain])
    booster.set_param("base_score", 7)
    booster.boost(dtrain, 0, grad=np.zeros(400), hess=np.ones(400))
    assert (booster.predict(dtrain) == 7).all()
    booster.set_param("base_score", 9)
    with pytest.warns(gh.GPUHistWarning, match="base_score has no effect"):
        booster.update(dtrain, 1)


@pytest.mark.parametrize("epoch", [None, 1])
@pytest.mark.parametrize(("name", "value"), [("eta", 0.9), ("max_depth", 1)])
def test_ranks_that_set_different_parameters_are_named(epoch, name, value):
    change = At(epoch, lambda model: get_rank() == 0 and model.set_param(name, value))
    with pytest.raises(
        gh.ParameterError, match=f"rank 0 has {name}={value} and rank 1 has {name}="
    ):
        sharded(2, SAMPLED, DATA, 4, callbacks=[change])


def resumed_and_undisturbed(callbacks, folder):
    dtrain, params = gh.DMatrix(*DATA), SAMPLED | {"checkpoint_dir": folder}
    gh.train(params, dtrain, 3, callbacks=callbacks)
    return [raw(gh.train(each, dtrain, 5, callbacks=callbacks)) for each in (params, SAMPLED)]


def test_a_parameter_set_back_stays_so_after_a_resume(tmp_path):
    warm_up = [setting(None, "eta", 0.01), setting(1, "eta", 0.3)]
    assert len(set(resumed_and_undisturbed(warm_up, tmp_path))) == 1


def test_an_attribute_keeps_its_latest_value_after_a_resume(tmp_path):
    phases = [At(None, lambda m: m.set_attr(phase="a")), At(1, lambda m: m.set_attr(phase="b"))]
    assert len(set(resumed_and_undisturbed(phases, tmp_path))) == 1


@pytest.mark.parametrize("patience", [None, 20])
def test_a_run_that_a_callback_stopped_goes_on_in_the_next_call(patience, tmp_path):
    dtrain, params = gh.DMatrix(*DATA), SAMPLED | {"checkpoint_dir": tmp_path}
    options = {"evals": [(dtrain, "t")], "early_stopping_rounds": patience, "verbose_eval": False}
    deadline = [At(2, lambda _: True)]
    assert gh.train(params, dtrain, 8, callbacks=deadline, **options).num_boosted_rounds() == 3
    resumed = gh.train(params, dtrain, 8, callbacks=deadline, **options)
    assert raw(resumed) == raw(gh.train(SAMPLED, dtrain, 8, **options))


@pytest.mark.parametrize(("stopped_by", "rounds"), [("callback", 6), ("early-stopping", 2)])
def test_a_released_checkpoint_is_final_only_after_early_stopping(stopped_by, rounds, tmp_path):
    fixture = Path(__file__).with_name(f"format1-stopped-by-{stopped_by}")
    shutil.copytree(fixture, tmp_path, dirs_exist_ok=True)
    x = np.arange(8, dtype=np.float32)[:, None]
    dtrain, sign = gh.DMatrix(x, x**2), 1 if stopped_by == "callback" else -1
    options = {"evals": [(gh.DMatrix(x, sign * x**2), "v")], "early_stopping_rounds": 1}
    booster = gh.train({"max_depth": 1, "checkpoint_dir": tmp_path}, dtrain, 6, **options)
    assert booster.num_boosted_rounds() == rounds
    assert raw(booster) == raw(gh.train({"max_depth": 1}, dtrain, 6, **options))
