"""What is given twice adds up or is refused, and every command agrees on a model's rounds."""

import uuid
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import typer.main

import gpuhist_dist as gh
from gpuhist_dist.cli import app

RNG = np.random.default_rng(4)
X = pd.DataFrame(RNG.normal(size=(80, 2)).round(2), columns=["a", "b"])
Y = pd.DataFrame({"h1": X["a"] + RNG.normal(size=80), "h2": X["b"] * 3}).round(2)
TRAIN = "train rows.csv --rounds 2 --out m.json"


@pytest.fixture(autouse=True)
def rows(empty_folder):
    X.join(Y).to_csv("rows.csv", index=False)


def saved(path="m.json"):
    return Path(path).read_bytes()


@pytest.mark.parametrize("labels, objective", [(Y, "reg:squarederror"), (Y > 0, "binary:logistic")])
def test_two_labels_are_two_outputs(run, labels, objective):
    X.join(labels).to_csv("rows.csv", index=False)
    booster = gh.train({"objective": objective}, gh.DMatrix(X, labels), 2)
    assert "are columns h1, h2" in run(f"{TRAIN} --label h1 --label h2 --label H1")
    assert saved() == booster.save_raw("json")
    run("predict m.json rows.csv --out p.parquet")
    np.testing.assert_array_equal(pd.read_parquet("p.parquet"), booster.inplace_predict(X))
    Path("job.yaml").write_text("{data: rows.csv, label: [h1, h2], rounds: 2, out: job.json}")
    run("train job.yaml")
    assert saved("job.json") == saved()


def test_two_labels_without_a_header_and_with_gaps(run):
    gaps = Y.assign(h1=Y["h1"].where(Y.index != 3), h2=Y["h2"].where(Y.index != 5))
    X.join(gaps)[["h1", "a", "h2", "b"]].to_csv("rows.csv", index=False, header=False)
    both = f"{TRAIN} --no-header --label 0 --label 2"
    assert "row 4: the label, column '0', is missing" in run(both, 1)
    assert "Left out 2 rows" in run(f"{both} --drop-unlabelled")
    kept = gaps.dropna()
    booster = gh.train({}, gh.DMatrix(X.loc[kept.index], kept), 2)
    X.to_csv("features.csv", index=False, header=False)
    for data in "rows.csv", "features.csv":
        run(f"predict m.json {data} --no-header --out p.parquet")
        np.testing.assert_array_equal(pd.read_parquet("p.parquet"), booster.inplace_predict(X))


@pytest.mark.parametrize(
    "options, message",
    [
        ("--label word", "several labels must all be numbers, but column 'word'"),
        ("--label h2 --query word", "take one column, not 2"),
        ("--label h2 -p objective=count:poisson", "row 2: the label, column 'h2', is -1"),
        ("--label h2 --weight h2", "must be different columns"),
        ("--weight h2 --categorical h2", "cannot be both weight and categorical"),
        ("-p eta=0.1 -p eta=0.2", "eta is given twice"),
        ("-p eta=0.1 -p learning_rate=0.2", "are the same parameter"),
        ('-p monotone_constraints={"a":1,"a":-1}', "'a' is given 2 times"),
        ("--checkpoint-dir one -p checkpoint_dir=two", "checkpoint_dir is given twice"),
    ],
)
def test_what_has_two_meanings_is_refused(run, options, message):
    Path("rows.csv").write_text("a,word,h1,h2\n1,p,1,1\n2,q,2,-1\n")
    assert message in run(f"{TRAIN} --label h1 {options}", 1)


def single_valued_options(command, words=()):
    for option in command.params:
        if option.param_type_name == "option" and not (option.multiple or option.is_flag):
            yield words, option.opts[0]
    for word, inner in getattr(command, "commands", {}).items():
        yield from single_valued_options(inner, (*words, word))


def test_every_option_of_every_command_refuses_a_second_value(gpuhist):
    options = list(single_valued_options(typer.main.get_command(app)))
    assert {words[0] for words, _ in options} >= {"train", "serve", "submit", "jobs", "doctor"}
    for words, option in options:
        # With --help, a command that accepted both values would end there, and start nothing.
        status, _, err = gpuhist(*words, option, "1", f"{option}=2", "--help")
        assert status == 2 and f"{option} takes one value, but is given '1' and '2'" in err
    assert "either --header or --no-header" in gpuhist("train", "--header", "--no-header")[2]


def test_lists_add_up_and_one_value_may_be_repeated(run):
    run(f"{TRAIN} --label h1 --ignore b --ignore h2 --rounds 2 -q -q -p eta=1 -p eta=1")
    assert saved() == gh.train({"eta": 1}, gh.DMatrix(X[["a"]], Y["h1"]), 2).save_raw("json")


def test_an_option_that_drops_entries_of_a_job_files_list_warns(run):
    Path("job.yaml").write_text("{data: rows.csv, label: h1, ignore: h2, rounds: 1, out: m.json}")
    assert "replaces the list in job.yaml, which also has 'h2'" in run("train job.yaml --ignore b")
    assert "warning" not in run("train job.yaml --ignore b,h2 --label h1 --rounds 2")


