"""Callbacks that run at the client, on the rounds that stream there.

The ranks do not wait for them. If one stops the fit or sets a parameter, the ranks start again from
that round, so the model is the one that the callback would have got in a local fit.
"""

import io
from collections.abc import Callable, Iterable
from typing import Any

import cloudpickle

from gpuhist_dist.booster import Booster
from gpuhist_dist.callback import History, TrainingCallback
from gpuhist_dist.collective.group import SingleRank
from gpuhist_dist.errors import ParameterError
from gpuhist_dist.training.callback_list import CallbackList, all_callbacks
from gpuhist_dist.training.progress import Event, Round, RunState, differences

# On a worker, a copy of one of these libraries' objects would report to nobody.
CLIENT_LIBRARIES = {"optuna", "mlflow", "tqdm", "rich", "wandb"}


class RanksAreAhead(Exception):
    """The rounds that the ranks have grown since the last recorded one must be discarded."""


class ClientCallbacks:
    """Stands between rank 0's events and `record`, which is given them as callbacks left them."""

    def __init__(self, callbacks: Iterable[TrainingCallback] | None, rounds: int) -> None:
        self._own, self._on_workers = split_callbacks(all_callbacks(callbacks, None, None, None))
        self._rounds = rounds
        self._state: RunState | None = None
        self._attributes: dict[str, str | None] = {}  # as set here; None for one that was removed
        self._begun = -1  # the last epoch that `before_iteration` was called for
        self._setters: list[TrainingCallback] = []  # of parameters

    def for_workers(self) -> list[TrainingCallback]:
        """For the next attempt."""
        return [*self._on_workers, *(WorkerCopy(each, self._begun) for each in self._setters)]

    def pass_on(self, event: Event, record: Callable[[Event], None]) -> None:
        if not self._own or isinstance(event, str):
            record(event)
        elif isinstance(event, RunState):
            record(event)
            if self._state is None:
                self._begin(event.copy(), record)
        else:
            self._add_round(event, record)

    def finish(self, booster: Booster) -> Booster:
        """Given the ranks' model, return the fit's."""
        if self._state is None:
            return booster
        vars(self._model).update(vars(booster))
        self._model.set_attr(**self._attributes)
        finished = CallbackList(self._own, self._model, SingleRank()).after_training()
        finished._history = booster._history
        return finished

    def _begin(self, state: RunState, record: Callable[[Event], None]) -> None:
        self._state, self._model = state, state.booster()
        self._lists = [CallbackList([each], self._model, SingleRank()) for each in self._own]
        if any(self._call(CallbackList.before_training)):
            self._restart_from_state(record)

    def _add_round(self, finished: Round, record: Callable[[Event], None]) -> None:
        state, epoch = self._state, finished.epoch
        assert state is not None
        if epoch > self._begun:
            self._begun = epoch
            stop, new_setter = self._call(CallbackList.before_iteration, epoch, state.history)
            if stop or new_setter:
                state.stopped, state.same_call = stop, True
                self._restart_from_state(record)
        state.add(finished)
        self._model.set_attr(**self._attributes)
        if finished.changes:
            self._model.set_param(finished.changes)
        last = finished.stopped or epoch + 1 == self._rounds
        stop, new_setter = self._call(CallbackList.after_iteration, epoch, state.history, last)
        state.stopped |= stop
        attributes, changes = self._model.attributes(), state.changes
        record(finished._replace(attributes=attributes, changes=changes, stopped=state.stopped))
        if (stop or new_setter) and not last:
            raise RanksAreAhead

    def _restart_from_state(self, record: Callable[[Event], None]) -> None:
        assert self._state is not None
        record(self._state.copy())
        raise RanksAreAhead

    def _call(self, hook: Any, *arguments: Any) -> tuple[bool, bool]:
        """Whether a callback asks to stop, and whether one has set its first parameter."""
        model, state, stop, known = self._model, self._state, False, len(self._setters)
        assert state is not None
        attributes = model.attributes()
        for callback, alone in zip(self._own, self._lists, strict=True):
            params = model._params
            stop |= bool(hook(alone, *arguments))
            if model._params is not params and (changes := differences(params, model._params)):
                self._note_setter(callback, changes, state)
        if model._ensemble is not state.ensemble:
            raise ParameterError("on Dask, a callback cannot replace the model that is trained")
        self._attributes |= {
            key: value
            for key in attributes | model.attributes()
            if (value := model.attr(key)) != attributes.get(key)
        }
        return stop, len(self._setters) > known

    def _note_setter(
        self, callback: TrainingCallback, changes: dict[str, Any], state: RunState
    ) -> None:
        """A restart in every round would be slow, so from now on the ranks run a copy too."""
        if any(callback is setter for setter in self._setters):
            return
        if _holds_client_objects(callback):
            raise ParameterError(
                f"a callback that needs the client's objects has set {min(changes)}, but only one "
                "that can be copied to the workers may set parameters; split it in two"
            )
        self._setters.append(callback)
        state.changes = state.changes | changes


class WorkerCopy(TrainingCallback):
    """Goes on from a client's callback, to set the same parameters. The client's decides stops."""

    def __init__(self, callback: TrainingCallback, begun: int) -> None:
        self._callback, self._begun = callback, begun

    def before_iteration(self, model: Any, epoch: int, evals_log: History) -> bool:
        if epoch > self._begun:
            self._callback.before_iteration(model, epoch, evals_log)
        return False

    def after_iteration(self, model: Any, epoch: int, evals_log: History) -> bool:
        self._callback.after_iteration(model, epoch, evals_log)
        return False


def split_callbacks(
    callbacks: list[TrainingCallback],
) -> tuple[list[TrainingCallback], list[TrainingCallback]]:
    """Those for the client, and those for the workers."""
    for_client: list[TrainingCallback] = []
    for_workers: list[TrainingCallback] = []
    for callback in callbacks:
        chosen = callback.on_client
        on_client = _holds_client_objects(callback) if chosen is None else chosen
        (for_client if on_client else for_workers).append(callback)
    return for_client, for_workers


def _holds_client_objects(callback: TrainingCallback) -> bool:
    try:
        ClientObjectFinder(io.BytesIO()).dump(callback)
    except Exception:
        return True
    return False


class ClientObjectFinder(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if type(value).__module__.partition(".")[0] in CLIENT_LIBRARIES:
            raise TypeError(f"a {type(value).__name__} belongs to the client")
        return super().reducer_override(value)
