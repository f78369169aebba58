"""The callbacks of one run, called in order."""

import functools
import itertools
import sys
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from gpuhist_dist.backend import streams
from gpuhist_dist.callback import (
    EarlyStopping,
    EvaluationMonitor,
    History,
    LearningRateScheduler,
    TrainingCallback,
    TrainingCheckPoint,
)
from gpuhist_dist.collective.group import Group
from gpuhist_dist.errors import ParameterError
from gpuhist_dist.training.progress import differences
from gpuhist_dist.training.xgboost_callbacks import (
    XGBoostCallback,
    XGBoostEarlyStopping,
    as_our_callback,
)

# These never alter the next round, and decide alike on every rank. A subclass might do either.
READ_ONLY = (EarlyStopping, XGBoostEarlyStopping, EvaluationMonitor, TrainingCheckPoint)


def all_callbacks(
    callbacks: Iterable[TrainingCallback] | None,
    verbose_eval: bool | int | None,
    early_stopping_rounds: int | None,
    maximize: bool | None,
    show_stdv: bool = False,
) -> list[TrainingCallback]:
    """The caller's callbacks, then those that the arguments of `train` stand for."""
    if isinstance(as_our_callback(callbacks), TrainingCallback):
        raise TypeError(f"callbacks must be a list: [{type(callbacks).__name__}(...)]")
    listed = list(map(as_our_callback, {id(each): each for each in callbacks or ()}.values()))
    for callback in listed:
        if not isinstance(callback, TrainingCallback):
            raise TypeError(
                "a callback must be an instance of gpuhist_dist.callback.TrainingCallback or of "
                f"XGBoost's, not {callback!r}"
            )
    if verbose_eval:
        listed.append(EvaluationMonitor(period=verbose_eval, show_stdv=show_stdv))
    if early_stopping_rounds:
        listed.append(EarlyStopping(rounds=early_stopping_rounds, maximize=maximize))
    return listed


class CallbackList:
    """`model` is what the callbacks are given: a Booster, or in `cv` all the folds."""

    def __init__(self, callbacks: list[TrainingCallback], model: Any, group: Group) -> None:
        self._callbacks, self._model, self._group = list(callbacks), model, group
        others = [callback for callback in callbacks if type(callback) not in READ_ONLY]
        # A schedule that nothing else can interfere with is read ahead.
        self.schedule: LearningRateScheduler | None = None
        if len(others) == 1 and type(others[0]) is LearningRateScheduler:
            rates = others[0].learning_rates
            self.schedule = LearningRateScheduler(
                functools.cache(rates) if callable(rates) else rates
            )
            self._callbacks[callbacks.index(others[0])] = self.schedule
        self.read_only = not others or self.schedule is not None
        self._stoppers = [each for each in callbacks if isinstance(each, EarlyStopping)]
        # None where the ranks cannot come to differ, which saves a message in every round.
        self._first_params = model._params if group.size > 1 and others else None
        self._before = self._overriding("before_iteration")
        self._after = self._overriding("after_iteration")
        self.acts_before_rounds = bool(self._before)

    def before_training(self) -> None:
        for callback in self._callbacks:
            with self._calling():
                returned = callback.before_training(self._model)
            if returned is not self._model:
                raise TypeError(
                    f"{_name(callback)}.before_training must return the model that it "
                    "is given; to start from another, pass xgb_model"
                )

    def after_training(self) -> Any:
        model = self._model
        for callback in self._callbacks:
            with self._calling():
                kind, model = type(model), callback.after_training(model)
            if not isinstance(model, kind):
                raise TypeError(f"{_name(callback)}.after_training must return the model")
        return model

    def before_iteration(self, epoch: int, history: History) -> bool:
        """Whether a callback of any rank asks to stop."""
        return self.acts_before_rounds and self._call(self._before, epoch, history, last=False)

    def after_iteration(self, epoch: int, history: History, last: bool) -> bool:
        return bool(self._after) and self._call(self._after, epoch, history, last)

    def stopped_early(self) -> bool:
        """Whether the model has gone as far past its best round as early stopping allows."""
        if (best := self._model.attr("best_iteration")) is None:
            return False
        waited = self._model.num_boosted_rounds() - 1 - int(best)
        return any(waited >= stopper.rounds for stopper in self._stoppers)

    def rounds_before_stop(self) -> int:
        """The fewest further rounds after which early stopping could end the fit."""
        return min((stopper._patience_left() for stopper in self._stoppers), default=sys.maxsize)

    def learning_rates(self, epoch: int, rounds: range) -> list[float | None]:
        """For as many of these rounds as can be told before round `epoch`. None means no change."""
        rates: list[float | None] = []
        for number in rounds:
            if self.schedule is None or number == epoch:
                rates.append(None)
            elif (rate := self.schedule._rate_ahead(number - 1)) is not None:
                rates.append(rate)
            else:
                break
        if self.schedule is None or rounds.stop == epoch + 1:
            return rates
        # Up to the first on which ranks differ, which `compare_params` then reports in its turn.
        by_round = zip(*self._group.gather_json(rates), strict=False)
        return [own[0] for own in itertools.takewhile(lambda own: len(set(own)) == 1, by_round)]

    def compare_params(self, stop: bool = False, last: bool = False) -> bool:
        """Refuse to grow a tree with parameters that differ between ranks.

        Returns whether any rank wants to `stop`, which travels in the same message.
        """
        if self._first_params is None:
            return stop
        own = differences(self._first_params, self._model._params)
        stops, changes = zip(*self._group.gather_json([stop, own]), strict=True)
        for rank, theirs in enumerate(() if last or any(stops) else changes):
            for name in sorted(changes[0] | theirs):
                first = getattr(self._first_params, name)
                if changes[0].get(name) != theirs.get(name):
                    raise ParameterError(
                        f"after a callback, rank 0 has {name}={changes[0].get(name, first)!r} and "
                        f"rank {rank} has {name}={theirs.get(name, first)!r}; the ranks grow one "
                        "model, so a callback must set the same parameters on all of them"
                    )
        return any(stops)

    def _call(self, methods: list[Any], epoch: int, history: History, last: bool) -> bool:
        # Every callback sees every round, so that the log and `best_iteration` include the last.
        with self._calling():
            stops = [bool(method(self._model, epoch, history)) for method in methods]
        return self.compare_params(any(stops), last)

    def _calling(self) -> AbstractContextManager[None]:
        return nullcontext() if self.read_only else streams.user_code(self._group.check)

    def _overriding(self, name: str) -> list[Any]:
        methods = [getattr(callback, name) for callback in self._callbacks]
        inherited = getattr(TrainingCallback, name)
        return [method for method in methods if getattr(method, "__func__", None) is not inherited]


def _name(callback: TrainingCallback) -> str:
    return type(callback.callback if isinstance(callback, XGBoostCallback) else callback).__name__
