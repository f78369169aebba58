"""All ranks' rows, on every rank."""

import dataclasses

import numpy as np

from gpuhist_dist.backend import Array, Backend
from gpuhist_dist.collective.group import Group
from gpuhist_dist.data.loading import load_batches
from gpuhist_dist.data.shard import Batch, Shard, SparseBatch, Targets


def gather_rows(shard: Shard, backend: Backend, group: Group) -> Shard:
    """A shard of all rows in the back end's memory, without bins. A single rank keeps its own."""
    if group.size == 1:
        return shard
    own, width = (
        [each.batch for each in load_batches(shard.batches(), backend)],
        shard.schema.n_features,
    )

    def gathered(parts: list[Array], dtype: type, *shape: int) -> Array:
        joined = backend.xp.concatenate([backend.empty((0, *shape), dtype), *parts])
        return group.concatenate(backend, joined)

    if shard.sparse:
        lengths = gathered([backend.xp.diff(each.row_start) for each in own], np.int64)
        row_start = backend.xp.concatenate([backend.zeros(1, np.int64), lengths.cumsum()])
        features = gathered([each.features for each in own], np.int32)
        values = gathered([each.values for each in own], np.float32)
        batch: Batch = SparseBatch(row_start, features, values, width)
    else:
        batch = gathered(own, np.float32, width)
    targets = gather_targets(shard, backend, group)
    return dataclasses.replace(
        shard, n_rows=len(batch), batches=[batch].__iter__, targets=targets, binned=None
    )


def gather_targets(shard: Shard, backend: Backend, group: Group) -> Targets:
    """The targets of all rows, on the host."""
    own = {name: values for name, values in vars(shard.targets).items() if values is not None}
    # A rank with no rows may not know which there are.
    shapes = {name: values.shape[1:] for name, values in own.items() if shard.n_rows}
    gathered = {}
    for name, shape in max(group.gather_json(shapes), key=len).items():
        dtype = np.int64 if name == "qid" else np.float32
        part = backend.asarray(own[name] if shard.n_rows else np.empty((0, *shape), dtype))
        gathered[name] = backend.read(group.concatenate(backend, part), group.check)
    return Targets(**gathered)
