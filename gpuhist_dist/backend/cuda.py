"""The CUDA back end: one stream, and graphs."""

import collections
import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import cupy
import cupyx
import numpy as np
from cupy.cuda import driver, runtime
from numpy.typing import NDArray

from gpuhist_dist.backend import cuda_memory, streams
from gpuhist_dist.backend.arrays import Array, on_device
from gpuhist_dist.backend.base import Check, Upload, Work
from gpuhist_dist.backend.kernels.cuda import CudaKernels
from gpuhist_dist.backend.runtime.cuda.compiler import cached_cubin
from gpuhist_dist.backend.runtime.cuda.launcher import Defines
from gpuhist_dist.backend.runtime.cuda.source import joined_source
from gpuhist_dist.errors import DeviceError

# Most waits are shorter than the system's shortest sleep, so they spin at first.
SPIN_SECONDS = 0.02
SLEEP_SECONDS = 0.0002
MAX_STAGING_BYTES = 16 << 20  # CuPy's pinned pool never gives memory back
# The grids of work that runs side by side add up to this many GPUs, so that one stream's large
# kernels can use the multiprocessors that another's small ones leave idle.
OVERSUBSCRIPTION = 1.5

_modules: dict[tuple[int, str, Defines], Any] = {}
_module_locks: dict[tuple[int, str, Defines], threading.Lock] = {}
_per_thread = threading.local()


def cuda_backend(ordinal: int | None) -> "CudaBackend":
    """One per device and thread: a stream cannot be shared while it is captured, and CuPy keeps
    freed memory for the stream that used it."""
    ordinal = runtime.getDevice() if ordinal is None else ordinal
    if ordinal >= runtime.getDeviceCount():
        raise DeviceError(f"there is no GPU {ordinal}: CUDA finds {runtime.getDeviceCount()}")
    backends = vars(_per_thread).setdefault("backends", {})
    if ordinal not in backends:
        backends[ordinal] = CudaBackend(ordinal)
    return backends[ordinal]


