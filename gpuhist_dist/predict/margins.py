"""Adds the leaf values of a model's trees to existing margins."""

from gpuhist_dist.backend import Array, Backend
from gpuhist_dist.data.loading import load_batches
from gpuhist_dist.data.shard import Shard
from gpuhist_dist.model.ensemble import Ensemble
from gpuhist_dist.predict.forest import DeviceForest


def add_tree_margins(
    ensemble: Ensemble,
    shard: Shard,
    backend: Backend,
    margins: Array,
    first_round: int = 0,
    last_round: int | None = None,
) -> None:
    """Add the rounds from `first_round` up to, and without, `last_round`, as training adds them.

    `margins` is contiguous float32 [outputs, rows], and the shard has the model's schema.
    """
    span = ensemble.tree_span(first_round, last_round)
    if trees := ensemble.weighted_trees(span):
        forest = DeviceForest(trees, ensemble.tree_outputs[span], ensemble.n_outputs, backend)
        for first, _, rows in load_batches(shard.batches(), backend, work_bytes=forest.work_bytes):
            forest.add_margins(backend, rows, margins, first)
