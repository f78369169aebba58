import dataclasses
import pickle
import re

import numpy as np
import pytest

import gpuhist_dist as gh
from gpuhist_dist.callback import LearningRateScheduler, TrainingCallback
from gpuhist_dist.params import parse_params
from gpuhist_dist.training import learner
from gpuhist_dist.training.journal import Journal
from gpuhist_dist.training.loop import run
from gpuhist_dist.training.progress import Round
from tests.ranks import ThreadGroup, on_ranks
from tests.training.tasks import SAMPLED, classes, part, raw, regression, sharded

DATA, VALID = regression(), regression(200, seed=1)


def train(params=SAMPLED, rounds=6, data=DATA, **options):
    return gh.train(params, gh.DMatrix(*data), rounds, verbose_eval=False, **options)


def valid():
    return [(gh.DMatrix(*VALID), "valid")]


@pytest.mark.parametrize(
    ("params", "data"),
    [
        ({}, DATA),
        ({"objective": "binary:logistic", "eval_metric": ["auc", "logloss"]}, classes(2)),
        ({"objective": "multi:softprob", "num_class": 3, "num_parallel_tree": 2}, classes(3)),
    ],
)
def test_history_and_log_are_xgboosts(params, data, capsys):
    xgb = pytest.importorskip("xgboost")
    results = []
    for library in (xgb, gh):
        first, second = (library.DMatrix(data[0][k::2], data[1][k::2]) for k in (0, 1))
        evals, history = [(first, "train"), (second, "valid")], {}
        settings = params | {"max_depth": 2}
        library.train(settings, first, 6, evals=evals, evals_result=history, verbose_eval=2)
        results.append((history, re.sub(r"\.\d{5}", "", capsys.readouterr().out)))
    (theirs, their_log), (ours, our_log) = results
    assert our_log == their_log and our_log.count("\n") == 4
    assert list(ours) == list(theirs)
    for name, metrics in theirs.items():
        assert list(ours[name]) == list(metrics)
        for metric, scores in metrics.items():
            np.testing.assert_allclose(ours[name][metric], scores, atol=1e-4)


def test_trees_of_a_round_are_grouped_by_output():
    params = SAMPLED | {"objective": "multi:softprob", "num_class": 3, "num_parallel_tree": 2}
    model = train(params, 2, classes(3))._ensemble
    assert model.tree_outputs == [0, 0, 1, 1, 2, 2] * 2
    assert model.round_starts == [0, 6, 12]
    assert model.trees[0].cover[0] != model.trees[1].cover[0]  # each has a sample of its own


def test_scores_are_those_of_the_models_predictions():
    X, y = DATA
    margin = np.linspace(-1, 1, len(y))
    dtrain = gh.DMatrix(X, y, base_margin=margin)
    booster = gh.train(SAMPLED, dtrain, 5, evals=[(dtrain, "a-b"), *valid()], verbose_eval=False)
    for name, matrix in (("a-b", dtrain), ("valid", gh.DMatrix(*VALID))):
        error = np.sqrt(np.mean((booster.predict(matrix) - matrix.get_label()) ** 2))
        assert booster._history[name]["rmse"][-1] == pytest.approx(error, rel=1e-5)


def test_training_set_is_followed_once_when_it_is_evaluated(monkeypatch):
    followed, make_grower = [], learner.make_grower

    def watched(*arguments):
        grower = make_grower(*arguments)
        follow = grower.margin_updater
        grower.margin_updater = lambda shard: followed.append(shard) or follow(shard)
        return grower

    monkeypatch.setattr(learner, "make_grower", watched)
    dtrain = gh.DMatrix(*DATA)
    history = run(SAMPLED, dtrain, 3, evals=[(dtrain, "one"), (dtrain, "two")])._history
    assert followed == [dtrain._shard]
    assert history["one"] == history["two"]


def test_rank_zero_gives_everyone_its_seed():
    def work(group):
        return run(SAMPLED | {"seed": 5 + group.rank}, part(DATA, group), 4, group=group)

    assert {raw(booster) for booster in on_ranks(3, work)} == {raw(train(rounds=4))}


