"""Where GPU memory comes from, CuPy's allocator or RMM, and how much of it is left.

Importing cuDF makes CuPy allocate through RMM, by default with no pool. Dask-CUDA's `--rmm-...`
options give RMM a pool, which may hold most of the GPU, but do not tell CuPy. In both cases a back
end allocates from RMM through a `BlockCache`. Every function is about the current GPU.
"""

import sys
import threading
from collections.abc import Callable
from typing import Any

import cupy
from cupy.cuda import runtime

from gpuhist_dist.backend import streams

Allocator = Callable[[int], Any]

POOLS = {"PoolMemoryResource", "CudaAsyncMemoryResource"}
CACHED_SHARE = 32  # a cache keeps at most 1/32 of the GPU from cuDF, which cannot ask for it back
ALIGNMENT = 512
PROBE_STEPS = 6
# Lending a block from RMM takes microseconds of Python, which a prediction of a few rows would
# notice. So blocks up to this size come from a small pool of CuPy's, for as long as it has room.
MAX_SMALL_BYTES, SMALL_POOL_BYTES = 512 << 10, 32 << 20

_caches: dict[int, "BlockCache"] = {}
_small_pool = cupy.cuda.MemoryPool()


def allocator() -> Allocator | None:
    """What a back end allocates with, if that is not CuPy's current allocator."""
    cache = _current_cache()
    return cache.allocate if cache else None


def free_bytes() -> int:
    unreserved, total = runtime.memGetInfo()
    if cache := _current_cache():
        return int(min(total, _rmm_free_bytes(cache, unreserved) + cache.idle_bytes))
    pool = cupy.get_default_memory_pool()
    free = unreserved + pool.free_bytes()
    return int(min(free, pool.get_limit() - pool.used_bytes()) if pool.get_limit() else free)


def is_out_of_memory(error: MemoryError) -> bool:
    """RMM raises a plain MemoryError, as the host does."""
    return isinstance(error, cupy.cuda.memory.OutOfMemoryError) or "out_of_memory" in str(error)


def _current_cache() -> "BlockCache | None":
    if (rmm := sys.modules.get("rmm")) is None or not hasattr(rmm, "reinitialize"):
        return None  # also while another thread imports it
    current = cupy.cuda.get_allocator()
    ordinal, resource = runtime.getDevice(), rmm.mr.get_current_device_resource()
    cache = _caches.get(ordinal)
    if cache and current == cache.allocate:
        return cache
    if cache and cache.resource is not resource:
        _caches.pop(ordinal, cache).close()
    if getattr(current, "__name__", "") != "rmm_cupy_allocator":
        pool = cupy.get_default_memory_pool()
        chosen_by_user = current != pool.malloc or pool.get_limit()
        if chosen_by_user or POOLS.isdisjoint(_layers(resource)):
            return None
    if ordinal not in _caches:
        _caches[ordinal] = BlockCache(rmm, resource, ordinal)
        rmm.unregister_reinitialize_hook(_close_caches)
        rmm.register_reinitialize_hook(_close_caches)
    _caches[ordinal].fallback = current
    return _caches[ordinal]


def _close_caches() -> None:
    """One block would keep a whole pool alive beside the one that replaces it."""
    while _caches:
        _caches.popitem()[1].close()


def _layers(resource: Any) -> dict[str, Any]:
    """The resource and those that it draws from, by the names of their classes."""
    below = _layers(resource.get_upstream()) if hasattr(resource, "get_upstream") else {}
    return below | {type(resource).__name__: resource}


