"""Launches packing.cu."""

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.runtime.cuda.launcher import CudaLauncher


def bound_runs(
    gpu: CudaLauncher, words: Array, runs: Array, bounds: Array, set_bits: Array
) -> None:
    args = words, runs, len(runs), bounds, set_bits
    gpu.launch("packing.bound_runs", gpu.grid(32 * len(runs)), 256, *args)


def pack_runs(
    gpu: CudaLauncher, words: Array, runs: Array, bounds: Array, payload: int, packed: Array
) -> None:
    gpu.launch("packing.pack_runs", len(runs), 256, words, runs, bounds, payload, packed)


def unpack_runs(
    gpu: CudaLauncher, packed: Array, runs: Array, bounds: Array, payload: int, words: Array
) -> None:
    gpu.launch("packing.unpack_runs", len(runs), 256, packed, runs, bounds, payload, words)
