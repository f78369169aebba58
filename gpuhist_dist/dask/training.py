"""`train` at the client: its arguments, and which rows each attempt puts on which worker."""

import contextlib
import dataclasses
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from distributed import Client, Future

from gpuhist_dist.booster import Booster
from gpuhist_dist.callback import History, TrainingCallback
from gpuhist_dist.dask.client_callbacks import ClientCallbacks, RanksAreAhead
from gpuhist_dist.dask.cluster.calling import client_or_default, for_caller
from gpuhist_dist.dask.cluster.driver import Driver, RankPlan, WantedWorkers, Workload
from gpuhist_dist.dask.cluster.settings import NetworkSettings
from gpuhist_dist.dask.fit import Fit, MatrixShards
from gpuhist_dist.dask.layout.inputs import locations_of, shape_of
from gpuhist_dist.dask.layout.planner import GroupReport, LayoutPlanner
from gpuhist_dist.dask.matrix.dmatrix import DaskDMatrix, DaskQuantileDMatrix, Placement
from gpuhist_dist.errors import DataError, ParameterError
from gpuhist_dist.model.ensemble import Ensemble
from gpuhist_dist.params import Params, ParamsLike, parse_params
from gpuhist_dist.tracking import tracked
from gpuhist_dist.training.continuation import continued, starting_model
from gpuhist_dist.training.custom import CustomMetric, CustomObjective
from gpuhist_dist.training.journal import Journal, tracked_params
from gpuhist_dist.training.loop import checked_rounds
from gpuhist_dist.training.progress import Round


def train(
    client: Client | None,
    params: ParamsLike,
    dtrain: DaskDMatrix,
    num_boost_round: int = 10,
    evals: Sequence[tuple[DaskDMatrix, str]] | None = None,
    obj: CustomObjective | None = None,
    early_stopping_rounds: int | None = None,
    xgb_model: Any = None,
    verbose_eval: bool | int | None = True,
    callbacks: Sequence[TrainingCallback] | None = None,
    custom_metric: CustomMetric | None = None,
    coll_cfg: Any = None,
    *,
    maximize: bool | None = None,
) -> Any:
    """Train on the cluster's workers, as `xgboost.dask.train` does. See `gpuhist_dist.train`.

    Returns `{"booster": Booster, "history": scores by evaluation set and metric}`, or for an
    asynchronous client something to await. Custom functions run on every worker, and so do
    callbacks, but for those that need the client: see `callback.TrainingCallback`.
    Of XGBoost's `coll_cfg`, `timeout`, `retry` and `worker_port` are taken.

    An exception in mid-run, such as KeyboardInterrupt, has the model so far as its `.booster`.
    """
    client = client_or_default(client)
    params, settings = _configured(parse_params(params), coll_cfg)
    start = starting_model(xgb_model)
    params, _ = continued(params, start)
    options = {
        "obj": obj,
        "maximize": maximize,
        "early_stopping_rounds": early_stopping_rounds,
        "xgb_model": start,
        "verbose_eval": verbose_eval,
        "callbacks": callbacks,
        "custom_metric": custom_metric,
    }
    rounds = checked_rounds(num_boost_round)
    run = _DaskFit(client, params, settings, dtrain, list(evals or ()), rounds, options)
    return for_caller(client, run.run)


def _configured(params: Params, config: Any) -> tuple[Params, NetworkSettings]:
    settings = NetworkSettings.from_config()
    if config is None:
        return params, settings
    ports = config.worker_port or settings.ports
    params = params.updated({"timeout": config.timeout, "max_restarts": config.retry})
    return params, dataclasses.replace(settings, ports=ports)


def _max_bin_of(matrix: Any) -> int | None:
    if not isinstance(matrix, DaskQuantileDMatrix):
        return None
    return matrix._max_bin or _max_bin_of(matrix._ref)


