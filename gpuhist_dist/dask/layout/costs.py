"""How long a fit takes in one layout, and whether it fits in memory. Arithmetic only."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpuhist_dist.dask.layout.hardware import LinkSpeed, WorkerProfile, WorkerShare, shares_of
from gpuhist_dist.dask.layout.work import (
    FitShape,
    SplitMode,
    operations_in_a_round,
    operations_in_binning,
    seconds_for,
)
from gpuhist_dist.data.binning.paging import OUTPUT_BYTES, USABLE_SHARE
from gpuhist_dist.training.round_grower import MAX_IN_LOCKSTEP

# Dask's part in any fit, and in each of its ranks.
FIT_SECONDS, RANK_SECONDS = 0.1, 0.01
# Small sums and messages before the first round.
SETUP_COLLECTIVES = 30
# What a step costs the host when no CUDA graph holds it.
UNCAPTURED_STEP_SECONDS = 1.5e-4
# By whether it is a GPU. Pages that do not fit come from pinned memory, or for a CPU from disk.
PAGED_BYTES_PER_SECOND = {True: 25e9, False: 1e9}
PACKING_SECONDS = {True: 2.5e-4, False: 1.2e-4}
PACKING_SECONDS_PER_BYTE = {True: 3e-12, False: 4e-10}
PACKED_SHARE = 0.45
ROW_BYTES = 28  # a label, two row lists and two copies of a gradient; see `paging.bytes_per_row`


class RowsToPlace(NamedTuple):
    """What it takes to give a group its shards."""

    seconds: float = 0.0
    host_bytes: float = 0.0  # of raw rows, for each rank
    gpu_bytes: float = 0.0
    binned: bool = False  # the workers hold the bins already, and so have room for them


class Estimate(NamedTuple):
    workers: tuple[str, ...]
    split: SplitMode
    link: LinkSpeed | None
    missing_bytes: float  # of memory, on the worker that lacks the most
    paged: bool
    pack_above: int | None  # the bytes from which a sum is packed, if any is
    # Seconds, over the whole fit
    starting: float
    moving_rows: float
    computing: float
    summing: float

    @property
    def fits(self) -> bool:
        return self.missing_bytes <= 0

    @property
    def seconds(self) -> float:
        return self.starting + self.moving_rows + self.computing + self.summing


class _Collective(NamedTuple):
    calls: float
    n_bytes: float
    scatter: bool = False
    packable: bool = False


def estimate(
    shape: FitShape,
    group: Sequence[WorkerProfile],
    split: SplitMode,
    link: LinkSpeed | None,
    rows: RowsToPlace = RowsToPlace(),  # noqa: B008  (a tuple is immutable)
) -> Estimate:
    """A group is as slow as its slowest rank. `link` is None for a group of one."""
    ranks, shares = len(group), shares_of(group)
    reuses_bins = rows.binned and split == "row"
    missing = max(_missing_bytes(shape, ranks, split, rows, share) for share in shares)
    paged = {
        share: 0 if reuses_bins else _paged_bytes(shape, ranks, split, rows, share)
        for share in shares
    }

    def computing(share: WorkerShare) -> float:
        speeds = share.on_gpu, share.serial_speed, share.parallel_speed
        binning = seconds_for(operations_in_binning(shape, ranks, split), *speeds)
        one_round = seconds_for(operations_in_a_round(shape, ranks, split), *speeds)
        passes = shape.trees * (shape.n_steps + 1)
        one_round += passes * paged[share] / PAGED_BYTES_PER_SECOND[share.on_gpu]
        return binning * (not reuses_bins) + shape.rounds * one_round

    summing, pack_above = 0.0, None
    if link is not None:
        slowest = min(shares, key=lambda share: (share.on_gpu, share.parallel_speed))
        summing, pack_above = _summing(shape, split, link, slowest, reuses_bins)
    return Estimate(
        workers=tuple(worker.address for worker in group),
        split=split,
        link=link,
        missing_bytes=0 if reuses_bins else missing,
        paged=any(paged.values()),
        pack_above=pack_above,
        starting=FIT_SECONDS + ranks * RANK_SECONDS + (link.connect_seconds if link else 0),
        moving_rows=rows.seconds,
        computing=max(map(computing, shares)),
        summing=summing,
    )


def _summing(
    shape: FitShape, split: SplitMode, link: LinkSpeed, share: WorkerShare, reuses_bins: bool
) -> tuple[float, int | None]:
    """The seconds, with packing if that is quicker, and the bytes from which sums are packed."""
    setup = [] if reuses_bins else _collectives_in_binning(shape, link.size, split)
    collectives = [_Collective(SETUP_COLLECTIVES, 0), *setup]
    for each in _collectives_in_a_round(shape, link.size, split):
        collectives.append(each._replace(calls=each.calls * shape.rounds))
    uncaptured = share.on_gpu * shape.rounds * shape.trees * shape.n_steps * UNCAPTURED_STEP_SECONDS
    plain = sum(
        each.calls * (link.latency + each.n_bytes * link.seconds_per_byte(each.scatter))
        for each in collectives
    )

    # A packed sum takes a second collective, for its bounds, and three passes over the buffer.
    overhead = link.latency + PACKING_SECONDS[share.on_gpu]
    saved_per_byte = link.seconds_per_byte(shape.scatters(link.size)) * (1 - PACKED_SHARE)
    saved_per_byte -= PACKING_SECONDS_PER_BYTE[share.on_gpu] / share.parallel_speed
    saved = sum(
        each.calls * max(0, each.n_bytes * saved_per_byte - overhead)
        for each in collectives
        if each.packable
    )
    if saved > uncaptured * link.capturable:
        return plain - saved + uncaptured, math.ceil(overhead / saved_per_byte)
    return plain + uncaptured * (not link.capturable), None


def _collectives_in_a_round(shape: FitShape, ranks: int, split: SplitMode) -> Iterator[_Collective]:
    trees = shape.trees
    yield _Collective(2 * bool(shape.eval_rows), 0)
    if shape.params.tree_method == "approx":
        for each in _collectives_in_binning(shape, ranks, "row") if split == "row" else ():
            yield each._replace(calls=shape.outputs)
    if split == "col":
        yield _Collective(trees, 8 * shape.rows)  # gradients
        yield _Collective(trees * shape.n_steps, shape.rows / 8)  # a bit for each row's direction
        yield _Collective(trees * shape.n_steps, 0)  # the best splits
        return
    scatter = shape.scatters(ranks)
    together = 1 if scatter else min(trees, MAX_IN_LOCKSTEP)
    yield _Collective(trees / together * (1 + scatter * shape.n_steps), 0)
    for step, count in shape.steps:
        n_bytes = together * step.max_builds * shape.histogram_bytes
        yield _Collective(count * trees / together, n_bytes, scatter and not step.is_root, True)


def _collectives_in_binning(shape: FitShape, ranks: int, split: SplitMode) -> list[_Collective]:
    if split == "row":
        return [_Collective(1, 8 * shape.sampled_keys)]
    return [_Collective(ranks, shape.raw_bytes / ranks)]


def _room(
    shape: FitShape, ranks: int, split: SplitMode, rows: RowsToPlace, share: WorkerShare
) -> float:
    """The memory that is left for a rank's bins."""
    free = share.gpu_bytes - rows.gpu_bytes if share.on_gpu else share.host_bytes - rows.host_bytes
    taken = shape.rows / ranks * (ROW_BYTES + OUTPUT_BYTES * shape.outputs)
    if split == "col" and ranks > 1:  # every row's gradient and node, and its columns' values
        taken += shape.rows * ROW_BYTES + shape.raw_bytes / ranks
    if shape.params.tree_method == "exact":  # each value, sorted, with its row
        taken += 8 * shape.entries / ranks
    return USABLE_SHARE * free - taken


def _bytes_of_bins(shape: FitShape, ranks: int) -> float:
    return shape.entries / ranks * (6 if shape.sparse else 1 + (shape.params.max_bin > 256))


def _missing_bytes(
    shape: FitShape, ranks: int, split: SplitMode, rows: RowsToPlace, share: WorkerShare
) -> float:
    resident = _bytes_of_bins(shape, ranks) * (shape.params.external_memory == "off")
    room = _room(shape, ranks, split, rows, share)
    return max(rows.host_bytes - share.host_bytes, resident - room)


def _paged_bytes(
    shape: FitShape, ranks: int, split: SplitMode, rows: RowsToPlace, share: WorkerShare
) -> float:
    n_bytes, kind = _bytes_of_bins(shape, ranks), shape.params.external_memory
    asked = kind == "disk" or (kind == "host" and share.on_gpu)
    return n_bytes if asked or n_bytes > _room(shape, ranks, split, rows, share) else 0
