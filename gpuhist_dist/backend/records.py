"""The records that the binning and tree kernels share. The CUDA structs are generated from these.

A tree grows in steps. A step partitions the rows of the nodes just split, *builds* histograms from
rows for some of their children, and finds the best split of all those children, its *frontier*.
An *item* is an index into the frontier, and a *slot* an index into the cache of histograms.

Sums of gradients (g) and hessians (h) are fixed-point integers. While a tree grows, its gains,
weights and penalties are in the units of those integers, so no scale of labels can overflow them.
"""

from typing import Annotated, NamedTuple

import numpy as np
from numpy import float32, float64, int16, int32, int64, uint8, uint16, uint32

from gpuhist_dist.backend.arrays import Array

NARROW_MISSING = 255  # the bin of a missing value in a one-byte column
WIDE_MISSING = 65_535  # and in a two-byte column
GROUP_LANES = 64  # one-byte columns stored together: what a GPU fetches from memory at once
CURSOR_WORDS = 16  # a cache line, so that atomics on one cursor hold up nothing else
MAX_STORED_DEPTH = 7  # `partition_level` keeps a row's node in a byte
PARTITION_TILE = 4096  # rows that a block partitions at once
MAGNITUDE_BUCKETS = 4096  # the top 12 bits of a positive float32

# Node.state. Leaf-wise growth splits some nodes ahead of their turn, and may never accept them.
OPEN = 0
ACCEPTED = 1
KEPT = 2  # accepted, and not pruned


def _record(**fields: type) -> np.dtype:
    record = np.dtype(list(fields.items()), align=True)
    assert record.itemsize % 8 == 0, "records are stored and summed as 64-bit words"
    return record


MIN_GAIN = 1e-6  # what a split must exceed, as in XGBoost, unless the loss asks for less

# What the host tells the device about one tree. The keys seed its sampling.
TreeParams = _record(
    row_key=int64, level_key=int64, node_key=int64, min_gain=float64,
    reg_lambda=float64, reg_alpha=float64, gamma=float64, min_child_weight=float64,
    max_delta_step=float64, sample_size=float64,
    eta=float64,  # over the trees of a forest
    subsample=float32, leaf_limit=float32,  # the limit applies after eta
)  # fmt: skip

# The same parameters in fixed-point units.
ScaledParams = _record(
    min_h=int64,
    weight_unit=float64, gain_unit=float64, cover_unit=float64,  # back to real units
    g_scale=float32, h_scale=float32, reg_lambda=float32, reg_alpha=float32,
    min_gain=float32, gamma=float32, weight_bound=float32, bounded=int32,
)  # fmt: skip

TreeCounters = _record(
    n_nodes=int32, n_leaves=int32,
    n_to_partition=int32, n_builds=int32, n_frontier=int32, n_free=int32,  # of TreeState's lists
    cursor=int32,  # depth-wise: the first node not yet considered. Leaf-wise, the CPU's heap size
    done=int32,
)  # fmt: skip

Node = _record(
    left=int32,  # 0 for none; the right child is left + 1, so right children are even
    feature=int32,
    bin=int32,  # the first bin that goes right; -1 for a split by categories
    missing_left=int32,
    threshold=float32,
    gain=float32,  # while the node is evaluated, at most that of its best candidate so far
    weight=float32, score=float32,
    lower=float32, upper=float32,  # bounds on the weight
    value=float32, cover=float32,  # set when the tree is finished
    parent=int32, depth=int32, state=int32,
    slot=int32,  # where its histogram is cached, or -1
    frontier_index=int32,  # in the step that evaluated it
    priority=int32,  # scratch for expand.cu
    key=int64,  # a hash of the path from the root
    g=int64, h=int64, left_g=int64, left_h=int64,
)  # fmt: skip

# Its histogram is build number `build`. If `subtract_from` is a slot, not -1, that build is its
# sibling's, and is subtracted from the parent's there. The result is kept in `cache_slot`, or -1.
NodeToEvaluate = _record(node=int32, build=int32, subtract_from=int32, cache_slot=int32)

