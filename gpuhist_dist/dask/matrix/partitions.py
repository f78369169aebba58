"""Turns a user's Dask collections into futures of their partitions, each of whole rows."""

from typing import Any

import dask
import dask.array as da
from dask.base import collections_to_expr
from dask.core import flatten
from distributed import Client, Future, futures_of

from gpuhist_dist.errors import DataError

Partitions = dict[str, list[Future]]  # of each collection


def by_rows(collection: Any, name: str) -> Any:
    """The collection, if it is one, with each partition holding whole rows."""
    if isinstance(collection, da.Array):
        if collection.ndim not in (1, 2) or (name == "data" and collection.ndim == 1):
            raise DataError(f"{name} cannot have shape {collection.shape}")
        if collection.ndim == 2 and collection.numblocks[1] > 1:
            return collection.rechunk({1: -1})
    elif not (dask.is_dask_collection(collection) and hasattr(collection, "divisions")):
        raise DataError(
            f"{name} must be a Dask array, DataFrame or Series, not {type(collection).__name__}; "
            "see dask.array.from_array and dask.dataframe.from_pandas"
        )
    return collection


def persist_together(client: Client, collections: dict[str, Any]) -> Partitions:
    """Tasks that features and labels share must run once, or random ones would mispair rows. So
    arrays go in one graph, and so do frames. Optimised one by one, each frame would read the files
    for its own columns; fused, each would repeat the tasks that they share."""
    arrays = {name: each for name, each in collections.items() if isinstance(each, da.Array)}
    frames = {name: each for name, each in collections.items() if name not in arrays}
    if frames:
        optimised = collections_to_expr(list(frames.values())).optimize(fuse=False).operands
        frames = {n: type(frames[n])(expr) for n, expr in zip(frames, optimised, strict=True)}
    persisted: dict[str, Any] = {}
    for alike in filter(None, (arrays, frames)):
        persisted |= zip(alike, client.persist(list(alike.values())), strict=True)
    return {name: _futures_in_order(persisted[name]) for name in collections}


def _futures_in_order(persisted: Any) -> list[Future]:
    futures = {future.key: future for future in futures_of(persisted)}
    if isinstance(persisted, da.Array):
        return [futures[key] for key in flatten(persisted.__dask_keys__())]
    # Where Dask has merged small files, the frame itself still claims one partition for each.
    return [futures[key] for key in persisted.expr.operand("keys")]
