"""Users' GPU work on other streams than ours. A slow kernel decides each race against us."""

import contextlib
import functools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gpuhist_dist as gh

pytestmark = [pytest.mark.gpu, pytest.mark.timeout(120)]

RANDOM = np.random.default_rng(0)
X = RANDOM.random((4000, 6), np.float32) + np.repeat(np.float32(range(4)), 1000)[:, None]
Y = X[:, 0] * 3 + X[:, 1] ** 2
PARAMS = {"device": "cuda", "max_depth": 4, "base_score": 0.0}
SHORT, LONG = 30_000_000, 120_000_000  # clock cycles: about 15 and 60 ms
SPIN = """extern "C" __global__ void spin(long long cycles) {
    for (long long start = clock64(); clock64() - start < cycles;) {}
}"""


@pytest.fixture
def cupy():
    import cupy

    spin(1)
    yield cupy
    cupy.cuda.Device().synchronize()


@functools.cache
def spin_kernel():
    import cupy

    return cupy.RawKernel(SPIN, "spin")


def spin(cycles):
    """Hold up CuPy's current stream."""
    spin_kernel()((1,), (1,), (np.int64(cycles),))


class CuPySide:
    def __init__(self, cupy):
        self.cupy, self.side = cupy, cupy.cuda.Stream(non_blocking=True)
        self.delay, self.ones_like = spin, cupy.ones_like
        self.view, self.to_numpy = cupy.asarray, cupy.asnumpy

    def stream(self):
        return self.side

    def array(self, values):
        array = self.cupy.array(values)
        self.cupy.cuda.Device().synchronize()
        return array


class Torch:
    def __init__(self, side):
        self.torch = torch = pytest.importorskip("torch")
        if not torch.cuda.is_available():
            pytest.skip("needs PyTorch with CUDA")
        self.side = torch.cuda.Stream() if side else None
        self.delay, self.ones_like = torch.cuda._sleep, torch.ones_like

    def stream(self):
        return self.torch.cuda.stream(self.side) if self.side else contextlib.nullcontext()

    def array(self, values):
        tensor = self.torch.tensor(values, device="cuda")
        self.torch.cuda.synchronize()
        return tensor

    def view(self, array):
        return self.torch.as_tensor(array, device="cuda")

    def to_numpy(self, tensor):
        return tensor.cpu().numpy()


@pytest.fixture(params=["cupy side", "torch default", "torch side"])
def library(request, cupy):
    return CuPySide(cupy) if request.param == "cupy side" else Torch("side" in request.param)


def model(matrix, **options):
    return gh.train(PARAMS, matrix, 3, **options).save_raw()


def twice(test):
    """A first run loads kernels and allocates memory, which can synchronise the GPU by chance."""

    @functools.wraps(test)
    def run(**fixtures):
        test(**fixtures)
        test(**fixtures)

    return run


class Batches(gh.DataIter):
    def __init__(self, give):
        super().__init__()
        self.give = give

    def reset(self):
        self.starts = list(range(0, len(X), 1000))

    def next(self, input_data):
        if not self.starts:
            return False
        start = self.starts.pop(0)
        self.give(slice(start, start + 1000), input_data)
        return True


@pytest.mark.parametrize("kind", [gh.DMatrix, gh.QuantileDMatrix, gh.ExtMemQuantileDMatrix])
def test_an_iterator_may_refill_one_buffer(library, kind):
    rows, labels = library.array(X), library.array(Y)
    data, label = library.array(X[:1000] * 0), library.array(Y[:1000] * 0)

    def give(batch, input_data):
        with library.stream():
            library.delay(SHORT)
            data[:], label[:] = rows[batch], labels[batch]
            input_data(data=data, label=label)
        spin(LONG)

    assert model(kind(Batches(give))) == model(gh.DMatrix(X, Y))


def test_an_iterator_may_refill_a_pinned_buffer_from_the_gpu(cupy):
    library = Torch(side=True)
    rows, pinned = library.array(X), library.torch.zeros((1000, 6)).pin_memory()

    def give(batch, input_data):
        with library.stream():
            library.delay(SHORT)
            pinned.copy_(rows[batch], non_blocking=True)
        input_data(data=pinned, label=Y[batch])

    assert model(gh.QuantileDMatrix(Batches(give))) == model(gh.DMatrix(X, Y))


class Spinning(gh.callback.TrainingCallback):
    def before_iteration(self, model, epoch, evals_log):
        spin(LONG)
        return False


def squared_error(margins, matrix):
    return margins - matrix.get_label(), margins * 0 + 1


@twice
def test_an_objective_may_use_any_stream(library):
    def objective(margins, matrix):
        with library.stream():
            library.delay(SHORT)
            gradient = library.view(margins) - library.view(matrix.get_label())
            matrix.get_weight()  # must not take the memory of the labels, which are still unread
            return gradient, library.ones_like(gradient)

    matrix = gh.DMatrix(X, library.array(Y), weight=library.array(Y * 0 + 1))
    expected = model(gh.DMatrix(X, Y, weight=Y * 0 + 1), obj=squared_error)
    assert model(matrix, obj=objective, callbacks=[Spinning()]) == expected