Split = _record(
    left_g=int64, left_h=int64,
    gain=float32,  # 0 for no split
    feature=int32,
    bin=int32,  # for categories: where their list starts among the sorted ones
    missing_left=int32, threshold=float32, n_categories=int32,
)  # fmt: skip

# The rows of `export_trees`, which has a column for each node. Its category words follow them.
OUT_LEFT, OUT_FEATURE, OUT_VALUE, OUT_WEIGHT, OUT_GAIN, OUT_COVER, OUT_FLAGS, OUT_SOURCE = range(8)
OUT_WORDS = 8
MISSING_LEFT, BY_CATEGORY, NOT_FINITE = 1, 2, 4  # the flags

# A node's rows in a page's list. A left child's start at `anchor`, and a right child's end there.
RowRange = _record(anchor=int32, count=int32)

# Where a page keeps a feature. In a lane, its bin is `byte >> shift & mask`.
Place = _record(
    column=int32,  # its lane, or n_lanes + its wide column
    shift=uint8, mask=uint8,
    missing=int16,  # the bin of a missing value in a lane: `mask`, or -1 if no bin means that
)  # fmt: skip

# A column of a page, as the current tree uses it. They are in the order of the lanes, then come the
# wide columns, and then the *others*: those of a bundle but for its first.
Column = _record(
    first_edge=int64,
    feature=int32,
    source=int32,  # its lane in the stored page, from which `pack_lanes` copies it
    part=int32, offset=int32,  # the part of a histogram that has its bins, and the first of them
    bins=int32,  # 0 when the tree does not use it
    first_other=int32, n_others=uint8,  # of its bundle
    shift=uint8, mask=uint8,  # as in Place
    categorical=uint8, has_missing=uint8,
)  # fmt: skip

# The exact method: a run of one sorted column, with the first and last such runs of that column,
ColumnChunk = _record(begin=int64, count=int32, feature=int32, first_chunk=int32, last_chunk=int32)
# and a node's sums up to some point in a column, with the last value that went into them.
PrefixSums = _record(g=int64, h=int64, last_value=int64)

# A `Chunk` among the staged bytes: where its buffers start, with 0 for one that it lacks.
StagedChunk = _record(
    values=int64, validity=int64, table=int64,
    first_bit=int64, type=int64, first_cell=int64, count=int64,
)  # fmt: skip


class RawRows(NamedTuple):
    """A batch's values: CSR if `sparse`, else a strided matrix with NaN for missing."""

    values: Annotated[Array, float32]
    row_start: Annotated[Array, int64]
    features: Annotated[Array, int32]
    n_rows: int
    n_features: int
    row_stride: int
    column_stride: int
    sparse: int


class Page(NamedTuple):
    """Bins of consecutive rows. A one-byte column is a *lane*, and a two-byte column is *wide*.

    A lane holds one feature, or a *bundle* of features of few bins, each in bits of its own.
    Lanes come in groups of 64, of which the last may have 32 or 16. With 1,000 rows and 80 lanes,
    lane 70 of row 5 is in the second group, at narrow[64 * 1000 + 5 * 16 + 6].

    A *coarse* copy by column has `2 ** coarseness` rows to a byte, each as a code: `bin // 17` in
    four bits, or in one bit `bin // 255`, which is whether it is missing. A code tells the side of
    a split for most rows, and the others are looked up in `narrow`.

    On the CPU a sparse page may have a copy by column too. Its rare features share bits there, and
    have a `missing` of -1: the bit is set in rows that have none of them, and others are searched.
    """

    narrow: Annotated[Array, uint8]  # [group][row][lane]
    by_column: Annotated[Array, uint8]  # [lane][row]: the first n_copied again, for partitioning
    wide: Annotated[Array, uint16]  # [row][column], or the bins of a sparse page
    row_start: Annotated[Array, int64]
    features: Annotated[Array, int32]
    places: Annotated[Array, Place]  # by feature
    copies: Annotated[Array, Place]  # by feature, in a sparse page's `by_column`
    n_rows: int
    n_lanes: int
    n_copied: int
    all_copied: int  # whether the other lanes only pad
    coarseness: int  # 0, 1 or 3
    n_wide: int
    has_bundles: int
    sparse: int


