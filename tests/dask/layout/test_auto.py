"""Automatic layouts on real workers, which are made to seem slow or far apart."""

import concurrent.futures
import re
import warnings

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import gpuhist_dist as gh
from gpuhist_dist import dask as dgh
from gpuhist_dist.backend import gpu_problem
from gpuhist_dist.dask.cluster.settings import NetworkSettings
from gpuhist_dist.dask.layout import costs, planner
from gpuhist_dist.dask.layout.hardware import LinkSpeed
from gpuhist_dist.dask.layout.inputs import shape_of
from gpuhist_dist.dask.layout.links import LinkStore, forget_links
from gpuhist_dist.errors import DeviceError, GPUHistWarning
from gpuhist_dist.jobs.runner import run_job
from gpuhist_dist.jobs.spec import parse_job
from gpuhist_dist.params import parse_params
from tests.dask.clusters import (
    PARAMS,
    SendSignal,
    WaitForFile,
    chunked,
    cpu_cluster,
    eventually,
    lease_table,
    matrix_on,
    table,
    train_locally,
    train_on_cluster,
)
from tests.monitors import monitoring

SLOW = LinkSpeed(4, False, 0.05, 1e5, 0.0, False)


@pytest.fixture
def links(client):
    forget_links(client)
    yield LinkStore(client, parse_params(PARAMS), NetworkSettings())
    forget_links(client)


@pytest.fixture
def slow_cores(monkeypatch):
    """To the client each worker has a core of its own, so slow that even a small table is work."""
    profiles = planner.LayoutPlanner._profiles

    def slow(*arguments):
        return [one._replace(processor=one.address, speed=1e-5) for one in profiles(*arguments)]

    monkeypatch.setattr(planner.LayoutPlanner, "_profiles", slow)


def with_notes(*arguments, **options):
    notes = []
    with monitoring(log=notes.append):
        return train_on_cluster(*arguments, **options), notes


def wide_table():
    X = np.random.default_rng(0).normal(size=(300, 40)).astype(np.float32)
    return X, X[:, 0] * X[:, 39] + X[:, 20]


def test_a_small_fit_takes_one_worker_and_leaves_the_others_free(client, links, tmp_path):
    matrix, expected, go = matrix_on(client), train_locally(*table()), tmp_path / "go"
    with concurrent.futures.ThreadPoolExecutor() as pool:
        options = {"callbacks": [WaitForFile(go)]}
        held = pool.submit(with_notes, client, matrix, {"workers": "auto"}, **options)
        eventually(lambda: matrix._placements)
        try:
            assert train_on_cluster(client, matrix, {"workers": "auto", "verbosity": 0}) == expected
            assert [len(lease.workers) for lease in lease_table(client).holders] == [1]
        finally:
            go.touch()
        found, (line,) = held.result()
    assert found == expected and not links.load()
    assert re.fullmatch(r"Training on 1 of 4 workers: about .* s, against .* on all 4 by .*", line)


@pytest.mark.skipif(not gpu_problem(), reason="needs a machine without a GPU")
def test_a_missing_gpu_is_one_error_and_not_a_traceback_on_each_worker(client):
    with pytest.raises(DeviceError, match="needs a usable GPU"):
        train_on_cluster(client, matrix_on(client), {"workers": "auto", "device": "cuda"})
    ask = planner._profile_off_the_loop
    assert not any(client.run(ask, "cuda", 0).values()) and all(client.run(ask, "cpu", 0).values())


def test_links_are_measured_once_for_all_fits(client, links, slow_cores):
    X, y = table(20_000)
    matrix = dgh.DaskDMatrix(client, chunked(X, 5000), chunked(y, 5000))
    found, (line,) = with_notes(client, matrix, {"workers": "auto"})
    assert found == train_locally(X, y)
    assert line.startswith("Training on 4 of 4 workers, split by rows") and "GB/s)" in line
    (link,) = links.load()
    assert link.size == 4 and 1e-6 < link.latency < 1 and 1e5 < link.bandwidth < 1e12
    for workers in ("auto", "all", 3):
        train_on_cluster(client, matrix, {"workers": workers}, rounds=1)
    assert links.load() == [link]


def test_wide_rows_are_split_by_column_unless_the_split_is_named(client, links, slow_cores):
    X, y = wide_table()
    matrix, params = dgh.DaskDMatrix(client, chunked(X, 75), chunked(y, 75)), {"max_bin": 256}
    for more, said in [
        ({"workers": "auto"}, "4 of 4 workers, split by columns"),
        ({"workers": 2, "data_split_mode": "auto"}, "2 of 4 workers, split by columns"),
        ({"data_split_mode": "auto"}, "4 of 4 workers, split by columns"),
        ({"workers": "auto", "data_split_mode": "row"}, "by rows"),
    ]:
        found, (line,) = with_notes(client, matrix, params | more)
        assert found == train_locally(X, y, params) and said in line
    assert "columns" not in line
    booster = dgh.train(client, PARAMS | params | {"workers": "auto"}, matrix, 1)["booster"]
    assert "data_split_mode" not in booster._params.given()


