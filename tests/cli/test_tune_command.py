import os
import shlex
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpuhist_dist as gh
from gpuhist_dist.progress_bar import ProgressBar
from tests.training.tasks import classes, raw

X, Y = classes(2, 200)
FRAME = pd.DataFrame(X).add_prefix("x")
FILES = "rows.csv --label y --out m.json -p device=cpu -p eta=0.5"
TUNE = f"tune {FILES} --nfold 2 --max-trees 40 --trials 3"


@pytest.fixture(autouse=True)
def rows(empty_folder):
    FRAME.assign(y=Y).to_csv("rows.csv", index=False)


def expected(trials=3, ignore=(), **options):
    params = {"objective": "binary:logistic", "eta": 0.5}
    matrix = gh.DMatrix.from_files("rows.csv", "y", ignore=ignore)
    return gh.tune(params, matrix, trials, nfold=2, max_trees=40, verbose=False, **options)


def written():
    return Path("m.json").read_bytes()


def test_the_model_is_the_librarys_and_the_best_trial_can_be_trained(run, gpuhist):
    printed = run(f"{TUNE} --space max_depth=1,2 --space lambda=1..30:log --groups X3 --metric auc")
    space = {"max_depth": [1, 2], "reg_lambda": (1, 30, "log")}
    result = expected(space=space, groups="x3", metric="auc")
    assert written() == raw(result.booster)
    assert printed.count("[trial ") == 3 and f"auc:{result.score:.5f} out of fold" in printed
    best = printed.partition("Best trial: ")[2].partition("\n")[0]
    assert gpuhist("train", *FILES.split(), *shlex.split(best))[0] == 0
    matrix = gh.DMatrix.from_files("rows.csv", "y")
    assert written() == raw(gh.train(result.params, matrix, result.rounds))


def test_a_column_that_is_no_feature_can_decide_the_folds(run):
    shuffled = np.random.default_rng(0).permutation(200)
    others = {
        "customer": pd.Series(shuffled // 10).map("c{}".format),
        "id": 2**60 + shuffled // 10,  # all one value in float32
        "day": pd.to_datetime(shuffled, unit="D"),
    }
    rows = FRAME.assign(y=Y, **others).astype({"y": "Int64"})
    pd.concat([rows[:1].assign(y=pd.NA), rows]).to_csv("more.csv", index=False)
    command = f"{TUNE} --ignore customer,id,day --drop-unlabelled"
    command = command.replace("rows.csv", "more.csv").replace("--trials 3", "--trials 1")
    for way, name in ("groups", "customer"), ("groups", "id"), ("time", "day"):
        run(f"{command} --{way} {name}")
        assert written() == raw(expected(1, **{way: others[name]}).booster)
    assert "'customer' holds text" in run(f"{command} --time customer", 1)


def test_a_job_file_runs_on_a_cluster(run):
    Path("job.yaml").write_text(
        "kind: tune\ndata: rows.csv\nlabel: y\nout: m.json\ntrials: 3\nnfold: 2\nmax_trees: 40\n"
        "params: {eta: 0.5, device: cpu}\nspace: {gamma: {low: 0, high: 2}}\n"
        "time: day\nignore: [day]\n"
    )
    FRAME.assign(y=Y, day=-np.arange(200)).to_csv("rows.csv", index=False)
    assert "run it with gpuhist tune" in run("train job.yaml", 1)
    run("tune job.yaml --workers 2")
    result = expected(ignore=["day"], space={"gamma": (0, 2)}, time=-np.arange(200))
    assert written() == raw(result.booster)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_writes_the_best_so_far_and_the_command_resumes(run, monkeypatch, stop):
    def show(bar, update, shown=ProgressBar.show):
        shown(bar, update)
        if update.kind == "advance" and update.done == 1:
            os.kill(os.getpid(), stop)

    with monkeypatch.context() as patch:
        patch.setattr(ProgressBar, "show", show)
        printed = run(f"{TUNE} --checkpoint-dir saved", 128 + stop)
    assert "resumes from the checkpoint, after 1 trial" in printed
    if stop == signal.SIGINT:
        assert "m.json has the best model so far" in printed
        assert written() == raw(expected(1).booster)
    else:
        assert not Path("m.json").exists()
    assert run(f"{TUNE} --checkpoint-dir saved").count("[trial ") == 2
    assert written() == raw(expected().booster)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--space max_depth", "--space takes NAME=VALUE"),
        ("--space max_depth=", "no values for max_depth"),
        ("--space max_depth=a..b", "needs two numbers"),
        ("--space gamma=1 --space gamma=2", "given twice"),
        ("--space eta=1,2", "eta is fixed by params"),
        ("--metric rsme", "did you mean 'rmse'"),
        ("--time-budget 0", "time_budget"),
        ("--groups x0 --time x1", "either groups or time"),
        ("-p objective=reg:gamma", "column 'y', is 0"),
    ],
)
def test_what_cannot_work_is_refused(run, options, message):
    assert message in run(f"{TUNE} {options}", 1)
    assert not Path("m.json").exists()
