"""What the client must know about each partition, found without moving any of them."""

import contextlib
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from dask.sizeof import sizeof
from distributed import get_worker, secede
from numpy.typing import NDArray

from gpuhist_dist.backend import to_host
from gpuhist_dist.dask.cluster.cores import core_share
from gpuhist_dist.dask.cluster.releases import check_version
from gpuhist_dist.dask.cluster.tasks import warnings_to
from gpuhist_dist.dask.matrix.checksum import checksum
from gpuhist_dist.data.column_sample import ColumnSample, rows_to_sample, sample_columns
from gpuhist_dist.data.convert.queries import run_starts
from gpuhist_dist.data.convert.schemas import infer_schema, merge_schemas
from gpuhist_dist.data.convert.sparse import is_sparse
from gpuhist_dist.data.convert.tables import as_frame
from gpuhist_dist.data.convert.targets import mispaired, read_targets
from gpuhist_dist.data.convert.to_shard import read_rows
from gpuhist_dist.errors import DataError
from gpuhist_dist.model.schema import Schema

INDEX_BASE = 0x9E3779B97F4A7C15
WORD = 2**64
MIN_CELLS_TO_SECEDE = 1 << 22

_seceded = threading.Semaphore(2)
# The columns that inspection has read, by the id of their partition, for as long as that lives.
_columns_read: dict[int, dict[int, Any]] = {}


@dataclass
class PartitionInfo:
    rows: int
    checksum: bytes
    worker: str
    index: range | tuple[int, int] | None = None  # or its hashes: as a set, and in its order
    schema: Schema | None = None
    sparse: bool = False
    host_bytes: int = 0
    gpu_bytes: int = 0
    copy_bytes: int = 0  # on the host, for a shard that keeps a frame's rows
    sample: ColumnSample | None = None
    queries: tuple[NDArray[np.int64], NDArray[np.int64]] | None = None  # runs: ids and lengths
    warnings: list[str] = field(default_factory=list)


def inspect_partition(
    partition: Any, sampled: bool, version: str, workers_by_host: dict[str, int], **options: Any
) -> PartitionInfo:
    check_version(version)
    with core_share(workers_by_host), _beside_other_tasks(partition):
        found = _inspect(partition, **options)
        if sampled and found.rows and found.schema:
            found.sample = _sample(partition, found.schema)
        return found


def _sample(partition: Any, schema: Schema) -> ColumnSample | None:
    """Faults in the values are left for the shard to report, which knows the rows' numbers."""
    with contextlib.suppress(DataError), warnings_to(lambda text: None):
        first = take(partition, slice(rows_to_sample(schema.n_features)))
        _, batches = read_rows(first, schema, None, by_name=False)
        return sample_columns(next(batches()), schema)
    return None


@contextlib.contextmanager
def _beside_other_tasks(partition: Any) -> Iterator[None]:
    """Give the worker its thread back, so that it reads the next file while a frame is inspected.

    Only a few tasks do so at once. The others keep the thread, which holds back further ones.
    """
    large = isinstance(partition, pd.DataFrame) and partition.size >= MIN_CELLS_TO_SECEDE
    if not (large and _seceded.acquire(blocking=False)):
        yield
        return
    try:
        with contextlib.suppress(AttributeError):  # the worker has an executor of the user's
            secede()
        yield
    finally:
        _seceded.release()


def _inspect(
    partition: Any, name: str, columns: dict[str, Any], compare_index: bool
) -> PartitionInfo:
    found = PartitionInfo(partition.shape[0], checksum(partition), get_worker().address)
    if compare_index and hasattr(partition, "iloc"):
        index = partition.index
        is_range = type(index).__name__ == "RangeIndex"  # of pandas or cuDF
        found.index = (
            range(index.start, index.stop, index.step) if is_range else _index_hashes(index)
        )
    if name == "data":
        frame = as_frame(partition)
        with warnings_to(found.warnings.append):
            found.schema = infer_schema(frame or partition, **columns)
        if frame and frame.columns_read:
            _columns_read[id(partition)] = frame.columns_read
            weakref.finalize(partition, _columns_read.pop, id(partition), None)
        found.sparse = is_sparse(partition)
        if isinstance(partition, np.ndarray | pd.DataFrame):
            found.host_bytes = sizeof(partition)
            found.copy_bytes = 4 * partition.size if frame else 0
        elif type(partition).__module__.startswith(("cupy", "cudf")):
            found.gpu_bytes = sizeof(partition)
    elif name == "qid":
        ids = query_ids(partition)
        starts = run_starts(ids)
        found.queries = ids[starts[:-1]], np.diff(starts)
    return found


