"""One column of a node's histogram: built from rows, or its parent's minus its sibling's."""

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.kernels.splits.gain_cpu import Record
from gpuhist_dist.backend.records import Histograms
from gpuhist_dist.backend.runtime.cpu.intrinsics import load, store
from gpuhist_dist.backend.runtime.cpu.jit import helper


@helper
def fetch_bins(hist: Histograms, item: Record, column: Record, bins: Array) -> tuple[int, int]:
    """Copy the column's sums to `bins` and to the item's slot, if any. Return their total."""
    part = item.build // hist.stage_builds * hist.parts + column.part
    built = 2 * (
        (part * hist.stage_builds + item.build % hist.stage_builds) * hist.part_bins + column.offset
    )
    words = 2 * column.bins
    if item.subtract_from < 0:
        for word in range(words):
            store(bins, word, load(hist.built, built + word))
    else:
        parent = 2 * (item.subtract_from * hist.part_bins + column.offset)
        for word in range(words):
            store(bins, word, load(hist.cache, parent + word) - load(hist.built, built + word))
    if item.cache_slot >= 0:
        kept = 2 * (item.cache_slot * hist.part_bins + column.offset)
        for word in range(words):
            store(hist.cache, kept + word, load(bins, word))
    g = h = 0
    for bin in range(column.bins):
        g += load(bins, 2 * bin)
        h += load(bins, 2 * bin + 1)
    return g, h
