"""Chooses among layouts by their estimates. There is no I/O or clock in this file."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from gpuhist_dist.dask.layout.costs import Estimate, RowsToPlace, estimate
from gpuhist_dist.dask.layout.hardware import (
    LinkSpeed,
    WorkerProfile,
    best_possible_link,
    measured_link,
    nearest_link,
    spans_hosts,
)
from gpuhist_dist.dask.layout.work import FitShape, SplitMode
from gpuhist_dist.dask.matrix.layout import even_bounds

# A layout with more workers, or a column split, must be this much quicker to be chosen.
MARGIN = 1.03
# Dask's own rate of moving partitions, where no link is slower.
MOVED_BYTES_PER_SECOND = 500e6
# Fewer bytes than this are moved without first measuring the links that they cross.
MAX_UNMEASURED_BYTES = 1 << 20
# Raw rows are copied as they become a shard.
RAW_COPIES = 2
# Workers with this many times the free memory are tried beside those that come first.
MORE_MEMORY = 1.5
MAX_SIZES_TRIED_ONE_BY_ONE = 16

Profiles = Sequence[WorkerProfile]


@dataclass(frozen=True)
class RowLocations:
    """Where the training rows are before a fit."""

    sizes: Sequence[int] = ()  # of the partitions
    holders: Sequence[str | None] = ()  # the worker that has each
    host_bytes: int = 0  # of all the raw rows
    gpu_bytes: int = 0
    read_bytes: float = 0  # of rows from files, which are kept on the device that trains
    # The groups that have shards from earlier fits, and whether each has binned them.
    placed: dict[frozenset[str], bool] = field(default_factory=dict)

    def by_worker(self) -> Counter[str | None]:
        held: Counter[str | None] = Counter()
        for size, holder in zip(self.sizes, self.holders, strict=True):
            held[holder] += size
        return held

    def workers_with_rows(self) -> list[str]:
        """Those that hold shards, and then those that hold partitions."""
        with_shards = [worker for group in self.placed for worker in sorted(group)]
        holders = [worker for worker, _ in self.by_worker().most_common() if worker]
        return list(dict.fromkeys([*with_shards, *holders]))

    def most_moved(self, workers: Sequence[str]) -> float:
        """The most rows that one worker receives or sends, for even shares of consecutive rows."""
        ends, ranks = np.cumsum([0, *self.sizes]), len(workers)
        bounds = even_bounds(int(ends[-1]), ranks)
        edges = np.union1d(ends, bounds)
        rank_of, partition_of = (np.searchsorted(at, edges[1:]) - 1 for at in (bounds, ends))
        lying = Counter[tuple[int, str | None]]()  # by rank and holder
        for rank, partition, rows in np.c_[rank_of, partition_of, np.diff(edges)].tolist():
            lying[rank, self.holders[partition]] += rows
        # As in `rank_order`, a rank goes to the worker that has most of its rows.
        received, sent, free = np.diff(bounds).tolist(), self.by_worker(), set(workers)
        settled = set()
        for (rank, holder), rows in lying.most_common():
            if rank not in settled and holder in free:
                received[rank] -= rows
                sent[holder] -= rows
                settled.add(rank)
                free.remove(holder)
        return float(max([*received, *sent.values()]))


@dataclass(frozen=True)
class LayoutChoice:
    """`optimistic` takes a link that was never measured to be the best that there is."""

    shape: FitShape
    locations: RowLocations
    cluster: Profiles
    links: Sequence[LinkSpeed]
    splits: Sequence[SplitMode] = ("row", "col")
    optimistic: bool = True

    def ordered(self) -> list[WorkerProfile]:
        """The workers in the order in which they are taken: GPUs first, then those with a processor
        to themselves, those on the largest host, and those that hold the most rows."""
        held, by_host = self.locations.by_worker(), Counter(each.host for each in self.cluster)
        rows_on = Counter[str]()
        for worker in self.cluster:
            rows_on[worker.host] += held[worker.address]
        ordered = sorted(
            self.cluster,
            key=lambda w: (-by_host[w.host], -rows_on[w.host], w.host, -held[w.address], w.address),
        )
        busy, crowding = Counter[str](), {}
        for worker in ordered:
            crowding[worker] = busy[worker.processor] // worker.cores
            busy[worker.processor] += worker.threads
        return sorted(ordered, key=lambda worker: (not worker.on_gpu, crowding[worker]))

    def groups(self, sizes: range | None = None) -> list[Profiles]:
        """Those worth trying: of these sizes, or of any."""
        ordered = self.ordered()
        sizes = sizes or range(1, len(ordered) + 1)
        tried = {sizes[-1], *range(1, MAX_SIZES_TRIED_ONE_BY_ONE)}
        tried |= {each << power for each in (2, 3) for power in range(sizes[-1].bit_length())}
        groups: list[Profiles] = [ordered[:size] for size in sorted(tried) if size in sizes]
        by_memory = sorted(ordered, key=lambda worker: (not worker.on_gpu, -worker.free_bytes))
        for group in list(groups):
            largest = by_memory[: len(group)]
            if largest[-1].free_bytes > MORE_MEMORY * min(each.free_bytes for each in group):
                groups.append(largest)
        for placed in self.locations.placed:
            group = [worker for worker in ordered if worker.address in placed]
            groups += [group] if len(group) == len(placed) and len(placed) in sizes else []
        return groups

    def best(self, groups: Sequence[Profiles]) -> Estimate:
        """If none fits, the nearest: the estimates of memory are rough, and training checks."""
        found = [
            self.estimate(group, split)
            for group in groups
            for split in (self.splits if 1 < len(group) <= self.shape.columns else self.splits[:1])
        ]
        if not (fitting := [each for each in found if each.fits]):
            return min(found, key=lambda each: each.missing_bytes)
        limit = MARGIN * min(each.seconds for each in fitting)
        return min(
            (each for each in fitting if each.seconds <= limit),
            key=lambda each: (len(each.workers), each.split == "col", each.seconds),
        )

    def estimate(self, group: Profiles, split: SplitMode) -> Estimate:
        if len(group) == 1:
            return estimate(self.shape, group, split, None, self._rows_to_place(group))
        link = self._link(len(group), spans_hosts(group))
        return estimate(self.shape, group, split, link, self._rows_to_place(group))

    def unmeasured(self, chosen: Estimate) -> list[str]:
        """The workers whose links the estimate depends on, if those have yet to be measured."""
        group = [worker for worker in self.cluster if worker.address in chosen.workers]
        if len(group) > 1 and not measured_link(self.links, len(group), spans_hosts(group)):
            return list(chosen.workers)
        far = self._moves_between_hosts(group) and not nearest_link(self.links, 2, True)
        if far and self._moved_bytes(group) > MAX_UNMEASURED_BYTES:
            return list({worker.host: worker.address for worker in self.cluster}.values())[:2]
        return []

    def _link(self, size: int, between_hosts: bool) -> LinkSpeed:
        link = nearest_link(self.links, size, between_hosts)
        if link is None and not self.optimistic:
            link = nearest_link(self.links, size, not between_hosts)
        on_gpu = all(worker.on_gpu for worker in self.cluster)
        return link.resized(size) if link else best_possible_link(size, between_hosts, on_gpu)

    def _moved_bytes(self, group: Profiles) -> float:
        addresses = [worker.address for worker in group]
        if frozenset(addresses) in self.locations.placed:
            return 0.0
        share = self.locations.most_moved(addresses) / self.shape.rows
        return share * self.shape.raw_bytes * (1 + self.shape.eval_rows / self.shape.rows)

    def _moves_between_hosts(self, group: Profiles) -> bool:
        holders = set(self.locations.holders)
        involved = [*group, *(worker for worker in self.cluster if worker.address in holders)]
        return spans_hosts(involved)

    def _rows_to_place(self, group: Profiles) -> RowsToPlace:
        locations, addresses = self.locations, frozenset(worker.address for worker in group)
        if addresses in locations.placed:
            return RowsToPlace(binned=locations.placed[addresses])
        rate = MOVED_BYTES_PER_SECOND
        if self._moves_between_hosts(group):
            rate = min(rate, self._link(2, True).bandwidth)
        on_gpu = group[0].on_gpu
        host_bytes = locations.host_bytes + locations.read_bytes * (not on_gpu)
        gpu_bytes = locations.gpu_bytes + locations.read_bytes * on_gpu
        share = RAW_COPIES / len(group)
        return RowsToPlace(self._moved_bytes(group) / rate, share * host_bytes, share * gpu_bytes)