def test_a_rank_with_no_rows_takes_part():
    def work(group):
        evals = [(part(VALID, group, [0, 200, 200]), "valid")]
        return run(SAMPLED, part(DATA, group, [0, 0, 400]), 6, group=group, evals=evals)

    expected = train(evals=valid())
    for booster in on_ranks(2, work):
        assert raw(booster) == raw(expected) and booster._history == expected._history


def test_debug_synchronize_names_the_rank_and_node(monkeypatch):
    params = SAMPLED | {"debug_synchronize": True}
    assert raw(sharded(3, params, DATA, 3)[2]) == raw(train(rounds=3))
    make_grower = learner.make_grower

    def faulty(params, shard, backend, group, gradients):
        grower = make_grower(params, shard, backend, group, gradients)
        take_tree, taken = grower.take_tree, []

        def take_altered():
            tree = take_tree()
            taken.append(tree)
            if (group.rank, len(taken)) == (2, 2):
                value = tree.value.copy()
                value[4] = np.nextafter(value[4], np.float32(np.inf))
                tree = dataclasses.replace(tree, value=value)
            return tree

        grower.take_tree = take_altered
        return grower

    monkeypatch.setattr(learner, "make_grower", faulty)
    with pytest.raises(gh.SynchronizationError, match=r"rank 2 .* in tree 1 at node 4:"):
        sharded(3, params, DATA, 3)


@pytest.mark.parametrize("hook", ["before_iteration", "after_iteration"])
def test_all_ranks_stop_when_one_asks(hook):
    def make(group):
        callback = TrainingCallback()
        setattr(callback, hook, lambda model, epoch, log: (group.rank, epoch) == (1, 2))
        return {"callbacks": [callback]}

    rounds = 2 if hook == "before_iteration" else 3
    assert {raw(b) for b in sharded(3, SAMPLED, DATA, 9, make=make)} == {raw(train(rounds=rounds))}


def test_the_group_is_checked_every_round_and_the_grower_closed(monkeypatch):
    events, closed = [], []

    class Cancelled(ThreadGroup):
        def check(self):
            if len(events) == 3:
                raise gh.CollectiveError("cancelled")

    monkeypatch.setattr("gpuhist_dist.tree.grower.Grower.close", lambda self: closed.append(self))
    with pytest.raises(gh.CollectiveError):
        work = lambda g: run(SAMPLED, gh.DMatrix(*DATA), 9, group=g, emit=events.append)  # noqa: E731
        on_ranks(1, work, Cancelled)
    assert len(events) == 3 and len(closed) == 1


def test_resuming_after_any_round_gives_the_undisturbed_result(capsys):
    params = parse_params(SAMPLED)

    def options(group=None):
        schedule = LearningRateScheduler(lambda epoch: 1.2 - epoch / 50)
        return {"callbacks": [schedule], "early_stopping_rounds": 3, "verbose_eval": 2}

    events = []
    expected = run(params, gh.DMatrix(*DATA), 40, evals=valid(), emit=events.append, **options())
    assert 4 < expected.num_boosted_rounds() < 40
    rounds = [event for event in events if isinstance(event, Round)]
    for done in range(len(rounds) + 1):
        journal = Journal(params, 40)
        for event in pickle.loads(pickle.dumps(events[: done + 1])):
            journal.record(event)
        resume, later = pickle.loads(pickle.dumps(journal.progress)), []

        def make(group, later=later):
            return options() | ({"emit": later.append} if group.rank == 0 else {})

        for booster in sharded(1 + done % 2, params, DATA, 40, VALID, make, resume=resume):
            assert raw(booster) == raw(expected) and booster._history == expected._history
        assert [e.lines for e in later if isinstance(e, Round)] == [r.lines for r in rounds[done:]]


