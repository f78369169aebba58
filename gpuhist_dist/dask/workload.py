"""Work on matrices, at the client: which rows each attempt puts on which worker."""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from distributed import Client, Future

from gpuhist_dist.dask.cluster.driver import Driver, RankPlan, WantedWorkers, Workload
from gpuhist_dist.dask.cluster.futures import fit_timeout
from gpuhist_dist.dask.cluster.rank import RankFunction
from gpuhist_dist.dask.cluster.settings import NetworkSettings
from gpuhist_dist.dask.fit import MatrixShards
from gpuhist_dist.dask.layout.inputs import locations_of, shape_of
from gpuhist_dist.dask.layout.planner import GroupReport, LayoutPlanner
from gpuhist_dist.dask.matrix.dmatrix import DaskDMatrix, DaskQuantileDMatrix, Placement
from gpuhist_dist.errors import DataError, ParameterError
from gpuhist_dist.params import Params


def _max_bin_of(matrix: Any) -> int | None:
    if not isinstance(matrix, DaskQuantileDMatrix):
        return None
    return matrix._max_bin or _max_bin_of(matrix._ref)


class MatrixWorkload(Workload):
    """With `needs_values`, as for a starting model's thresholds, a plain matrix keeps its rows."""

    def __init__(
        self,
        client: Client,
        params: Params,
        settings: NetworkSettings,
        dtrain: DaskDMatrix,
        needs_values: bool,
    ) -> None:
        self.client, self.params, self.settings = client, params, settings
        self.dtrain, self._needs_values = dtrain, needs_values
        if "max_bin" not in params.model_fields_set:
            self.params = params.updated({"max_bin": _max_bin_of(dtrain)})
        self.matrices: list[DaskDMatrix] = []  # each once, and after the one that it refers to
        self.training = self._index_of(dtrain, "dtrain")
        self._to_compute: list[DaskDMatrix] = []  # beside those that are not placed
        self._workers: dict[str, str] = {}  # of the latest attempt

    def rounds_left(self) -> int:
        """Of all models together, to choose the workers by."""
        raise NotImplementedError

    def rank_function(self, params: Params, placed: list[MatrixShards]) -> RankFunction:
        """For the next attempt. `params` has the split that was chosen."""
        raise NotImplementedError

    def handle(self, event: Any) -> None:
        """Given what the function emits on rank 0, and lines of text."""
        raise NotImplementedError

    @contextlib.contextmanager
    def _drivers(
        self, note: Callable[[str], None], check: Callable[[], None]
    ) -> Iterator[Callable[[], Driver]]:
        """Gives what makes a driver. `check` raises to end a wait."""
        cluster = self.client, self.params, self.settings
        try:
            with fit_timeout(self.params.timeout):
                self._planner = LayoutPlanner(*cluster, note, check)
                yield lambda: Driver(*cluster, self, check)
        finally:
            for matrix in self.matrices:
                matrix._drop_failed_partitions()

    def _index_of(self, matrix: Any, what: str) -> int:
        if not isinstance(matrix, DaskDMatrix):
            raise DataError(f"{what} must be a DaskDMatrix, not {type(matrix).__name__}")
        if matrix._pending is not None:
            raise DataError(f"with an asynchronous client, await {what} first")
        if matrix._client is not self.client:
            raise DataError(f"{what} was made with another client")
        if matrix not in self.matrices:
            if isinstance(matrix, DaskQuantileDMatrix):
                if matrix._max_bin not in (None, self.params.max_bin):
                    raise ParameterError(
                        f"the matrix has max_bin={matrix._max_bin}, but training has "
                        f"max_bin={self.params.max_bin}; give both the same"
                    )
                if matrix._ref is not None:
                    self._index_of(matrix._ref, "ref")
            self.matrices.append(matrix)
        return self.matrices.index(matrix)

    def inputs(self) -> Iterable[Future]:
        self._to_compute += [matrix for matrix in self.matrices if not matrix._placements]
        for matrix in dict.fromkeys(self._to_compute):
            yield from itertools.chain(*matrix._partitions().values())

    def wanted_workers(self) -> WantedWorkers:
        shape = shape_of(self.params, self.rounds_left(), self.dtrain, self.matrices)
        return self._planner.wanted_workers(shape, locations_of(self.dtrain, shape))

    def fits_on(self, workers: Sequence[str]) -> bool:
        return self._planner.fits_on(workers)

    def place(self, workers: dict[str, str]) -> RankPlan | None:
        workers = self._workers = self.dtrain._rank_order(workers)
        split = self._split = self._planner.split_for(list(workers))
        kept = {m: m._placement_on(workers, self._binning(m)) for m in self.matrices}
        unplaced = [matrix for matrix, placement in kept.items() if placement is None]
        if any(m._held_partitions() is None and m not in self._to_compute for m in unplaced):
            self._to_compute += unplaced
            return None
        placements: list[Placement] = []
        placed = []
        for matrix in self.matrices:
            like = self._binned_like(matrix)
            placement = kept[matrix]
            if placement is None:
                placement = matrix._place(workers, self._binning(matrix), like and like._schema)
            placements.append(placement)
            keys = [shard.key for shard in placement.shards]
            placed.append(MatrixShards(keys, self.matrices.index(like) if like else None))
        if self.params.verbosity >= 2:
            rows = ", ".join(f"{count:,}" for count in placements[self.training].rows)
            self.record(f"rows on each rank: {rows}")
        fit = self.rank_function(self.params.updated({"data_split_mode": split}), placed)
        function = self._planner.tuned(fit, list(workers), split)
        shards = [placement.shards for placement in placements]
        return RankPlan(function, list(workers), shards, reuses_shards=unplaced != self.matrices)

    def drop_shards(self) -> None:
        # Only our references are dropped, since the next fit may have begun with these shards.
        for matrix in self.matrices:
            matrix._drop_placements(self._workers)

    def record(self, event: Any) -> None:
        if isinstance(event, GroupReport):
            self._planner.record(event)
        else:
            self.handle(event)

    def _binned_like(self, matrix: DaskDMatrix) -> DaskDMatrix | None:
        """The matrix whose cuts bin this one, if its raw rows are not needed after that."""
        params = self.params
        if params.tree_method not in ("auto", "hist") or self._exchanges_raw_rows():
            return None
        if isinstance(matrix, DaskQuantileDMatrix):
            before_training = self.matrices.index(matrix) < self.training
            like = matrix._ref or (matrix if before_training else self.dtrain)
            return like if like is matrix else self._binned_like(like) or like
        # A checkpoint's hash needs the values themselves too.
        needs_values = self._needs_values or params.checkpoint_dir
        paged = params.external_memory in ("host", "disk")
        return matrix if matrix is self.dtrain and paged and not needs_values else None

    def _exchanges_raw_rows(self) -> bool:
        """Column split is quicker if a quantile matrix is not binned by rows first. But another
        matrix's cuts, a starting model and a checkpoint's hash must meet the same values in every
        layout, and a checkpoint may be resumed in another."""
        resumable = self.params.checkpoint_dir and self.params.data_split_mode != "col"
        has_ref = isinstance(self.dtrain, DaskQuantileDMatrix) and self.dtrain._ref is not None
        return self._split == "col" and not (has_ref or self._needs_values or resumable)

    def _binning(self, matrix: DaskDMatrix) -> Any:
        like, params = self._binned_like(matrix), self.params
        pages = (params.device, params.external_memory, params.page_rows)
        return like and (like._token, params.max_bin, *pages)