def test_all_workers_are_warned_of_once_if_auto_is_twice_as_quick(client, links, monkeypatch):
    def advice(link, params=()):
        links.save(link)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            train_on_cluster(client, matrix, params)
        return [str(one.message) for one in caught if one.category is GPUHistWarning]

    monkeypatch.setattr(planner, "MIN_LOST_SECONDS", 0.5)
    matrix = matrix_on(client)
    (text,) = advice(SLOW)
    assert re.fullmatch(r"workers='auto' would be about \d+ times as quick.* 1 of 4 workers", text)
    assert not advice(SLOW, {"workers": 4}) and not advice(SLOW, {"verbosity": 0})
    monkeypatch.setattr(planner, "MIN_LOST_SECONDS", 0.0)
    monkeypatch.setattr(costs, "FIT_SECONDS", 100.0)  # beside which the sums take little
    assert not advice(SLOW)


def test_sums_are_packed_on_slow_links_only(client, links):
    X, y = wide_table()
    matrix, sent = dgh.DaskDMatrix(client, chunked(X, 75), chunked(y, 75)), []
    for bandwidth in (1e12, 1e6):
        links.save(SLOW._replace(latency=1e-4, bandwidth=bandwidth))
        found, notes = with_notes(client, matrix, {"max_bin": 256, "verbosity": 2})
        assert found == train_locally(X, y, {"max_bin": 256})
        (line,) = (line for line in notes if "bytes all-reduced" in line[:30])
        sent.append(int(line.split()[-1].replace(",", "")))
    assert sent[1] < 0.45 * sent[0]


@pytest.mark.parametrize("kind", [dgh.DaskDMatrix, dgh.DaskQuantileDMatrix])
def test_recovery_may_change_the_layout(client, links, slow_cores, tmp_path, kind):
    """The links turn out to be far too slow while four workers train, and one of them dies."""
    X, y = wide_table()
    matrix, notes = kind(client, chunked(X, 75), chunked(y, 75)), []
    params = {"max_bin": 256, "workers": "auto", "checkpoint_dir": tmp_path / "checkpoints"}

    def slow_down(update):
        for size in (2, 3, 4):
            links.save(SLOW._replace(size=size, latency=1e6))

    with monitoring(on_start=slow_down, log=notes.append), pytest.warns(match="goes on after"):
        found = train_on_cluster(client, matrix, params, callbacks=[SendSignal(tmp_path, 3, 2)])
    assert found == train_locally(X, y, {"max_bin": 256})
    assert "4 of 4 workers, split by columns" in notes[0] and "on 1 of" in notes[-1]


@pytest.mark.parametrize("case", ["ref", "xgb_model"])
def test_a_quantile_matrix_gives_the_same_model_in_both_splits(client, case):
    (X, y), (other, _) = table(), table(seed=1)
    start = gh.train(PARAMS, gh.DMatrix(other, y), 3) if case == "xgb_model" else None
    found = []
    for split in ("row", "col"):
        ref = dgh.DaskQuantileDMatrix(client, chunked(other, 200)) if case == "ref" else None
        matrix = dgh.DaskQuantileDMatrix(client, chunked(X, 200), chunked(y, 200), ref=ref)
        found.append(train_on_cluster(client, matrix, {"data_split_mode": split}, xgb_model=start))
    assert found[0] == found[1]


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({}, ["Training on 1 of 4 workers"]),
        ({"workers": 2}, []),
        ({"params": {"workers": "all"}}, []),
        ({"workers": 2, "params": {"workers": "auto"}}, ["Training on 1 of 4 workers"]),
        (
            {"workers": 1, "params": {"workers": 2, "data_split_mode": "auto"}},
            ["Training on 1 of 4 workers"],
        ),
    ],
)
def test_a_job_is_automatic_unless_it_names_workers(client, tmp_path, fields, said):
    X, y = table()
    pd.DataFrame(X).assign(y=y).to_csv(tmp_path / "rows.csv", index=False, header=[*"abcdey"])
    job = {"data": str(tmp_path / "rows.csv"), "label": "y", "out": str(tmp_path / "model.json")}
    notes = []
    run_job(parse_job(job | {"rounds": 2} | fields), client, monitoring(log=notes.append))
    assert [note.split(":")[0] for note in notes if note.startswith("Training on")] == said


def test_auto_passes_over_a_layout_that_passes_a_workers_memory_limit():
    rows = da.random.default_rng(0).random((600_000, 100), np.float32, chunks=(50_000, 100))
    with cpu_cluster(2, memory_limit="700MB") as client:
        matrix, params = dgh.DaskDMatrix(client, rows, rows[:, 0]), {"workers": "auto"}
        _, notes = with_notes(client, matrix, params | {"max_bin": 4}, 0, evals=[])
    assert notes[0].startswith("Training on 2 of 2 workers") and "memory looks short" in notes[0]


def test_the_size_of_histograms_is_judged_from_a_few_rows(client, tmp_path):
    import dask.dataframe as dd

    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"fine": rng.random(2000), "flag": rng.integers(2, size=2000)})
    frame["kind"] = pd.Categorical(rng.integers(700, size=2000).astype(str))
    frame.assign(y=0.0).to_parquet(tmp_path / "rows.parquet")
    ones = chunked((rng.random((400, 1000)) < 0.01) * 1.0, 200).map_blocks(scipy.sparse.csr_matrix)
    in_frame = 256 + 2 + frame["kind"].nunique() + 1
    for matrix, bins, entries in [
        (dgh.DaskDMatrix(client, dd.from_pandas(frame, 2)), in_frame, 3),
        (dgh.DaskDMatrix.from_files(client, tmp_path / "rows.parquet", "y"), in_frame, 3),
        (dgh.DaskDMatrix(client, ones), 1000, 10),
    ]:
        shape = shape_of(parse_params({}), 1, matrix, [])
        assert (shape.bins, shape.entries_per_row) == (bins, pytest.approx(entries, rel=0.1))
