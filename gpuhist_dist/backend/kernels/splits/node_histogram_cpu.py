"""One column of a task's histogram: built from rows, or its parent's less its sibling's."""

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.kernels.splits.gain_cpu import Record
from gpuhist_dist.backend.records import Histograms
from gpuhist_dist.backend.runtime.cpu.intrinsics import load, store
from gpuhist_dist.backend.runtime.cpu.jit import helper


@helper
def fetch_bins(sums: Histograms, task: Record, column: Record, bins: Array) -> tuple[int, int]:
    """Copy the column's pairs into `bins`, cache them if the task says so, and return their sum."""
    part = task.build // sums.width * sums.parts + column.part
    built = 2 * ((part * sums.width + task.build % sums.width) * sums.part_bins + column.offset)
    words = 2 * column.bins
    if task.subtract_from < 0:
        for word in range(words):
            store(bins, word, load(sums.built, built + word))
    else:
        parent = 2 * (task.subtract_from * sums.part_bins + column.offset)
        for word in range(words):
            store(bins, word, load(sums.cache, parent + word) - load(sums.built, built + word))
    if task.keep_in >= 0:
        kept = 2 * (task.keep_in * sums.part_bins + column.offset)
        for word in range(words):
            store(sums.cache, kept + word, load(bins, word))
    g = h = 0
    for bin in range(column.bins):
        g += load(bins, 2 * bin)
        h += load(bins, 2 * bin + 1)
    return g, h
