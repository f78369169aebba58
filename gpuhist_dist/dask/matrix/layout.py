"""Which rows go to which rank. Plain arithmetic on the sizes of partitions."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]


class PartitionRange(NamedTuple):
    """Some consecutive rows of one partition."""

    partition: int
    begin: int
    end: int


@dataclass(frozen=True)
class QueryLayout:
    """All queries, in the order of their first rows."""

    ids: Integers
    sizes: Integers
    # Unless each query's rows follow each other: the id and the length of each run of rows.
    runs: tuple[Integers, Integers] | None

    @classmethod
    def of_runs(cls, ids: Integers, lengths: Integers) -> "QueryLayout":
        distinct, first_run, query_of_run = np.unique(ids, return_index=True, return_inverse=True)
        sizes = np.zeros(len(distinct), np.int64)
        np.add.at(sizes, query_of_run, lengths)
        order = np.argsort(first_run)
        adjacent = np.count_nonzero(ids[1:] != ids[:-1]) < len(distinct)
        return cls(distinct[order], sizes[order], None if adjacent else (ids, lengths))

    @property
    def adjacent(self) -> bool:
        return self.runs is None

    def divide(self, ranks: int) -> tuple[list[int], list[Integers]]:
        """The row bounds nearest to even ones that cut no query, and each rank's ids."""
        starts = np.concatenate([[0], np.cumsum(self.sizes)])
        even = np.array(even_bounds(int(starts[-1]), ranks))
        above = np.searchsorted(starts, even)
        below = np.maximum(above - 1, 0)
        cuts = np.where(even - starts[below] < starts[above] - even, below, above)
        return starts[cuts].tolist(), [self.ids[a:b] for a, b in itertools.pairwise(cuts)]


def even_bounds(rows: int, ranks: int) -> list[int]:
    return [rows * rank // ranks for rank in range(ranks + 1)]


def aligned_ranges(
    sizes: Mapping[str, Sequence[int]], begin: int, end: int
) -> list[dict[str, PartitionRange]]:
    """These rows, cut wherever a partition of any collection ends, so that each dict has the same
    rows of every collection. With sizes [4, 2] for the data and [3, 3] for the labels:

        {"data": (0, 0, 3), "label": (0, 0, 3)}
        {"data": (0, 3, 4), "label": (1, 0, 1)}
        {"data": (1, 0, 2), "label": (1, 1, 3)}
    """
    starts = {name: np.cumsum([0, *counts]) for name, counts in sizes.items()}
    edges = np.unique(np.concatenate([[begin, end], *starts.values()]).clip(begin, end))
    found = []
    for low, high in itertools.pairwise(edges.tolist()):
        ranges = {}
        for name, offsets in starts.items():
            partition = int(np.searchsorted(offsets, low, side="right")) - 1
            offset = int(offsets[partition])
            ranges[name] = PartitionRange(partition, low - offset, high - offset)
        found.append(ranges)
    return found


def rank_order(
    workers: Sequence[str], sizes: Sequence[int], located_on: Sequence[str]
) -> list[str]:
    """The workers in an order of ranks that leaves many rows on the worker that has them."""
    staying: Counter[tuple[int, str]] = Counter()
    for rank, (begin, end) in enumerate(itertools.pairwise(even_bounds(sum(sizes), len(workers)))):
        for ranges in aligned_ranges({"data": sizes}, begin, end):
            partition, low, high = ranges["data"]
            staying[rank, located_on[partition]] += high - low
    free, chosen = dict.fromkeys(sorted(workers)), {}
    for (rank, worker), _ in staying.most_common():
        if rank not in chosen and worker in free:
            chosen[rank] = worker
            del free[worker]
    others = iter(free)
    return [chosen.get(rank) or next(others) for rank in range(len(workers))]
