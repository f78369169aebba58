"""Real ranks under Dask-CUDA. They share one GPU and take turns on it, so the models are tiny."""

import contextlib
import gc
import importlib.util
import os
import pickle
import re
import signal
import subprocess
import sys
from unittest import mock

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest

import gpuhist_dist as gh
from benchmarks import clusters
from benchmarks.clusters import grow
from benchmarks.soak_stall import stall_after_next_round
from gpuhist_dist import dask as dgh
from gpuhist_dist.backend import open_backend
from gpuhist_dist.callback import EarlyStopping, LearningRateScheduler, TrainingCallback
from gpuhist_dist.collective import get_rank
from gpuhist_dist.dask.cluster.local import KEEP_LOST_WORKERS, local_cluster
from gpuhist_dist.dask.cluster.settings import NetworkSettings
from gpuhist_dist.dask.doctor import examine
from gpuhist_dist.dask.layout.hardware import LinkSpeed
from gpuhist_dist.dask.layout.links import LinkStore, forget_links
from gpuhist_dist.errors import CollectiveError, DeviceError, GPUHistWarning
from gpuhist_dist.params import parse_params
from gpuhist_dist.training.pacing import WINDOW_SECONDS
from tests.dask.clusters import (
    SendSignal,
    chunked,
    eventually,
    signal_on_call,
    table,
    train_locally,
    train_on_cluster,
)
from tests.monitors import monitoring
from tests.tuning.searches import same

pytestmark = [pytest.mark.gpu, pytest.mark.timeout(90)]

X, Y = table(2000)
SIZES = (900, 0, 37, 1063)
CUDA = {"device": "cuda", "timeout": 30}
ROUNDS = 3


def needs(*modules):
    absent = [name for name in modules if not importlib.util.find_spec(name)]
    return pytest.mark.skipif(bool(absent), reason=f"needs {absent}")


@contextlib.contextmanager
def sharing_a_gpu(workers, **options):
    with dask.config.set(KEEP_LOST_WORKERS), clusters.sharing_a_gpu(workers, **options) as client:
        yield client


def to_device(block):
    import cupy

    return cupy.asarray(block)


def on_gpu(array, sizes=SIZES):
    return chunked(array, sizes).map_blocks(to_device, meta=to_device(array[:0]))


def check_same_bytes(client, params=(), **options):
    params = dict(params)
    matrix = dgh.DaskDMatrix(client, on_gpu(X), on_gpu(Y, (1000, 1000)))
    found = train_on_cluster(client, matrix, params | CUDA, ROUNDS, **options)
    assert found == train_locally(X, Y, params | {"collective": "auto"}, ROUNDS)


@pytest.fixture(scope="module")
def growing():
    with sharing_a_gpu(1) as client:
        yield client


@pytest.fixture
def three(growing):
    grow(growing, 3)
    return growing


@pytest.mark.parametrize("workers", [1, 2, 3])
def test_nccl_ranks_give_the_bytes_of_one_cpu_process(growing, workers):
    grow(growing, workers)
    eventually(lambda: len(growing.nthreads()) == workers)  # in another order, some must leave
    check_same_bytes(growing, {"collective": "nccl", "debug_synchronize": True})


