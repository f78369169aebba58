"""The queries of a ranking task: their ids, their sizes and the order of their rows."""

import numpy as np
from numpy.typing import NDArray

from gpuhist_dist.backend import Array, to_host
from gpuhist_dist.backend.array_functions import on_its_gpu
from gpuhist_dist.data.convert.arrays import array_module, take
from gpuhist_dist.errors import DataError


@on_its_gpu
def as_ids(qid: Array, first_row: int) -> Array:
    """Ids of any type as int64. Only their equality matters, so text is hashed."""
    if qid.dtype.kind in "biu":
        return qid.astype(np.int64)
    if qid.dtype.kind == "f":
        bad = ~(abs(qid) < 2.0**63) | (qid != qid.round())
    else:
        import pandas as pd

        bad = pd.isna(qid)
    if bad.any():
        row = int(bad.argmax())
        raise DataError(
            f"qid is {qid[row]} at row {first_row + row}, but must be an integer or text"
        )
    if qid.dtype.kind == "f":
        return qid.astype(np.int64)
    if pd.api.types.infer_dtype(qid) == "integer":
        return np.array([int(one) % 2**64 for one in qid], np.uint64).view(np.int64)
    return pd.util.hash_array(qid.astype(object)).view(np.int64)


def from_sizes(sizes: Array, n_rows: int, first_row: int) -> NDArray[np.int64]:
    """Each query's id is the number of its first row, so parts of the data never share one."""
    if sizes.dtype.kind not in "iuf" or not ((sizes >= 0) & (sizes == sizes.round())).all():
        raise DataError("group must list the number of rows in each query")
    sizes = sizes.astype(np.int64)
    if sizes.sum() != n_rows:
        raise DataError(f"group adds up to {sizes.sum():,} rows, but the data has {n_rows:,}")
    return np.repeat(first_row + np.cumsum(sizes) - sizes, sizes)


@on_its_gpu
def run_starts(qid: Array) -> NDArray[np.int64]:
    """Where each run of equal ids begins, and lastly the number of rows."""
    if not len(qid):
        return np.zeros(1, np.int64)
    changes = to_host(array_module(qid).flatnonzero(qid[1:] != qid[:-1]))
    return np.concatenate([[0], changes + 1, [len(qid)]])


def spread_over_rows(weights: Array, qid: Array) -> Array:
    """XGBoost takes one weight for each query; we keep one for each row."""
    sizes = np.diff(run_starts(qid))
    if len(weights) != len(sizes):
        raise DataError(
            f"weight has {len(weights):,} values, but there are {len(qid):,} rows "
            f"in {len(sizes):,} queries"
        )
    return take(weights, np.repeat(np.arange(len(sizes)), sizes))


def grouping_order(qid: Array) -> NDArray[np.int64] | None:
    """The order that makes each query's rows adjacent, or None if they are already.

    Queries keep the order of their first rows, and rows their order within a query.
    """
    starts = run_starts(qid)
    ids = to_host(take(qid, starts[:-1]))
    distinct, first_run, query_of_run = np.unique(ids, return_index=True, return_inverse=True)
    if len(distinct) == len(ids):
        return None
    return np.argsort(np.repeat(first_run[query_of_run], np.diff(starts)), kind="stable")
