"""`cv` and `tune` on a cluster."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from distributed import Client

from gpuhist_dist.backend import Backend, open_backend
from gpuhist_dist.callback import TrainingCallback
from gpuhist_dist.collective.context import RankContext, print_now
from gpuhist_dist.collective.group import Group
from gpuhist_dist.dask.client_callbacks import RanksAreAhead, split_callbacks
from gpuhist_dist.dask.cluster.calling import client_or_default, for_caller
from gpuhist_dist.dask.cluster.futures import fetch
from gpuhist_dist.dask.cluster.rank import RankFunction
from gpuhist_dist.dask.cluster.settings import NetworkSettings
from gpuhist_dist.dask.fit import MatrixShards, load_matrices
from gpuhist_dist.dask.fold_callbacks import RemoteFolds
from gpuhist_dist.dask.matrix.dmatrix import DaskDMatrix
from gpuhist_dist.dask.worker_callbacks import warning_of_lost_results
from gpuhist_dist.dask.workload import MatrixWorkload
from gpuhist_dist.data.convert.queries import grouping_order
from gpuhist_dist.data.shard import Shard
from gpuhist_dist.errors import ParameterError
from gpuhist_dist.executor import is_dask
from gpuhist_dist.params import Params, ParamsLike
from gpuhist_dist.training.cross_validation import CrossValidation, FoldScores, Table, as_frame
from gpuhist_dist.training.custom import CustomMetric, CustomObjective, no_features
from gpuhist_dist.training.folds import Order
from gpuhist_dist.training.loop import as_rank
from gpuhist_dist.tuning.journal import SearchJournal
from gpuhist_dist.tuning.plan import SearchPlan
from gpuhist_dist.tuning.recipe import MAX_ROUNDS
from gpuhist_dist.tuning.result import TuneResult
from gpuhist_dist.tuning.search import Search

Emit = Callable[[Any], None]


def cv(
    client: Client | None,
    params: ParamsLike,
    dtrain: DaskDMatrix,
    num_boost_round: int = 10,
    nfold: int = 3,
    stratified: bool = False,
    folds: Any = None,
    metrics: str | Sequence[str] = (),
    obj: CustomObjective | None = None,
    maximize: bool | None = None,
    early_stopping_rounds: int | None = None,
    fpreproc: None = None,
    as_pandas: bool = True,
    verbose_eval: bool | int | None = None,
    show_stdv: bool = True,
    seed: int = 0,
    callbacks: Sequence[TrainingCallback] | None = None,
    shuffle: bool = True,
    custom_metric: CustomMetric | None = None,
    *,
    groups: Any = None,
    time: Any = None,
) -> Any:
    """The table of `gpuhist_dist.cv`, or for an asynchronous client something to await.

    `groups` and `time` may be Dask collections. Callbacks and custom functions run where they do
    in `train`. After a lost worker the folds start again.
    """
    arguments, client = dict(locals()), client_or_default(client)
    if fpreproc is not None:
        raise ParameterError("fpreproc cannot be used on Dask, where no worker has a whole fold")

    def work() -> Any:
        plan = CrossValidation.of_arguments(_computed(client, arguments))
        table = _DaskCrossValidation(client, plan, dtrain).run()
        return as_frame(table) if as_pandas else table

    return for_caller(client, work)


def tune(
    client: Client | None,
    params: ParamsLike,
    dmatrix: DaskDMatrix,
    trials: int = 32,
    *,
    space: Mapping[str, Any] | None = None,
    metric: str | CustomMetric | None = None,
    maximize: bool | None = None,
    time_budget: float | None = None,
    max_trees: int | None = None,
    nfold: int = 5,
    stratified: bool | None = None,
    groups: Any = None,
    time: Any = None,
    folds: Any = None,
    verbose: bool = True,
) -> Any:
    """The result of `gpuhist_dist.tune`, or for an asynchronous client something to await.

    Where the rows fit on one worker, each runs trials of its own. Otherwise all share each trial.
    `groups` and `time` may be Dask collections. The client holds the labels and `predictions`.
    """
    arguments, client = dict(locals()), client_or_default(client)

    def work() -> TuneResult:
        plan = SearchPlan.of_arguments(_computed(client, arguments))
        return _DaskSearch(client, plan, dmatrix).run()

    return for_caller(client, work)


def _computed(client: Client, arguments: dict[str, Any]) -> dict[str, Any]:
    lazy = [name for name in ("groups", "time") if is_dask(arguments[name])]
    values = fetch(client, client.compute([arguments[name] for name in lazy])) if lazy else []
    return arguments | dict(zip(lazy, values, strict=True))


def _by_rows(params: Params) -> Params:
    """Masks need a row's bins on one rank."""
    return params.updated({"data_split_mode": "row"})