def as_inspected(partition: Any) -> Any:
    """A frame with the columns that inspection read, unless Dask has moved or spilled it since."""
    frame = as_frame(partition)
    if frame is None:
        return partition
    frame.columns_read = _columns_read.pop(id(partition), {})
    return frame


def query_ids(partition: Any) -> NDArray[np.int64]:
    return to_host(read_targets({"qid": partition}, partition.shape[0]).qid)


def merge_infos(*groups: PartitionInfo | list[PartitionInfo]) -> list[PartitionInfo]:
    """The infos in order. One of them has the schema of all, and the others have none."""
    infos = [info for group in groups for info in (group if isinstance(group, list) else [group])]
    described = [info for info in infos if info.schema]
    described = [info for info in described if info.rows] or described[:1]
    schema = (
        merge_schemas([info.schema for info in described if info.schema]) if described else None
    )
    return [
        replace(info, schema=schema if described and info is described[0] else None)
        for info in infos
    ]


def take(partition: Any, rows: Any) -> Any:
    if hasattr(partition, "iloc"):
        return partition.iloc[rows]
    return (partition.tocsr() if is_sparse(partition) else partition)[rows]


def _in_pandas(frame: Any) -> Any:
    return frame.to_pandas() if hasattr(frame, "to_pandas") else frame


def _index_hashes(index: Any) -> tuple[int, int]:
    """For row hashes a, b, c and base B: a + b + c, and aB + bB^2 + cB^3, modulo 2^64."""
    index = pd.RangeIndex.from_range(index) if isinstance(index, range) else _in_pandas(index)
    hashes = pd.util.hash_pandas_object(index).to_numpy()
    powers = np.full(len(hashes), INDEX_BASE, np.uint64).cumprod()
    return int(hashes.sum()), int((hashes * powers).sum())


def check_pairing(
    infos: dict[str, list[PartitionInfo]], on_workers: Callable[[Any, list[range]], list[Any]]
) -> None:
    """Rows are paired by position, so refuse what shows that positions do not correspond.

    `on_workers` is a `map`. It hashes the indexes that are ranges, unless all collections agree.
    """
    rows = sum(found.rows for found in infos["data"])
    for name, found in infos.items():
        if (count := sum(info.rows for info in found)) != rows:
            raise DataError(f"{name} has {count:,} rows, but the data has {rows:,}")
    indexed = {name: found for name, found in infos.items() if found[0].index is not None}
    if len({tuple(info.index for info in found) for found in indexed.values()}) < 2:
        return
    distinct = {info.index for found in indexed.values() for info in found}
    ranges = [index for index in distinct if isinstance(index, range)]
    hashed = dict(zip(ranges, on_workers(_index_hashes, ranges), strict=True))
    indexes = {name: _whole_index(found, hashed) for name, found in indexed.items()}
    first = next(iter(indexes))
    for name, (values, order) in indexes.items():
        if values == indexes[first][0] and order != indexes[first][1]:
            raise mispaired(name, first)


def _whole_index(partitions: Sequence[PartitionInfo], hashed: dict[Any, Any]) -> tuple[int, int]:
    """The hashes that the index would have as one partition."""
    values = order = start = 0
    for info in partitions:
        as_set, in_order = info.index if isinstance(info.index, tuple) else hashed[info.index]
        values += as_set
        order += in_order * pow(INDEX_BASE, start, WORD)
        start += info.rows
    return values % WORD, order % WORD
