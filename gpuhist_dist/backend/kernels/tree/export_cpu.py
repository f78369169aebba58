"""Converts finished trees to the columns of a stored tree: see export.cu."""

import numpy as np

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.records import (
    BY_CATEGORY,
    MISSING_LEFT,
    NOT_FINITE,
    OUT_COVER,
    OUT_FEATURE,
    OUT_FLAGS,
    OUT_GAIN,
    OUT_LEFT,
    OUT_SOURCE,
    OUT_VALUE,
    OUT_WEIGHT,
    OUT_WORDS,
    Node,
)
from gpuhist_dist.backend.runtime.cpu.jit import bare, f32, float_bits
from gpuhist_dist.backend.runtime.cpu.launcher import CpuLauncher


def export_trees(cpu: CpuLauncher, pools: Array, categories: Array, out: Array) -> None:
    for tree, (pool, words) in enumerate(zip(pools, categories, strict=True)):
        _export(pool.view(Node), words.view(np.int32), out, tree)


@bare
def _export(pool: Array, categories: Array, all_trees: Array, tree: int) -> None:
    out, n_words = all_trees[:, tree], len(all_trees) - OUT_WORDS
    number, queued = 0, 1
    while number < queued:
        source = out[OUT_SOURCE, number]
        node = pool[source]
        splits = node.left != 0
        finite = np.isfinite(node.value) and (number > 0 or np.isfinite(node.cover))
        out[OUT_LEFT, number] = queued if splits else -1
        out[OUT_FEATURE, number] = node.feature * splits
        out[OUT_VALUE, number] = float_bits(node.threshold if splits else node.value)
        out[OUT_WEIGHT, number] = float_bits(node.weight)
        out[OUT_GAIN, number] = float_bits(node.gain * f32(splits))
        out[OUT_COVER, number] = float_bits(node.cover)
        out[OUT_FLAGS, number] = (
            MISSING_LEFT * (splits and node.missing_left != 0)
            | BY_CATEGORY * (splits and node.bin < 0)
            | NOT_FINITE * (not finite)
        )
        for child in range(2 * splits):
            out[OUT_SOURCE, queued] = node.left + child
            queued += 1
        for word in range(n_words if splits and node.bin < 0 else 0):
            out[OUT_WORDS + word, number] = categories[source * n_words + word]
        number += 1
