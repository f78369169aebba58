"""How much more memory this process may take: the least that any limit on it leaves.

The machine's free memory shows none of a container's, a Slurm job's or a Dask worker's limit.
"""

import contextlib
import functools
import os
import resource
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil

from gpuhist_dist.errors import DeviceError

CGROUP_ROOT = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")
# Any fit may take this much. A process that is near a limit gains nothing by paging less.
MIN_BYTES = 32 << 20


def free_host_bytes(dask_worker: Any = None) -> int:
    """For budgets. These also keep a Dask worker below the share at which Dask pauses it.

    Outside a task, the worker must be given.
    """
    free = [psutil.virtual_memory().available, *(room for room, _ in _room_left(True, dask_worker))]
    return max(min(free), MIN_BYTES)


def require_host_bytes(needed: int, purpose: str, advice: str) -> None:
    """Raise now if the process would be killed for taking this much."""
    if needed <= MIN_BYTES:
        return
    machine = psutil.virtual_memory().available + psutil.swap_memory().free
    room, limit = min([(machine, "this machine"), *_room_left(budget=False)])
    if needed > room:
        raise DeviceError(
            f"{purpose} needs at least {needed:,} bytes of memory, and {limit} leaves "
            f"{max(room, 0):,}; {advice}"
        )


def _room_left(budget: bool, dask_worker: Any = None) -> Iterator[tuple[int, str]]:
    for folder, limit, usage, prefix in _limited_cgroups(CGROUP_ROOT, MEMBERSHIP):
        with contextlib.suppress(OSError):
            stats = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
            # The kernel drops cached files before it kills anything.
            cached = sum(int(stats.get(f"{prefix}{age}_file", 0)) for age in ("active", "inactive"))
            used = int((folder / usage).read_text()) - cached
            yield limit - used, "the container's or job's limit"
    limits = {
        "Slurm's limit": _slurm_limit(),
        "the Dask worker's memory_limit": _dask_worker_limit(budget, dask_worker),
        "ulimit -m": resource.getrlimit(resource.RLIMIT_RSS)[1] if budget else 0,
    }
    for name, limit in limits.items():
        if limit > 0:
            yield limit - psutil.Process().memory_info().rss, name


@functools.cache
def _limited_cgroups(root: Path, membership: Path) -> list[tuple[Path, int, str, str]]:
    """This process's control groups and their parents, where those have a limit."""
    found, total = [], psutil.virtual_memory().total
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, path = line.split(":", 2)
        if not controllers:  # version 2
            top, files = root, ("memory.max", "memory.current", "")
        elif "memory" in controllers.split(","):
            top, files = (
                root / "memory",
                ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
            )
        else:
            continue
        # A container sees its own group at the top, and perhaps the host's path for it here.
        own = Path(path.lstrip("/"))
        for folder in (top / each for each in (own, *own.parents)):
            with contextlib.suppress(OSError, ValueError):  # "max" means no limit
                if (limit := int((folder / files[0]).read_text())) < total:
                    found.append((folder, limit, *files[1:]))
    return found


def _slurm_limit() -> int:
    """Some sites enforce it by watching the job, and not through a control group."""

    def number(name: str) -> int:
        text = os.environ.get(f"SLURM_{name}", "")
        return int(text) if text.isdecimal() else 0

    return (number("MEM_PER_NODE") or number("MEM_PER_CPU") * number("CPUS_ON_NODE")) << 20


def _dask_worker_limit(budget: bool, worker: Any) -> int:
    if (distributed := sys.modules.get("distributed")) is None:
        return 0
    try:
        worker = worker or distributed.get_worker()
    except ValueError:  # this is not a task's thread
        return 0
    limit = worker.memory_manager.memory_limit or 0
    if budget:
        return int(limit * (worker.memory_manager.memory_pause_fraction or 1))
    return int(limit * dask_kill_share()) if worker.nanny else 0


def dask_kill_share() -> float:
    """The share of its `memory_limit` at which a nanny kills a worker, or 0 if it never does."""
    import dask.config

    return float(dask.config.get("distributed.worker.memory.terminate") or 0)
