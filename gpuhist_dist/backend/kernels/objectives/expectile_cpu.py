"""Several expectiles that cannot cross: see expectile.cu."""

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.kernels.common.elementary_cpu import ONE, ZERO, sigmoid32, softplus32
from gpuhist_dist.backend.runtime.cpu.jit import bare, f32
from gpuhist_dist.backend.runtime.cpu.launcher import CpuLauncher

MIN_GAP = f32(1e-6)


def cumulative_softplus(cpu: CpuLauncher, margins: Array, out: Array) -> None:
    cpu.parallel_for(_accumulate, margins.shape[1], margins, out, cost=10 * len(margins))


def expectile_chain_rule(
    cpu: CpuLauncher, margins: Array, gap_scale: float, hessian_scale: float, gradients: Array
) -> None:
    args = (margins, f32(gap_scale), f32(hessian_scale), gradients)
    cpu.parallel_for(_chain, margins.shape[1], *args, cost=10 * len(margins))


@bare
def _accumulate(begin: int, end: int, margins: Array, out: Array) -> None:
    for row in range(begin, end):
        out[0, row] = margins[0, row]
        for k in range(1, len(margins)):
            out[k, row] = out[k - 1, row] + (MIN_GAP + softplus32(margins[k, row]))


@bare
def _chain(
    begin: int, end: int, margins: Array, gap_scale: float, hessian_scale: float, gradients: Array
) -> None:
    for row in range(begin, end):
        gradient = hessian = ZERO
        for k in range(len(margins) - 1, -1, -1):
            gradient += gradients[k, row, 0]
            hessian += gradients[k, row, 1]
            slope = sigmoid32(margins[k, row]) if k else ONE
            scale = gap_scale if k else ONE
            gradients[k, row, 0] = slope * gradient * scale
            gradients[k, row, 1] = slope * slope * hessian * scale * hessian_scale