class Edges(NamedTuple):
    """The lowest value of each bin of each feature."""

    values: Annotated[Array, float32]
    start: Annotated[Array, int64]
    count: Annotated[Array, int32]


class TreeState(NamedTuple):
    """A growing tree, with the work of its current step."""

    params: Annotated[Array, TreeParams]
    scaled: Annotated[Array, ScaledParams]
    counters: Annotated[Array, TreeCounters]
    nodes: Annotated[Array, Node]
    categories: Annotated[Array, uint32]  # [node][word]: a bit for each category that goes right
    to_partition: Annotated[Array, int32]  # nodes whose rows move to their children
    builds: Annotated[Array, int32]  # nodes whose histograms are built from rows
    frontier: Annotated[Array, NodeToEvaluate]  # to_partition[i]'s children are 2i and 2i + 1
    free_slots: Annotated[Array, int32]
    heap: Annotated[Array, int64]  # leaf-wise: the leaves; a heap on the CPU, unordered on a GPU
    monotone: Annotated[Array, int32]  # by feature
    allowed: Annotated[Array, uint8]  # [item][feature]; empty if all always are
    capacity: int
    category_words: int
    n_slots: int
    n_features: int
    max_depth: int
    max_leaves: int
    constrained: int  # whether any feature is monotone
    post_prunes: int  # whether gamma prunes the finished tree rather than stops its growth


class RowLists(NamedTuple):
    """A page's rows, grouped by node. A node's are in `even` or `odd`, by its depth."""

    even: Annotated[Array, int32]
    odd: Annotated[Array, int32]
    ranges: Annotated[Array, RowRange]  # by node
    cursors: Annotated[Array, int64]  # zero between steps; CURSOR_WORDS for each partitioned node
    row_nodes: Annotated[Array, uint8]  # each row's node for `partition_level`; otherwise empty
    root_is_listed: int  # otherwise the root has every row, in order


class Histograms(NamedTuple):
    """Sums of g and h by bin. A histogram is cut into parts, and a rank may evaluate just one.

    A step's builds are divided into stages, so that one can be sent while the next is built.
    A histogram kernel is given one stage, which starts at `first_build`, and the evaluation all.

    Large histograms are limited by memory traffic, so a column whose sums all fit 32 bits may be
    *short*: stored as int32, in the first half of its room. Where the flags are empty, none is.
    """

    built: Annotated[Array, int64]  # [stage][part][build][bin][g | h]
    cache: Annotated[Array, int64]  # [slot][bin][g | h], of the own part
    short_in_built: Annotated[Array, uint8]  # [build][column]
    short_in_cache: Annotated[Array, uint8]  # [slot][column]
    columns: Annotated[Array, Column]
    n_columns: int
    max_numeric_bins: int  # of one column
    stage_builds: int
    parts: int
    part_bins: int
    own_part: int
    first_build: int
    all_zero: int  # whether nothing has been added to `built` yet


class SortedColumns(NamedTuple):
    """The values that are present, by feature and then by value, for the exact method."""

    values: Annotated[Array, uint32]  # as integers in the same order
    rows: Annotated[Array, int32]
    chunks: Annotated[Array, ColumnChunk]
    prefixes: Annotated[Array, PrefixSums]  # [chunk][item]
    totals: Annotated[Array, PrefixSums]  # likewise: a whole column's, at its first chunk


class BestSplits(NamedTuple):
    """Each rank's best split of each item. A rank zeroes the others', so a sum gathers them."""

    splits: Annotated[Array, Split]  # [item][rank]
    categories: Annotated[Array, uint32]  # [item][rank][word]
    ranks: int
    rank: int