@pytest.mark.parametrize("params", [{}, {"split_outputs": 2, "data_split_mode": "col"}], ids=str)
def test_vector_leaves_over_nccl(three, params):
    quantiles = {"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.5, 0.9]}
    check_same_bytes(three, quantiles | params | {"multi_strategy": "multi_output_tree"})


@pytest.mark.parametrize(
    "params",
    [
        {"rate_drop": 0.5, "one_drop": True},
        {"rate_drop": 0.5, "sample_type": "weighted", "data_split_mode": "col"},
        {"process_type": "update", "updater": "refresh,prune", "gamma": 20},
        {"process_type": "update", "updater": "refresh", "objective": "reg:absoluteerror"},
    ],
    ids=["dart", "dart by columns", "refresh and prune", "refresh to medians"],
)
def test_earlier_trees_change_alike_over_nccl(three, params):
    start, _ = train_locally(*table(seed=1), rounds=ROUNDS)
    matrix = dgh.DaskDMatrix(three, on_gpu(X), on_gpu(Y))
    on_nccl = params | CUDA | {"collective": "nccl"}
    found = train_on_cluster(three, matrix, on_nccl, ROUNDS, xgb_model=start)
    assert found == train_locally(X, Y, params, ROUNDS, xgb_model=start)
    before, after = (gh.Booster(model_file=raw)[:ROUNDS] for raw in (start, found[0]))
    assert (before.inplace_predict(X) != after.inplace_predict(X)).any()


def test_auto_takes_one_of_the_workers_that_share_a_gpu(three):
    notes = []
    with monitoring(log=notes.append):
        check_same_bytes(three, {"workers": "auto"})
    assert notes[0].startswith("Training on 1 of 3 workers: ")


@pytest.mark.parametrize("params", [{}, {"num_parallel_tree": 3}, {"tree_method": "approx"}])
def test_packed_sums_over_nccl(three, params):
    store, sent = LinkStore(three, parse_params(CUDA), NetworkSettings()), []
    for bandwidth in (1e13, 1e5):
        store.save(LinkSpeed(3, False, 1e-5, bandwidth, 1.0, True))
        notes = []
        with monitoring(log=notes.append):
            check_same_bytes(three, params | {"verbosity": 2, "max_bin": 256})
        line = next(line for line in notes if "bytes all-reduced" in line[:30])
        sent.append(int(line.split()[-1].replace(",", "")))
    forget_links(three)
    assert sent[1] < 0.5 * sent[0]


@pytest.mark.parametrize(
    "params",
    [
        {"data_split_mode": "col"},
        {"tree_method": "exact"},
        {"tree_method": "approx"},
        {"grow_policy": "lossguide", "max_leaves": 5, "max_depth": 0},
        {"external_memory": "host", "page_rows": 256},
        {"num_parallel_tree": 3},
        {"objective": "reg:quantileerror", "quantile_alpha": [0.3, 0.7]},
    ],
    ids=lambda params: next(iter(params.values())),
)
def test_every_method_over_nccl(three, params):
    check_same_bytes(three, params | {"collective": "nccl"})


def test_rows_of_a_file_go_from_the_gpu_that_read_them_to_the_others(three, tmp_path):
    rows = pd.DataFrame(X).rename(columns=str).assign(y=Y, shop=list("abcd") * (len(Y) // 4))
    rows.to_parquet(path := tmp_path / "rows.parquet")
    cpu = {"device": "cpu"}
    expected = gh.train(cpu, gh.DMatrix.from_files(path, "y", params=cpu), ROUNDS)
    matrix = dgh.DaskDMatrix.from_files(three, path, "y", params=CUDA)
    path.unlink()
    assert dgh.train(three, CUDA, matrix, ROUNDS)["booster"].save_raw() == expected.save_raw()


def test_nccl_ranks_discard_the_same_rounds_after_an_early_stop(three):
    def set_window_seconds(seconds):
        from gpuhist_dist.training import pacing

        pacing.WINDOW_SECONDS = seconds

    params = {"num_parallel_tree": 2, "max_depth": 1}
    options = {"callbacks": [EarlyStopping(4, min_delta=100), LearningRateScheduler([0.5] * 12)]}
    matrix = dgh.DaskDMatrix(three, on_gpu(X), on_gpu(Y))
    three.run(set_window_seconds, 1e6)  # ranks that take turns are too slow for long windows
    try:
        found = train_on_cluster(
            three, matrix, params | CUDA | {"collective": "nccl"}, 12, **options
        )
    finally:
        three.run(set_window_seconds, WINDOW_SECONDS)
    assert found == train_locally(X, Y, params, 12, **options)
    assert [len(scores) for scores in found[1]["train"].values()] == [5]


def test_one_nccl_rank_pages_for_lack_of_memory(three):
    def shorten(dask_worker):
        from gpuhist_dist.backend.cuda import CudaBackend

        stack = dask_worker.patches = contextlib.ExitStack()
        stack.enter_context(mock.patch.object(CudaBackend, "free_bytes", lambda self: 450_000))
        spy = {"autospec": True, "side_effect": CudaBackend.pinned_bytes}
        stack.pinning = stack.enter_context(mock.patch.object(CudaBackend, "pinned_bytes", **spy))

    def restore(dask_worker):
        dask_worker.patches.close()
        return dask_worker.patches.pinning.called

    x, y = np.random.default_rng(0).random((18_000, 48), np.float32), np.arange(18_000) % 7
    matrix, short = dgh.DaskDMatrix(three, on_gpu(x, 2000), on_gpu(y, 2000)), max(three.nthreads())
    three.run(shorten, workers=[short])
    try:
        found = train_on_cluster(three, matrix, CUDA | {"collective": "nccl"}, ROUNDS)
    finally:
        paged = three.run(restore, workers=[short])[short]
    assert paged and found == train_locally(x, y, rounds=ROUNDS)


def test_wide_data_is_scattered_in_waves_inside_the_graph(three):
    wide = np.random.default_rng(0).normal(size=(len(Y), 300)).astype(np.float32)
    matrix, params = dgh.DaskDMatrix(three, on_gpu(wide), on_gpu(Y)), {"max_depth": 7}
    params |= {"colsample_bytree": 1, "min_child_weight": 0}
    found = train_on_cluster(three, matrix, params | CUDA | {"collective": "nccl"}, 2)
    assert found == train_locally(wide, Y, params, 2)


@pytest.mark.parametrize("columns", [5, 300])
def test_after_the_first_tree_the_host_makes_no_call_to_nccl(three, columns):
    class Counting(TrainingCallback):
        def before_iteration(self, model, epoch, evals_log):
            from gpuhist_dist.collective.nccl import NcclGroup

            queue = NcclGroup._queue
            self.patch = mock.patch.object(NcclGroup, "_queue", autospec=True, side_effect=queue)
            self.calls = self.patch.start()

        def after_iteration(self, model, epoch, evals_log):
            self.patch.stop()
            model.set_attr(**{f"calls_{epoch}": str(self.calls.call_count)})
            del self.patch, self.calls

    x = np.random.default_rng(0).normal(size=(len(Y), columns)).astype(np.float32)
    matrix, params = dgh.DaskDMatrix(three, on_gpu(x), on_gpu(Y)), {"collective": "nccl"}
    booster = dgh.train(three, params | CUDA, matrix, 3, callbacks=[Counting()])["booster"]
    first, *later = (int(booster.attr(f"calls_{epoch}")) for epoch in range(3))
    assert first > 6 and later == [0, 0]


@pytest.mark.parametrize("collective", ["tcp", pytest.param("ucx", marks=needs("ucxx"))])
def test_other_collectives_give_the_same_bytes(three, collective):
    check_same_bytes(three, {"collective": collective})


def test_doctor_times_sums_and_checks_reduce_scatter(three):
    report = examine(three)
    checks = {check.collective: check for check in report.checks}
    assert checks["nccl"].problem is None and checks["tcp"].problem is None, report
    assert checks["nccl"].transports == ("NET/Socket",)
    assert all(facts["GPU"] and facts["NCCL"] for facts in report.workers.values())


def test_predictions_stay_on_the_device(three):
    import cupy

    booster = gh.train({"device": "cuda"}, gh.DMatrix(X, Y), 2)
    data, matrix = on_gpu(X), dgh.DaskDMatrix(three, on_gpu(X))
    for predict, rows in ((dgh.predict, data), (dgh.inplace_predict, data), (dgh.predict, matrix)):
        found = predict(three, booster, rows)
        assert isinstance(found, da.Array) and isinstance(found._meta, cupy.ndarray)
        np.testing.assert_array_equal(found.compute().get(), booster.inplace_predict(X))


class Raise(TrainingCallback):
    def after_iteration(self, model, epoch, evals_log):
        if get_rank() == 1:
            raise KeyError("on one rank")
        return False


def test_an_exception_frees_ranks_that_wait_in_nccl(three):
    with pytest.raises(KeyError, match="on one rank"):
        check_same_bytes(three, {"collective": "nccl"}, callbacks=[Raise()])
    check_same_bytes(three, {"collective": "nccl"})


class EndsAtTheClient(TrainingCallback):
    on_client = True

    def __init__(self, error=None):
        self.error, self.epochs = error, []

    def after_iteration(self, model, epoch, evals_log):
        self.epochs.append(epoch)
        if epoch + 1 == ROUNDS and self.error:
            raise self.error
        return epoch + 1 == ROUNDS


def test_a_callback_at_the_client_stops_nccl_ranks_that_are_ahead(three):
    on_nccl, before = CUDA | {"collective": "nccl"}, set(three.nthreads())
    matrix = dgh.DaskDMatrix(three, on_gpu(X), on_gpu(Y))
    raises, stops = EndsAtTheClient(KeyError("pruned")), EndsAtTheClient()
    with pytest.raises(KeyError) as caught:
        train_on_cluster(three, matrix, on_nccl, 10**6, callbacks=[raises])
    found = train_on_cluster(three, matrix, on_nccl, 10**6, callbacks=[stops])
    assert caught.value is raises.error and raises.epochs == stops.epochs == list(range(ROUNDS))
    assert found == train_locally(X, Y, rounds=ROUNDS) and set(three.nthreads()) == before


@pytest.mark.parametrize("split", ["col", "row"])
def test_fits_that_are_stopped_with_rounds_queued_leave_the_gpus_sound(three, split):
    """Column split sums indices, which an aborted sum must not hand to the queued kernels."""
    params = CUDA | {"data_split_mode": split, "max_depth": 5}
    on_nccl = params | {"collective": "nccl"}
    matrix, before = dgh.DaskDMatrix(three, on_gpu(X), on_gpu(Y)), set(three.nthreads())
    for rounds in (1, 2, 3, 1, 2, 3) if split == "col" else (1, 2):

        def stop(finished, rounds=rounds):
            if finished.done == rounds:
                raise KeyboardInterrupt

        with monitoring(stop), pytest.raises(KeyboardInterrupt) as stopped:
            train_on_cluster(three, matrix, on_nccl, 1000)
        assert stopped.value.booster.save_raw("json") == train_locally(X, Y, params, rounds)[0]
    assert train_on_cluster(three, matrix, on_nccl, 2) == train_locally(X, Y, params, 2)
    assert set(three.nthreads()) == before


def test_an_nccl_rank_killed_in_mid_tree_is_recovered_from(three):
    # A rank reads a tree straight after queueing its graph, so the kill finds all in mid-tree.
    signal_on_call(three, min(three.nthreads()), "gpuhist_dist.tree.grower", "Grower.take_tree", 2)
    with pytest.warns(GPUHistWarning, match="is gone; training goes on"):
        check_same_bytes(three, {"collective": "nccl"})


def test_a_frozen_nccl_rank_is_left_behind(three, tmp_path):
    send_signal = SendSignal(tmp_path, 1, 0, signal.SIGSTOP)
    matrix = dgh.DaskDMatrix(three, on_gpu(X), on_gpu(Y))
    params = CUDA | {"collective": "nccl", "timeout": 10}
    try:
        with pytest.warns(GPUHistWarning, match="no sign of life"):
            assert train_on_cluster(
                three, matrix, params, ROUNDS, callbacks=[send_signal]
            ) == train_locally(X, Y, rounds=ROUNDS)
    finally:
        with contextlib.suppress(OSError):
            os.kill(int(send_signal.marker.read_text()), signal.SIGKILL)


def test_nccl_sums_that_are_lost_on_their_way_are_made_again(three):
    three.run(stall_after_next_round, workers=[max(three.nthreads())])
    matrix = dgh.DaskDMatrix(three, on_gpu(X), on_gpu(Y))
    params = CUDA | {"collective": "nccl", "timeout": 8}
    with pytest.warns(GPUHistWarning, match="has stalled on rank"):
        assert train_on_cluster(three, matrix, params, 6) == train_locally(X, Y, rounds=6)


def test_nccl_that_cannot_connect_on_one_rank_names_it():
    # NCCL reads its settings once in a process, so this takes new workers.
    with sharing_a_gpu(2) as client:
        broken = max(client.nthreads())
        client.run(lambda: os.environ.update(NCCL_SOCKET_IFNAME="absent0"), workers=[broken])
        with pytest.raises(CollectiveError, match=r"rank \d .*absent0.*NCCL_SOCKET_IFNAME"):
            check_same_bytes(client, {"collective": "nccl"})
        check_same_bytes(client, {"collective": "tcp"})


@pytest.fixture(scope="module")
def one():
    with local_cluster(1) as client:
        assert type(client.cluster).__name__ == "LocalCUDACluster"
        yield client


def device_bytes():
    import cupy

    gc.collect()
    return cupy.get_default_memory_pool().total_bytes()


def test_many_fits_leave_device_memory_flat(one):
    data, label = one.persist([on_gpu(X), on_gpu(Y)])
    held = []
    for _ in range(2):
        for _ in range(30):
            dgh.train(one, CUDA, dgh.DaskDMatrix(one, data, label), 2)
        held += one.run(device_bytes).values()
    assert held[1] <= 1.25 * held[0]


def test_too_little_gpu_memory_is_paged_or_refused(one):
    def limit(megabytes):
        import cupy

        pool = cupy.get_default_memory_pool()
        gc.collect()
        pool.free_all_blocks()
        pool.set_limit(megabytes and pool.total_bytes() + megabytes * 2**20)

    rows = da.random.default_rng(0).random((3_000_000, 96), np.float32, chunks=(500_000, 96))
    matrix, lines = dgh.DaskDMatrix(one, rows, rows[:, 0]), []
    try:
        one.run(limit, 300)
        with monitoring(log=lines.append):
            paged = train_on_cluster(one, matrix, CUDA | {"verbosity": 2}, 1, evals=[])
        assert re.search(r"external.memory\W+host", " ".join(lines)), lines
        with pytest.raises(DeviceError, match="external_memory='host'"):
            train_on_cluster(one, matrix, CUDA | {"external_memory": "off"}, 1, evals=[])
    finally:
        one.run(limit, 0)
    assert train_on_cluster(one, matrix, CUDA | {"external_memory": "off"}, 1, evals=[]) == paged


WITHOUT_CUPY = """
import pickle, sys
sys.modules["cupy"] = sys.modules["distributed"] = None
booster, rows = pickle.load(sys.stdin.buffer)
pickle.dump(booster.inplace_predict(rows), sys.stdout.buffer)
"""


def test_a_model_from_a_gpu_predicts_without_cupy(one):
    booster = dgh.train(one, CUDA, dgh.DaskDMatrix(one, on_gpu(X), on_gpu(Y)), 2)["booster"]
    command, sent = [sys.executable, "-c", WITHOUT_CUPY], pickle.dumps((booster, X))
    received = subprocess.run(command, input=sent, stdout=subprocess.PIPE, check=True).stdout
    np.testing.assert_array_equal(pickle.loads(received), booster.inplace_predict(X))


@needs("distributed_ucxx", "rmm")
def test_a_ucx_cluster_with_an_rmm_pool(monkeypatch):
    def allocate_from_rmm():
        import cupy
        from rmm.allocators.cupy import rmm_cupy_allocator

        cupy.cuda.set_allocator(rmm_cupy_allocator)

    def rmm_pool_counted():
        import cupy

        return open_backend("cuda").free_bytes() - cupy.cuda.runtime.memGetInfo()[0]

    monkeypatch.setenv("UCX_NET_DEVICES", "lo")
    with sharing_a_gpu(2, protocol="ucx", rmm_pool_size="1GB") as client:
        client.run(allocate_from_rmm)
        for worker, counted in client.run(rmm_pool_counted).items():
            assert counted > 4e8, f"{worker} takes its pool of 1 GB for memory in use"
        assert all(address.startswith("ucx") for address in client.nthreads())
        for collective in ("nccl", "ucx"):
            check_same_bytes(client, {"collective": collective})


def test_folds_and_trials_are_those_of_one_cpu(three):
    params, local = {"eta": 0.5, "max_depth": 2}, gh.QuantileDMatrix(X, Y)
    matrix = dgh.DaskQuantileDMatrix(three, on_gpu(X), on_gpu(Y))
    expected = gh.cv(params | {"device": "cpu"}, local, 2, nfold=2)
    assert dgh.cv(three, params | CUDA, matrix, 2, nfold=2).equals(expected)
    options = {"trials": 4, "nfold": 2, "max_trees": 8, "verbose": False}
    result = dgh.tune(three, params | CUDA, matrix, **options)
    assert same(result, gh.tune(params | {"device": "cpu"}, local, **options))
