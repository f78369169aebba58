"""What the client must know about each partition, found without moving any of them."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from distributed import get_worker
from numpy.typing import NDArray

from gpuhist_dist.backend import streams, to_host
from gpuhist_dist.dask.cluster.tasks import check_version, warnings_to
from gpuhist_dist.data.convert.queries import run_starts
from gpuhist_dist.data.convert.sparse import is_sparse
from gpuhist_dist.data.convert.targets import mispaired, read_targets
from gpuhist_dist.data.convert.to_shard import describe
from gpuhist_dist.errors import DataError
from gpuhist_dist.model.schema import Schema

SAMPLED_ROWS = 32
INDEX_BASE = 0x9E3779B97F4A7C15
WORD = 2**64


@dataclass
class PartitionInfo:
    rows: int
    checksum: bytes
    worker: str
    index: tuple[int, int] | None = None  # hashes of the index: as a set, and in its order
    schema: Schema | None = None
    sparse: bool = False
    queries: tuple[NDArray[np.int64], NDArray[np.int64]] | None = None  # runs: ids and lengths
    warnings: list[str] = field(default_factory=list)


def inspect_partition(
    partition: Any, name: str, version: str, columns: dict[str, Any], compare_index: bool
) -> PartitionInfo:
    check_version(version)
    found = PartitionInfo(partition.shape[0], checksum(partition), get_worker().address)
    if compare_index and hasattr(partition, "iloc"):
        found.index = _index_hashes(partition.index)
    if name == "data":
        with warnings_to(found.warnings.append):
            found.schema = describe(partition, **columns)
        found.sparse = is_sparse(partition)
    elif name == "qid":
        ids = query_ids(partition)
        starts = run_starts(ids)
        found.queries = ids[starts[:-1]], np.diff(starts)
    return found


def query_ids(partition: Any) -> NDArray[np.int64]:
    return to_host(read_targets({"qid": partition}, partition.shape[0]).qid)


def checksum(partition: Any) -> bytes:
    """A hash of a few rows, to tell if Dask recomputes a partition with other rows, as it does
    for a shuffle or for unseeded random numbers. Labels might then no longer match features."""
    streams.wait_for_writers(partition)  # this is the first read of it
    rows = partition.shape[0]
    sample = take(partition, slice(None, None, max(1, rows // SAMPLED_ROWS)))
    if hasattr(sample, "iloc"):
        cells = pd.util.hash_pandas_object(_in_pandas(sample)).to_numpy()
    else:
        cells = to_host(sample.data if is_sparse(sample) else sample)
        if cells.dtype.hasobject:
            cells = cells.astype(str)
    return hashlib.sha256(b"%d " % rows + cells.tobytes()).digest()[:16]


def take(partition: Any, rows: Any) -> Any:
    if hasattr(partition, "iloc"):
        return partition.iloc[rows]
    return (partition.tocsr() if is_sparse(partition) else partition)[rows]


def _in_pandas(frame: Any) -> Any:
    return frame.to_pandas() if hasattr(frame, "to_pandas") else frame


def _index_hashes(index: Any) -> tuple[int, int]:
    """For row hashes a, b, c and base B: a + b + c, and aB + bB^2 + cB^3, modulo 2^64."""
    hashes = pd.util.hash_pandas_object(_in_pandas(index)).to_numpy()
    powers = np.full(len(hashes), INDEX_BASE, np.uint64).cumprod()
    return int(hashes.sum()), int((hashes * powers).sum())


def check_pairing(infos: dict[str, list[PartitionInfo]]) -> None:
    """Rows are paired by position, so refuse what shows that positions do not correspond."""
    rows = sum(found.rows for found in infos["data"])
    indexes = {}
    for name, found in infos.items():
        if (count := sum(info.rows for info in found)) != rows:
            raise DataError(f"{name} has {count:,} rows, but the data has {rows:,}")
        if found[0].index is not None:
            indexes[name] = _whole_index(found)
    first = next(iter(indexes), "")
    for name, (values, order) in indexes.items():
        if values == indexes[first][0] and order != indexes[first][1]:
            raise mispaired(name, first)


def _whole_index(partitions: Sequence[PartitionInfo]) -> tuple[int, int]:
    """The hashes that the index would have as one partition."""
    values = order = start = 0
    for info in partitions:
        assert info.index is not None
        values += info.index[0]
        order += info.index[1] * pow(INDEX_BASE, start, WORD)
        start += info.rows
    return values % WORD, order % WORD