class BlockCache:
    """Keeps freed blocks for the next request of their size on their stream.

    Without a pool, RMM waits for the whole GPU at each release. With one, it queues work on the
    block's stream, which would break a graph that is being captured there. CuPy's pool cannot be
    put in front of RMM instead, since it keeps all that is freed.
    """

    def __init__(self, rmm: Any, resource: Any, ordinal: int) -> None:
        self.rmm, self.resource, self._ordinal = rmm, resource, ordinal
        self.layers = _layers(resource)
        self.fallback: Allocator = cupy.cuda.get_allocator()
        self.lent_bytes = self.idle_bytes = 0
        self._max_idle_bytes = runtime.memGetInfo()[1] // CACHED_SHARE
        self._idle: dict[tuple[int, int], list[Any]] = {}
        _small_pool.set_limit(SMALL_POOL_BYTES)  # on this GPU

    def allocate(self, n_bytes: int) -> Any:
        if runtime.getDevice() != self._ordinal:
            return self.fallback(n_bytes)
        if n_bytes <= MAX_SMALL_BYTES:
            try:
                return _small_pool.malloc(n_bytes)
            except MemoryError:
                pass
        stream, size = cupy.cuda.get_current_stream(), -(-n_bytes // ALIGNMENT) * ALIGNMENT
        # Each thread's own default stream has the same handle.
        queue = -threading.get_ident() if stream.ptr == cupy.cuda.Stream.ptds.ptr else stream.ptr
        try:
            block = self._idle[queue, size].pop()
            self.idle_bytes -= size
        except LookupError:
            block = self._new_block(size, stream)
        if block is None:  # RMM may be at a limit that CuPy's own pool does not have
            return self.fallback(n_bytes)
        self.lent_bytes += size
        owner = _BlockOwner(self, queue, block)
        memory = cupy.cuda.UnownedMemory(block.ptr, size, owner, self._ordinal)
        return cupy.cuda.MemoryPointer(memory, 0)

    def _new_block(self, size: int, stream: Any) -> Any:
        on_stream = self.rmm.pylibrmm.stream.Stream(stream)
        for _ in range(2):
            try:
                block = self.rmm.DeviceBuffer(size=size, stream=on_stream, mr=self.resource)
            except MemoryError:
                self.release()
            else:
                if "ManagedMemoryResource" in self.layers:
                    block.prefetch()  # or it would arrive one page fault at a time
                return block
        return None

    def take_back(self, owner: "_BlockOwner") -> None:
        """Any thread may call this at any time, even inside `allocate`, so it takes no lock."""
        size = owner.block.size
        self.lent_bytes -= size
        self.idle_bytes += size
        self._idle.setdefault((owner.stream, size), []).append(owner.block)
        del owner.block  # so that only `release` can free it
        if self.idle_bytes > self._max_idle_bytes:
            self.release()

    def release(self) -> None:
        """Give the idle blocks to RMM, unless a graph is being captured."""
        capture = streams.capture_lock(self._ordinal)
        if self._idle and capture.acquire(blocking=False):
            try:
                blocks, self._idle, self.idle_bytes = self._idle, {}, 0
                with streams.on_gpu(self._ordinal):
                    runtime.deviceSynchronize()  # RMM would wait only for a block's own stream
                    blocks.clear()
            finally:
                capture.release()

    def close(self) -> None:
        self._max_idle_bytes = 0
        self.release()


class _BlockOwner:
    """Lives for as long as any array in the block."""

    def __init__(self, cache: BlockCache, stream: int, block: Any) -> None:
        self._cache, self.stream, self.block = cache, stream, block

    def __del__(self, exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        if not exiting():
            self._cache.take_back(self)


def _rmm_free_bytes(cache: BlockCache, unreserved: int) -> int:
    layers, free = cache.layers, unreserved
    if pool := layers.get("PoolMemoryResource"):
        at_most = max(0, pool.pool_size() - cache.lent_bytes - cache.idle_bytes)
        if tracker := layers.get("TrackingResourceAdaptor"):
            free += min(at_most, max(0, pool.pool_size() - tracker.get_allocated_bytes()))
        elif at_most > unreserved and "ManagedMemoryResource" not in layers:
            free += _largest_block(cache.rmm, pool, unreserved, at_most) or unreserved // 2
        else:
            free += at_most // 2  # RMM does not tell, and a probe could make the pool grow
    elif pool := layers.get("CudaAsyncMemoryResource"):
        free += _async_pool_free_bytes(pool)
    if limiter := layers.get("LimitingResourceAdaptor"):
        free = min(free, limiter.get_allocation_limit() - limiter.get_allocated_bytes())
    return free


def _largest_block(rmm: Any, pool: Any, low: int, high: int) -> int:
    """Found by bisection, or 0 if it is at most `low`. That is all the memory outside the pool, so
    the pool cannot grow to meet these requests."""
    found, size = 0, high - (high - low >> PROBE_STEPS)  # most often, nearly all is free
    level = rmm.get_logging_level()
    rmm.set_logging_level(rmm.level_enum.off)  # each refusal would be logged as an error
    try:
        for step in range(PROBE_STEPS):
            try:
                pool.deallocate(pool.allocate(size), size)
            except MemoryError:
                high = size
            else:
                found = low = size
                if not step:
                    break
            size = (low + high + 1) // 2
    finally:
        rmm.set_logging_level(level)
    return found


def _async_pool_free_bytes(pool: Any) -> int:
    """RMM hides the handle of this pool, but the driver knows it for any block."""
    from cuda.bindings import driver

    address = pool.allocate(ALIGNMENT)
    attribute = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE
    _, handle = driver.cuPointerGetAttribute(attribute, address)
    pool.deallocate(address, ALIGNMENT)
    kinds = driver.CUmemPool_attribute
    _, reserved = driver.cuMemPoolGetAttribute(handle, kinds.CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT)
    _, used = driver.cuMemPoolGetAttribute(handle, kinds.CU_MEMPOOL_ATTR_USED_MEM_CURRENT)
    return int(reserved) - int(used)
