"""The one boosting loop, and a rank's run of it. A local run is a group of one rank."""

import contextlib
import dataclasses
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from gpuhist_dist.backend import Backend, open_backend
from gpuhist_dist.booster import Booster
from gpuhist_dist.callback import EarlyStopping, History, TrainingCallback
from gpuhist_dist.collective.context import RankContext, rank_context
from gpuhist_dist.collective.group import Group, SingleRank
from gpuhist_dist.data.limits import warn_of_ids
from gpuhist_dist.errors import ParameterError
from gpuhist_dist.matrix import DMatrix
from gpuhist_dist.model.tree import Tree
from gpuhist_dist.params import ParamsLike, checked_count, parse_params
from gpuhist_dist.training.callback_list import CallbackList, all_callbacks
from gpuhist_dist.training.continuation import continued, starting_model
from gpuhist_dist.training.custom import CustomMetric, CustomObjective, refuse_names
from gpuhist_dist.training.diagnosis import warn_of_failed_fit
from gpuhist_dist.training.evaluation import checked_evals
from gpuhist_dist.training.fingerprint import fingerprint, refuse_other_run
from gpuhist_dist.training.learner import ADJUSTABLE, ModelSpec
from gpuhist_dist.training.pacing import Pacer
from gpuhist_dist.training.progress import Event, Round, RunState, Scores, add_scores, differences
from gpuhist_dist.training.round_updater import check_update
from gpuhist_dist.training.session import Session


def boost(
    session: Session,
    obj: CustomObjective | None,
    callbacks: CallbackList,
    history: History,
    epochs: range,
    combine: Callable[[list[Scores]], Scores] = operator.itemgetter(0),
) -> Iterator[tuple[int, list[list[Tree]], Scores, bool]]:
    """Yield each round's epoch, each model's trees, the scores, and whether a callback stopped.

    `combine` makes the scores that go into `history` from those of the models.
    """
    group, learners = session.group, session.learners
    user_code = bool(obj or learners[0].spec.custom_metric or not callbacks.read_only)
    if callbacks.schedule:  # a resumed run's changes may alter how many trees a window holds
        session.apply_changes()
    pacer = _pacer(session, user_code)
    for epoch in epochs:
        group.check()
        if callbacks.before_iteration(epoch, history):
            break
        changes = user_code and (callbacks.acts_before_rounds or epoch == epochs.start)
        if changes or (callbacks.schedule and not pacer.n_queued):
            session.apply_changes()
        while count := pacer.next_window(epochs.stop - epoch, callbacks.rounds_before_stop()):
            first = epoch + pacer.n_queued
            if not (etas := callbacks.learning_rates(epoch, range(first, first + count))):
                break
            session.queue_rounds(obj, etas)
            pacer.add_window(len(etas))
        trees, by_model = session.finish_round()
        pacer.finish_round()
        add_scores(history, scores := combine(by_model))
        with session.timer("callbacks"):
            stopped = callbacks.after_iteration(epoch, history, last=epoch + 1 == epochs.stop)
        # Before the round is handed out, so that no checkpoint holds a change that is refused.
        if user_code and not stopped and epoch + 1 < epochs.stop:
            session.apply_changes()
        yield epoch, trees, scores, stopped
        if stopped:
            break
    session.backend.wait(group.check)  # the other ranks may need this one for a queued round


