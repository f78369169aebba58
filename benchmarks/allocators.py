"""RMM's modes against CuPy's pool: python -m benchmarks.allocators [MODE ...]."""

import sys
import time
from collections.abc import Callable
from typing import Any

import cupy as cp
import numpy as np
import rmm
from rmm.allocators.cupy import rmm_cupy_allocator

import gpuhist_dist as gh
from benchmarks.timing import hardware
from benchmarks.workloads import WORKLOADS, generate

POOL_BYTES, TURNS = 8 << 30, 4
RESOURCES: dict[str, Callable[[], Any]] = {
    "plain": rmm.mr.CudaMemoryResource,
    "pool": lambda: rmm.mr.PoolMemoryResource(rmm.mr.CudaMemoryResource(), POOL_BYTES),
    "async": lambda: rmm.mr.CudaAsyncMemoryResource(POOL_BYTES),
    "managed": rmm.mr.ManagedMemoryResource,
}


def least_seconds(work: Callable[[], Any], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return min(times)


def main() -> None:
    load = WORKLOADS["higgs"]
    x, y = generate(cp, load, 1_000_000, 0)
    params, few, more = load.params | {"device": "cuda"}, x[:10], x[:10_000]
    booster = gh.train(params, gh.DMatrix(x, y), 100)
    jobs = {
        "a fit": (lambda: gh.train(params, gh.DMatrix(x, y), 100), 2),
        "10 rows": (lambda: booster.inplace_predict(few), 100),
        "10,000 rows": (lambda: booster.inplace_predict(more), 100),
    }
    print(f"{hardware()}: milliseconds, and times those with CuPy's pool, in turns")
    plain = rmm.mr.CudaMemoryResource(), cp.get_default_memory_pool().malloc
    for mode in sys.argv[1:] or RESOURCES:
        make, times = RESOURCES[mode], []
        # Importing cuDF gives CuPy this allocator.
        for resource, allocator in TURNS * [(make(), rmm_cupy_allocator), plain]:
            rmm.mr.set_current_device_resource(resource)
            cp.cuda.set_allocator(allocator)
            times.append([least_seconds(*job) for job in jobs.values()])
        cells = zip(jobs, np.min(times[::2], axis=0), np.min(times[1::2], axis=0), strict=True)
        print(f"{mode:<9}", *(f"{name} {1e3 * a:.3g} ({a / b:.2f}x);" for name, a, b in cells))


if __name__ == "__main__":
    main()
