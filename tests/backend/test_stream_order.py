"""The order of waits around user code, against a CuPy that only keeps a log."""

import sys
import threading
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

import gpuhist_dist as gh
from gpuhist_dist.backend import streams
from gpuhist_dist.backend.array_functions import on_its_gpu
from gpuhist_dist.data.convert.arrays import take, to_float32
from gpuhist_dist.data.convert.queries import as_ids

X = np.arange(20, dtype=np.float32).reshape(10, 2)
ON_GPU_0 = 4096  # an address; the next one is on GPU 1


@pytest.fixture
def cuda(monkeypatch):
    log = []

    class Stream:
        def __init__(self, name):
            self.ptr = name

        def __enter__(self):
            stack.append(self)
            self.use()

        def __exit__(self, *error):
            stack.pop()
            stack[-1].use()

        def use(self):
            cuda.current = self

        def record(self):
            return self.ptr

        def wait_event(self, event):
            log.append(f"{self.ptr} follows {event}")

        def synchronize(self):
            log.append(f"wait for {self.ptr}")

    def view(data):
        return SimpleNamespace(
            device=SimpleNamespace(id=cuda.runtime.device), __cuda_array_interface__={}
        )

    Stream.null = Stream("default")
    stack = [Stream.null]
    cuda = SimpleNamespace(Stream=Stream, current=Stream.null, log=log)
    cuda.get_current_stream = lambda: cuda.current
    cuda.runtime = SimpleNamespace(
        device=0,
        pointerGetAttributes=lambda address: SimpleNamespace(device=address - ON_GPU_0),
        getDevice=lambda: cuda.runtime.device,
        setDevice=lambda ordinal: setattr(cuda.runtime, "device", ordinal),
        deviceSynchronize=lambda: log.append(f"wait for GPU {cuda.runtime.device}"),
    )
    cupy = SimpleNamespace(cuda=cuda, asarray=view, from_dlpack=view)
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    without_rmm = SimpleNamespace(allocator=lambda: None)
    monkeypatch.setitem(sys.modules, "gpuhist_dist.backend.cuda_memory", without_rmm)
    return cuda


def in_backend(cuda):
    return streams.own_stream(0, cuda.Stream("ours"), lambda check: cuda.log.append("poll ours"))


def tensor(ordinal):
    return SimpleNamespace(__dlpack_device__=lambda: (streams.DLPACK_CUDA, ordinal))


def with_interface(address=ON_GPU_0, **entries):
    return SimpleNamespace(__cuda_array_interface__={"data": (address, False)} | entries)


def test_user_code_starts_with_our_stream_idle_and_its_own_current(cuda):
    cuda.Stream("theirs").use()
    with in_backend(cuda), in_backend(cuda):
        with pytest.raises(KeyError), streams.user_code(), streams.user_code():
            raise KeyError(cuda.log.append(f"run on {cuda.current.ptr}"))
        assert cuda.current.ptr == "ours"
    assert cuda.current.ptr == "theirs"
    assert cuda.log == ["ours follows theirs", "poll ours", "run on theirs", "theirs follows ours"]


@pytest.mark.filterwarnings("ignore:no tree has a split")
def test_every_kind_of_user_code_is_ordered_and_ordinary_rounds_do_not_wait(cuda):
    seen = set()

    def note(place, result):
        seen.add((place, cuda.current.ptr))
        return result

    class OneBatch(gh.DataIter):
        def reset(self):
            self.left = note("reset", [X])

        def next(self, input_data):
            if more := bool(self.left):
                input_data(data=self.left.pop(), label=X[:, 0])
            return note("next", more)

    class Callback(gh.callback.TrainingCallback):
        def before_training(self, model):
            return note("before_training", model)

        def before_iteration(self, model, epoch, evals_log):
            return note("before_iteration", False)

        def after_iteration(self, model, epoch, evals_log):
            return note("after_iteration", False)

        def after_training(self, model):
            return note("after_training", model)

    with in_backend(cuda):
        plain = gh.DMatrix(X, X[:, 0])
        gh.train({"device": "cpu"}, plain, 2, [(plain, "train")], early_stopping_rounds=5)
        assert cuda.log == ["ours follows default"]
        gh.train(
            {"device": "cpu"},
            gh.DMatrix(OneBatch()),
            2,
            [(plain, "train")],
            obj=lambda margins, matrix: note("objective", (margins, margins * 0 + 1)),
            custom_metric=lambda *given: note("metric", ("zero", 0.0)),
            callbacks=[Callback()],
        )
    assert len(seen) == 8 and {stream for _, stream in seen} == {"default"}


@pytest.mark.parametrize(
    ("data", "waits"),
    [
        (tensor(0), ["wait for default"]),
        (with_interface(version=2), ["wait for GPU 0"]),
        (with_interface(version=3, stream=None), []),
    ],
)
def test_the_whole_gpu_is_awaited_only_for_an_argument_that_names_no_stream(cuda, data, waits):
    assert streams.import_array(data) is not None
    assert cuda.log == waits


def test_an_array_on_another_gpu_is_not_copied_to_the_current_one(cuda):
    assert streams.import_array(with_interface(ON_GPU_0 + 1, stream=None)).device.id == 1
    assert cuda.runtime.device == 0


def test_arrays_on_another_gpu_are_converted_there(cuda):
    used = []

    class OnGpu1(np.ndarray):
        device = SimpleNamespace(id=1)

        def __array_finalize__(self, source):
            used.append(cuda.runtime.device)

    rows, labels = X.astype(int).view(OnGpu1), np.arange(10).view(OnGpu1)
    used.clear()
    with mock.patch("gpuhist_dist.data.convert.arrays.convert_on_threads", return_value=None):
        to_float32(rows, missing=3)
        as_ids(labels, 0)
        take(rows, np.arange(2))
    assert len(used) >= 3 and set(used) == {1} and cuda.runtime.device == 0
    assert cuda.log == 3 * ["wait for default"]


def test_a_sparse_matrix_is_on_the_gpu_of_its_values(cuda):
    class Csr:
        __module__, tocsr = "cupyx.scipy.sparse", None
        data = SimpleNamespace(device=SimpleNamespace(id=1))

        @property
        def device(self):
            raise NotImplementedError

    assert on_its_gpu(lambda matrix: cuda.runtime.device)(Csr()) == 1
    streams.wait_for_writers(Csr())
    assert cuda.log == ["wait for default", "wait for GPU 1"]


def test_each_gpu_that_holds_a_result_is_awaited_once(cuda):
    streams.wait_for_writers(X, None, ["a"], tensor(1), tensor(1))
    streams.finish(X, None)
    assert cuda.log == ["wait for GPU 1"] and cuda.runtime.device == 0


def test_the_whole_gpu_is_not_awaited_during_a_capture(cuda):
    waiter = threading.Thread(target=streams.wait_for_writers, args=[tensor(0)])
    with streams.capture_lock(0):
        waiter.start()
        waiter.join(0.1)
        cuda.log.append("capture ends")
    waiter.join()
    assert cuda.log == ["capture ends", "wait for GPU 0"]


def test_cudf_is_read_on_the_default_stream(cuda):
    cuda.Stream("theirs").use()
    with streams.default_stream():
        cuda.log.append(f"read on {cuda.current.ptr}")
    assert cuda.log == ["wait for theirs", "read on default", "wait for default"]