def test_a_name_that_fits_two_columns(run):
    pq.write_table(pa.table([X["a"], X["b"], Y["h1"]], ["a", "a", "y"]), "twice.parquet")
    assert "has 2 columns named 'a'" in run("train twice.parquet --label y --out m.json", 1)
    gh.train({}, gh.DMatrix(X.set_axis(["a", "A"], axis=1), Y["h1"]), 1).save_model("m.json")
    assert "only column 'a' for both 'a' and 'A'" in run("predict m.json rows.csv --out p.csv", 1)
    X.join(Y).set_axis([1, 2, 3, 4], axis=1).to_csv("rows.csv", index=False)
    assert "not for the position of column '2'" in run(f"{TRAIN} --header --label 1")


@pytest.mark.parametrize("remote", [False, True])
def test_an_output_that_is_an_input_is_refused(run, tmp_path, remote):
    top = f"memory://{uuid.uuid4().hex}" if remote else str(tmp_path / "top")
    system, root = fsspec.url_to_fs(top)
    run(f"{TRAIN} --label h1")
    for name, source in ("t/m=1/one.csv", "rows.csv"), ("model.csv", "m.json"):
        with fsspec.open(f"{top}/{name}", "wb") as file:
            file.write(saved(source))
    before = system.cat(root, recursive=True, on_error="omit")
    one = f"{top}/t/m=1/one.csv"
    for line in (
        f"predict m.json {one} --out {one}",
        f"predict m.json simplecache::{one if remote else f'file://{one}'} --out {one}",
        f"predict m.json {top}/t --out {one}",
        f"predict m.json {top}/t/ --out {top}/t/new.csv",
        f"predict m.json {top}/t/*/*.csv --out {top}/t/m=1/new.csv",
        f"predict m.json {top}/t/m=* --out {top}/t/m=1/new.csv",
        f"predict {top}/model.csv rows.csv --out {top}/model.csv",
        f"train rows.csv --label h1 --valid {top}/t --out {one}",
    ):
        assert "an input of this job" in run(line, 1)
    assert system.cat(root, recursive=True, on_error="omit") == before
    # These would not be read as data.
    run(f"train {top}/t --label h1 --rounds 1 --out {top}/t/model.json")
    run(f"predict m.json {top}/t --out {top}/t/_scores.csv")
    run(f"predict m.json {top}/t/*/*.csv --out {top}/t/m=1/scores.tsv")


def test_a_job_file_or_a_linked_file_is_an_input_too(run):
    Path("job.json").write_text('{"data": "rows.csv", "label": "h1", "out": "job.json"}')
    assert "an input of this job" in run("train job.json", 1)
    Path("t").mkdir()
    Path("t/link.csv").symlink_to("../rows.csv")
    assert "an input of this job" in run("train t --label h1 --out rows.csv", 1)


def test_prediction_uses_the_best_rounds_as_the_estimator_does(run):
    estimator = gh.GPUHistRegressor(early_stopping_rounds=3)
    estimator.fit(X[:50], Y["h1"][:50], eval_set=[(X[50:], Y["h1"][50:])], verbose=False)
    estimator.save_model("m.json")
    booster, best = estimator.get_booster(), estimator.best_iteration + 1
    assert booster.num_boosted_rounds() == best + 3

    def scores():
        return pd.read_parquet("p.parquet").to_numpy()

    predict = "predict m.json rows.csv --out p.parquet"
    assert f"Using the best {best} of the model's {best + 3} rounds" in run(predict)
    np.testing.assert_array_equal(scores()[:, 0], estimator.predict(X))
    run(f"{predict} --output contributions")
    np.testing.assert_allclose(scores().sum(axis=1), estimator.predict(X), atol=1e-5)
    assert f"the best {best} of the {best + 3} rounds" in run("inspect m.json")
    Path("job.yaml").write_text("{model: m.json, data: rows.csv, out: p.parquet, all_rounds: true}")
    for line in f"{predict} --all-rounds", "predict job.yaml":
        assert "the best" not in run(line)
        np.testing.assert_array_equal(scores()[:, 0], booster.inplace_predict(X))


def test_train_and_inspect_show_the_rounds_and_score_of_the_saved_model(run):
    X.join(Y)[:50].to_csv("fit.csv", index=False)
    X.join(Y)[50:].to_csv("valid.csv", index=False)
    fit = "train fit.csv --label h1 --ignore h2 --valid valid.csv --early-stopping-rounds 3"
    for _ in "first run", "resumed":
        said = run(f"{fit} --checkpoint-dir saved --out m.json")
        booster = gh.Booster(model_file="m.json")
        rounds = booster.num_boosted_rounds()
        rmse = np.sqrt(np.mean((booster.inplace_predict(X[50:]) - Y["h1"][50:]) ** 2))
        line = said.partition("\n")[0]
        assert line.startswith(f"Wrote m.json: {rounds} round") and line.endswith(f" {rmse:.5g}")
    shown = dict(line.split(None, 1) for line in run("inspect m.json").splitlines()[1:11])
    assert shown["Rounds"] == str(rounds) and float(shown["best_score"]) == pytest.approx(rmse)
    assert "the best" not in run("predict m.json valid.csv --out p.csv")