class _FoldWorkload(MatrixWorkload):
    def __init__(self, client: Client, params: Params, matrix: DaskDMatrix) -> None:
        settings = NetworkSettings.from_config()
        super().__init__(client, _by_rows(params), settings, matrix, needs_values=True)
        runs = matrix._queries.runs if matrix._queries else None
        self.order: Order = None if runs is None else grouping_order(np.repeat(*runs))

    def _on_rows(self, work: Callable[..., Any], placed: list[MatrixShards]) -> RankFunction:
        return functools.partial(_run_on_rows, work, self.params, placed, self.training)


def _run_on_rows(
    work: Callable[[Shard, Backend, Group, Emit], Any],
    params: Params,
    placed: list[MatrixShards],
    index: int,
    group: Group,
    backend: Backend,
    emit: Emit,
) -> Any:
    shard = load_matrices(placed, params, group, backend)[index]._shard
    with backend:
        result = work(shard, backend, group, emit)
    return None if group.rank else result


class _DaskCrossValidation(_FoldWorkload):
    def __init__(self, client: Client, plan: CrossValidation, matrix: DaskDMatrix) -> None:
        super().__init__(client, plan.params, matrix)
        self._own_callbacks, others = split_callbacks(plan.callbacks)
        self._plan = dataclasses.replace(plan, params=_by_rows(plan.params), callbacks=others)
        self._lines_printed = 0

    def run(self) -> Table:
        self._folds, table = RemoteFolds(self._own_callbacks), None
        with self._drivers(print_now, lambda: None) as driver, contextlib.suppress(RanksAreAhead):
            table = driver().run()[0]
        return self._folds.finish(table)

    def rounds_left(self) -> int:
        return self._plan.rounds * self._plan.rule.n_folds

    def rank_function(self, params: Params, placed: list[MatrixShards]) -> RankFunction:
        work = functools.partial(_cross_validate, self._plan, self.order, bool(self._own_callbacks))
        return self._on_rows(work, placed)

    def handle(self, event: str | FoldScores | tuple[int, str]) -> None:
        if isinstance(event, str):
            print_now(event)
        elif isinstance(event, FoldScores):
            self._folds.add(event)
        elif event[0] == self._lines_printed:  # another attempt repeats the earlier lines
            self._lines_printed += 1
            print_now(event[1])


def _cross_validate(
    plan: CrossValidation,
    order: Order,
    sends_scores: bool,
    shard: Shard,
    backend: Backend,
    group: Group,
    emit: Emit,
) -> Table:
    numbers = itertools.count()
    context = RankContext(
        group.rank, group.size, lambda line: emit((next(numbers), line)), group.allgather
    )
    with as_rank(context), warning_of_lost_results(plan.callbacks, group.rank):
        return plan.run(shard, order, backend, group, emit if sends_scores else None)


class _DaskSearch(_FoldWorkload):
    def __init__(self, client: Client, plan: SearchPlan, matrix: DaskDMatrix) -> None:
        # Workers that would only slow one fit down can each run trials of their own.
        on_all = plan.params.workers == "auto" and plan.n_trials > 1
        super().__init__(client, plan.params.updated({"workers": "all"} if on_all else {}), matrix)
        self._plan = plan

    def run(self) -> TuneResult:
        files = self.dtrain._files.files if self.dtrain._files else None
        backend = open_backend("cpu")  # the client's GPU, if it has one, belongs to a worker
        with SearchJournal(self._plan, no_features, self.order, backend, files) as self._journal:
            with self._drivers(self._journal.record, self._journal.check) as driver:
                driver().run()
            return self._journal.finish()

    def going_on(self) -> str:
        return "the search goes on"

    def rounds_left(self) -> int:
        return self._plan.n_trials * self._plan.rule.n_folds * MAX_ROUNDS // 4

    def rank_function(self, params: Params, placed: list[MatrixShards]) -> RankFunction:
        plan = dataclasses.replace(self._plan, params=_by_rows(self._plan.params))
        state = self._journal.progress, self._journal.seconds_left()
        return self._on_rows(Search(plan, self.order, *state, remote=True).run, placed)

    def handle(self, event: Any) -> None:
        self._journal.record(event)
