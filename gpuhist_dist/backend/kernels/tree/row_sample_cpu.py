"""Row sampling. A row that is left out gets a gradient and hessian of zero, and is never listed."""

import numpy as np

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.kernels.common.random_cpu import uniform
from gpuhist_dist.backend.records import MAGNITUDE_BUCKETS
from gpuhist_dist.backend.runtime.cpu.jit import bare, bits_float, f32, f64, float_bits, helper, u32
from gpuhist_dist.backend.runtime.cpu.launcher import CpuLauncher


def sample_uniformly(
    cpu: CpuLauncher, params: Array, gpairs: Array, first_row: int, sampled: Array
) -> None:
    cpu.parallel_for(_sample_uniformly, len(gpairs), params, gpairs, first_row, sampled, cost=2)


def count_magnitudes(cpu: CpuLauncher, gpairs: Array, counts: Array) -> None:
    cpu.parallel_sum(_count_magnitudes, len(gpairs), gpairs, into=counts)


def find_keep_threshold(cpu: CpuLauncher, params: Array, counts: Array, threshold: Array) -> None:
    _find_keep_threshold(params, counts, int(counts.sum()), threshold)


def sample_by_gradient(
    cpu: CpuLauncher, params: Array, threshold: Array, gpairs: Array, first_row: int, sampled: Array
) -> None:
    args = params, threshold, gpairs, first_row, sampled
    cpu.parallel_for(_sample_by_gradient, len(gpairs), *args, cost=4)


@helper
def _magnitude(g: float, h: float) -> float:
    return f32(np.sqrt(f64(g) * f64(g) + 0.1 * f64(h) * f64(h)))


@bare
def _sample_uniformly(
    begin: int, end: int, params: Array, gpairs: Array, first_row: int, sampled: Array
) -> None:
    key, share = params[0].row_key, params[0].subsample
    for row in range(begin, end):
        kept = uniform(key, first_row + row) < share
        for side in range(2):
            # A product, so that a gradient that is not finite shows even in a row left out.
            sampled[row, side] = gpairs[row, side] * (f32(1) if kept else f32(0))


@bare
def _count_magnitudes(begin: int, end: int, gpairs: Array, counts: Array) -> None:
    for row in range(begin, end):
        bucket = float_bits(_magnitude(gpairs[row, 0], gpairs[row, 1])) >> 19
        counts[bucket % MAGNITUDE_BUCKETS] += 1


@bare
def _find_keep_threshold(params: Array, counts: Array, above: int, threshold: Array) -> None:
    below = solution = 0.0
    for bucket in range(MAGNITUDE_BUCKETS):
        if not counts[bucket]:
            continue
        middle = f64(bits_float(u32(bucket << 19 | 1 << 18))) if bucket else 0.0
        above -= counts[bucket]
        below += middle * counts[bucket]
        wanted = params[0].sample_size - above
        if wanted > 0 and middle <= below / wanted:
            solution = below / wanted
    threshold[0] = solution


@bare
def _sample_by_gradient(
    begin: int,
    end: int,
    params: Array,
    threshold: Array,
    gpairs: Array,
    first_row: int,
    sampled: Array,
) -> None:
    key, keep_all_above = params[0].row_key, threshold[0]
    for row in range(begin, end):
        size = _magnitude(gpairs[row, 0], gpairs[row, 1])
        chance = size / keep_all_above if size < keep_all_above else f32(1)
        kept = uniform(key, first_row + row) < chance
        for side in range(2):
            sampled[row, side] = gpairs[row, side] / chance if kept else f32(0)
