"""Agreeing on the collective that a group of ranks sums with."""

import importlib
import os
import socket
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

from gpuhist_dist.collective.group import Group
from gpuhist_dist.collective.tcp import TcpGroup
from gpuhist_dist.errors import CollectiveError, GPUHistWarning

INSTALL = {
    "nccl": "install the CUDA extra, with pip install '.[cuda13]' or '.[cuda12]' in a clone",
    "ucx": "install the UCX extra, with pip install '.[ucx13]' or '.[ucx12]' in a clone",
}


@contextmanager
def summing_group(control: TcpGroup, collective: str) -> Iterator[Group]:
    """The group for a value of the `collective` parameter. Every rank makes the same choice."""
    name = _agree(control, collective)
    with ExitStack() as stack:
        group: Group = control
        if name == "nccl":
            from gpuhist_dist.collective.nccl import NcclGroup

            group = stack.enter_context(closing(NcclGroup(control)))
        elif name == "ucx":
            from gpuhist_dist.collective.ucx import UcxGroup

            group = stack.enter_context(closing(UcxGroup(control)))
        yield group


def _agree(control: TcpGroup, collective: str) -> str:
    if collective == "tcp":
        return collective
    name = "nccl" if collective == "auto" else collective
    gpu = _gpu(control.backend)
    problem = "it trains on the CPU" if name == "nccl" and not gpu else import_problem(name)
    release = None if problem else library_version(name)
    gpus, problems, releases = zip(*control.gather_json([gpu, problem, release]), strict=True)
    reason = next((f"on rank {r}, {text}" for r, text in enumerate(problems) if text), None)
    if reason is None and name == "nccl" and len(set(gpus)) < len(gpus):
        reason = "two workers share a GPU; Dask-CUDA starts one worker for each"
    if reason is None and name == "nccl" and len(set(releases)) > 1:
        reason = f"the ranks have different versions of it ({', '.join(releases)})"
    if reason is None:
        return name
    if collective != "auto":
        raise CollectiveError(f"collective={name!r} cannot be used: {reason}")
    if any(gpus):
        message = f"summing over TCP, which is slow, since NCCL cannot be used: {reason}"
        warnings.warn(message, GPUHistWarning, stacklevel=1)
    return "tcp"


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


def _gpu(backend: Any) -> str | None:
    """What NCCL tells GPUs apart by."""
    if backend.name != "cuda":
        return None
    return f"{os.environ.get('NCCL_HOSTID', socket.gethostname())}/{backend.device.pci_bus_id}"
