"""The tasks that cut partitions into the parts of shards."""

import itertools
import uuid
from collections.abc import Sequence
from typing import Any

import numpy as np
from distributed import Client, Future

from gpuhist_dist.dask.cluster.calling import PRIORITY
from gpuhist_dist.dask.matrix import layout, shard_cache
from gpuhist_dist.dask.matrix.partition_info import PartitionInfo

Marked = tuple[Any, dict[str, bytes]]  # a part, and the marks that have yet to be checked in it


class Cutter:
    def __init__(
        self,
        client: Client,
        partitions: dict[str, list[Future]],
        surveys: dict[str, list[PartitionInfo]],
    ) -> None:
        self.client, self.partitions, self.surveys = client, partitions, surveys
        self.token = uuid.uuid4().hex
        self._numbers = itertools.count()

    def parts(self, sizes: dict[str, list[int]], begin: int, end: int) -> list[Marked]:
        segments = layout.segments(sizes, begin, end)
        # A rank without rows must still learn which targets there are, and their shapes.
        nothing = {name: layout.Span(int(np.argmax(rows)), 0, 0) for name, rows in sizes.items()}
        return [self._part(segment) for segment in segments or [nothing]]

    def of_queries(self, parts: Sequence[Marked], ids: Any) -> list[Marked]:
        wanted = self._submit(np.asarray, ids)
        return [
            (self._submit(shard_cache.rows_of_queries, *marked, wanted), {}) for marked in parts
        ]

    def _part(self, segment: layout.Segment) -> Marked:
        part, marks = {}, {}
        for name, (index, begin, end) in segment.items():
            partition, found = self.partitions[name][index], self.surveys[name][index]
            if end - begin == found.rows:
                part[name], marks[name] = partition, found.mark
            else:
                part[name] = self._submit(shard_cache.cut, partition, found.mark, begin, end)
        return part, marks

    def _submit(self, function: Any, *arguments: Any) -> Future:
        key = ("gpuhist-cut", self.token, next(self._numbers))
        return self.client.submit(function, *arguments, key=key, priority=PRIORITY)
