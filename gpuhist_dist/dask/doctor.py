"""What each worker has, and whether the workers can sum together."""

import asyncio
import platform
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import metadata
from typing import Any

import numpy as np
from distributed import Client

from gpuhist_dist import version
from gpuhist_dist.backend import Backend, gpu_problem
from gpuhist_dist.collective import rdma
from gpuhist_dist.collective.choice import INSTALL, import_problem, library_version
from gpuhist_dist.collective.group import Group
from gpuhist_dist.collective.nccl_transports import transports
from gpuhist_dist.dask.cluster.driver import Driver, RankPlan, Workload
from gpuhist_dist.dask.cluster.futures import ask_scheduler
from gpuhist_dist.dask.cluster.settings import NetworkSettings
from gpuhist_dist.errors import CollectiveError, GPUHistError
from gpuhist_dist.params import parse_params

SMALL_BYTES, LARGE_BYTES = 8 * 1024, 8 * 1024 * 1024
REPEATS = 5
# Workers that differ in one of these cannot train together.
MUST_MATCH = ("gpuhist_dist", "Dask", "NCCL")

Facts = dict[str, str | None]


@dataclass(frozen=True)
class CollectiveCheck:
    collective: str
    seconds: tuple[float, float] | None = None  # for SMALL_BYTES and for LARGE_BYTES
    problem: str | None = None
    skipped: str | None = None
    transports: tuple[str, ...] = ()  # NCCL's, in the words of its log


@dataclass
class ClusterReport:
    workers: dict[str, Facts] = field(default_factory=dict)
    checks: list[CollectiveCheck] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # each says how to fix it
    notes: list[str] = field(default_factory=list)


def examine(client: Client, timeout: float = 30.0) -> ClusterReport:
    report = ClusterReport()
    addresses = sorted(ask_scheduler(client, "ncores"))
    if not addresses:
        report.problems.append("the scheduler has no workers: start some, with dask cuda worker")
        return report
    for address, answer in client.sync(_ask_all, client, addresses, timeout).items():
        if isinstance(answer, dict):
            report.workers[address] = answer
        else:
            report.problems.append(_unanswered(address, answer, timeout))
    report.problems += _mismatches(report.workers)
    reasons = {facts.pop("no GPU") for facts in report.workers.values()}
    report.notes += [f"training will use the CPU, since {why}" for why in reasons if why]
    obstacles = {facts.pop("no RDMA") for facts in report.workers.values()}
    if not report.problems:
        report.checks = [
            _check_collective(client, name, report, timeout) for name in ("nccl", "ucx", "tcp")
        ]
        report.problems += [check.problem for check in report.checks if check.problem]
        report.notes += _socket_notes(report, obstacles - {None})
    return report


def _socket_notes(report: ClusterReport, obstacles: set[Any]) -> list[str]:
    """NCCL falls back to TCP without a word, and does not start if it cannot lock memory."""
    nccl = report.checks[0]
    if not any(facts["RDMA"] for facts in report.workers.values()):
        return []
    if "NET/Socket" in nccl.transports:
        reason = "; ".join(sorted(obstacles)) or "check NCCL_IB_DISABLE, NCCL_IB_HCA and NCCL_NET"
        return [f"NCCL uses TCP between hosts, although they have RDMA ports: {reason}"]
    return [f"RDMA cannot be used, since {why}" for why in sorted(obstacles) if nccl.problem]


async def _ask_all(client: Client, addresses: list[str], timeout: float) -> dict[str, Any]:
    async def ask(address: str) -> Facts:
        async with asyncio.timeout(timeout):
            return (await client.run(_facts_off_the_loop, workers=[address]))[address]

    answers = await asyncio.gather(*map(ask, addresses), return_exceptions=True)
    return dict(zip(addresses, answers, strict=True))


async def _facts_off_the_loop() -> Facts:
    return await asyncio.to_thread(facts)


