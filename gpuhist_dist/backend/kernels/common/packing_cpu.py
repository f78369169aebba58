"""Packs integers into fields that are just wide enough for their sums. packing.cu explains how."""

import numpy as np

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.runtime.cpu.intrinsics import load, store
from gpuhist_dist.backend.runtime.cpu.jit import bare, i64, u64
from gpuhist_dist.backend.runtime.cpu.launcher import CpuLauncher

TOO_WIDE = 1 << 50
STEPS_IN_A_RUN = 1024


def bound_runs(cpu: CpuLauncher, words: Array, runs: Array, bounds: Array, set_bits: Array) -> None:
    bits = np.empty(len(runs), np.int64)
    cpu.parallel_for(_bound, len(runs), words, runs, bounds, bits, cost=STEPS_IN_A_RUN)
    set_bits |= np.bitwise_or.reduce(bits.reshape(-1, 2))


def pack_runs(
    cpu: CpuLauncher, words: Array, runs: Array, bounds: Array, payload: int, packed: Array
) -> None:
    cpu.parallel_for(_pack, len(runs), words, runs, bounds, payload, packed, cost=STEPS_IN_A_RUN)


def unpack_runs(
    cpu: CpuLauncher, packed: Array, runs: Array, bounds: Array, payload: int, words: Array
) -> None:
    cpu.parallel_for(_unpack, len(runs), packed, runs, bounds, payload, words, cost=STEPS_IN_A_RUN)


@bare
def _bound(begin: int, end: int, words: Array, runs: Array, bounds: Array, set_bits: Array) -> None:
    for run in range(begin, end):
        first, low, high, bits = runs[run, 0], TOO_WIDE, -TOO_WIDE, 0
        for i in range(runs[run, 1]):
            value = load(words, first + 2 * i)
            low, high, bits = min(low, value), max(high, value), bits | value
        if low < -TOO_WIDE // 2 or high > TOO_WIDE // 2:
            low, high = -TOO_WIDE, TOO_WIDE
        bounds[run, 0], bounds[run, 1], set_bits[run] = low, high, bits


@bare
def _pack(
    begin: int, end: int, words: Array, runs: Array, bounds: Array, payload: int, packed: Array
) -> None:
    for run in range(begin, end):
        first, count, shift, width, word = runs[run]
        low, fields, at = bounds[run, 0], 0, 0
        for i in range(count if width else 0):
            field = (load(words, first + 2 * i) - low) >> shift
            fields |= field << at
            at += width
            if at >= payload:
                store(packed, word, fields & ((1 << payload) - 1))
                word, at = word + 1, at - payload
                fields = field >> (width - at)
        if at:
            store(packed, word, fields)


@bare
def _unpack(
    begin: int, end: int, packed: Array, runs: Array, bounds: Array, payload: int, words: Array
) -> None:
    for run in range(begin, end):
        first, count, shift, width, word = runs[run]
        low, at = bounds[run, 0], 0
        for i in range(count):
            field = i64(u64(load(packed, word)) >> u64(at)) if width else 0
            beyond = at + width - payload
            if beyond > 0:
                field += (load(packed, word + 1) & ((1 << beyond) - 1)) << (payload - at)
            else:
                field &= (1 << width) - 1
            word, at = (word + 1, beyond) if beyond >= 0 else (word, at + width)
            store(words, first + 2 * i, (field << shift) + low)
