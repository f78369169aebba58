"""Where a tree's time goes on the GPU: python -m benchmarks.kernel_times [WORKLOAD ...].

Kernels are launched one by one between events, so short ones look a few microseconds longer than
they are in a graph.
"""

import sys
from collections import defaultdict
from typing import Any
from unittest import mock

import cupy as cp

import gpuhist_dist as gh
from benchmarks.speed import LOADS
from benchmarks.workloads import generate
from gpuhist_dist.backend.cuda import CudaBackend

TIMED_TREE = 10  # the first trees are more even than later ones
STALL_CYCLES = 700_000


def kernel_times(params: dict[str, Any], matrix: gh.DMatrix) -> dict[str, list[float]]:
    """Microseconds of each launch from the start of one tree to that of the next, by kernel."""
    events: list[tuple[str, Any, Any]] = []
    launch, trees = CudaBackend._start, 0

    def timed(backend: CudaBackend, file: str, name: str, *rest: Any) -> None:
        nonlocal trees
        trees += name == "begin_tree"
        if trees != TIMED_TREE:
            launch(backend, file, name, *rest)
            return
        # Holds the stream back while the host queues, so that the events time the kernel alone.
        with backend.stream:
            STALL((1,), (1,), (cp.int64(STALL_CYCLES),))
        start = backend.stream.record()
        launch(backend, file, name, *rest)
        events.append((name, start, backend.stream.record()))

    with mock.patch.multiple(CudaBackend, _start=timed, record=lambda self, work: work):
        gh.train(params, matrix, TIMED_TREE + 1)
    cp.cuda.runtime.deviceSynchronize()
    times = defaultdict(list)
    for name, start, end in events:
        times[name].append(1e3 * cp.cuda.get_elapsed_time(start, end))
    return times


STALL = cp.RawKernel(
    'extern "C" __global__ void stall(long long n) {'
    " for (long long end = clock64() + n; clock64() < end;); }",
    "stall",
)


def describe(times: dict[str, list[float]]) -> str:
    lines = []
    for name, each in sorted(times.items(), key=lambda item: -sum(item[1])):
        lines.append(f"  {name:<18}{sum(each):8.0f} us  {' '.join(f'{t:.0f}' for t in each[:24])}")
    return "\n".join(lines)


if __name__ == "__main__":
    for workload in sys.argv[1:] or ["higgs"]:
        load = LOADS[workload]
        matrix = gh.QuantileDMatrix(*generate(cp, load, load.rows, 0))
        print(f"{workload}\n{describe(kernel_times(load.params, matrix))}", flush=True)