class _DaskFit(Workload):
    def __init__(
        self,
        client: Client,
        params: Params,
        settings: NetworkSettings,
        dtrain: DaskDMatrix,
        evals: list[tuple[DaskDMatrix, str]],
        rounds: int,
        options: dict[str, Any],
    ) -> None:
        self.client, self.params, self.settings = client, params, settings
        self.rounds, self.options = rounds, options
        self._callbacks = ClientCallbacks(options["callbacks"], rounds)
        self.dtrain, self.given_params = dtrain, params
        if "max_bin" not in params.model_fields_set:
            self.params = params.updated({"max_bin": _max_bin_of(dtrain)})
        self.matrices: list[DaskDMatrix] = []  # each once, and after the one that it refers to
        self.training = self._index_of(dtrain, "dtrain")
        for pair in evals:
            if not (isinstance(pair, tuple | list) and len(pair) == 2):
                raise ParameterError("evals must be a list of (DaskDMatrix, name) pairs")
        self.evals = [(self._index_of(matrix, "each of evals"), name) for matrix, name in evals]
        self._to_compute: list[DaskDMatrix] = []  # beside those that are not placed
        self._workers: dict[str, str] = {}  # of the latest attempt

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

    def run(self) -> dict[str, Any]:
        patience = self.options["early_stopping_rounds"]
        with tracked() as fit:
            fit.begin(tracked_params(self.given_params, self.rounds, patience))
            with Journal(self.params, self.rounds) as self._journal:
                cluster, check = (self.client, self.params, self.settings), self._journal.check
                self._planner = LayoutPlanner(*cluster, self._journal.record, check)
                try:
                    while True:
                        with contextlib.suppress(RanksAreAhead):
                            result = Driver(*cluster, self, check).run()[0]
                            break
                finally:
                    for matrix in self.matrices:
                        matrix._drop_failed_partitions()
            fit.model = booster = self._callbacks.finish(self._booster_of(*result))
        return {"booster": booster, "history": booster._history}

    def _booster_of(self, ensemble: Ensemble, params: Params, history: History) -> Booster:
        # A max_bin that is the matrix's, or a split that was chosen for this fit, is not kept.
        given = self.given_params.given()
        params = parse_params(params.given() | {"data_split_mode": given.get("data_split_mode")})
        if self.params is not self.given_params:
            params = parse_params(params.given() | {"max_bin": None})
        if self.dtrain._files:
            self.dtrain._files.files.describe_in(ensemble)
        booster = Booster._wrap(ensemble, params)
        booster._history = history
        return booster

    def inputs(self) -> Iterable[Future]:
        self._to_compute += [matrix for matrix in self.matrices if not matrix._placements]
        for matrix in dict.fromkeys(self._to_compute):
            yield from itertools.chain(*matrix._partitions().values())

    def wanted_workers(self) -> WantedWorkers:
        progress = self._journal.progress
        rounds = max(0, self.rounds - (progress.epochs if progress else 0))
        shape = shape_of(self.params, rounds, self.dtrain, self.matrices)
        return self._planner.wanted_workers(shape, locations_of(self.dtrain, shape))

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
        params, resume = self.params.updated({"data_split_mode": split}), self._journal.progress
        options = self.options | {"callbacks": self._callbacks.for_workers()}
        fit = Fit(params, placed, self.training, self.evals, self.rounds, options, resume)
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
            return
        self._callbacks.pass_on(event, self._journal.record)
        if isinstance(event, Round):
            self._planner.advise_after(event.epoch + 1)

    def _binned_like(self, matrix: DaskDMatrix) -> DaskDMatrix | None:
        """The matrix whose cuts bin this one, if its raw rows are not needed after that."""
        params = self.params
        if params.tree_method not in ("auto", "hist") or self._exchanges_raw_rows():
            return None
        if isinstance(matrix, DaskQuantileDMatrix):
            before_training = self.matrices.index(matrix) < self.training
            like = matrix._ref or (matrix if before_training else self.dtrain)
            return like if like is matrix else self._binned_like(like) or like
        # A starting model's thresholds and a checkpoint's hash need the values themselves.
        needs_values = self.options["xgb_model"] is not None or params.checkpoint_dir
        paged = params.external_memory in ("host", "disk")
        return matrix if matrix is self.dtrain and paged and not needs_values else None

    def _exchanges_raw_rows(self) -> bool:
        """Column split is quicker if a quantile matrix is not binned by rows first. But another
        matrix's cuts, a starting model and a checkpoint's hash must meet the same values in every
        layout, and a checkpoint may be resumed in another."""
        resumable = self.params.checkpoint_dir and self.params.data_split_mode != "col"
        has_ref = isinstance(self.dtrain, DaskQuantileDMatrix) and self.dtrain._ref is not None
        continues = self.options["xgb_model"] is not None
        return self._split == "col" and not (has_ref or continues or resumable)

    def _binning(self, matrix: DaskDMatrix) -> Any:
        like, params = self._binned_like(matrix), self.params
        pages = (params.device, params.external_memory, params.page_rows)
        return like and (like._token, params.max_bin, *pages)
