"""However rows are partitioned, the model is that of one process."""

import asyncio
import gc
import threading

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from distributed import Client, futures_of, get_worker, wait
from hypothesis import given, settings
from hypothesis import strategies as st

import gpuhist_dist as gh
from gpuhist_dist import dask as dgh
from gpuhist_dist.dask.cluster import cores
from gpuhist_dist.dask.matrix import partition_info, shard_cache
from gpuhist_dist.data.convert import columns
from gpuhist_dist.errors import DataError, GPUHistWarning, ParameterError
from gpuhist_dist.threads import thread_count
from tests.dask.clusters import (
    PARAMS,
    ROUNDS,
    chunked,
    eventually,
    on_threads,
    table,
    train_locally,
    train_on_cluster,
)

X, Y = table()
FRAME = pd.DataFrame(X, columns=list("abcde")).assign(y=Y)
FEATURES = list("abcde")


def cuts_of(rows):
    bounds = st.lists(st.integers(0, rows), max_size=5).map(lambda cuts: [0, *sorted(cuts), rows])
    return bounds.map(lambda edges: tuple(np.diff(edges).tolist()))


def frame_of(*parts):
    meta = parts[0].iloc[:0]
    return dd.from_delayed(list(map(dask.delayed, parts)), meta=meta, verify_meta=False)


@settings(max_examples=8)
@given(features=cuts_of(500), labels=cuts_of(500))
def test_any_partitioning_gives_the_same_model(four_workers, features, labels):
    matrix = dgh.DaskDMatrix(four_workers, chunked(X, features), chunked(Y, labels))
    assert train_on_cluster(four_workers, matrix) == train_locally(X, Y)


