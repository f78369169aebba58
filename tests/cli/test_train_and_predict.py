import os
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import gpuhist_dist as gh
from gpuhist_dist.backend import gpu_problem
from gpuhist_dist.cli import main
from gpuhist_dist.errors import DeviceError

RNG = np.random.default_rng(2)
X = pd.DataFrame({"a": RNG.normal(size=200).round(3), "b, c": RNG.integers(0, 5, 200), "d": "x"})
Y = (X["a"] + RNG.normal(size=200) > 0).astype(int)
TRAIN = ["train", "rows.csv", "--label", "y", "--out", "model.json", "-p", "device=cpu"]
COMMAND = [sys.executable, "-m", "gpuhist_dist.cli"]


@pytest.fixture(autouse=True)
def folder(empty_folder, tmp_path):
    X.assign(y=Y).to_csv("rows.csv", index=False)
    return tmp_path


def library_model(rounds, columns=X.columns, **params):
    params = {"objective": "binary:logistic", **params}
    return gh.train(params, gh.DMatrix(X[columns], Y), rounds)


def test_train_inspect_and_predict(gpuhist, folder):
    tuning = ["-p", "eta=1e-1", "-p", 'monotone_constraints={"a": 1}', "--ignore", '"b, c",D']
    metrics = ["-p", "eval_metric=auc", "-p", "eval_metric=error", "--valid", "rows.csv"]
    status, out, err = gpuhist(*TRAIN, "--rounds", "4", *tuning, *metrics)
    assert status == 0 and "valid-auc" in out and "valid-error" in out
    for said in ("Running on the CPU", "Objective binary:logistic", "round 4/4"):
        assert said in err
    booster = library_model(4, ["a"], eta=0.1, monotone_constraints={"a": 1})
    assert (folder / "model.json").read_bytes() == booster.save_raw("json")

    assert gpuhist("inspect", "model.json") == (0, f"{booster.describe()}\n", "")
    predict = ["predict", "model.json", "rows.csv", "--out", "p.tsv", "-q", "-p", "device=cpu"]
    assert gpuhist(*predict) == (0, "", "")
    scores = pd.read_csv("p.tsv", sep="\t", dtype=np.float32)["prediction"]
    np.testing.assert_array_equal(scores, booster.inplace_predict(X))


def test_inspect_shows_the_history_in_a_checkpoint(gpuhist, folder):
    rows = gh.DMatrix(X, Y)
    booster = gh.train({"checkpoint_dir": "run"}, rows, 2, [(rows, "all")], verbose_eval=False)
    status, out, _ = gpuhist("inspect", "run/checkpoint-000002.zip")
    assert (status, out) == (0, f"{booster.describe()}\n") and "all-rmse" in out
    (folder / "checkpoint-000003.zip").write_bytes(b"PK")
    for name, words in (
        ("checkpoint-000003.zip", "no usable"),
        ("checkpoint-4.zip", "cannot read"),
    ):
        status, _, err = gpuhist("inspect", name)
        assert status == 1 and words in err


def test_job_files_run_and_options_override_them(gpuhist, folder):
    (folder / "jobs").mkdir()
    (folder / "jobs/fit.yaml").write_text(
        "data: ../rows.csv\nlabel: y\nrounds: 9\nout: model.json\n"
        "params: {learning_rate: 0.5, max_depth: 2, device: cpu}\n"
    )
    assert gpuhist("train", "jobs/fit.yaml", "--rounds", "2", "-p", "eta=0.2")[0] == 0
    expected = library_model(2, eta=0.2, max_depth=2).save_raw("json")
    assert (folder / "jobs/model.json").read_bytes() == expected
    (folder / "jobs/score.json").write_text(
        '{"model": "model.json", "data": "../rows.csv", "params": {"device": "cpu"}}'
    )
    assert gpuhist("predict", "jobs/score.json", "--out", "p.parquet")[0] == 0
    assert len(pd.read_parquet("p.parquet")) == len(X)


@pytest.mark.parametrize(
    "arguments, message",
    [
        ([*TRAIN, "-p", "max_dept=3"], "did you mean 'max_depth'"),
        ([*TRAIN, "-p", "eta"], "-p takes NAME=VALUE"),
        ([*TRAIN, "-p", "objective=reg:gamma"], "reg:gamma"),
        ([*TRAIN, "--label", "\x1b[2Jz"], r"no column '\x1b[2Jz'"),
        ([*TRAIN, "--valid", "absent\x1b.csv"], r"absent\x1b.csv: there is no such file"),
        ([*TRAIN, "--scheduler", "nothing://at-all"], "cannot reach a Dask scheduler"),
        ([*TRAIN, "--scheduler", "tls://127.0.0.1:1"], "has no certificate; set DASK_CONFIG"),
        (["train", "rows.csv", "--label", "y"], "--out FILE"),
        (["train", "rows.csv", "--out", "model.json", "-p", "device=cpu"], "--label COLUMN"),
        (["train", "absent.yaml"], "absent.yaml: No such file"),
        (["predict", "rows.csv"], "give the data after the model"),
        (["inspect", "rows.csv"], "cannot load rows.csv"),
        pytest.param(
            [*TRAIN[:-1], "device=cuda"],
            "needs a usable GPU",
            marks=pytest.mark.skipif(not gpu_problem(), reason="needs a machine without a GPU"),
        ),
    ],
)
def test_an_error_is_one_line_and_leaves_no_file(gpuhist, folder, arguments, message):
    status, out, err = gpuhist(*arguments, *(["-q"] if arguments[0] == "train" else []))
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert err.startswith("error: ") and message in err
    assert [path.name for path in folder.iterdir()] == ["rows.csv"]


