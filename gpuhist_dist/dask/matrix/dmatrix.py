"""Dask collections as a matrix to train on."""

import functools
import itertools
import os
import uuid
import warnings
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import dask
import dask.array as da
import numpy as np
from distributed import Client, Future

from gpuhist_dist.dask.cluster.calling import PRIORITY, client_or_default, for_caller
from gpuhist_dist.dask.cluster.cores import count_by_host, workers_per_host
from gpuhist_dist.dask.cluster.futures import fetch, retry_failed, through_restarts
from gpuhist_dist.dask.cluster.task_runner import DaskTaskRunner
from gpuhist_dist.dask.cluster.worker_memory import require_worker_bytes
from gpuhist_dist.dask.matrix import files, layout, shard_cache
from gpuhist_dist.dask.matrix.partition_info import (
    PartitionInfo,
    check_pairing,
    inspect_partition,
    merge_infos,
)
from gpuhist_dist.dask.matrix.partitions import Partitions, by_rows, persist_together
from gpuhist_dist.dask.matrix.slicing import PartitionSlicer
from gpuhist_dist.data.column_sample import ColumnSample
from gpuhist_dist.data.convert.conform import check_name_order
from gpuhist_dist.data.convert.schemas import merge_schemas
from gpuhist_dist.data.convert.targets import FIELDS, read_feature_weights
from gpuhist_dist.data.convert.to_shard import one_kind
from gpuhist_dist.errors import DataError, GPUHistWarning
from gpuhist_dist.monitor import current_monitor
from gpuhist_dist.params import ParamsLike, parse_params
from gpuhist_dist.version import __version__

if TYPE_CHECKING:
    from gpuhist_dist.data.files.training_files import FileData

MAX_INFOS_MERGED = 16  # by one task, or by the client

Names = Iterable[str] | None


@dataclass(eq=False)
class Placement:
    """A matrix's shards on a set of workers. They are freed when this is."""

    workers: dict[str, str]  # addresses in rank order, with ids, which change at a restart
    shards: list[Future]
    rows: list[int]
    binning: Any  # None while the shards have their raw rows; else what fixed their bins


