"""A rank's rows of each fold, as matrices."""

import dataclasses

import numpy as np

from gpuhist_dist.backend import Backend
from gpuhist_dist.collective.group import Group
from gpuhist_dist.data.binning.binned import keeps_rows, quantise
from gpuhist_dist.data.convert.queries import grouping_order
from gpuhist_dist.data.gathering import gather_rows
from gpuhist_dist.data.loading import load_batches
from gpuhist_dist.data.row_subset import subset_shard
from gpuhist_dist.data.rows import take_rows
from gpuhist_dist.data.shard import Shard, Targets
from gpuhist_dist.matrix import DMatrix
from gpuhist_dist.params import Params
from gpuhist_dist.training.folds import Order, Rows, Split
from gpuhist_dist.training.row_memory import require_row_bytes
from gpuhist_dist.tree.factory import refuse_impossible, takes_masks

FoldMatrices = list[tuple[DMatrix, DMatrix]]  # each fold's rows to train on, and to hold out


def in_training_order(matrix: DMatrix) -> tuple[Shard, Order]:
    """The rows with each query's adjacent, ready for many passes."""
    matrix._cache_batches()
    qid = matrix._shard.targets.qid
    return matrix._by_query()._shard, None if qid is None else grouping_order(qid)


def masked_folds(
    whole: Shard,
    splits: list[Split],
    params: Params,
    backend: Backend,
    group: Group,
    *,
    reads_values: bool = False,
    targets_on_device: bool = True,
) -> FoldMatrices:
    """Folds that share the bins of `whole`, and have their rows in its order. All ranks call this.

    `reads_values` says that the caller will also pass over their raw rows.
    """
    refuse_impossible(params, whole)
    encoded = params.category_encoding == "target" and "c" in (whole.schema.types or ())
    if takes_masks(params, group) and not encoded:
        # Before the folds take their memory, since the raw rows are uploaded for this.
        quantise(whole, params, backend, group)
    else:  # each fold has columns or cuts of its own
        reads_values = True
    source = _uploaded(whole, params, backend) if reads_values else whole
    if targets_on_device:  # where a fold's loss, its metrics and all its models then share them
        fields = vars(whole.targets).items()
        moved = {name: backend.asarray(values) for name, values in fields if values is not None}
        source = dataclasses.replace(source, targets=Targets(**moved))
    first, count = group.locate(whole.n_rows)
    end = first + whole.n_rows

    def count_own(rows: Rows) -> int:
        own = rows[first:end] if rows.dtype == bool else (first <= rows) & (rows < end)
        return int(np.count_nonzero(own))

    trained, scored = (sum(map(count_own, side)) for side in zip(*splits, strict=True))
    require_row_bytes(params, whole, trained, scored, backend, len(splits))

    def part(rows: Rows) -> DMatrix:
        rows = rows if rows.dtype == bool else np.bincount(rows, minlength=count)
        own = rows[first:end]
        if rows.max() > 1:  # a mask cannot hold a row twice
            return DMatrix._wrap(take_rows(source, np.repeat(np.arange(whole.n_rows), own)))
        return DMatrix._wrap(subset_shard(source, own.astype(bool, copy=False), whole))

    return [(part(train), part(test)) for train, test in splits]


def copied_folds(whole: Shard, splits: list[Split], backend: Backend, group: Group) -> FoldMatrices:
    """Folds with rows and bins of their own, in the order of the splits. All ranks call this."""
    everything = gather_rows(whole, backend, group)

    def part(rows: Rows) -> DMatrix:
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows
        return DMatrix._wrap(take_rows(everything, rows[: 0 if group.rank else None]))

    return [(part(train), part(test)) for train, test in splits]


def _uploaded(shard: Shard, params: Params, backend: Backend) -> Shard:
    """Rows that fit a GPU easily are uploaded once, and not for each fold and pass."""
    n_bytes = 4 * shard.n_rows * shard.schema.n_features
    if not keeps_rows(params, backend) or n_bytes > backend.free_bytes() // 16:
        return shard
    batches = [loaded.batch for loaded in load_batches(shard.batches(), backend)]
    return dataclasses.replace(shard, batches=batches.__iter__)