def test_an_error_on_a_worker_is_one_line_too(capfd, folder):
    X.assign(y=Y, a=np.inf).to_csv("rows.csv", index=False)
    with pytest.raises(SystemExit, match="1"):
        main([*TRAIN, "--workers", "2", "-q"])
    (line,) = capfd.readouterr().err.splitlines()
    assert line.startswith(f"error: {folder}/rows.csv, row 1: column 'a' has 'inf'")


def test_a_terminal_gets_a_bar(gpuhist, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    status, _, err = gpuhist(*TRAIN, "--rounds", "3")
    assert status == 0 and "3/3" in err and "round 3/3" not in err


@pytest.mark.parametrize("terminal", [False, True])
def test_a_long_read_shows_its_bytes_before_the_rounds(gpuhist, monkeypatch, terminal):
    monkeypatch.setattr("gpuhist_dist.data.files.survey.SECONDS_BETWEEN_REPORTS", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    status, _, err = gpuhist(*TRAIN, "--rounds", "3")
    assert status == 0 and "3/3" in err
    assert terminal or err.index("Reading: 0 of 0 MB") < err.index("round ")


def test_advice_for_a_job_file_names_the_field(gpuhist, folder):
    (folder / "rows.csv").write_text("x,y\n1,1\n2,\n")
    (folder / "job.yaml").write_text("data: rows.csv\nlabel: y\nout: m.json\n")
    assert "add drop_unlabelled: true to" in gpuhist("train", "job.yaml")[2]
    assert "add --drop-unlabelled to" in gpuhist(*TRAIN)[2]


@pytest.mark.parametrize(
    "stop, cluster", [(signal.SIGTERM, []), (signal.SIGINT, ["--workers", "2"])]
)
def test_a_signal_saves_and_the_same_command_resumes(gpuhist, folder, stop, cluster):
    command = [*TRAIN, "--checkpoint-dir", "saved", "-p", "max_depth=2"]
    endless = [*COMMAND, *command, *cluster, "--rounds", "1000000"]
    with subprocess.Popen(endless, stderr=subprocess.PIPE, text=True, process_group=0) as process:
        try:
            assert any(line.startswith("round ") for line in process.stderr)
            os.killpg(process.pid, stop)  # its own group, as a terminal or Slurm would
            last_words = process.stderr.read()
            assert process.wait() == 128 + stop
        finally:
            process.kill()
    assert "Traceback" not in last_words, last_words
    assert not (folder / "model.json").exists()
    done = int(last_words.partition("after round ")[2].split()[0].replace(",", ""))
    status, _, err = gpuhist(*command, "--rounds", str(done + 2))
    assert status == 0 and f"Resuming after round {done:,}\n" in err
    expected = library_model(done + 2, max_depth=2).save_raw("json")
    assert (folder / "model.json").read_bytes() == expected


def test_a_local_run_on_parquet_loads_no_slow_library():
    X.assign(y=Y).to_parquet("rows.parquet")
    script = (
        "import sys, contextlib; from gpuhist_dist.cli import main\n"
        "with contextlib.suppress(SystemExit): main(sys.argv[1:])\n"
        "print({'distributed', 'dask', 'duckdb', 'sklearn', 'pandas'} & set(sys.modules))"
    )
    arguments = ["train", "rows.parquet", *TRAIN[2:], "--rounds", "1", "--workers", "1"]
    printed = subprocess.check_output([sys.executable, "-c", script, *arguments], text=True)
    assert printed.startswith("Wrote model.json") and printed.endswith("set()\n")


def test_small_files_start_no_cluster_on_a_machine_with_many_gpus(monkeypatch, capsys):
    def no_cluster(*arguments):
        raise DeviceError("a cluster was started")

    monkeypatch.setattr("gpuhist_dist.cli.running.gpu_problem", lambda: None)
    monkeypatch.setattr("gpuhist_dist.cli.running.gpu_count", lambda: 8)
    monkeypatch.setattr("gpuhist_dist.dask.cluster.local.local_cluster", no_cluster)
    for more, said in [
        (["--rounds", "2"], "Using 1 of 8 GPUs: "),
        (["--rounds", "2", "-p", "workers=all"], "a cluster was started"),
        (["--rounds", "2", "--workers", "8"], "a cluster was started"),
        (["--rounds", "2000000000"], "a cluster was started"),
    ]:
        with pytest.raises(SystemExit):
            main([*TRAIN[:-2], *more])
        assert said in capsys.readouterr().err
