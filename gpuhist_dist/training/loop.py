"""The boosting loop. Every rank runs it; a local run is a group of one."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from gpuhist_dist.backend import Backend, open_backend
from gpuhist_dist.booster import Booster
from gpuhist_dist.callback import EarlyStopping, TrainingCallback
from gpuhist_dist.collective.context import RankContext, rank_context
from gpuhist_dist.collective.group import Group, SingleRank
from gpuhist_dist.data.limits import warn_of_ids
from gpuhist_dist.errors import ParameterError
from gpuhist_dist.matrix import DMatrix
from gpuhist_dist.params import ParamsLike, checked_count, parse_params
from gpuhist_dist.training.continuation import continued, starting_model
from gpuhist_dist.training.custom import CustomMetric, CustomObjective
from gpuhist_dist.training.evaluation import checked_evals
from gpuhist_dist.training.fingerprint import fingerprint, refuse_other_run
from gpuhist_dist.training.hooks import Hooks, all_callbacks
from gpuhist_dist.training.progress import Event, Progress, Round, add_scores, differences
from gpuhist_dist.training.session import Trainer


def run(
    params: ParamsLike,
    dtrain: DMatrix,
    num_boost_round: int = 10,
    *,
    group: Group | None = None,
    evals: Sequence[tuple[DMatrix, str]] | None = None,
    obj: CustomObjective | None = None,
    maximize: bool | None = None,
    early_stopping_rounds: int | None = None,
    verbose_eval: bool | int | None = False,
    xgb_model: Any = None,
    callbacks: Sequence[TrainingCallback] | None = None,
    custom_metric: CustomMetric | None = None,
    backend: Backend | None = None,
    resume: Progress | None = None,
    emit: Callable[[Event], None] = lambda event: None,
) -> Booster:
    """Train on this rank's rows. All ranks return the same model, with its `_history`.

    `emit` is given each event as it happens, and should hand it on without waiting. Events are
    the same on every rank, and are never changed afterwards: a Journal takes rank 0's. To go on
    from its `progress`, pass that as `resume` on every rank, beside the first call's arguments.
    Ranks must not share callback objects.
    """
    group = group or SingleRank()
    if not isinstance(dtrain, DMatrix):
        raise TypeError(f"dtrain must be a gpuhist_dist DMatrix, not {type(dtrain)}")
    evals = checked_evals(evals)
    rounds = checked_rounds(num_boost_round)
    hooks = Hooks(all_callbacks(callbacks, verbose_eval, early_stopping_rounds, maximize), group)
    if not evals and any(isinstance(callback, EarlyStopping) for callback in hooks.callbacks):
        raise ParameterError(
            "early stopping needs an evaluation set: in evals, or in fit's eval_set"
        )
    params, start = continued(parse_params(params), starting_model(xgb_model))
    backend = backend or open_backend(params.device, params.nthread)

    own = [params.seed, backend.name, dtrain.num_row()]
    seeds, backends, row_counts = zip(*group.gather_json(own), strict=True)
    if group.rank == 0:
        warn_of_ids(dtrain._shard.schema, sum(row_counts))
    if group.size == 1:  # on a cluster, placing the rows has done this
        grouped = {matrix: matrix._by_query() for matrix in {dtrain, *dict(evals)}}
        dtrain, evals = grouped[dtrain], [(grouped[matrix], name) for matrix, name in evals]
    if seeds[0] != params.seed:
        params = params.updated({"seed": seeds[0]})
    # A GPU would idle while the host reads a round, so the next is queued first where nothing
    # can alter it. All ranks must choose alike, since the choice orders their collectives.
    ahead = set(backends) == {"cuda"} and hooks.only_look and not (obj or custom_metric)

    lines: list[str] = []
    with backend, _seated(RankContext(group.rank, group.size, lines.append)):
        marks = {}
        if params.checkpoint_dir:
            functions = [obj, custom_metric]
            marks = fingerprint(params, dtrain, evals, start, functions, hooks.callbacks, group)
            if resume:
                refuse_other_run(resume, marks, rounds, params.checkpoint_dir)
        progress = resume.copy() if resume else None
        ensemble = progress.ensemble if progress else start
        trainer = Trainer(params, dtrain, backend, group, evals, ensemble, obj, custom_metric)
        with contextlib.closing(trainer):
            progress = progress or Progress(trainer.booster._ensemble, params, fingerprint=marks)
            progress.params = params
            emit(progress.copy())
            booster = _boost(trainer, hooks, progress, rounds, ahead, lines, emit)
            if params.verbosity >= 2:
                lines += trainer.report()
    for line in lines:
        emit(line)
    return booster


def _boost(
    trainer: Trainer,
    hooks: Hooks,
    progress: Progress,
    rounds: int,
    ahead: bool,
    lines: list[str],
    emit: Callable[[Event], None],
) -> Booster:
    booster, history, changes = trainer.booster, progress.history, progress.changes
    booster._history = history
    hooks.before_training(booster)
    if changes:
        booster.set_param(changes)
    known = booster._params if changes else progress.params
    queued = None
    for epoch in range(progress.epochs, 0 if progress.stopped else rounds):
        trainer.group.check()
        if hooks.stop_before(booster, epoch, history):
            break
        current = queued or trainer.queue_round()
        queued = trainer.queue_round() if ahead and epoch + 1 < rounds else None
        trees, outputs, scores = trainer.finish_round(current)
        add_scores(history, scores)
        with trainer.clock("callbacks"):
            stopped = hooks.stop_after(booster, epoch, history)
        if booster._params is not known:
            known = booster._params
            changes = differences(progress.params, known)
        attributes = dict(booster._ensemble.attributes)
        emit(Round(epoch, trees, outputs, scores, lines.copy(), attributes, changes, stopped))
        lines.clear()
        if stopped:
            break
    trainer.settle()
    booster = hooks.after_training(booster)
    booster._history = history
    return booster


def checked_rounds(num_boost_round: Any) -> int:
    return checked_count(num_boost_round, "the number of rounds")


@contextlib.contextmanager
def _seated(place: RankContext) -> Iterator[None]:
    token = rank_context.set(place)
    try:
        yield
    finally:
        rank_context.reset(token)