@twice
def test_an_objective_on_host_labels_may_return_device_arrays(library):
    gradient, hessian = library.array(Y * 0), library.array(Y * 0 + 1)

    def objective(margins, matrix):
        values = library.array(margins - matrix.get_label())
        with library.stream():
            library.delay(SHORT)
            gradient[:] = values
        kept.append(values)
        return gradient, hessian

    kept = []
    assert model(gh.DMatrix(X, Y), obj=objective) == model(gh.DMatrix(X, Y), obj=squared_error)


@twice
def test_arrays_may_be_overwritten_once_the_matrix_is_made(library):
    ids = np.arange(len(X)) // 10
    data, qid, matrix = library.array(X), library.array(ids), gh.DMatrix(X)
    spin(LONG)
    with library.stream():
        copied = gh.DMatrix(data)
        data[:] = 0
    spin(LONG)
    with library.stream():
        matrix.set_info(qid=qid)
        qid[:] = 0
    np.testing.assert_array_equal(copied.get_data().toarray(), X)
    np.testing.assert_array_equal(matrix.get_group(), np.bincount(ids))


@twice
def test_a_matrix_made_on_one_stream_is_ready_on_all(library):
    values = RANDOM.random(X.shape, np.float32)  # new ones, which no freed memory holds
    rows, data = library.array(values), library.array(X * 0)
    with library.stream():
        library.delay(LONG)
        data[:] = rows
        matrix = gh.DMatrix(data)
    np.testing.assert_array_equal(matrix.get_data().toarray(), values)


@twice
def test_predictions_follow_their_rows_and_are_ready(library):
    booster = gh.train(PARAMS, gh.DMatrix(X, Y), 3)
    expected = booster.inplace_predict(X)
    rows, data = library.array(X), library.array(X * 0)
    with library.stream():
        library.delay(LONG)
        data[:] = rows
        found = library.view(booster.inplace_predict(data))
        data[:] = 0
        np.testing.assert_array_equal(library.to_numpy(found), expected)


@pytest.mark.parametrize("version", [2, 3])
@twice
def test_the_array_interface(cupy, version):
    class OnlyInterface:
        def __init__(self, array):
            self.__cuda_array_interface__ = array.__cuda_array_interface__ | {"version": version}
            if version == 2:
                del self.__cuda_array_interface__["stream"]

    library = CuPySide(cupy)
    rows, data = library.array(X), library.array(X * 0)
    with library.stream():
        spin(LONG)
        data[:] = rows
        given = OnlyInterface(data)
    np.testing.assert_array_equal(gh.DMatrix(given).get_data().toarray(), X)


def test_user_code_runs_on_the_callers_stream(cupy):
    seen = {}

    def note(place, result=None):
        seen.setdefault(place, set()).add(cupy.cuda.get_current_stream().ptr)
        return result

    class Callback(gh.callback.TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            model.inplace_predict(X[:5])
            return note("callback", False)

    def give(batch, input_data):
        note("iterator", input_data(data=X[batch], label=Y[batch]))

    stream = cupy.cuda.Stream(non_blocking=True)
    stream.use()
    try:
        matrix = gh.QuantileDMatrix(Batches(give))
        model(
            matrix,
            evals=[(matrix, "train")],
            obj=lambda *given: note("objective", squared_error(*given)),
            custom_metric=lambda *given: note("metric", ("zero", 0.0)),
            callbacks=[Callback()],
        )
        note("afterwards")
    finally:
        cupy.cuda.Stream.null.use()
    places = ("iterator", "objective", "metric", "callback", "afterwards")
    assert seen == {place: {stream.ptr} for place in places}


def test_an_objective_does_not_break_another_threads_graph_capture(cupy):
    def fits(obj):
        return {bytes(model(gh.DMatrix(X, cupy.asarray(Y)), obj=obj)) for _ in range(15)}

    objectives = [None, squared_error] * 2
    expected = [{bytes(model(gh.DMatrix(X, Y), obj=obj))} for obj in objectives]
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(fits, objectives)) == expected


def written_late(block):
    import cupy

    library = CuPySide(cupy)
    both = library.array(np.stack([block, block * 0]))
    with library.stream():
        spin(5 * LONG)
        both[1] = both[0]
    return both[1]


def test_a_task_may_return_a_partition_that_it_is_still_writing(cupy):
    import dask.array as da
    from distributed import Client

    import gpuhist_dist.dask as dgh

    rows = da.from_array(X, (2000, -1)).map_blocks(written_late, meta=cupy.asarray(X[:0]))
    local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with Client(processes=False, n_workers=1, threads_per_worker=1, **local) as client:
        matrix = dgh.DaskDMatrix(client, rows, da.from_array(Y, 2000))
        booster = dgh.train(client, PARAMS, matrix, 3)["booster"]
        found = cupy.asnumpy(dgh.inplace_predict(client, booster, rows).compute())
    assert booster.save_raw() == model(gh.DMatrix(X, Y))
    np.testing.assert_array_equal(found, booster.inplace_predict(X))
