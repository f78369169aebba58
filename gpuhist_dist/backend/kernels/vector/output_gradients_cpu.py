"""The gradients of all outputs, [output, row, 2], on their way to one tree."""

import numpy as np

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.runtime.cpu.jit import bare, f32, f64, jit
from gpuhist_dist.backend.runtime.cpu.launcher import CpuLauncher


def find_norms(cpu: CpuLauncher, gpairs: Array, norms: Array) -> None:
    cpu.parallel_for(_find_norms, len(norms), gpairs, norms, cost=len(gpairs))


def follow_sample(
    cpu: CpuLauncher, gpairs: Array, norms: Array, sampled_norms: Array, sampled: Array
) -> None:
    args = gpairs, norms, sampled_norms, sampled
    cpu.parallel_for(_follow_sample, len(norms), *args, cost=len(gpairs))


def project_gradients(cpu: CpuLauncher, gpairs: Array, order: Array, projected: Array) -> None:
    args = gpairs, order, f32(len(projected) / len(gpairs)), projected
    cpu.parallel_for(_project, gpairs.shape[1], *args, cost=len(gpairs))


@jit
def _find_norms(begin: int, end: int, gpairs: Array, norms: Array) -> None:
    squares = np.zeros((end - begin, 2))
    for output in range(len(gpairs)):
        for row in range(begin, end):
            for side in range(2):
                value = f64(gpairs[output, row, side])
                squares[row - begin, side] += value * value
    for row in range(begin, end):
        for side in range(2):
            norms[row, side] = np.sqrt(squares[row - begin, side])


@jit
def _follow_sample(
    begin: int, end: int, gpairs: Array, norms: Array, sampled_norms: Array, sampled: Array
) -> None:
    factors = np.zeros(end - begin, np.float32)
    for row in range(begin, end):
        if norms[row, 0] > norms[row, 1]:
            factors[row - begin] = sampled_norms[row, 0] / norms[row, 0]
        elif norms[row, 1] > 0:
            factors[row - begin] = sampled_norms[row, 1] / norms[row, 1]
    for output in range(len(gpairs)):
        for row in range(begin, end):
            for side in range(2):
                sampled[output, row, side] = gpairs[output, row, side] * factors[row - begin]


@bare
def _project(
    begin: int, end: int, gpairs: Array, order: Array, h_factor: float, projected: Array
) -> None:
    for target in range(len(projected)):
        sums = projected[target]
        for row in range(begin, end):
            sums[row, 0] = sums[row, 1] = 0
        for place in range(target, len(gpairs), len(projected)):
            pairs, sign = gpairs[order[place] >> 1], f32(1 - 2 * (order[place] & 1))
            for row in range(begin, end):
                sums[row, 0] += sign * pairs[row, 0]
                sums[row, 1] += pairs[row, 1]
        for row in range(begin, end):
            sums[row, 1] *= h_factor
