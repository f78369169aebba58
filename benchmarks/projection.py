"""Projects a round's time on 2 to 64 GPUs from one: python -m benchmarks.projection [WORKLOAD ...].

One rank's work on its share of the rows or columns is measured, and its collectives are counted.
Their cost is a model, a ring on assumed links, with no credit for overlap or packing. Nothing here
measures several GPUs. The workload "billion" is a billion rows of airline's shape, on 1 and 8 GPUs.
"""

import sys
import time
from collections.abc import Callable
from typing import Any

import gpuhist_dist as gh
from benchmarks.timing import hardware, release_memory, xp
from benchmarks.workloads import WORKLOADS, Workload, generate
from gpuhist_dist.backend import Array, Backend
from gpuhist_dist.collective.group import Group
from gpuhist_dist.dask.layout.choice import LayoutChoice, RowLocations
from gpuhist_dist.dask.layout.hardware import LinkSpeed, WorkerProfile
from gpuhist_dist.dask.layout.work import FitShape
from gpuhist_dist.data.column_sample import sample_columns
from gpuhist_dist.model.schema import Schema
from gpuhist_dist.params import parse_params
from gpuhist_dist.training.loop import run
from gpuhist_dist.training.progress import Event

SIZES = (1, 2, 4, 8, 16, 64)
ROUNDS, AUTO_ROUNDS, AUTO_GPUS = 20, 10_000, 8
BILLION = 10**9
GPU_BYTES, HOST_BYTES, CONNECT_SECONDS = 80 << 30, 1 << 40, 1.0
# Eight H200s were found to all-reduce 32 KiB in 40 µs, and 16 MiB in 134 µs. The rest is assumed.
LINKS = {
    "NVLink": LinkSpeed(8, False, 40e-6, 2 * 7 / 8 * (16 << 20) / 94e-6, CONNECT_SECONDS, True),
    "100 Gb/s Ethernet": LinkSpeed(8, True, 75e-6, 11e9, CONNECT_SECONDS, True),
}

Sums = list[tuple[bool, int]]  # whether each is a reduce-scatter, and its bytes


class SimulatedGroup(Group):
    """Rank 0 of a group whose other ranks seem to hold the same rows, and add nothing to a sum."""

    rank = 0
    capturable = True

    def __init__(self, size: int) -> None:
        self.size = size
        self.sent: Sums = []

    def allreduce(self, buffer: Array) -> None:
        self.sent.append((False, buffer.nbytes))

    def reduce_scatter(self, buffer: Array) -> None:
        self.sent.append((True, buffer.nbytes))

    def allgather(self, payload: bytes) -> list[bytes]:
        return [payload] * self.size

    def concatenate(self, backend: Backend, part: Array) -> Array:
        return xp.concatenate([part] * self.size)

    def check(self) -> None:
        pass


def one_rank(params: dict[str, Any], matrix: gh.DMatrix, size: int) -> tuple[float, Sums]:
    """Seconds a round after the first, and one round's collectives."""
    group = SimulatedGroup(size)
    # An estimated intercept would be one rank's sum of labels over all the ranks' rows.
    params = params | {"base_score": 0.5}

    def stamps(rounds: int) -> list[tuple[float, int]]:
        """The time, and the number of sums so far: after the set-up, and after each round."""
        found = []

        def note(event: Event) -> None:
            found.append((time.perf_counter(), len(group.sent)))

        run(params, matrix, rounds, group=group, emit=note)
        return found

    (_, begin), (_, end) = stamps(1)
    seconds = min(last[0] - first[0] for _, first, *_, last in map(stamps, 2 * [1 + ROUNDS]))
    return seconds / ROUNDS, group.sent[begin:end] if size > 1 else []


def summing_seconds(sums: Sums, link: LinkSpeed, size: int) -> float:
    link = link.resized(size)
    return sum(link.latency + n_bytes * link.seconds_per_byte(scatter) for scatter, n_bytes in sums)


