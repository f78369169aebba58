"""Orders our GPU work with that of the user's code, whichever library and stream it uses.

We cannot know every stream of the user's, so the host waits at each hand-over:

- User code gets control only when our work on its arrays is done: `user_code` and `finish`.
- An argument is read once the stream that its protocol names is done: `import_array`.
- What a function of the user's hands back may have been written on a stream that is no longer
  current, which no protocol reports. It is read once the whole GPU is done: `wait_for_writers`.

Nothing here touches CUDA unless a GPU is in use, and a round without user code calls none of it.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from gpuhist_dist.backend import gpu_problem
from gpuhist_dist.backend.arrays import Array, on_device
from gpuhist_dist.backend.base import Check

DLPACK_CUDA, DLPACK_PINNED, DLPACK_MANAGED = 2, 3, 13


class _Scope(NamedTuple):
    """A `with backend:` on a GPU."""

    ordinal: int
    caller_stream: Any
    wait: Callable[[Check], None]


class _ThreadState(threading.local):
    scope: _Scope | None = None
    caller_allocators: tuple[Any, ...] = ()  # that `own_allocator` has replaced, outermost first


_thread = _ThreadState()
_capture_locks: dict[int, threading.Lock] = {}


def capture_lock(ordinal: int) -> threading.Lock:
    """Held while a graph is captured, when CUDA forbids every thread to wait for the whole GPU."""
    return _capture_locks.setdefault(ordinal, threading.Lock())


@contextlib.contextmanager
def on_gpu(ordinal: int) -> Iterator[None]:
    """Unlike CuPy's `with Device`, this restores a device chosen by `use` or by PyTorch."""
    import cupy

    previous = cupy.cuda.runtime.getDevice()
    cupy.cuda.runtime.setDevice(ordinal)
    try:
        yield
    finally:
        cupy.cuda.runtime.setDevice(previous)


def cupy_ordinal(value: Any) -> int | None:
    if type(value).__module__.startswith("cupyx"):  # a sparse matrix, whose `device` raises
        value = value.data
    return getattr(getattr(value, "device", None), "id", None)


def current_gpu() -> int:
    import cupy

    return int(cupy.cuda.runtime.getDevice())


@contextlib.contextmanager
def own_stream(ordinal: int, stream: Any, wait: Callable[[Check], None]) -> Iterator[None]:
    """Work on a back end's stream: after the caller's work so far, and before what it adds."""
    import cupy

    with on_gpu(ordinal):
        caller = cupy.cuda.get_current_stream()
        if caller.ptr == stream.ptr:
            yield
            return
        stream.wait_event(caller.record())
        try:
            with _switched(stream, _Scope(ordinal, caller, wait)):
                yield
        finally:
            caller.wait_event(stream.record())


def own_allocator(allocator: Callable[[int], Any] | None) -> AbstractContextManager[None]:
    """Allocate with this in all but `user_code`. None changes nothing."""
    return contextlib.nullcontext() if allocator is None else _Allocating(allocator, ours=True)


class _Allocating:
    """Unlike CuPy's `using_allocator`, this can go back to the process's allocator, with None.
    Until then CuPy refuses `set_allocator`, and so `import cudf` fails."""

    def __init__(self, allocator: Any, *, ours: bool) -> None:
        import cupy

        self._allocator, self._ours, self._memory = allocator, ours, cupy.cuda.memory

    def __enter__(self) -> None:
        self._previous = self._memory._get_thread_local_allocator()
        self._callers = _thread.caller_allocators
        self._memory._set_thread_local_allocator(self._allocator)
        _thread.caller_allocators = (*self._callers, self._previous) if self._ours else ()

    def __exit__(self, *error: object) -> None:
        self._memory._set_thread_local_allocator(self._previous)
        _thread.caller_allocators = self._callers


@contextlib.contextmanager
def user_code(check: Check = lambda: None) -> Iterator[None]:
    """Run the user's code with our streams idle, on the CuPy stream from which it called us."""
    scope = _thread.scope
    if scope is None:
        yield
        return
    scope.wait(check)  # by polling, since a queued collective never ends if a peer has died
    callers = _thread.caller_allocators
    theirs = _Allocating(callers[0], ours=False) if callers else contextlib.nullcontext()
    with _switched(scope.caller_stream, None), on_gpu(scope.ordinal), theirs:
        yield


@contextlib.contextmanager
def default_stream() -> Iterator[None]:
    """For cuDF, which writes and frees its memory on the default stream, whatever CuPy's is."""
    import cupy

    cupy.cuda.get_current_stream().synchronize()
    with _switched(cupy.cuda.Stream.null, None):
        yield
        cupy.cuda.Stream.null.synchronize()


@contextlib.contextmanager
def _switched(stream: Any, scope: _Scope | None) -> Iterator[None]:
    import cupy

    previous = cupy.cuda.get_current_stream()
    previous_scope, _thread.scope = _thread.scope, scope
    try:
        with stream:
            yield
    finally:
        _thread.scope = previous_scope
        previous.use()  # leaving a `with` forgets a stream that was chosen by `use`


def finish(*arrays: Array | None) -> None:
    """Wait for the work that makes these arrays of ours, if any is on a GPU.

    Any stream may then read them, and the user may overwrite or free what they were made from.
    """
    if any(map(on_device, arrays)):
        import cupy

        cupy.cuda.get_current_stream().synchronize()


def import_array(data: Any) -> Array | None:
    """Another library's GPU array as a CuPy view that is ready to read. None if it is not one."""
    by_dlpack = _dlpack_device(data)[0] in (DLPACK_CUDA, DLPACK_MANAGED)
    if not (by_dlpack or on_device(data)):
        return None
    import cupy

    if by_dlpack:  # preferred, since PyTorch's array interface names no stream
        array = cupy.from_dlpack(data)  # which makes the current stream wait for the producer's
        with on_gpu(array.device.id):
            finish(array)
        return array
    interface = data.__cuda_array_interface__
    address = interface["data"][0]  # 0 for an empty array
    ordinal = cupy.cuda.runtime.pointerGetAttributes(address).device if address else current_gpu()
    with on_gpu(ordinal):  # or CuPy would copy it to the current one
        array = cupy.asarray(data)  # which waits for the interface's stream
    if "stream" not in interface:  # before version 3
        _wait_for_device(array.device.id)
    return array


def wait_for_writers(*values: Any) -> None:
    """Wait for every stream of the GPUs that hold these arrays, frames or sparse matrices."""
    for ordinal in {_ordinal(value) for value in values} - {None}:
        _wait_for_device(ordinal)


def _wait_for_device(ordinal: Any) -> None:
    import cupy

    with capture_lock(ordinal), on_gpu(ordinal):
        cupy.cuda.runtime.deviceSynchronize()


def _ordinal(value: Any) -> int | None:
    """The GPU that may still be writing the value."""
    kind, ordinal = _dlpack_device(value)
    if kind == DLPACK_CUDA:
        return ordinal
    if (
        type(value).__module__.partition(".")[0] in ("cudf", "cupyx")
        or kind == DLPACK_MANAGED
        or (kind == DLPACK_PINNED and not gpu_problem())
        or on_device(value)
    ):
        return cupy_ordinal(value) if hasattr(value, "tocsr") else current_gpu()
    return None


def _dlpack_device(value: Any) -> tuple[int | None, int]:
    # Arrow's method raises for an array with nulls or text.
    if hasattr(value, "__dlpack_device__") and not type(value).__module__.startswith("pyarrow"):
        return value.__dlpack_device__()
    return None, 0
