"""Row sampling. A row that is left out gets a gradient and hessian of zero, and is never listed."""

import numpy as np

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.kernels.common.random_cpu import uniform
from gpuhist_dist.backend.records import MAGNITUDE_BUCKETS
from gpuhist_dist.backend.runtime.cpu.jit import bare, bits_float, f32, f64, float_bits, helper, u32
from gpuhist_dist.backend.runtime.cpu.launcher import CpuLauncher


def sample_uniformly(
    cpu: CpuLauncher, settings: Array, pairs: Array, first_row: int, sampled: Array
) -> None:
    cpu.spread(_sample_uniformly, len(pairs), settings, pairs, first_row, sampled, cost=2)


def count_magnitudes(cpu: CpuLauncher, pairs: Array, counts: Array) -> None:
    cpu.tally(_count_magnitudes, len(pairs), pairs, into=counts)


def find_certainty(cpu: CpuLauncher, settings: Array, counts: Array, certainty: Array) -> None:
    _find_certainty(settings, counts, int(counts.sum()), certainty)


def sample_by_gradient(
    cpu: CpuLauncher,
    settings: Array,
    certainty: Array,
    pairs: Array,
    first_row: int,
    sampled: Array,
) -> None:
    args = settings, certainty, pairs, first_row, sampled
    cpu.spread(_sample_by_gradient, len(pairs), *args, cost=4)


@helper
def _magnitude(g: float, h: float) -> float:
    return f32(np.sqrt(f64(g) * f64(g) + 0.1 * f64(h) * f64(h)))


@bare
def _sample_uniformly(
    begin: int, end: int, settings: Array, pairs: Array, first_row: int, sampled: Array
) -> None:
    key, share = settings[0].row_key, settings[0].subsample
    for row in range(begin, end):
        kept = uniform(key, first_row + row) < share
        for side in range(2):
            # A product, so that a gradient that is not finite shows even in a row left out.
            sampled[row, side] = pairs[row, side] * (f32(1) if kept else f32(0))


@bare
def _count_magnitudes(begin: int, end: int, pairs: Array, counts: Array) -> None:
    for row in range(begin, end):
        bucket = float_bits(_magnitude(pairs[row, 0], pairs[row, 1])) >> 19
        counts[bucket % MAGNITUDE_BUCKETS] += 1


@bare
def _find_certainty(settings: Array, counts: Array, above: int, certainty: Array) -> None:
    below = found = 0.0
    for bucket in range(MAGNITUDE_BUCKETS):
        if not counts[bucket]:
            continue
        middle = f64(bits_float(u32(bucket << 19 | 1 << 18))) if bucket else 0.0
        above -= counts[bucket]
        below += middle * counts[bucket]
        wanted = settings[0].sample_size - above
        if wanted > 0 and middle <= below / wanted:
            found = below / wanted
    certainty[0] = found


@bare
def _sample_by_gradient(
    begin: int,
    end: int,
    settings: Array,
    certainty: Array,
    pairs: Array,
    first_row: int,
    sampled: Array,
) -> None:
    key, certain = settings[0].row_key, certainty[0]
    for row in range(begin, end):
        size = _magnitude(pairs[row, 0], pairs[row, 1])
        chance = size / certain if size < certain else f32(1)
        kept = uniform(key, first_row + row) < chance
        for side in range(2):
            sampled[row, side] = pairs[row, side] / chance if kept else f32(0)