@pytest.mark.parametrize(
    ("features", "labels"),
    [((0, 250, 0, 250), (0, 250, 0, 250)), ((300, 200), (250, 250)), ((3,), (1, 2))],
)
def test_empty_misaligned_and_too_few_rows(client, features, labels):
    rows, weight = sum(features), np.abs(Y)
    collections = chunked(X[:rows], features), chunked(Y[:rows], labels)
    matrix = dgh.DaskDMatrix(client, *collections, weight=chunked(weight[:rows], 2 + rows // 7))
    assert train_on_cluster(client, matrix) == train_locally(
        X[:rows], Y[:rows], fields={"weight": weight[:rows]}
    )


@pytest.mark.parametrize(
    "params",
    [
        {"data_split_mode": "col"},
        {"tree_method": "exact"},
        {"tree_method": "approx"},
        {"external_memory": "disk", "page_rows": 64, "debug_synchronize": True},
    ],
    ids=str,
)
def test_other_methods(client, params):
    matrix = dgh.DaskDMatrix(client, chunked(X, 130), chunked(Y, 130))
    expected = train_locally(
        X, Y, params
    )  # first, so that one process compiles its kernels, not four
    assert train_on_cluster(client, matrix, params) == expected


def test_ucx_gives_the_same_model(client):
    pytest.importorskip("ucxx")
    matrix = dgh.DaskDMatrix(client, chunked(X, 130), chunked(Y, 130))
    assert train_on_cluster(client, matrix, {"collective": "ucx"}) == train_locally(X, Y)


def test_lopsided_rows_on_one_worker_are_spread_evenly(client, capsys):
    sizes, holder = (440, 20, 20, 20), min(client.nthreads())
    collections = client.persist([chunked(X, sizes), chunked(Y, sizes)], workers=[holder])
    matrix = dgh.DaskDMatrix(client, *collections)
    assert train_on_cluster(client, matrix, {"verbosity": 2}) == train_locally(X, Y)
    assert "rows on each rank: 125, 125, 125, 125" in capsys.readouterr().out
    held = client.run(lambda: [kept.shard.n_rows for kept in shard_cache.entries.values()])
    assert all(125 in rows for rows in held.values())


def test_one_validation_row_and_early_stopping(client):
    valid = dgh.DaskDMatrix(client, chunked(X[:1], 1), chunked(-Y[:1], 1))
    matrix = dgh.DaskDMatrix(client, chunked(X, 200), chunked(Y, 200))
    found = train_on_cluster(
        client, matrix, rounds=50, evals=[(valid, "v")], early_stopping_rounds=2
    )
    evals = [(gh.DMatrix(X[:1], -Y[:1]), "v")]
    assert found == train_locally(X, Y, rounds=50, evals=evals, early_stopping_rounds=2)
    assert len(found[1]["v"]["rmse"]) < 50


def test_rows_sorted_by_class(client):
    classes = np.repeat([0, 1, 2], [300, 198, 2])
    params = {"objective": "multi:softprob", "num_class": 3}
    matrix = dgh.DaskDMatrix(client, chunked(X, 125), chunked(classes, 125))
    assert train_locally(X, classes, params, 2) == train_on_cluster(client, matrix, params, 2)


def test_columns_of_a_parquet_folder(client, tmp_path):
    wide = FRAME.assign(**{f"unused{number}": Y + number for number in range(8)})
    dd.from_pandas(wide, npartitions=10).to_parquet(tmp_path, compute_kwargs={"scheduler": "sync"})
    frame = dd.read_parquet(tmp_path)
    assert frame[FEATURES].optimize().npartitions != frame.y.optimize().npartitions
    matrix = dgh.DaskDMatrix(client, frame[FEATURES], frame.y)
    assert train_on_cluster(client, matrix) == train_locally(FRAME[FEATURES], Y)


def test_rows_stay_paired_through_an_unseeded_shuffle(client):
    frame = dd.from_pandas(FRAME.assign(a=Y), npartitions=4)
    frame = frame.map_partitions(lambda part: part.sample(frac=1).reset_index(drop=True))
    matrix = dgh.DaskDMatrix(client, frame[FEATURES], frame.y)
    _, history = train_on_cluster(client, matrix, {"colsample_bynode": 1, "eta": 1})
    assert history["train"]["rmse"][-1] < Y.std() / 2


@pytest.mark.parametrize("shuffled", [False, True])
def test_features_and_label_share_one_reading(client, tmp_path, shuffled):
    def read(first, columns=None):
        with (tmp_path / "log").open("a") as log:
            log.write(f"{first}\n")
        return FRAME.assign(a=Y).iloc[first : first + len(Y) // 2 + 1][columns or FRAME.columns]

    frame = dd.from_map(read, [0, len(Y) // 2 + 1], meta=FRAME.assign(a=Y).iloc[:0])
    frame = frame.shuffle("b") if shuffled else frame
    matrix = dgh.DaskQuantileDMatrix(client, frame.drop(columns="y"), frame["y"])
    _, history = train_on_cluster(client, matrix, {"colsample_bynode": 1, "eta": 1})
    assert len((tmp_path / "log").read_text().split()) == 2
    assert history["train"]["rmse"][-1] < Y.std() / 2


def test_a_range_index_is_compared_with_any_other(client):
    features = frame_of(FRAME[FEATURES].iloc[:7], FRAME[FEATURES].iloc[7:])
    for label in FRAME.y, FRAME.y.set_axis(list(FRAME.index)):
        assert dgh.DaskDMatrix(client, features, frame_of(label)).num_row() == len(Y)
        with pytest.raises(DataError, match="mispaired"):
            dgh.DaskDMatrix(client, features, frame_of(label.iloc[::-1]))


def test_a_worker_reads_text_once_with_its_share_of_the_cores(monkeypatch):
    threads, encode = [], columns.encode
    monkeypatch.setattr(columns, "encode", lambda c: threads.append(thread_count()) or encode(c))
    monkeypatch.setattr(cores, "CPU_COUNT", 7)
    monkeypatch.setattr(cores, "core_count", lambda: 7)
    frame = FRAME.assign(e=np.where(Y > 0, "high", "low"))
    with on_threads(1, threads_per_worker=1) as cluster, Client(cluster) as client:
        lazy = dd.from_pandas(frame, npartitions=3)
        matrix = dgh.DaskQuantileDMatrix(client, lazy[FEATURES], lazy.y)
        model = train_on_cluster(client, matrix)
        assert threads == [7] * (3 + 2)  # the partitions, and a sample of rows from two
        assert not partition_info._columns_read
    assert model == train_locally(frame[FEATURES], Y)


def test_a_workers_one_thread_goes_on_while_large_frames_are_inspected(monkeypatch):
    together, inspect = threading.Barrier(3, timeout=60), partition_info._inspect

    def at_once(partition, **options):
        together.wait()
        return inspect(partition, **options)

    monkeypatch.setattr(partition_info, "MIN_CELLS_TO_SECEDE", 0)
    monkeypatch.setattr(partition_info, "_inspect", at_once)
    with on_threads(1, threads_per_worker=1) as cluster, Client(cluster) as client:
        assert dgh.DaskDMatrix(client, dd.from_pandas(FRAME, npartitions=3)).num_row() == len(Y)


def test_unknown_chunks_and_chunked_columns(client):
    keep = Y > 0
    data = da.from_array(X, chunks=(100, 2))[chunked(keep, 100)]
    label = dd.from_pandas(FRAME, npartitions=3).query("y > 0").y.to_dask_array()
    assert np.isnan(data.shape[0]) and np.isnan(label.shape[0])
    assert train_on_cluster(client, dgh.DaskDMatrix(client, data, label)) == train_locally(
        X[keep], Y[keep]
    )


def test_sparse_partitions(client):
    rows = scipy.sparse.csr_matrix(np.where(X > 0, X, 0))
    data = chunked(np.where(X > 0, X, 0), 180).map_blocks(scipy.sparse.csr_matrix)
    assert train_locally(rows, Y) == train_on_cluster(
        client, dgh.DaskDMatrix(client, data, chunked(Y, 100))
    )


@pytest.mark.parametrize("shuffled", [False, True])
def test_queries_are_regrouped(client, shuffled):
    rng = np.random.default_rng(1)
    qid = np.repeat(rng.integers(-(2**63), 2**63, 25), 20)
    qid = rng.permutation(qid) if shuffled else qid
    grades, params = (Y > 0).astype(int) + (Y > 1), {"objective": "rank:ndcg"}
    matrix = dgh.DaskDMatrix(client, chunked(X, 52), chunked(grades, 52), qid=chunked(qid, 208))
    order = np.argsort(pd.factorize(qid)[0], kind="stable")
    model, history = train_locally(X[order], grades[order], params, 3, {"qid": qid[order]})
    assert train_on_cluster(client, matrix, params, 3) == (model, history)
    booster = gh.Booster(model_file=model)
    found = client.compute(dgh.predict(client, booster, matrix)).result()
    np.testing.assert_array_equal(found, booster.inplace_predict(X))


def test_mispaired_rows_are_refused(client):
    frame = dd.from_pandas(FRAME, npartitions=3)
    backwards = frame_of(FRAME[:99:-1], FRAME[99::-1])
    with pytest.raises(DataError, match="label has the same index values as data, in another"):
        dgh.DaskDMatrix(client, frame[FEATURES], backwards.y)
    with pytest.raises(DataError, match="label has 499 rows, but the data has 500"):
        dgh.DaskDMatrix(client, frame[FEATURES], chunked(Y[1:], 100))
    dgh.DaskDMatrix(client, frame[FEATURES], frame_of(FRAME[:7], FRAME[7:]).y)


def test_wrong_arguments_are_named(client):
    with pytest.raises(DataError, match="label must be a Dask array"):
        dgh.DaskDMatrix(client, chunked(X, 100), Y)
    with pytest.raises(DataError, match="dtrain must be a DaskDMatrix, not DMatrix"):
        dgh.train(client, {}, gh.DMatrix(X, Y))
    with pytest.raises(ParameterError, match=r"must be a distributed\.Client"):
        dgh.DaskDMatrix(chunked(X, 100), chunked(Y, 100))


@pytest.mark.parametrize("form", ["own categories", "unknown categories", "strings"])
def test_categories_that_differ_between_partitions(client, form):
    whole = pd.DataFrame({"kind": [*"ab" * 50, *"cb" * 50, None]})
    label = whole.kind.map({"a": 0, "b": 10, "c": 20}).fillna(5)
    parts = [whole[:100], whole[100:]]
    if form == "own categories":
        orders = (["b", "a"], ["c", "b"])
        parts = [p.astype(pd.CategoricalDtype(o)) for p, o in zip(parts, orders, strict=True)]
    data = frame_of(*parts)
    data = data.astype("category") if form == "unknown categories" else data
    params = {"eta": 1, "subsample": 1, "reg_lambda": 0}
    matrix = dgh.DaskDMatrix(client, data, dd.from_pandas(label, npartitions=2))
    model, history = train_on_cluster(client, matrix, params)
    assert (model, history) == train_locally(whole, label, params)
    found = client.compute(dgh.predict(client, gh.Booster(model_file=model), data)).result()
    np.testing.assert_allclose(found, label, atol=1e-3)


def test_nullable_and_time_columns(client):
    frame = pd.DataFrame(
        {
            "count": pd.array(np.round(X[:, 0] * 3), "Int64"),
            "flag": pd.array(X[:, 1] > 0, "boolean"),
            "arrow": pd.array(X[:, 2], "float[pyarrow]"),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(500), "D"),
        }
    )
    matrix = dgh.DaskDMatrix(client, dd.from_pandas(frame, npartitions=3), chunked(Y, 500))
    assert train_on_cluster(client, matrix) == train_locally(frame, Y)


def test_warnings_of_workers_reach_the_client_once(client):
    dates = pd.DataFrame({"date": 20180131 + np.arange(500) % 2, "kind": "a"})
    with pytest.warns(GPUHistWarning, match="column 'date'") as caught:
        dgh.DaskDMatrix(client, dd.from_pandas(dates, npartitions=4), chunked(Y, 500))
    assert len(caught) == 1
    seen, unseen = (
        dgh.DaskDMatrix(client, dd.from_pandas(rows, 4), chunked(Y, 500))
        for rows in (pd.DataFrame({"kind": kind, "x": Y}) for kind in "az")
    )
    for _ in range(2):
        with pytest.warns(GPUHistWarning, match="column 'kind'") as caught:
            train_on_cluster(client, seen, evals=[(unseen, "valid")])
        assert len(caught) == 1


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("c", np.inf, "column 'c'.* row 410|row 410.*column 'c'"),
        ("y", np.nan, "label.* row 410"),
        ("y", 2, "label.* row 410|row 410.*label"),
        ("w", -1, "weight.* row 410"),
    ],
)
def test_a_bad_value_on_one_worker_is_named(client, column, value, message):
    frame = FRAME.assign(y=(Y > 0) * 1.0, w=1.0)
    frame.loc[410, column] = value
    frame = dd.from_pandas(frame, npartitions=3)
    matrix = dgh.DaskDMatrix(client, frame[FEATURES], frame.y, weight=frame.w)
    with pytest.raises(DataError, match=message):
        train_on_cluster(client, matrix, {"objective": "binary:logistic"})


def bins_held(client):
    found = client.run(lambda: [id(kept.shard.binned) for kept in shard_cache.entries.values()])
    return [each for ids in found.values() for each in ids]


def test_bins_are_reused_and_go_with_their_matrix(client):
    gc.collect()
    eventually(lambda: not bins_held(client))
    matrix = dgh.DaskDMatrix(client, chunked(X, 200), chunked(Y, 200))
    train_on_cluster(client, matrix)
    before = bins_held(client)
    assert train_on_cluster(client, matrix, {"eta": 0.1}) == train_locally(X, Y, {"eta": 0.1})
    assert bins_held(client) == before and len(before) == 4
    del matrix
    eventually(lambda: not bins_held(client))


@pytest.mark.parametrize("quantile", [True, False])
def test_raw_partitions_go_once_binned(client, quantile):
    data, (Xv, yv) = chunked(X, 170) + 0, table(90, seed=1)
    kind, params = dgh.DaskQuantileDMatrix, {}
    if not quantile:
        kind, params = dgh.DaskDMatrix, {"external_memory": "disk"}
    matrix = kind(client, data, chunked(Y, 170))
    valid = kind(client, chunked(Xv, 50), chunked(yv, 50))
    evals = [(gh.DMatrix(Xv, yv), "valid")]

    def raw_is_held():
        return any(data.name in str(key) for keys in client.has_what().values() for key in keys)

    assert raw_is_held()
    for more in ({}, {}, {"max_bin": 8}):
        found = train_on_cluster(client, matrix, params | more, evals=[(valid, "valid")])
        assert found == train_locally(X, Y, more, evals=evals)
        eventually(lambda: not raw_is_held())
    assert train_on_cluster(client, matrix, {"tree_method": "approx"}) == train_locally(
        X, Y, {"tree_method": "approx"}
    )


def test_a_quantile_matrix_keeps_to_its_max_bin_and_ref(client):
    other = table(300, seed=2)
    ref = dgh.DaskQuantileDMatrix(client, *(chunked(each, 100) for each in other), max_bin=32)
    with pytest.raises(ParameterError, match="max_bin=32"):
        train_on_cluster(client, ref, {"max_bin": 64})
    matrix = dgh.DaskQuantileDMatrix(client, chunked(X, 170), chunked(Y, 170), ref=ref)
    local = gh.QuantileDMatrix(X, Y, ref=gh.QuantileDMatrix(*other, max_bin=32))
    assert train_on_cluster(client, matrix)[0] == gh.train(PARAMS, local, ROUNDS).save_raw("json")


def test_shards_survive_a_rebalance(client, request):
    # It might drop one copy of the shard's result, and this test would then drop the last.
    client.amm.stop()
    request.addfinalizer(client.amm.start)
    data = client.persist(chunked(X, 50))
    wait(futures_of(data))
    matrix = dgh.DaskDMatrix(client, data, chunked(Y, 50))
    train_on_cluster(client, matrix)
    shards, workers = matrix._placements[0].shards, list(matrix._placements[0].workers)
    # What the memory manager does to a result that it finds on two workers.
    copy = client.submit(id, shards[0], workers=[workers[1]])
    copy.result()
    key, holder = shards[0].key, workers[0]
    client.run_on_scheduler(
        lambda dask_scheduler: dask_scheduler.request_remove_replicas(
            holder, [key], stimulus_id="x"
        )
    )
    eventually(lambda: not client.run(lambda: key in shard_cache.entries)[holder])
    assert train_on_cluster(client, matrix, {"max_restarts": 0}) == train_locally(X, Y)


def test_a_new_worker_caches_two_shards_at_once(monkeypatch):
    both, make_shard = threading.Barrier(2, timeout=60), shard_cache.make_shard

    def at_once(*arguments, **options):
        shard = make_shard(*arguments, **options)
        # Its event loop is kept busy until both shards are in the cache.
        if both.wait() == 0:
            get_worker().loop.add_callback(eventually, lambda: len(shard_cache.entries) >= 2)
        both.wait()
        return shard

    monkeypatch.setattr(shard_cache, "make_shard", at_once)
    monkeypatch.setattr(shard_cache, "entries", {})
    with on_threads(1, threads_per_worker=2) as cluster, Client(cluster) as client:
        matrix, same = (dgh.DaskDMatrix(client, chunked(X, 500), chunked(Y, 500)) for _ in "ab")
        assert train_on_cluster(
            client, matrix, {"max_restarts": 0}, evals=[(same, "train")]
        ) == train_locally(X, Y)


def test_a_run_continued_on_threads_with_an_asynchronous_client(client):
    matrix = dgh.DaskDMatrix(client, chunked(X, 130), chunked(Y, 130))
    first = dgh.train(client, PARAMS, matrix, 4)["booster"]

    async def go_on():
        async with (
            on_threads(2, asynchronous=True) as cluster,
            Client(cluster, asynchronous=True, set_as_default=False) as other,
        ):
            matrix = await dgh.DaskDMatrix(other, chunked(X, 77), chunked(Y, 77))
            out = await dgh.train(other, PARAMS, matrix, 4, xgb_model=first)
            scores = await other.compute(await dgh.predict(other, out, matrix))
            return out["booster"], scores

    booster, scores = asyncio.run(go_on())
    assert booster.save_raw("json") == train_locally(X, Y)[0]
    np.testing.assert_array_equal(scores, booster.inplace_predict(X))
