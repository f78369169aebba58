"""From margins to predictions, both [outputs, rows]. Softmax has a file of its own."""

from typing import Any

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.kernels.common.elementary_cpu import ONE, ZERO, exp32, sigmoid32  # noqa: F401
from gpuhist_dist.backend.runtime.cpu.jit import helper
from gpuhist_dist.backend.runtime.cpu.launcher import CpuLauncher
from gpuhist_dist.backend.runtime.cpu.specialise import specialised

LINK: Any = None


def apply_link(cpu: CpuLauncher, link: str, margins: Array, out: Array) -> None:
    cpu.parallel_for(
        specialised(_apply, "LINK", link), out.size, margins.reshape(-1), out.reshape(-1)
    )


def sort_outputs(cpu: CpuLauncher, margins: Array, out: Array) -> None:
    out[...] = margins
    out.sort(axis=0, kind="stable")


def _apply(begin: int, end: int, margins: Array, out: Array) -> None:
    margins, out = margins[begin:end], out[begin:end]
    for i in range(end - begin):
        out[i] = LINK(margins[i])


@helper
def step(margin: float) -> float:
    return ONE if margin > ZERO else ZERO
