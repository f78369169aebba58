"""The rows of surveyed files as shards: from the cache where it has them, and else read again."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuhist_dist.backend import Backend, open_backend, streams
from gpuhist_dist.backend.random_keys import derive_keys
from gpuhist_dist.data.batch_cache import cache_on_disk
from gpuhist_dist.data.column_sample import ColumnSample, sample_columns
from gpuhist_dist.data.convert.queries import run_starts
from gpuhist_dist.data.convert.sparse import keep_entries
from gpuhist_dist.data.convert.targets import join_targets, take_targets
from gpuhist_dist.data.convert.to_shard import make_shard
from gpuhist_dist.data.files import libsvm
from gpuhist_dist.data.files.batches import (
    BatchCache,
    BatchTargets,
    ColumnRoles,
    ConvertedBatch,
    convert_batch,
    used_schema,
)
from gpuhist_dist.data.files.conversion import BatchOrigin, ColumnTypes, TypedBatch
from gpuhist_dist.data.files.labels import LabelSummary, LearningTask
from gpuhist_dist.data.files.pieces import SourcePiece
from gpuhist_dist.data.rows import take_rows
from gpuhist_dist.data.shard import Batch, Shard, SparseBatch, Targets
from gpuhist_dist.model.schema import Categories, Schema
from gpuhist_dist.params import Params
from gpuhist_dist.pipeline import Calls, run_in_order

Integers = NDArray[np.int64]

# Binning and a checkpoint's hash take fewer passes. More mean that every round reads the rows.
MAX_PASSES_OVER_FILES = 6


class SplitSummary(NamedTuple):
    """Of one batch's rows for training, or of those that are held out."""

    n_rows: int
    schema: Schema
    query_runs: tuple[Integers, Integers] | None  # ids and lengths
    sample: ColumnSample | None  # of the first batch only


@dataclass(frozen=True)
class BatchReader:
    roles: ColumnRoles
    types: ColumnTypes
    params: Params
    width: int
    valid_fraction: float | None = None

    def calls(
        self,
        function: Callable[[ConvertedBatch, BatchOrigin], Any],
        piece: SourcePiece,
        cache: BatchCache,
        wanted: Callable[[BatchOrigin], bool] = lambda origin: True,
        need_features: bool = False,
    ) -> Calls:
        """A call of the function for each wanted batch. The piece is read only if need be."""

        def usable(batch: ConvertedBatch | None) -> bool:
            if batch is None or (need_features and batch.features is None):
                return False
            return self.types.confirm(batch.guesses)

        def convert(typed: TypedBatch) -> Any:
            batch = convert_batch(typed, self.roles, self.params.device)
            cache.add(typed.origin, batch)
            return function(batch, typed.origin)

        origins = filter(wanted, reversed(piece.origins))
        held: list[tuple[Any, BatchOrigin]] = [(cache.batches.get(one.key), one) for one in origins]
        if not all(usable(batch) for batch, _ in held):
            held.clear()
            yield from piece.calls(convert, self.types, wanted)
        while held:
            yield functools.partial(function, *held.pop())

    def summarize(self, task: LearningTask | None, piece: SourcePiece, cache: BatchCache) -> Calls:
        """For each batch: its origin, its labels' summaries, and a summary for each split.

        With a task, the labels must be among its classes.
        """

        def summarize(
            batch: ConvertedBatch, origin: BatchOrigin
        ) -> tuple[BatchOrigin, list[LabelSummary], list[SplitSummary]]:
            targets, splits = batch.targets, []
            with open_backend(self.params.device):
                if task:
                    targets.encoded(task.classes, origin)
                sample = None
                if origin.row_in_all == 0 and targets.n_rows and batch.features:
                    sample = sample_columns(next(iter(batch.features.batches())), batch.schema)
                for held_out in (False, True) if self.valid_fraction else (False,):
                    rows = self.rows_of_split(targets, origin, held_out)
                    schema = Schema(self.width) if self.roles.sparse else batch.schema
                    if rows is not None and batch.features and schema.categories:
                        schema = used_schema(batch.features, rows)
                    qid = targets.qid if targets.qid is None or rows is None else targets.qid[rows]
                    n_rows = targets.n_rows if rows is None else len(rows)
                    splits.append(SplitSummary(n_rows, schema, _query_runs(qid), sample))
            return origin, [column.summary(origin) for column in targets.labels], splits

        return self.calls(summarize, piece, cache, need_features=bool(self.valid_fraction))

    def rows_of_split(
        self, targets: BatchTargets, origin: BatchOrigin, held_out: bool
    ) -> Integers | None:
        """Positions among the labelled rows. None is all of them."""
        if not self.valid_fraction:
            return None
        keys = origin.row_in_all + targets.rows_in_batch() if targets.qid is None else targets.qid
        chosen = _uniform_hash(keys, self.params.seed) < self.valid_fraction
        return np.flatnonzero(chosen == held_out)


