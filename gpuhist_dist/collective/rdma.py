"""This host's InfiniBand and RoCE adapters, and what keeps a process from using them."""

import ctypes
import resource
from pathlib import Path

SYSTEM = Path("/")
VERBS = "libibverbs.so.1"
MIN_LOCKED_BYTES = 1 << 30


def ucx_devices(interface: str) -> str:
    """For `ib0`, "mlx5_0:1,ib0". To UCX, the interface's name alone means TCP."""
    folder = SYSTEM / "sys/class/net" / interface
    adapters = sorted(folder.glob("device/infiniband/*"))
    port = 1 + int((folder / "dev_port").read_text()) if adapters else None
    return ",".join([*(f"{adapter.name}:{port}" for adapter in adapters), interface])


def active_ports() -> list[str]:
    states = sorted(SYSTEM.glob("sys/class/infiniband/*/ports/*/state"))
    return [
        f"{state.parents[2].name}:{state.parent.name}"
        for state in states
        if state.read_text().split()[-1] == "ACTIVE"
    ]


def obstacle() -> str | None:
    """What to mend before this process can use the active ports."""
    if not any(SYSTEM.glob("dev/infiniband/uverbs*")):
        return "/dev/infiniband is missing: give that device to the container"
    try:
        ctypes.CDLL(VERBS)
    except OSError:
        return "libibverbs is missing: install libibverbs1 and ibverbs-providers"
    limit = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0]
    if limit != resource.RLIM_INFINITY and limit < MIN_LOCKED_BYTES:
        return (
            f"only {limit // 1024:,} KiB may be locked: set ulimit -l unlimited, or grant IPC_LOCK"
        )
    return None