class DaskDMatrix:
    """Dask collections to train on, as `xgboost.dask.DaskDMatrix`.

    The collections are computed and checked here. They may be partitioned differently, or have
    chunks of unknown size: rows are paired by position. With an asynchronous client, await it.
    """

    _files: "FileData | None" = None

    def __init__(
        self,
        client: Client | None,
        data: Any,
        label: Any = None,
        weight: Any = None,
        base_margin: Any = None,
        missing: float | None = None,
        silent: bool = False,
        feature_names: Names = None,
        feature_types: Names = None,
        group: Any = None,
        qid: Any = None,
        label_lower_bound: Any = None,
        label_upper_bound: Any = None,
        feature_weights: Any = None,
        enable_categorical: bool = True,
    ) -> None:
        given = dict(locals())
        self._client = client_or_default(client)
        if group is not None:
            raise DataError("group cannot be used on Dask: give each row's query as qid")
        lazy = {
            name: by_rows(given[name], name)
            for name in ("data", *FIELDS)
            if name == "data" or given[name] is not None
        }
        self._missing, self._feature_weights = missing, feature_weights
        self._columns = {
            "feature_names": _listed(feature_names),
            "feature_types": _listed(feature_types),
            "enable_categorical": enable_categorical,
        }
        self._start(lazy, self._inspect)

    def _start(self, lazy: dict[str, Any], inspect: Callable[[], None]) -> None:
        self._lazy, self._token = lazy, uuid.uuid4().hex
        self._computed: Partitions | None = None
        # The latest first. No two share a worker, and fits on other workers may use them meanwhile.
        self._placements: list[Placement] = []
        work = functools.partial(through_restarts, self._client, inspect)
        # None, or with an asynchronous client the inspection that has yet to be awaited.
        self._pending = for_caller(self._client, work)

    @classmethod
    def from_files(
        cls,
        client: Client | None,
        path: str | os.PathLike[str],
        label: Any = None,
        *,
        ref: "DaskDMatrix | None" = None,
        params: ParamsLike = None,
        **fields: Any,
    ) -> Self:
        """As `DMatrix.from_files`. Each worker reads its own pieces, and those of a lost one."""
        from gpuhist_dist.data.files.training_files import read_matrix

        _check_ref(ref)
        client, timeout = client_or_default(client), parse_params(params).timeout
        runner = DaskTaskRunner(client, current_monitor.get(), timeout)
        like = ref._files.files if ref and ref._files else None
        keywords = {"label": label, **fields}
        return cls._of_files(client, lambda: read_matrix(runner, path, keywords, params, like))

    @classmethod
    def _of_files(cls, client: Client, read: Callable[[], "FileData"]) -> Self:
        matrix = cls.__new__(cls)
        matrix._client, matrix._missing, matrix._columns = client, None, {}

        def inspect() -> None:
            data = matrix._files = read()
            matrix._schema, matrix._sizes = data.rows.schema, {"data": data.rows.piece_sizes()}
            matrix._sample = data.sample or ColumnSample()
            matrix._located_on = [cache.worker for cache in data.caches]
            matrix._queries = _query_layout(data.query_runs)
            data.query_runs = []

        matrix._start({}, inspect)
        return matrix

    def __await__(self) -> Generator[Any, None, Self]:
        pending, self._pending = self._pending, None
        if pending is not None:
            yield from pending.__await__()
        return self

    def __reduce__(self) -> Any:
        raise TypeError(f"a {type(self).__name__} cannot be pickled; send its collections")

    def num_row(self) -> int:
        return sum(self._sizes["data"])

    def num_col(self) -> int:
        return self._schema.n_features

    @property
    def feature_names(self) -> list[str] | None:
        return _listed(self._schema.names)

    @property
    def feature_types(self) -> list[str] | None:
        return _listed(self._schema.shown_types)

    def _held_partitions(self) -> Partitions | None:
        """The partitions, unless they were released, lost in a restart of Dask, or have failed."""
        self._drop_failed_partitions()
        return self._computed

    def _drop_failed_partitions(self) -> None:
        futures = itertools.chain(*(self._computed or {}).values())
        if any(future.status in ("cancelled", "error") for future in futures):
            self._computed = None

    def _partitions(self) -> Partitions:
        """Start computing the partitions, unless they are held already."""
        computed = self._held_partitions()
        if computed is None:
            computed = self._computed = persist_together(self._client, self._lazy)
            retry_failed(self._client, itertools.chain(*computed.values()))
        return computed

    def _inspect(self) -> None:
        partitions = self._partitions()
        frames = sum(not isinstance(collection, da.Array) for collection in self._lazy.values())
        token, workers = uuid.uuid4().hex, workers_per_host(self._client)
        futures = {
            name: self._client.map(
                inspect_partition,
                own,
                [index in (0, len(own) // 2) for index in range(len(own))],
                key=[("gpuhist-inspect", token, name, index) for index in range(len(own))],
                name=name,
                version=__version__,
                workers_by_host=workers,
                columns=self._columns,
                compare_index=frames > 1,
            )
            for name, own in partitions.items()
        }
        roots = [root for name in partitions for root in self._merged(futures.pop(name))]
        groups = fetch(self._client, roots)
        infos = itertools.chain(*(each if isinstance(each, list) else [each] for each in groups))
        self._infos: dict[str, list[PartitionInfo]] = {
            name: [next(infos) for _ in own] for name, own in partitions.items()
        }
        self._sizes = {name: [info.rows for info in found] for name, found in self._infos.items()}
        check_pairing(self._infos, self._map)
        found = [info for info in self._infos["data"] if info.rows] or self._infos["data"][:1]
        self._schema = merge_schemas([info.schema for info in found if info.schema])
        self._sample = next((info.sample for info in found if info.sample), ColumnSample())
        self._sparse = one_kind({info.sparse for info in found})
        self._located_on = [info.worker for info in self._infos["data"]]
        self._queries = _query_layout([one.queries for one in self._infos.get("qid", ())])
        for info in self._infos.get("qid", ()):
            info.queries = None
        if dask.is_dask_collection(self._feature_weights):
            computing = self._client.compute([self._feature_weights])
            (self._feature_weights,) = fetch(self._client, computing)
        self._feature_weights = read_feature_weights(
            self._feature_weights, self.num_col(), self.feature_names
        )
        for message in dict.fromkeys(text for info in found for text in info.warnings):
            warnings.warn(message, GPUHistWarning, stacklevel=6)

    def _map(self, function: Any, items: list[Any]) -> list[Any]:
        return fetch(self._client, self._client.map(function, items, pure=False))

    def _merged(self, infos: list[Future]) -> list[Future]:
        """Each info has its own copy of the categories, so a tree of tasks merges them."""
        while len(infos) > MAX_INFOS_MERGED:
            token, step = uuid.uuid4().hex, MAX_INFOS_MERGED
            infos = [
                self._client.submit(
                    merge_infos, *infos[at : at + step], key=("gpuhist-merge", token, at)
                )
                for at in range(0, len(infos), step)
            ]
        return infos

    def _rank_order(self, workers: dict[str, str]) -> dict[str, str]:
        for placement in self._placements:
            if placement.workers == workers:
                return placement.workers
        order = layout.rank_order(list(workers), self._sizes["data"], self._located_on)
        return {address: workers[address] for address in order}

    def _label_columns(self) -> int:
        if self._files:
            return len(self._files.files.roles.labels)
        label = self._lazy.get("label")
        return 1 if label is None or label.ndim == 1 else int(np.nan_to_num(label.shape[1], nan=1))

    def _placement_on(self, workers: dict[str, str], binning: Any) -> Placement | None:
        for placement in self._placements:
            if (
                list(placement.workers.items()) == list(workers.items())
                and placement.binning == binning
                and all(shard.status == "finished" for shard in placement.shards)
            ):
                return placement
        return None

    def _drop_placements(self, workers: Iterable[str]) -> None:
        dropped = set(workers)
        self._placements = [each for each in self._placements if dropped.isdisjoint(each.workers)]

    def _keep(self, placement: Placement) -> Placement:
        self._placements = [placement, *self._placements]
        return placement

    def _require_memory(self, workers: Iterable[str], bounds: Any, keeps_rows: bool) -> None:
        shares = dict(zip(workers, np.diff(bounds) / max(self.num_row(), 1), strict=True))
        infos = self._infos["data"]
        peak = sum(info.host_bytes + info.copy_bytes * keeps_rows for info in infos)
        # A shard holds each partition, or its values as float32.
        kept = sum(min(info.host_bytes, 4 * info.rows * self.num_col()) for info in infos)
        gpu_bytes = sum(info.gpu_bytes for info in infos)
        require_worker_bytes(self._client, shares, peak, kept, gpu_bytes)

    def _place(self, workers: dict[str, str], binning: Any, schema: Any = None) -> Placement:
        """Give each worker its even share of consecutive rows."""
        self._drop_placements(workers)
        bounds, ids = layout.even_bounds(self.num_row(), len(workers)), None
        if self._queries:
            bounds, ids = self._queries.divide(len(workers))
        interleaved = ids is not None and self._queries and not self._queries.adjacent
        if self._files:
            by_query = ids if interleaved else None
            shards = files.submit_shards(
                self._client, self._files, list(workers), bounds, by_query, schema or self._schema
            )
            return self._keep(Placement(workers, shards, np.diff(bounds).tolist(), binning))
        self._require_memory(workers, bounds, keeps_rows=binning is None)
        slicer = PartitionSlicer(self._client, self._partitions(), self._infos)
        check_name_order(self._columns["feature_names"], schema or self._schema)
        options = {
            "schema": schema or self._schema,
            "missing": self._missing,
            "feature_weights": self._feature_weights,
            "by_name": self._columns["feature_names"] is None,
            "sparse": self._sparse,
        }
        everything = slicer.rows(0, self.num_row()) if interleaved else []
        shards = []
        for rank, (begin, end) in enumerate(itertools.pairwise(bounds)):
            if ids is not None and interleaved:
                inputs = slicer.queries(everything, ids[rank])
            else:
                inputs = slicer.rows(begin, end)
            shard = self._client.submit(
                shard_cache.store,
                __version__,
                [each.batch for each in inputs],
                [each.checksums for each in inputs],
                options | {"first_row": begin},
                count_by_host(workers),
                binning is None,
                key=("gpuhist-shard", slicer.token, rank),
                workers=[list(workers)[rank]],
                priority=PRIORITY,
            )
            shards.append(shard)
        if binning is not None:
            self._computed = None  # Dask can make them again if they are ever needed
        return self._keep(Placement(workers, shards, np.diff(bounds).tolist(), binning))


class DaskQuantileDMatrix(DaskDMatrix):
    """A matrix of which the workers keep only the bins, once the first fit has made them.

    An evaluation set is binned like `ref`, or else like the training set.
    """

    def __init__(
        self,
        client: Client | None,
        data: Any,
        label: Any = None,
        weight: Any = None,
        base_margin: Any = None,
        missing: float | None = None,
        silent: bool = False,
        feature_names: Names = None,
        feature_types: Names = None,
        max_bin: int | None = None,
        ref: DaskDMatrix | None = None,
        group: Any = None,
        qid: Any = None,
        label_lower_bound: Any = None,
        label_upper_bound: Any = None,
        feature_weights: Any = None,
        enable_categorical: bool = True,
        max_quantile_batches: int | None = None,
    ) -> None:
        given = dict(locals())
        _check_ref(ref)
        parse_params({"max_bin": max_bin})
        self._max_bin, self._ref = max_bin, ref
        shared = ("missing", "feature_names", "feature_types", "group", "feature_weights")
        arguments = {name: given[name] for name in (*FIELDS, *shared, "enable_categorical")}
        super().__init__(client, data, **arguments)

    @classmethod
    def from_files(
        cls,
        client: Client | None,
        path: str | os.PathLike[str],
        label: Any = None,
        *,
        ref: DaskDMatrix | None = None,
        params: ParamsLike = None,
        max_bin: int | None = None,
        **fields: Any,
    ) -> Self:
        """As `DaskDMatrix.from_files`. `max_bin` may also be given in `params`."""
        parsed = parse_params(params if max_bin is None else {"max_bin": max_bin})
        matrix = super().from_files(client, path, label, ref=ref, params=params, **fields)
        matrix._max_bin, matrix._ref = parsed.given().get("max_bin"), ref
        return matrix


def _check_ref(ref: Any) -> None:
    if ref is not None and not isinstance(ref, DaskDMatrix):
        raise DataError(f"ref must be the training matrix, not {type(ref).__name__}")


def _query_layout(runs: Iterable[tuple[Any, Any] | None]) -> layout.QueryLayout | None:
    columns = list(map(np.concatenate, zip(*filter(None, runs), strict=True)))
    return layout.QueryLayout.of_runs(*columns) if columns else None


def _listed(names: Any) -> Any:
    return names if names is None or isinstance(names, str | dict) else list(names)
