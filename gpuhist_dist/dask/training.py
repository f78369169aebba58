"""`train` at the client."""

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Any

from distributed import Client

from gpuhist_dist.booster import Booster
from gpuhist_dist.callback import History, TrainingCallback
from gpuhist_dist.dask.client_callbacks import ClientCallbacks, RanksAreAhead
from gpuhist_dist.dask.cluster.calling import client_or_default, for_caller
from gpuhist_dist.dask.cluster.settings import NetworkSettings
from gpuhist_dist.dask.fit import Fit, MatrixShards
from gpuhist_dist.dask.matrix.dmatrix import DaskDMatrix
from gpuhist_dist.dask.workload import MatrixWorkload
from gpuhist_dist.errors import ParameterError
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


class _DaskFit(MatrixWorkload):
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
        super().__init__(client, params, settings, dtrain, options["xgb_model"] is not None)
        self.given_params, self.rounds, self.options = params, rounds, options
        self._callbacks = ClientCallbacks(options["callbacks"], rounds)
        for pair in evals:
            if not (isinstance(pair, tuple | list) and len(pair) == 2):
                raise ParameterError("evals must be a list of (DaskDMatrix, name) pairs")
        self.evals = [(self._index_of(matrix, "each of evals"), name) for matrix, name in evals]

    def run(self) -> dict[str, Any]:
        patience = self.options["early_stopping_rounds"]
        with tracked() as fit:
            fit.begin(tracked_params(self.given_params, self.rounds, patience))
            with (
                Journal(self.params, self.rounds) as self._journal,
                self._drivers(self._journal.record, self._journal.check) as driver,
            ):
                while True:
                    with contextlib.suppress(RanksAreAhead):
                        result = driver().run()[0]
                        break
                # In the block, so that an exception from a callback carries the finished model.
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

    def rounds_left(self) -> int:
        progress = self._journal.progress
        return max(0, self.rounds - (progress.epochs if progress else 0))

    def rank_function(self, params: Params, placed: list[MatrixShards]) -> Fit:
        options = self.options | {"callbacks": self._callbacks.for_workers()}
        resume = self._journal.progress
        return Fit(params, placed, self.training, self.evals, self.rounds, options, resume)

    def handle(self, event: Any) -> None:
        self._callbacks.pass_on(event, self._journal.record)
        if isinstance(event, Round):
            self._planner.advise_after(event.epoch + 1)
