"""RMM in the modes that Dask-CUDA and cuDF set up."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gpuhist_dist as gh
from gpuhist_dist.backend import open_backend
from gpuhist_dist.errors import DeviceError

pytestmark = pytest.mark.gpu

MIB, GIB = 1 << 20, 1 << 30
POOL = 2 * GIB
MODES = {
    "no pool": {},
    "pool": {"initial_pool_size": POOL},
    "tracked pool": {"initial_pool_size": POOL, "track_allocations": True},
    "async": {"initial_pool_size": POOL, "async_alloc": True},
    "limited async": {"initial_pool_size": POOL, "async_alloc": True, "maximum_pool_size": POOL},
    "managed": {"managed_memory": True},
    "managed pool": {"initial_pool_size": POOL, "managed_memory": True},
}


@pytest.fixture
def use_rmm():
    rmm, cupy = pytest.importorskip("rmm"), pytest.importorskip("cupy")
    from dask_cuda.plugins import RMMSetup
    from rmm.allocators.cupy import rmm_cupy_allocator

    def use(mode, cudf=True, **more):
        unset = dict.fromkeys(["initial_pool_size", "maximum_pool_size", "release_threshold"])
        unset |= dict.fromkeys(["log_directory", "external_lib_list"])
        unset |= dict.fromkeys(["managed_memory", "async_alloc", "track_allocations"], False)
        RMMSetup(**unset | MODES[mode] | more).setup()
        if cudf:  # what importing it does
            cupy.cuda.set_allocator(rmm_cupy_allocator)
        return rmm.mr.get_current_device_resource()

    yield use
    cupy.cuda.set_allocator(cupy.get_default_memory_pool().malloc)
    gc.collect()
    rmm.reinitialize()


def fit(**options):
    rows = np.random.default_rng(0).random((5000, 6), np.float32)
    matrix = gh.DMatrix(rows, rows[:, 0] > rows[:, 1])
    params = {"device": "cuda", "objective": "binary:logistic", "eval_metric": ["auc", "logloss"]}
    booster = gh.train(params, matrix, 5, [(matrix, "train")], verbose_eval=False, **options)
    return booster.save_raw(), booster.predict(matrix).tobytes()


@pytest.mark.parametrize("cudf", [True, False], ids=["with cuDF", "without"])
@pytest.mark.parametrize("mode", MODES)
def test_every_mode_gives_the_same_model(use_rmm, mode, cudf):
    expected = fit()
    use_rmm(mode, cudf)
    assert fit() == fit() == expected


@pytest.mark.parametrize("cudf", [True, False], ids=["with cuDF", "without"])
@pytest.mark.parametrize("mode", ["no pool", "pool", "async", "limited async"])
def test_running_out_is_a_device_error(use_rmm, mode, cudf):
    use_rmm(mode, cudf)
    with pytest.raises(DeviceError, match="ran out of memory"), open_backend("cuda") as backend:
        backend.empty(1 << 40, np.uint8)


@pytest.mark.parametrize("cudf", [True, False], ids=["with cuDF", "without"])
@pytest.mark.parametrize("mode", ["pool", "tracked pool", "async", "limited async"])
def test_a_pool_is_used_and_what_is_left_in_it_counts(use_rmm, monkeypatch, mode, cudf):
    import cupy
    import rmm

    # As if the pool held nearly all of the GPU. With its maximum, it cannot grow either.
    use_rmm(mode, cudf, **{"maximum_pool_size": POOL} if "pool" in mode else {})
    total = cupy.cuda.runtime.memGetInfo()[1]
    monkeypatch.setattr(cupy.cuda.runtime, "memGetInfo", lambda: (MIB, total))
    with open_backend("cuda") as backend:
        assert backend.free_bytes() == pytest.approx(POOL, rel=0.05)
        # An async pool grows rather than wait for a release that is queued on another stream.
        cupy.cuda.runtime.deviceSynchronize()
        held = [backend.empty(POOL // 4, np.uint8)]
        cupy.cuda.runtime.deviceSynchronize()
        held.append(rmm.DeviceBuffer(size=POOL // 4))
        assert backend.free_bytes() == pytest.approx(POOL // 2, rel=0.1)
        del held


def test_blocks_are_reused_and_few_are_kept_from_other_libraries(use_rmm):
    import cupy
    import rmm

    counter = rmm.mr.StatisticsResourceAdaptor(use_rmm("no pool"))
    rmm.mr.set_current_device_resource(counter)
    with open_backend("cuda") as backend:
        for _ in range(10):
            backend.empty(MIB, np.uint8)
        assert counter.allocation_counts.total_count == 1
        large = backend.empty(cupy.cuda.runtime.memGetInfo()[1] // 30, np.uint8)
    del large
    assert counter.allocation_counts.current_bytes == 0


def test_a_second_fit_and_prediction_ask_rmm_for_nothing(use_rmm):
    import cupy
    import rmm

    rows = cupy.random.default_rng(0).random((300_000, 6), np.float32)
    label = rows[:, 0].copy()
    counter = rmm.mr.StatisticsResourceAdaptor(use_rmm("no pool"))
    rmm.mr.set_current_device_resource(counter)
    counts = []
    for _ in range(2):
        gh.train({"device": "cuda"}, gh.DMatrix(rows, label), 2).inplace_predict(rows[:10])
        gc.collect()
        counts.append(counter.allocation_counts.total_count)
    assert counts[0] == counts[1] > 0


def test_threads_on_their_own_default_streams_share_no_block(use_rmm):
    import cupy

    from gpuhist_dist.backend.cuda_memory import allocator

    def address():
        with cupy.cuda.Stream.ptds:
            return allocator()(MIB).ptr

    use_rmm("no pool")
    with ThreadPoolExecutor(1) as pool:
        assert address() == address() != pool.submit(address).result()


def test_small_blocks_come_from_rmm_once_their_own_pool_is_full(use_rmm):
    import rmm

    counter = rmm.mr.StatisticsResourceAdaptor(use_rmm("pool"))
    rmm.mr.set_current_device_resource(counter)
    with open_backend("cuda") as backend:
        held = [backend.empty(MIB // 4, np.uint8) for _ in range(160)]
        assert 8 * MIB <= counter.allocation_counts.current_bytes < len(held) * MIB // 4


def test_a_block_that_is_freed_during_a_capture_does_not_break_it(use_rmm):
    import cupy

    use_rmm("async")
    with open_backend("cuda") as backend:
        held = [backend.empty(cupy.cuda.runtime.memGetInfo()[1] // 30, np.uint8)]
        words = backend.asarray(np.ones(4))
        backend.record(lambda: (held.clear(), backend.clear(words)))()
        assert not backend.read(words).any()


def test_user_code_keeps_its_allocator_and_may_import_cudf(use_rmm):
    import cupy
    from rmm.allocators.cupy import rmm_cupy_allocator

    class Importing(gh.callback.TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            assert epoch or cupy.cuda.get_allocator() == cupy.get_default_memory_pool().malloc
            cupy.cuda.set_allocator(rmm_cupy_allocator)

    use_rmm("pool", cudf=False)
    assert fit(callbacks=[Importing()]) == fit()
    assert cupy.cuda.get_allocator() is rmm_cupy_allocator