class CudaBackend(CudaKernels):
    xp = cupy

    def __init__(self, ordinal: int) -> None:
        self.device = cupy.cuda.Device(ordinal)
        self.device_name = f"cuda:{ordinal}"
        limits = self.device.attributes
        super().__init__(
            limits["MultiProcessorCount"],
            limits["MaxThreadsPerMultiProcessor"],
            limits["MaxSharedMemoryPerBlockOptin"],
        )
        with streams.on_gpu(ordinal):
            self.stream = cupy.cuda.Stream(non_blocking=True)
            self._side_stream = cupy.cuda.Stream(non_blocking=True)
            self.copy_stream = cupy.cuda.Stream(non_blocking=True)
        self._side_work: Any = None
        self._branches: dict[tuple[int, int], Any] = {}  # by parent stream and position
        self._functions: dict[tuple[str, str, Defines], Any] = {}
        self._scopes: list[contextlib.ExitStack] = []

    def __enter__(self) -> Self:
        scope = contextlib.ExitStack()
        scope.enter_context(streams.own_stream(self.device.id, self.stream, self.wait))
        scope.enter_context(streams.own_allocator(cuda_memory.allocator()))
        self._scopes.append(scope)
        return self

    def __exit__(self, *error: object) -> None:
        self.join()
        self._scopes.pop().close()
        if isinstance(error[1], MemoryError) and cuda_memory.is_out_of_memory(error[1]):
            raise DeviceError(
                f"the GPU ran out of memory ({error[1]}); use more workers, "
                "external_memory='host', or a lower max_bin"
            ) from error[1]

    def for_this_thread(self) -> "CudaBackend":
        return cuda_backend(self.device.id)

    @contextlib.contextmanager
    def on_side_stream(self) -> Iterator[None]:
        main, self.stream = self.stream, self._side_stream
        try:
            self.stream.wait_event(main.record())
            yield
            self._side_work = self.stream.record()
        finally:
            self.stream = main

    def join(self) -> None:
        if self._side_work is not None:
            self.stream.wait_event(self._side_work)
            self._side_work = None

    def side_by_side(self, works: Sequence[Work]) -> None:
        if len(works) == 1:
            works[0]()
            return
        with self._forked(len(works)) as branches:
            for branch, work in zip(branches, works, strict=True):
                self.stream = branch
                with branch:
                    work()

    def in_turns(self, works: Sequence[Iterator[None]]) -> None:
        if len(works) == 1:
            super().in_turns(works)
            return
        with self._forked(len(works)) as branches:
            unfinished = collections.deque(zip(branches, works, strict=True))
            while unfinished:
                self.stream, work = turn = unfinished.popleft()
                with self.stream:
                    if next(work, True) is None:
                        unfinished.append(turn)

    @contextlib.contextmanager
    def _forked(self, count: int) -> Iterator[list[Any]]:
        """Streams that follow the present one's work so far, and precede what it is given next."""
        parent, whole = self.stream, self.multiprocessors
        forked, branches = parent.record(_plain_event()), []
        for position in range(count):
            if (parent.ptr, position) not in self._branches:
                self._branches[parent.ptr, position] = cupy.cuda.Stream(non_blocking=True)
            branches.append(self._branches[parent.ptr, position])
            branches[-1].wait_event(forked)
        running = min(count, self.max_streams)
        self.multiprocessors = max(1, min(whole, int(OVERSUBSCRIPTION * whole / running)))
        try:
            yield branches
        finally:  # also after an error, since the caller then frees the work's memory
            self.stream, self.multiprocessors = parent, whole
            for branch in branches:
                parent.wait_event(branch.record(_plain_event()))

    def copy(self, target: Array, source: Array) -> None:
        if target.nbytes:
            target.data.copy_from_device_async(source.data, target.nbytes, self.stream)

    def start_write(self, target: Array, source: NDArray[Any]) -> None:
        pinned = cupyx.empty_pinned(source.shape, target.dtype)
        pinned[...] = source
        self._upload(target, pinned)
        cupy.cuda.pinned_memory._add_to_watch_list(self.stream.record(_plain_event()), pinned)

    def pinned_bytes(self, n_bytes: int) -> NDArray[np.uint8]:
        # Not from CuPy's pool, which rounds up to a power of two and never gives memory back.
        memory = cupy.cuda.PinnedMemoryPointer(cupy.cuda.PinnedMemory(max(n_bytes, 1)), 0)
        return np.frombuffer(memory, np.uint8, n_bytes)

    def staging_bytes(self, n_bytes: int) -> NDArray[np.uint8]:
        allocate = cupyx.empty_pinned if n_bytes <= MAX_STAGING_BYTES else np.empty
        return allocate(n_bytes, np.uint8)

    def download(self, source: Array, target: NDArray[np.uint8]) -> None:
        source.data.copy_to_host_async(target.ctypes.data, target.nbytes, self.stream)
        self.wait()

    def start_upload(self, target: Array, staged: NDArray[np.uint8]) -> Upload:
        self.copy_stream.wait_event(self.stream.record())
        target.data.copy_from_host_async(staged.ctypes.data, staged.nbytes, self.copy_stream)
        return _CudaUpload(self.stream, self.copy_stream.record())

    def clear(self, array: Array) -> None:
        if array.nbytes:
            array.data.memset_async(0, array.nbytes, self.stream)

    def asarray(self, array: Array) -> Array:
        if on_device(array):
            return cupy.asarray(array)
        # cupy.asarray would stage the whole array in pinned memory, and keep that for good.
        order = "F" if array.flags.f_contiguous and not array.flags.c_contiguous else "C"
        target = cupy.empty(array.shape, array.dtype, order)
        self._upload(target, np.asarray(array, order=order))  # type: ignore[call-overload]
        return target

    def write(self, target: Array, source: NDArray[Any]) -> None:
        self._upload(target, np.ascontiguousarray(source, target.dtype))

    def _upload(self, target: Array, source: NDArray[Any]) -> None:
        if target.nbytes != source.nbytes:
            raise ValueError(f"cannot write shape {source.shape} into {target.shape}")
        # CUDA has staged pageable memory by the time this returns, so `source` may be freed.
        # Pinned memory is read later: whoever passes on a user's array waits before letting go.
        target.data.copy_from_host_async(source.ctypes.data, source.nbytes, self.stream)

    def start_read(self, array: Array) -> Callable[[Check], NDArray[Any]]:
        if not array.size:
            return lambda check: np.empty(array.shape, array.dtype)
        if not array.flags.c_contiguous:
            array = cupy.ascontiguousarray(array)
        # Into pageable memory the copy would block, with no way to notice a dead peer.
        pinned = cupyx.empty_pinned(array.nbytes, np.uint8)
        array.data.copy_to_host_async(pinned.ctypes.data, array.nbytes, self.stream)
        copied = self.stream.record()
        cupy.cuda.pinned_memory._add_to_watch_list(copied, pinned)
        dtype, shape = array.dtype, array.shape

        def finish(check: Check) -> NDArray[Any]:
            _poll(copied, check)
            return pinned.copy().view(dtype).reshape(shape)

        return finish

    def wait(self, check: Check = lambda: None) -> None:
        self.join()
        _poll(self.stream.record(), check)

    def record(self, work: Work) -> Work:
        self.join()
        with streams.capture_lock(self.device.id):
            # Relaxed, because kernels are compiled and loaded at their first launch.
            self.stream.begin_capture(runtime.streamCaptureModeRelaxed)
            try:
                self.recording = True
                work()
            finally:
                self.recording = False
                self._structs.clear()
                self.join()
                graph = self.stream.end_capture()
        return lambda: graph.launch(self.stream)

    def free_bytes(self) -> int:
        with streams.on_gpu(self.device.id):
            return cuda_memory.free_bytes()

    def _address(self, array: Array) -> int:
        return int(array.data.ptr) if array.size else 0

    def _start(
        self,
        file: str,
        name: str,
        defines: Defines,
        grid: tuple[int, int],
        block: int,
        shared: int,
        args: tuple[Any, ...],
    ) -> None:
        function = self._functions.get((file, name, defines))
        if function is None:
            function = self._functions[file, name, defines] = self._load(file, name, defines)
        function(grid, (block,), args, shared, self.stream)

    def _load(self, file: str, name: str, defines: Defines) -> Any:
        key = (self.device.id, file, defines)
        with _module_locks.setdefault(key, threading.Lock()):  # so that one thread compiles it
            if key not in _modules:
                module = cupy.cuda.Module()
                architecture = f"sm_{self.device.compute_capability}"
                module.load(cached_cubin(joined_source(file, defines), architecture))
                _modules[key] = module
        function = _modules[key].get_function(name)
        static = driver.funcGetAttribute(driver.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function.ptr)
        driver.funcSetAttribute(
            function.ptr,
            driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
            self.device.attributes["MaxSharedMemoryPerBlockOptin"] - static,
        )
        return function


class _CudaUpload(Upload):
    def __init__(self, stream: Any, copied: Any) -> None:
        self._stream = stream
        self._copied = copied

    def precede_work(self) -> None:
        self._stream.wait_event(self._copied)

    def wait(self, check: Check) -> None:
        _poll(self._copied, check)


def _plain_event() -> Any:
    return cupy.cuda.Event(disable_timing=True)


def _poll(event: Any, check: Check) -> None:
    """The deadline is that of `check`, for a lost peer. A kernel may take any time."""
    start = time.monotonic()
    while not event.done:
        check()
        if time.monotonic() - start > SPIN_SECONDS:
            time.sleep(SLEEP_SECONDS)
    check()  # aborting a collective also ends the wait, but leaves its result incomplete
