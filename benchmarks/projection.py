"""Projects a round's time on 2 to 64 GPUs from one: python -m benchmarks.projection [WORKLOAD ...].

One rank's work on its share of the rows is measured, and its collectives are counted. Their cost is
a model, a ring on assumed links, with no credit for overlap. Nothing here measures several GPUs.
"""

import sys
from dataclasses import dataclass
from typing import Any

import gpuhist_dist as gh
from benchmarks.timing import hardware, release_memory, seconds, xp
from benchmarks.workloads import WORKLOADS, generate
from gpuhist_dist.backend import Array, Backend
from gpuhist_dist.collective.group import Group
from gpuhist_dist.training.loop import run

SIZES = (1, 2, 4, 8, 16, 32, 64)
ROUNDS = 30


@dataclass(frozen=True)
class Link:
    bytes_per_second: float  # each way, for each GPU
    seconds_per_doubling: float  # a collective's latency, for each doubling of the group

    def cost(self, size: int, passes: int, n_bytes: int) -> float:
        latency = self.seconds_per_doubling * (size - 1).bit_length()
        return latency + passes * (size - 1) / size * n_bytes / self.bytes_per_second


LINKS = {"NVLink": Link(360e9, 5e-6), "100 Gb/s Ethernet": Link(11e9, 25e-6)}


class SimulatedGroup(Group):
    """Rank 0 of a group whose other ranks seem to hold the same rows, and add nothing to a sum."""

    rank = 0
    capturable = True

    def __init__(self, size: int) -> None:
        self.size = size
        self.sent: list[tuple[int, int]] = []  # passes round the ring, bytes

    def allreduce(self, buffer: Array) -> None:
        self.sent.append((2, buffer.nbytes))

    def reduce_scatter(self, buffer: Array) -> None:
        self.sent.append((1, buffer.nbytes))

    def allgather(self, payload: bytes) -> list[bytes]:
        return [payload] * self.size

    def concatenate(self, backend: Backend, part: Array) -> Array:
        return xp.concatenate([part] * self.size)

    def check(self) -> None:
        pass


def one_rank(params: dict[str, Any], matrix: gh.DMatrix, size: int) -> tuple[float, SimulatedGroup]:
    """Seconds a round, and a group that has seen one tree's collectives and no others."""
    group = SimulatedGroup(size)
    run(params, matrix, 1, group=group)
    short, long = (
        seconds(lambda n=n: run(params, matrix, n, group=group), 3) for n in (1, ROUNDS + 1)
    )

    class RoundsOnly(gh.callback.TrainingCallback):
        """Leaves out the collectives of the set-up, and of the check that ends a fit."""

        def before_training(self, model: gh.Booster) -> gh.Booster:
            group.sent.clear()
            return model

        def after_training(self, model: gh.Booster) -> gh.Booster:
            sent.extend(group.sent)
            return model

    sent: list[tuple[int, int]] = []
    run(params, matrix, 1, group=group, callbacks=[RoundsOnly()])
    group.sent = sent
    return (long - short) / ROUNDS, group


def project(name: str) -> None:
    load, rows = WORKLOADS[name], {"one rank, measured": [], "MB a tree": []}
    rows |= {link: [] for link in LINKS}
    x, y = generate(xp, load, load.rows, 0)
    for size in SIZES:
        share = slice(load.rows // size)
        compute, group = one_rank(load.params, gh.DMatrix(x[share], y[share]), size)
        sent = group.sent if size > 1 else []
        rows["one rank, measured"].append(1e3 * compute)
        rows["MB a tree"].append(sum(n_bytes for _, n_bytes in sent) / 1e6)
        for label, link in LINKS.items():
            rows[label].append(1e3 * (compute + sum(link.cost(size, *call) for call in sent)))
        release_memory()
    for label, values in rows.items():
        best = SIZES[values.index(min(values))] if label in LINKS else ""
        cells = " | ".join(f"{value:,.0f}" if value >= 100 else f"{value:.3g}" for value in values)
        print(f"| {name} | {label} | {cells} | {best} |", flush=True)


if __name__ == "__main__":
    print(f"Projection from one {hardware()}; milliseconds a round")
    print(f"| workload | GPUs: | {' | '.join(map(str, SIZES))} | best |\n{'|---' * 10}|")
    for workload in sys.argv[1:] or ["higgs", "airline", "synthetic", "epsilon"]:
        project(workload)
