"""Counts the operations of one rank in a fit, and prices them."""

import math
import operator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from gpuhist_dist.data.binning.cuts import sample_size
from gpuhist_dist.params import Params
from gpuhist_dist.tree.histogram_layout import BIN_BYTES
from gpuhist_dist.tree.memory_budget import SCATTER_ABOVE_BYTES
from gpuhist_dist.tree.schedule import MAX_BUILDS, Schedule, Step, TreeLimits

SplitMode = Literal["row", "col"]

# Below the root only the smaller of two siblings is built, which has about this share of the rows.
BUILT_SHARE = 0.35
# The exact method walks a sorted value in about the time of adding this many to a histogram.
EXACT_ENTRY_COST = 6


class Operations(NamedTuple):
    """How many there are of each; in `RATES`, the seconds that one takes."""

    steps: float = 0  # of a tree, whatever its size
    row_steps: float = 0  # a row goes to its child node; its gradient and margin count as two
    routed_rows: float = 0  # under column split, a row's direction is sent and applied
    added_entries: float = 0  # to a histogram
    cleared_bins: float = 0  # of a node's histogram, which is also subtracted and read
    scanned_bins: float = 0  # those of them that hold a row
    binned_entries: float = 0
    sorted_keys: float = 0  # of the sample that the cuts come from


# By whether it is a GPU: a core of an AMD EPYC (Zen 4), and an H100. `benchmarks.rates` fits them.
RATES = {
    False: Operations(1.2e-4, 6e-9, 6e-9, 1e-9, 2.5e-9, 7.5e-9, 7e-8, 3e-8),
    True: Operations(2.6e-5, 8.4e-12, 6e-12, 5.6e-13, 1e-12, 1e-11, 3.6e-11, 3.2e-10),
}


def seconds_for(operations: Operations, on_gpu: bool, serial: float, parallel: float) -> float:
    """At these speeds: see `hardware.WorkerShare`."""
    steps, *others = map(operator.mul, operations, RATES[on_gpu])
    return float(steps / serial + sum(others) / parallel)


@dataclass(frozen=True)
class FitShape:
    params: Params
    rounds: int
    rows: int
    columns: int
    entries_per_row: float
    bins: int  # of all columns
    outputs: int = 1
    eval_rows: int = 0
    sparse: bool = False

    @property
    def trees(self) -> int:
        """In a round. One with vector leaves costs as much as one for each output that it sums."""
        params = self.params
        summed = params.split_outputs if params.multi_strategy == "multi_output_tree" else 0
        return min(self.outputs, summed or self.outputs) * params.num_parallel_tree

    @property
    def entries(self) -> float:
        return self.rows * self.entries_per_row

    @property
    def raw_bytes(self) -> float:
        return self.entries * (8 if self.sparse else 4)

    @property
    def sampled_keys(self) -> float:
        return min(self.entries, sample_size(self.params.max_bin) * self.columns)

    @property
    def histogram_bytes(self) -> float:
        return BIN_BYTES * self.bins * self.params.colsample_bytree

    def scatters(self, ranks: int) -> bool:
        """Whether, under row split, each rank receives and scans only its part of a histogram."""
        return self.histogram_bytes > SCATTER_ABOVE_BYTES and 1 < ranks <= self.columns // 8

    @cached_property
    def steps(self) -> list[tuple[Step, int]]:
        """Those of a typical tree, and how often each is taken."""
        limits = TreeLimits.of(self.params, self.rows)
        schedule = Schedule.of(limits, MAX_BUILDS, limits.useful_slots, 1)
        steps = [(step, 1) for step in schedule.initial]
        for step in schedule.repeated:
            nodes = min(limits.max_nodes // 2, self.rows // 4)
            waiting = nodes - sum(each.max_frontier for each in schedule.initial)
            depth = min(limits.max_depth, round(1.5 * math.log2(max(nodes, 1))))
            steps.append((step, max(0, -(-waiting // step.max_frontier), depth - len(steps))))
        return steps

    @property
    def n_steps(self) -> int:
        return sum(count for _, count in self.steps)


def operations_in_a_round(shape: FitShape, ranks: int, split: SplitMode) -> Operations:
    params, by_column, exact = shape.params, split == "col", shape.params.tree_method == "exact"
    column_share = math.ceil(shape.columns / ranks) / shape.columns if by_column else 1
    rows = shape.rows if by_column else shape.rows / ranks
    depth = min(shape.n_steps, 1.5 * math.log2(shape.rows + 1))
    entries = shape.entries * params.subsample * params.colsample_bytree
    passes = EXACT_ENTRY_COST * depth if exact else 1 + BUILT_SHARE * (depth - 1)

    bins = 0 if exact else shape.histogram_bytes / BIN_BYTES
    bin_share = 1 / ranks if not by_column and shape.scatters(ranks) else column_share
    cleared = sum(count * step.max_frontier * bins for step, count in shape.steps)
    scanned = sum(count * min(step.max_frontier * bins, entries) for step, count in shape.steps)
    tree = Operations(
        steps=shape.n_steps + 2,
        row_steps=rows * depth + (2 * shape.rows + shape.eval_rows * depth / 2) / ranks,
        routed_rows=rows * depth * (by_column and ranks > 1),
        added_entries=entries * passes * column_share * rows / shape.rows,
        cleared_bins=cleared * column_share,
        scanned_bins=scanned * bin_share,
    )
    if params.tree_method == "approx":
        tree = Operations(*map(operator.add, tree, operations_in_binning(shape, ranks, split)))
    return Operations(*(shape.trees * count for count in tree))


def operations_in_binning(shape: FitShape, ranks: int, split: SplitMode) -> Operations:
    """Under row split, every rank sorts the whole sample."""
    keys = shape.entries if shape.params.tree_method == "exact" else shape.sampled_keys
    return Operations(
        binned_entries=shape.entries / ranks, sorted_keys=keys / (ranks if split == "col" else 1)
    )
