"""The tasks that slice partitions into the batches of rows that make up a shard."""

import itertools
import uuid
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from distributed import Client, Future
from numpy.typing import NDArray

from gpuhist_dist.dask.cluster.calling import PRIORITY
from gpuhist_dist.dask.matrix.checksum import checksum
from gpuhist_dist.dask.matrix.layout import PartitionRange, aligned_ranges
from gpuhist_dist.dask.matrix.partition_info import PartitionInfo, query_ids, take
from gpuhist_dist.errors import DataError


class BatchInput(NamedTuple):
    # The same rows of each collection: a dict of futures, or the future of such a dict.
    batch: Any
    # Of whole partitions. No task of ours has read those yet, so the next one must verify them.
    checksums: dict[str, bytes]


class PartitionSlicer:
    def __init__(
        self,
        client: Client,
        partitions: dict[str, list[Future]],
        infos: dict[str, list[PartitionInfo]],
    ) -> None:
        self._client, self._partitions, self._infos = client, partitions, infos
        self._sizes = {name: [info.rows for info in found] for name, found in infos.items()}
        self.token = uuid.uuid4().hex
        self._numbers = itertools.count()

    def rows(self, begin: int, end: int) -> list[BatchInput]:
        # A rank without rows must still learn which targets there are, and their shapes.
        empty = {
            name: PartitionRange(int(np.argmax(rows)), 0, 0) for name, rows in self._sizes.items()
        }
        return list(map(self._batch, aligned_ranges(self._sizes, begin, end) or [empty]))

    def queries(self, inputs: Sequence[BatchInput], ids: Any) -> list[BatchInput]:
        """Of these batches, only the rows whose query is among `ids`."""
        wanted = self._submit(np.asarray, ids)
        return [BatchInput(self._submit(_take_queries, *each, wanted), {}) for each in inputs]

    def _batch(self, ranges: dict[str, PartitionRange]) -> BatchInput:
        batch, checksums = {}, {}
        for name, (index, begin, end) in ranges.items():
            partition, info = self._partitions[name][index], self._infos[name][index]
            if end - begin == info.rows:
                batch[name], checksums[name] = partition, info.checksum
            else:  # Dask runs this where the partition is, so only the rows needed travel
                batch[name] = self._submit(_take_range, partition, info.checksum, begin, end)
        return BatchInput(batch, checksums)

    def _submit(self, function: Any, *arguments: Any) -> Future:
        key = ("gpuhist-slice", self.token, next(self._numbers))
        return self._client.submit(function, *arguments, key=key, priority=PRIORITY)


def verified(partition: Any, expected: bytes | None) -> Any:
    if expected is not None and checksum(partition) != expected:
        raise DataError(
            "Dask recomputed a partition with other rows than it first had, as it does after a "
            "shuffle, with unseeded random numbers or from changed files; train from files that "
            "stay as they are"
        )
    return partition


def _take_range(partition: Any, expected: bytes, begin: int, end: int) -> Any:
    return take(verified(partition, expected), slice(begin, end))


def _take_queries(
    batch: dict[str, Any], checksums: dict[str, bytes], ids: NDArray[np.int64]
) -> dict[str, Any]:
    rows = np.flatnonzero(np.isin(query_ids(batch["qid"]), ids))
    return {name: take(verified(value, checksums.get(name)), rows) for name, value in batch.items()}
