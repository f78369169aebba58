"""Column split: turns each rank's rows of all columns into all rows of its own columns."""

from collections.abc import Iterator

import numpy as np

from gpuhist_dist.backend import Array, Backend
from gpuhist_dist.collective.group import Group
from gpuhist_dist.data.loading import BatchLoader, batch_bytes, slice_rows
from gpuhist_dist.data.shard import Batch, Shard, SparseBatch, Targets
from gpuhist_dist.host_memory import require_host_bytes
from gpuhist_dist.model.schema import Schema

EXCHANGED_BYTES = 32 << 20


def own_columns(n_features: int, group: Group) -> range:
    return range(*(n_features * rank // group.size for rank in (group.rank, group.rank + 1)))


def exchange_columns(shard: Shard, backend: Backend, group: Group, *, on_host: bool) -> Shard:
    """The ranks broadcast their rows in turn, a batch at a time, and each keeps its columns."""
    features = own_columns(shard.schema.n_features, group)
    n_bytes = 4 * group.locate(shard.n_rows)[1] * len(features)
    if on_host and not shard.sparse:
        advice = "use data_split_mode='row' or more workers"
        require_host_bytes(n_bytes, f"holding {len(features):,} columns of all the rows", advice)
    keep = backend.read if on_host else (lambda array: array)
    batches: list[Batch] = []
    for sender in range(group.size):
        own_batches = iter(_small_batches(shard, backend) if sender == group.rank else ())
        while any(group.gather_json((batch := next(own_batches, None)) is not None)):
            if shard.sparse:
                starts, own, values = map(keep, _sparse_columns(batch, features, backend, group))
                batches.append(SparseBatch(starts, own, values, len(features)))
            else:
                nothing = backend.empty((0, shard.schema.n_features), np.float32)
                rows = group.concatenate(backend, nothing if batch is None else batch)
                batches.append(keep(rows[:, features.start : features.stop].copy()))

    weight = None
    if any(group.gather_json(shard.targets.weight is not None)):
        own = np.empty(0, np.float32) if shard.targets.weight is None else shard.targets.weight
        weight = group.concatenate(backend, backend.asarray(own))
    whole = shard.schema
    # Errors must name a column as the user knows it, so numbers become names.
    names = tuple(whole.names[f] if whole.names else str(f) for f in features)
    schema = Schema(
        len(features), names, whole.types and whole.types[features.start : features.stop]
    )
    n_rows = sum(map(len, batches))
    targets = Targets(weight=weight)
    return Shard(
        schema, n_rows, batches.__iter__, targets, shard.sparse, page_folder=shard.page_folder
    )


def _small_batches(shard: Shard, backend: Backend) -> Iterator[Batch]:
    for _, batch, _ in BatchLoader(shard, backend, keep=False):
        step = max(1, len(batch) * EXCHANGED_BYTES // max(batch_bytes(batch), 1))
        for begin in range(0, len(batch), step):
            yield slice_rows(batch, begin, begin + step)


def _sparse_columns(
    batch: SparseBatch | None, wanted: range, backend: Backend, group: Group
) -> tuple[Array, Array, Array]:
    xp = backend.xp
    row_start, features, values = (
        group.concatenate(backend, getattr(batch, name) if batch else backend.empty(0, dtype))
        for name, dtype in (("row_start", np.int64), ("features", np.int32), ("values", np.float32))
    )
    entries = xp.flatnonzero((features >= wanted.start) & (features < wanted.stop))
    return xp.searchsorted(entries, row_start), features[entries] - wanted.start, values[entries]