def _query_runs(qid: Integers | None) -> tuple[Integers, Integers] | None:
    if qid is None:
        return None
    starts = run_starts(qid)
    return qid[starts[:-1]], np.diff(starts)


def _uniform_hash(keys: Integers, seed: int) -> NDArray[np.float64]:
    """A number in [0, 1) for each key, by SplitMix64, whichever batch it is in."""
    mixed = (keys.view(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    mixed ^= np.uint64(seed * 0xD1342543DE82EF95 % 2**64)
    # A counter of -1 adds nothing to a key before it is mixed.
    return (derive_keys(mixed, np.array([-1])) >> np.uint64(11)) / 2.0**53


@dataclass(frozen=True)
class FileRows:
    """All that a worker needs to make some of a matrix's rows: those in `rows`, or else those
    whose query is among `queries`."""

    reader: BatchReader
    pieces: list[SourcePiece]
    held_out: bool
    classes: Categories | None
    schema: Schema
    spans: Mapping[tuple[int, int], range]  # each batch's rows in the matrix, by its origin's key
    rows: range
    queries: Integers | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), self.schema.n_features

    def only(self, rows: range, queries: Integers | None = None) -> "FileRows":
        some = dataclasses.replace(self, rows=rows, queries=queries)
        pieces = [piece for piece in self.pieces if any(map(some.wants, piece.origins))]
        spans = {one.key: self.spans[one.key] for piece in pieces for one in piece.origins}
        return dataclasses.replace(some, pieces=pieces, spans=spans)

    def by_piece(self) -> Iterator["FileRows"]:
        bounds = itertools.pairwise(itertools.accumulate(self.piece_sizes(), initial=0))
        for piece, own in zip(self.pieces, bounds, strict=True):
            yield dataclasses.replace(self, pieces=[piece]).only(range(*own))

    def piece_sizes(self) -> list[int]:
        return [sum(len(self.spans[one.key]) for one in piece.origins) for piece in self.pieces]

    def shard(self, cache: BatchCache | None = None) -> Shard:
        """It takes its batches out of the cache."""
        reader, cache = self.reader, cache or BatchCache(self.reader.params)
        codes = {
            feature: {str(name): code for code, name in enumerate(names)}
            for feature, names in self.schema.categories.items()
        }
        take = functools.partial(self._take, cache, codes)
        parts = list(
            run_in_order(reader.calls(take, one, cache, self.wants) for one in self.pieces)
        )
        with open_backend(reader.params.device) as backend:
            targets = join_targets([self._no_targets(), *(targets for _, targets in parts)])
            backend.wait()
        assert targets.label is not None
        shard = Shard(self.schema, len(targets.label), list, targets, reader.roles.sparse)
        if cache.keeps_features:
            shard.batches = [batch for batches, _ in parts for batch in batches].__iter__
        else:
            shard.batches = self._from_files(dataclasses.replace(shard, batches=self._read_again))
        return shard

    def targets(self, piece: SourcePiece) -> Calls:
        """For each batch: its origin, the numbers of its labelled rows, and their targets."""

        def read(batch: TypedBatch) -> tuple[BatchOrigin, Integers, Targets]:
            found = BatchTargets(batch, self.reader.roles)
            return batch.origin, found.rows_in_batch(), found.encoded(self.classes, batch.origin)

        return piece.calls(read, self.reader.types)

    def wants(self, origin: BatchOrigin) -> bool:
        span = self.spans.get(origin.key, range(0))
        overlap = max(span.start, self.rows.start) < min(span.stop, self.rows.stop)
        return overlap if self.queries is None else bool(span)

    def _selection(self, targets: BatchTargets, origin: BatchOrigin) -> Integers | None:
        """Positions among a batch's labelled rows. None is all of them."""
        rows = self.reader.rows_of_split(targets, origin, self.held_out)
        span = self.spans[origin.key]
        if self.queries is None and self.rows.start <= span.start and span.stop <= self.rows.stop:
            return rows
        rows = np.arange(targets.n_rows) if rows is None else rows
        if self.queries is not None and targets.qid is not None:
            return rows[np.isin(targets.qid[rows], self.queries)]
        return rows[max(0, self.rows.start - span.start) : self.rows.stop - span.start]

    def _take(
        self,
        cache: BatchCache,
        codes: Mapping[int, Mapping[str, int]],
        batch: ConvertedBatch,
        origin: BatchOrigin,
    ) -> tuple[list[Batch], Targets]:
        if not self.reader.valid_fraction:  # otherwise the other matrix needs it too
            cache.batches.pop(origin.key, None)
        rows = self._selection(batch.targets, origin)
        features = batch.features if cache.keeps_features else None
        with open_backend(self.reader.params.device) as backend:
            targets = batch.targets.encoded(self.classes, origin)
            if rows is not None:
                targets = take_targets(targets, rows)
                features = features and take_rows(features, rows)
            batches = [
                self._recoded(one, batch.schema, codes, backend)
                for one in (features.batches() if features else ())
            ]
            streams.finish(targets.label)
        return batches, targets

    def _recoded(
        self, batch: Batch, own: Schema, codes: Mapping[int, Mapping[str, int]], backend: Backend
    ) -> Batch:
        """The batch with the matrix's codes or width. A dense one is changed in place."""
        if isinstance(batch, SparseBatch):
            if batch.n_features > self.schema.n_features:
                batch = keep_entries(batch, batch.features < self.schema.n_features)
            return dataclasses.replace(batch, n_features=self.schema.n_features)
        for feature, names in own.categories.items():
            if feature in codes and names != self.schema.categories[feature]:
                table = [*(codes[feature].get(str(name), np.nan) for name in names), np.nan]
                # fmin ignores a NaN, so a missing cell reads the NaN at the table's end.
                positions = backend.xp.fmin(batch[:, feature], len(names)).astype(np.int32)
                batch[:, feature] = backend.asarray(np.array(table, np.float32))[positions]
        return batch

    def _no_targets(self) -> Targets:
        """A rank without rows must still know which targets there are, and their shapes."""
        roles = self.reader.roles
        weight = np.empty(0, np.float32) if roles.weight else None
        qid = np.empty(0, np.int64) if roles.query else None
        return Targets(np.empty((0, len(roles.labels)), np.float32), weight, qid=qid)

    def _read_again(self) -> Iterator[Batch]:
        roles = self.reader.roles

        def read(batch: TypedBatch) -> list[Batch]:
            targets, table = BatchTargets(batch, roles), batch.features(roles.features)
            rows = self._selection(targets, batch.origin)
            if rows is not None or targets.kept is not None:
                table = table.take(targets.rows_in_batch()[slice(None) if rows is None else rows])
            data = libsvm.sparse_rows(table, self.schema.n_features) if roles.sparse else table
            return list(make_shard([{"data": data}], self.schema, by_name=False).batches())

        sources = (piece.calls(read, self.reader.types, self.wants) for piece in self.pieces)
        for batches in run_in_order(sources, lazy=True):
            yield from batches

    @staticmethod
    def _from_files(shard: Shard) -> Callable[[], Iterator[Batch]]:
        passes = itertools.count(1)

        def batches() -> Iterator[Batch]:
            if next(passes) == MAX_PASSES_OVER_FILES + 1:
                shard.batches = cache_on_disk(shard)
            return iter(shard.batches())

        return batches