def facts() -> Facts:
    found: Facts = dict.fromkeys(("GPU", "driver", "CuPy", "NCCL", "UCX"))
    found["no GPU"] = gpu_problem()
    if not found["no GPU"]:
        import cupy

        runtime = cupy.cuda.runtime
        device = runtime.getDeviceProperties(runtime.getDevice())
        driver = runtime.driverGetVersion()
        found["GPU"] = f"{device['name'].decode()}, {device['totalGlobalMem'] / 2**30:.0f} GiB"
        found["driver"] = f"CUDA {driver // 1000}.{driver % 1000 // 10}"
        found["CuPy"] = cupy.__version__
    for name in INSTALL:
        if not import_problem(name):
            found[name.upper()] = library_version(name)
    found["RDMA"] = ", ".join(rdma.active_ports()) or None
    found["no RDMA"] = found["RDMA"] and rdma.obstacle()
    return found | {
        "gpuhist_dist": version.__version__,
        "Dask": metadata.version("distributed"),
        "Python": platform.python_version(),
    }


def _unanswered(address: str, error: BaseException, timeout: float) -> str:
    if isinstance(error, OSError):
        return f"worker {address} does not answer in {timeout:g} s: restart it, or check its link"
    return (
        f"worker {address} fails with {error!r}: install gpuhist_dist {version.__version__} there"
    )


def _mismatches(workers: dict[str, Facts]) -> list[str]:
    ours = {"gpuhist_dist": version.__version__, "Dask": metadata.version("distributed")}
    problems = []
    for name in MUST_MATCH:
        holders = {found[name]: f"worker {address}" for address, found in workers.items()}
        holders |= {ours[name]: "the client"} if name in ours else {}
        if len(holders) > 1:
            listed = ", ".join(f"{who} has {release or 'none'}" for release, who in holders.items())
            problems.append(f"{name} differs ({listed}): install the same release everywhere")
    return problems


def _check_collective(
    client: Client, collective: str, report: ClusterReport, timeout: float
) -> CollectiveCheck:
    everyone = report.workers.values()
    if len(everyone) == 1:
        return CollectiveCheck(collective, skipped="one worker has nothing to sum with")
    if collective == "nccl" and not all(facts["GPU"] for facts in everyone):
        return CollectiveCheck(collective, skipped="it needs a GPU on every worker")
    if collective == "ucx" and not any(facts["UCX"] for facts in everyone):
        return CollectiveCheck(collective, skipped=f"it is optional; to use it, {INSTALL['ucx']}")
    params = parse_params({"collective": collective, "timeout": timeout, "max_restarts": 0})
    try:
        workload = _RankCheck(collective, timeout)
        results = Driver(client, params, NetworkSettings.from_config(), workload).run()
    except GPUHistError as error:
        return CollectiveCheck(collective, problem=str(error))
    small, large, by_rank = zip(*results, strict=True)
    found = tuple(sorted(set().union(*by_rank)))
    return CollectiveCheck(collective, (max(small), max(large)), transports=found)


@dataclass
class _RankCheck(Workload):
    collective: str
    timeout: float

    def place(self, workers: dict[str, str]) -> RankPlan:
        return RankPlan(self._run, list(workers))

    def _run(self, group: Group, backend: Any, emit: Callable[[Any], None]) -> tuple[Any, ...]:
        seconds = _time_sums(group, backend)
        if self.collective != "nccl":
            return *seconds, []
        return *seconds, transports(group, backend.device.id, self.timeout)


def _time_sums(group: Group, backend: Backend) -> list[float]:
    medians = []
    for n_bytes in (SMALL_BYTES, LARGE_BYTES):
        share = -(-n_bytes // 8 // group.size)
        pattern = np.arange(share * group.size)
        total = pattern * (group.size * (group.size + 1) // 2)
        words, seconds = backend.empty(len(pattern), np.int64), []
        own = slice(group.rank * share, (group.rank + 1) * share)
        for operation, summed in [(group.reduce_scatter, own), (group.allreduce, slice(None))]:
            backend.write(words, pattern * (group.rank + 1))
            operation(words)
            if not np.array_equal(backend.read(words, group.check)[summed], total[summed]):
                raise CollectiveError(
                    f"rank {group.rank} got a wrong sum: use another collective, and have the "
                    "network between the GPUs checked"
                )
        group.allgather(b"")
        for _ in range(REPEATS):
            began = time.perf_counter()
            group.allreduce(words)
            backend.wait(group.check)
            seconds.append(time.perf_counter() - began)
        medians.append(statistics.median(seconds))
    return medians