def test_a_callbacks_stop_holds_when_the_ranks_are_restarted():
    stop = TrainingCallback()
    stop.after_iteration = lambda model, epoch, log: epoch == 2
    journal = Journal(parse_params(SAMPLED), 9)
    run(SAMPLED, gh.DMatrix(*DATA), 9, callbacks=[stop], emit=journal.record)
    again = run(SAMPLED, gh.DMatrix(*DATA), 9, callbacks=[stop], resume=journal.progress)
    assert again.num_boosted_rounds() == 3


def test_ctrl_c_keeps_the_model_so_far():
    class Interrupt(TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            if epoch == 4:
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as caught:
        train(rounds=50, evals=valid(), callbacks=[Interrupt()])
    expected = train(rounds=4, evals=valid())
    assert raw(caught.value.booster) == raw(expected)
    assert caught.value.history == expected._history
    assert ".booster" in caught.value.__notes__[0]


def test_the_model_is_kept_when_a_second_attempt_fails_before_its_first_round():
    params = parse_params(SAMPLED)
    with pytest.raises(gh.CollectiveError) as caught, Journal(params, 3) as journal:
        expected = run(params, gh.DMatrix(*DATA), 3, emit=journal.record)
        journal.record(journal.progress)
        raise gh.CollectiveError("a rank is gone")
    assert raw(caught.value.booster) == raw(expected)


def test_verbosity_two_reports_time_traffic_and_memory():
    lines = []
    make = lambda group: {"emit": lines.append} if group.rank == 0 else {}  # noqa: E731
    booster, _ = sharded(2, SAMPLED | {"verbosity": 2}, DATA, 6, make=make)
    report = "\n".join(line for line in lines if isinstance(line, str))
    assert re.search(r"time in growing trees +\d+\.\d+ s", report)
    assert re.search(r"bytes all-reduced +[1-9]", report)
    assert re.search(r"peak host memory.* [1-9][\d,]* MiB", report)
    assert raw(booster) == raw(train())


def test_a_callback_may_reshape_later_trees_but_not_the_task():
    def setting(name, value):
        callback = TrainingCallback()
        callback.after_iteration = lambda model, epoch, log: model.set_param(name, value)
        return [callback]

    changed = train(rounds=3, evals=valid(), callbacks=setting("max_depth", 1))
    assert raw(changed) == raw(train({"max_depth": 1}, 2, xgb_model=train(rounds=1)))
    assert [len(tree) for tree in changed._ensemble.trees] == [15, 3, 3]
    with pytest.raises(gh.ParameterError, match="objective cannot change"):
        train(callbacks=setting("objective", "reg:pseudohubererror"))


def test_no_rounds_gives_the_intercept():
    booster = train(rounds=0)
    np.testing.assert_allclose(booster.inplace_predict(DATA[0]), DATA[1].mean(), rtol=1e-5)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"rounds": -1}, gh.ParameterError, "number of rounds"),
        ({"rounds": 2.5}, gh.ParameterError, "number of rounds"),
        ({"early_stopping_rounds": 2}, gh.ParameterError, "evaluation set"),
        ({"early_stopping_rounds": "2"}, gh.ParameterError, "early stopping's rounds"),
        ({"callbacks": TrainingCallback()}, TypeError, "must be a list"),
        ({"evals": valid()[0]}, TypeError, "list of pairs"),
        ({"evals": [DATA]}, TypeError, "list of pairs"),
        ({"evals": valid() * 2}, gh.ParameterError, "name of its own"),
        ({"evals": [(gh.DMatrix(DATA[0]), "bare")]}, gh.DataError, "'bare'.*label"),
        ({"evals": [(gh.DMatrix(DATA[0][:, :3], DATA[1]), "thin")]}, gh.DataError, "'thin'.*3 col"),
        ({"callbacks": [TrainingCallback]}, TypeError, "instance"),
        ({"custom_metric": "auc", "evals": valid()}, TypeError, "eval_metric"),
        ({"params": {"max_dept": 3}}, gh.ParameterError, "max_depth"),
        ({"params": {"eval_metric": "rsme"}}, gh.ParameterError, "rmse"),
    ],
)
def test_bad_arguments_are_refused_by_name(options, error, words):
    with pytest.raises(error, match=words):
        train(**options)
