"""Which rows go to which rank. Plain arithmetic on the sizes of partitions."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]


class Span(NamedTuple):
    """Some consecutive rows of one partition."""

    partition: int
    begin: int
    end: int


# The same rows in each collection: features, labels, weights and so on.
Segment = dict[str, Span]


@dataclass(frozen=True)
class Queries:
    """All queries, in the order of their first rows."""

    ids: Integers
    sizes: Integers
    adjacent: bool  # whether each query's rows already follow each other

    @classmethod
    def of_runs(cls, ids: Integers, lengths: Integers) -> "Queries":
        distinct, first_run, query_of_run = np.unique(ids, return_index=True, return_inverse=True)
        sizes = np.zeros(len(distinct), np.int64)
        np.add.at(sizes, query_of_run, lengths)
        order = np.argsort(first_run)
        changes = np.count_nonzero(ids[1:] != ids[:-1])
        return cls(distinct[order], sizes[order], bool(changes < len(distinct)))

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


def segments(sizes: Mapping[str, Sequence[int]], begin: int, end: int) -> list[Segment]:
    """These rows, cut wherever a partition of any collection ends."""
    starts = {name: np.cumsum([0, *counts]) for name, counts in sizes.items()}
    edges = np.unique(np.concatenate([[begin, end], *starts.values()]).clip(begin, end))
    found = []
    for low, high in itertools.pairwise(edges.tolist()):
        segment = {}
        for name, offsets in starts.items():
            partition = int(np.searchsorted(offsets, low, side="right")) - 1
            offset = int(offsets[partition])
            segment[name] = Span(partition, low - offset, high - offset)
        found.append(segment)
    return found


def rank_order(workers: Sequence[str], sizes: Sequence[int], homes: Sequence[str]) -> list[str]:
    """The workers in an order of ranks that leaves many rows where they are."""
    staying: Counter[tuple[int, str]] = Counter()
    for rank, (begin, end) in enumerate(itertools.pairwise(even_bounds(sum(sizes), len(workers)))):
        for segment in segments({"data": sizes}, begin, end):
            span = segment["data"]
            staying[rank, homes[span.partition]] += span.end - span.begin
    free, seats = dict.fromkeys(sorted(workers)), {}
    for (rank, worker), _ in staying.most_common():
        if rank not in seats and worker in free:
            seats[rank] = worker
            del free[worker]
    others = iter(free)
    return [seats.get(rank) or next(others) for rank in range(len(workers))]