def auto_choice(load: Workload, x: Any, rows: int, link: LinkSpeed) -> str:
    """Among AUTO_GPUS of this GPU, on which the rows lie evenly."""
    params, schema = parse_params(load.params), Schema(load.columns)
    bins = sample_columns(x, schema).count_bins(schema, rows, params.max_bin)
    shape = FitShape(params, AUTO_ROUNDS, rows, load.columns, load.columns, bins)
    names = [str(number) for number in range(AUTO_GPUS)]
    room = 1, 1, 1.0, GPU_BYTES, HOST_BYTES
    cluster = [
        WorkerProfile(name, name * link.between_hosts, True, name, *room, name, HOST_BYTES)
        for name in names
    ]
    locations = RowLocations([rows // AUTO_GPUS] * AUTO_GPUS, names)
    choice = LayoutChoice(shape, locations, cluster, [link])
    best = choice.best(choice.groups())
    return f"{len(best.workers)}, {best.split}{', packed' * bool(best.pack_above)}"


def print_row(name: str, label: str, values: list[float], last: str = "") -> None:
    cells = (f"{1e3 * one:,.0f}" if one >= 0.1 else f"{1e3 * one:.3g}" for one in values)
    print(f"| {name} | {label} | {' | '.join(cells)} | {last} |", flush=True)


def project(name: str) -> None:
    load = WORKLOADS[name]
    x, y = generate(xp, load, load.rows, 0)
    # Column split sends each row's gradient, which few columns do not repay.
    for split in ("row", "col") if load.columns >= max(SIZES) else ("row",):
        params, found = load.params | {"data_split_mode": split}, {}
        for size in SIZES:
            share = slice(load.rows // size)
            found[size] = one_rank(params, gh.DMatrix(x[share], y[share]), size)
            release_memory()
        megabytes = sum(n_bytes for _, n_bytes in found[AUTO_GPUS][1]) / 1e6
        label = f"{name}, {split}, {megabytes:,.1f} MB"
        print_row(label, "One rank's work", [work for work, _ in found.values()])
        for kind, link in LINKS.items():
            times = [work + summing_seconds(sums, link, n) for n, (work, sums) in found.items()]
            print_row("", kind, times, auto_choice(load, x, load.rows, link))


class Repeated(gh.DataIter):
    def __init__(self, x: Any, y: Any, times: int) -> None:
        super().__init__()
        self.x, self.y, self.times, self.given = x, y, times, 0

    def reset(self) -> None:
        self.given = 0

    def next(self, input_data: Callable[..., None]) -> bool:
        if self.given == self.times:
            return False
        self.given += 1
        input_data(data=self.x, label=self.y)
        return True


def project_a_billion_rows() -> None:
    """One GPU holds the bins of all the rows, which are one rank's share again and again."""
    load, found = WORKLOADS["airline"], {}
    x, y = generate(xp, load, BILLION // AUTO_GPUS, 0)
    for size in (AUTO_GPUS, 1):
        release_memory()
        matrix = gh.QuantileDMatrix(Repeated(x, y, AUTO_GPUS // size))
        found[size] = one_rank(load.params | {"external_memory": "off"}, matrix, size)
        del matrix
    (alone, _), (work, sums) = found[1], found[AUTO_GPUS]
    print(f"A billion rows: a round takes {1e3 * alone:.1f} ms, and on an eighth {1e3 * work:.1f}")
    for kind, link in LINKS.items():
        total = work + summing_seconds(sums, link, AUTO_GPUS)
        print(
            f"  {AUTO_GPUS} GPUs with {kind}: {1e3 * total:.1f} ms, efficiency "
            f"{alone / AUTO_GPUS / total:.0%}; auto takes {auto_choice(load, x, BILLION, link)}"
        )


if __name__ == "__main__":
    print(f"Projection from one {hardware()}; milliseconds a round")
    print(f"| workload | GPUs: | {' | '.join(map(str, SIZES))} | auto, of {AUTO_GPUS} |")
    for workload in sys.argv[1:] or ["higgs", "airline", "synthetic", "epsilon", "billion"]:
        project_a_billion_rows() if workload == "billion" else project(workload)
