"""What the cost model knows of workers and of the links between them. measuring.py finds it out."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

# Each thread after a worker's first adds this much of a core.
THREAD_EFFICIENCY = 0.7


class WorkerProfile(NamedTuple):
    address: str
    host: str  # of its address. Workers with one host have no network between them
    on_gpu: bool
    processor: str  # names its GPU, or its set of cores, which other workers may share
    cores: int  # of that processor; a GPU counts as one
    threads: int  # how many of those it uses
    speed: float  # of a core or the GPU, where 1 is the hardware of `work.RATES`
    gpu_bytes: int  # free on its GPU
    host_bytes: int  # free within its own limit, once Dask has spilled what it can
    machine: str  # names the computer, whose memory other workers may share
    machine_bytes: int  # free there

    @property
    def free_bytes(self) -> int:
        return self.gpu_bytes if self.on_gpu else self.host_bytes


class WorkerShare(NamedTuple):
    """What is left for a worker when the others of a group work too."""

    on_gpu: bool
    serial_speed: float
    parallel_speed: float
    gpu_bytes: float
    host_bytes: float


def shares_of(group: Sequence[WorkerProfile]) -> set[WorkerShare]:
    by_processor = Counter(worker.processor for worker in group)
    by_machine = Counter(worker.machine for worker in group)
    shares = set()
    for worker in group:
        cores = min(worker.threads, worker.cores / by_processor[worker.processor])
        serial = min(cores, 1)
        parallel = serial + THREAD_EFFICIENCY * (cores - serial)
        gpu_bytes = worker.gpu_bytes / by_processor[worker.processor]
        host_bytes = min(worker.host_bytes, worker.machine_bytes / by_machine[worker.machine])
        speeds = serial * worker.speed, parallel * worker.speed
        shares.add(WorkerShare(worker.on_gpu, *speeds, gpu_bytes, host_bytes))
    return shares


class LinkSpeed(NamedTuple):
    """The all-reduce of a group of `size` ranks."""

    size: int
    between_hosts: bool
    latency: float  # seconds for a small sum
    bandwidth: float  # bytes a second that a rank sends, and receives
    connect_seconds: float
    capturable: bool

    def resized(self, size: int) -> "LinkSpeed":
        latency = self.latency * math.log2(max(size, 2)) / math.log2(self.size)
        return self._replace(size=size, latency=latency)

    def seconds_per_byte(self, scatter: bool = False) -> float:
        """Of the buffer. An all-reduce sends each rank's share twice, and a reduce-scatter once."""
        return (2 - scatter) * (self.size - 1) / self.size / self.bandwidth


def spans_hosts(group: Iterable[WorkerProfile]) -> bool:
    return len({worker.host for worker in group}) > 1


def best_possible_link(size: int, between_hosts: bool, on_gpu: bool) -> LinkSpeed:
    """NVLink, or loopback TCP. A layout that loses on these need not have its links measured."""
    figures = (10e-6, 400e9, 0.2) if on_gpu else (50e-6, 4e9, 0.0)
    return LinkSpeed(2, between_hosts, *figures, capturable=on_gpu).resized(size)


def nearest_link(links: Iterable[LinkSpeed], size: int, between_hosts: bool) -> LinkSpeed | None:
    """The measurement, within a host or between hosts as asked, whose group is nearest in size."""
    alike = [link for link in links if link.between_hosts == between_hosts]
    return min(alike, key=lambda link: abs(math.log(link.size / size)), default=None)


def measured_link(links: Iterable[LinkSpeed], size: int, between_hosts: bool) -> LinkSpeed | None:
    """The link of such a group, unless none of more than half and less than twice its size has
    been measured."""
    link = nearest_link(links, size, between_hosts)
    return link.resized(size) if link and size < 2 * link.size < 4 * size else None
