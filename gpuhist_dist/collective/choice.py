"""Agreeing on the collective that a group of ranks sums with."""

import importlib
import itertools
import os
import socket
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from gpuhist_dist.collective.group import Group
from gpuhist_dist.collective.tcp import TcpGroup
from gpuhist_dist.errors import CollectiveError, GPUHistWarning

INSTALL = {
    "nccl": "install the CUDA extra, with pip install '.[cuda13]' or '.[cuda12]' in a clone",
    "ucx": "install the UCX extra, with pip install '.[ucx13]' or '.[ucx12]' in a clone",
}
# Without these, NCCL talks to its peers inside a call that queues a sum: to connect an algorithm at
# its first use, and to register the buffers of a graph. A dead peer would block that call, and
# NCCL must not be aborted during one.
NCCL_DEFAULTS = {"NCCL_RUNTIME_CONNECT": "0", "NCCL_GRAPH_REGISTER": "0"}
BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


@contextmanager
def summing_group(control: TcpGroup, collective: str) -> Iterator[Group]:
    """The group for a value of the `collective` parameter. Every rank makes the same choice."""
    name, began = _agree(control, collective), time.perf_counter()
    with ExitStack() as stack:
        group: Group = control
        if name == "nccl":
            from gpuhist_dist.collective.nccl import NcclGroup

            os.environ.update(_nccl_settings())
            group = stack.enter_context(closing(NcclGroup(control)))
        elif name == "ucx":
            from gpuhist_dist.collective.ucx import UcxGroup

            group = stack.enter_context(closing(UcxGroup(control)))
        group.connect_seconds = time.perf_counter() - began
        yield group


def _agree(control: TcpGroup, collective: str) -> str:
    if collective == "tcp":
        return collective
    name = "nccl" if collective == "auto" else collective
    ranks = control.gather_json(_facts(control.backend, name))
    problems = (f"on rank {r}, {one['problem']}" for r, one in enumerate(ranks) if one["problem"])
    reason = next(problems, None) or (_nccl_conflict(ranks) if name == "nccl" else None)
    if reason is None:
        return name
    if collective != "auto":
        raise CollectiveError(f"collective={name!r} cannot be used: {reason}")
    if any(one["on_gpu"] for one in ranks):
        message = f"summing over TCP, which is slow, since NCCL cannot be used: {reason}"
        warnings.warn(message, GPUHistWarning, stacklevel=1)
    return "tcp"


def _facts(backend: Any, name: str) -> dict[str, Any]:
    on_gpu = backend.name == "cuda"
    problem = "it trains on the CPU" if name == "nccl" and not on_gpu else import_problem(name)
    facts = {"on_gpu": on_gpu, "problem": problem}
    if problem or name != "nccl":
        return facts
    from cuda.core import Device

    return facts | {
        "uuid": Device(backend.device.id).uuid,
        "slot": f"{_host_id()}/{backend.device.pci_bus_id}",
        "version": library_version(name),
        "settings": _nccl_settings(),
    }


def _nccl_settings() -> dict[str, str]:
    return {key: os.environ.get(key, default) for key, default in NCCL_DEFAULTS.items()}


def machine_id() -> str:
    """The same for all of a machine's containers."""
    return BOOT_ID.read_text().strip() if BOOT_ID.exists() else socket.gethostname()


def _host_id() -> str:
    """What NCCL tells hosts apart by. Clones of one machine have one name, but boot separately."""
    return os.environ.get("NCCL_HOSTID", socket.gethostname() + machine_id())


def _nccl_conflict(ranks: list[dict[str, Any]]) -> str | None:
    """Why NCCL would refuse these ranks, or hang."""
    for (first, one), (second, other) in itertools.combinations(enumerate(ranks), 2):
        if one["slot"] == other["slot"] and one["uuid"] == other["uuid"]:
            return "two workers share a GPU; Dask-CUDA starts one worker for each"
        if one["slot"] == other["slot"]:
            return (
                f"it would take the GPUs of ranks {first} and {second} for one. They are MIG "
                "instances, or on copies of a running machine: give each copy its own NCCL_HOSTID"
            )
    if len({one["version"] for one in ranks}) > 1:
        versions = ", ".join(one["version"] for one in ranks)
        return f"the ranks have different versions of it ({versions})"
    for key in NCCL_DEFAULTS:
        if len({one["settings"][key] for one in ranks}) > 1:
            return f"{key} differs between the workers; unset it, or set it on all"
    return None


def import_problem(name: str) -> str | None:
    try:
        module = importlib.import_module(f"gpuhist_dist.collective.{name}")
    except ImportError as error:
        return f"{name.upper()} cannot be loaded ({error}); {INSTALL[name]}"
    # Without the library, CuPy offers an empty stand-in for its NCCL module.
    if name == "nccl" and not module.nccl.available:
        return f"NCCL is not installed; {INSTALL[name]}"
    return None


def library_version(name: str) -> str:
    if name == "nccl":
        from cupy.cuda import nccl

        code = nccl.get_version()
        return f"{code // 10_000}.{code // 100 % 100}.{code % 100}"
    import ucxx

    return str(ucxx.__ucx_version__)