def _pacer(session: Session, user_code: bool) -> Pacer:
    """User code may change the next round, so that is not queued before it has run."""
    own = [session.backend.name == "cuda", session.max_window_rounds]
    on_gpu, max_rounds = zip(*session.group.gather_json(own), strict=True)
    if user_code:
        return Pacer(session.group, 1, runs_ahead=False)
    # Ranks on CPUs spend their time on messages, and a window would add one.
    windows = all(on_gpu) or session.group.size == 1
    return Pacer(session.group, min(max_rounds) if windows else 1, runs_ahead=all(on_gpu))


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
    resume: RunState | None = None,
    emit: Callable[[Event], None] = lambda event: None,
) -> Booster:
    """Train on this rank's rows. All ranks return the same model, with its `_history`.

    `emit` is given each event as it happens, and should hand it on without waiting. Events are
    the same on every rank, and are never changed afterwards: a Journal takes rank 0's. To go on
    from its `progress`, pass that as `resume` on every rank, beside the first call's arguments.
    Ranks must not share callback objects.
    """
    if not isinstance(dtrain, DMatrix):
        raise TypeError(f"dtrain must be a gpuhist_dist DMatrix, not {type(dtrain)}")
    refuse_names(obj, custom_metric)
    evals, rounds = checked_evals(evals), checked_rounds(num_boost_round)
    listed = all_callbacks(callbacks, verbose_eval, early_stopping_rounds, maximize)
    if not evals and any(isinstance(callback, EarlyStopping) for callback in listed):
        raise ParameterError(
            "early stopping needs an evaluation set: in evals, or in fit's eval_set"
        )
    params, start = continued(parse_params(params), starting_model(xgb_model))
    resumable = bool(group or params.checkpoint_dir)
    group, backend = group or SingleRank(), backend or open_backend(params.device, params.nthread)

    seeds, row_counts = zip(*group.gather_json([params.seed, dtrain.num_row()]), strict=True)
    if group.rank == 0:
        warn_of_ids(dtrain._shard.schema, sum(row_counts))
    if seeds[0] != params.seed:
        params = params.updated({"seed": seeds[0]})

    lines: list[str] = []
    with backend, as_rank(RankContext(group.rank, group.size, lines.append, group.allgather)):
        hashes = {}
        if params.checkpoint_dir:
            functions = [obj, custom_metric]
            hashes = fingerprint(params, dtrain, evals, start, functions, listed, group)
            if resume:
                refuse_other_run(resume, hashes, rounds, params.checkpoint_dir)
        original = None
        if params.process_type == "update":
            check_update(params, start, rounds, warn=group.rank == 0)
            original, start = start, start and start.without_trees()
        progress = resume.copy() if resume else None
        ensemble = progress.ensemble if progress else start
        spec = ModelSpec(params, dtrain, evals, ensemble, bool(obj), custom_metric, bool(obj))
        spec = spec._replace(n_rounds=rounds, original=original)
        with Session([spec], backend, group, resumable) as session:
            (learner,) = session.learners
            progress = progress or RunState(learner.booster._ensemble, params, fingerprint=hashes)
            progress.params = params
            booster = _train(session, obj, listed, progress, rounds, lines, emit)
            if params.verbosity >= 2:
                lines += session.timer.report(learner.report())
            warn_of_failed_fit(session, start.n_rounds if start else 0)
    for line in lines:
        emit(line)
    return booster


def _train(
    session: Session,
    obj: CustomObjective | None,
    listed: list[TrainingCallback],
    progress: RunState,
    rounds: int,
    lines: list[str],
    emit: Callable[[Event], None],
) -> Booster:
    """Go on from `progress`, and emit all that is needed to do so again after any round."""
    (learner,) = session.learners
    booster, history, changes = learner.booster, progress.history, progress.changes
    booster._history = history
    emit(progress.copy())
    callbacks, attributes = CallbackList(listed, booster, session.group), booster.attributes()
    callbacks.before_training()
    if progress.epochs:  # what callbacks set in later rounds overrides `before_training`
        booster._ensemble.attributes |= attributes
    if changes:
        booster.set_param(changes)
    callbacks.compare_params()

    def record_changes(changes: dict[str, Any]) -> dict[str, Any]:
        names = (changes.keys() | differences(progress.params, booster._params)) & ADJUSTABLE
        return {name: getattr(booster._params, name) for name in sorted(names)}

    recorded, changes = booster._params, record_changes(changes)
    finished = progress.stopped and (progress.same_call or callbacks.stopped_early())
    epochs = range(progress.epochs, 0 if finished else rounds)
    for epoch, (trees,), scores, stopped in boost(session, obj, callbacks, history, epochs):
        if booster._params is not recorded:
            recorded, changes = booster._params, record_changes(changes)
        state = lines.copy(), booster.attributes(), changes, stopped, learner.new_weights
        emit(Round(epoch, trees, learner.outputs, scores, *state))
        lines.clear()
        if booster._ensemble is not progress.ensemble and not session.resumable:
            # The model was replaced, so the rounds emitted so far no longer add up to it.
            progress.ensemble = booster._ensemble
            emit(dataclasses.replace(progress.copy(), epochs=epoch + 1, changes=changes))
    learner.data_changed(session.resumable)  # a worker keeps its matrices for the next fit
    booster = callbacks.after_training()
    booster._history = history
    return booster


def checked_rounds(num_boost_round: Any) -> int:
    return checked_count(num_boost_round, "the number of rounds")


@contextlib.contextmanager
def as_rank(context: RankContext) -> Iterator[None]:
    token = rank_context.set(context)
    try:
        yield
    finally:
        rank_context.reset(token)
