"""The callbacks of one run, called in order."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from gpuhist_dist.backend import streams
from gpuhist_dist.callback import (
    EarlyStopping,
    EvaluationMonitor,
    History,
    TrainingCallback,
    TrainingCheckPoint,
)
from gpuhist_dist.collective.group import Group

# These never alter the next round, and decide alike on every rank. A subclass might do either.
ONLOOKERS = (EarlyStopping, EvaluationMonitor, TrainingCheckPoint)


def all_callbacks(
    callbacks: Iterable[TrainingCallback] | None,
    verbose_eval: bool | int | None,
    early_stopping_rounds: int | None,
    maximize: bool | None,
    show_stdv: bool = False,
) -> list[TrainingCallback]:
    """The caller's callbacks, then those that the arguments of `train` stand for."""
    if isinstance(callbacks, TrainingCallback):
        raise TypeError(f"callbacks must be a list: [{type(callbacks).__name__}(...)]")
    listed = list(callbacks or ())
    for callback in listed:
        if not isinstance(callback, TrainingCallback):
            raise TypeError(
                f"a callback must be an instance of gpuhist_dist.callback.TrainingCallback, "
                f"not {callback!r}"
            )
    listed = list({id(callback): callback for callback in listed}.values())
    if verbose_eval:
        listed.append(EvaluationMonitor(period=verbose_eval, show_stdv=show_stdv))
    if early_stopping_rounds:
        listed.append(EarlyStopping(rounds=early_stopping_rounds, maximize=maximize))
    return listed


class Hooks:
    def __init__(self, callbacks: list[TrainingCallback], group: Group) -> None:
        self.callbacks = callbacks
        self.group = group
        self.only_look = all(type(callback) in ONLOOKERS for callback in callbacks)
        self._before = self._overriding("before_iteration")
        self._after = self._overriding("after_iteration")

    def before_training(self, model: Any) -> None:
        for callback in self.callbacks:
            with self._calling():
                returned = callback.before_training(model)
            if returned is not model:
                raise TypeError(
                    f"{type(callback).__name__}.before_training must return the model that it "
                    "is given; to start from another, pass xgb_model"
                )

    def after_training(self, model: Any) -> Any:
        for callback in self.callbacks:
            with self._calling():
                kind, model = type(model), callback.after_training(model)
            if not isinstance(model, kind):
                raise TypeError(f"{type(callback).__name__}.after_training must return the model")
        return model

    def stop_before(self, model: Any, epoch: int, history: History) -> bool:
        return self._any_stops(self._before, model, epoch, history)

    def stop_after(self, model: Any, epoch: int, history: History) -> bool:
        return self._any_stops(self._after, model, epoch, history)

    def _any_stops(self, methods: list[Any], model: Any, epoch: int, history: History) -> bool:
        # Every callback sees every round, so that the log and `best_iteration` include the last.
        with self._calling() if methods else nullcontext():
            votes = [bool(method(model, epoch, history)) for method in methods]
        if methods and self.group.size > 1 and not self.only_look:
            votes = self.group.gather_json(any(votes))
        return any(votes)

    def _calling(self) -> AbstractContextManager[None]:
        return nullcontext() if self.only_look else streams.user_code(self.group.check)

    def _overriding(self, name: str) -> list[Any]:
        methods = [getattr(callback, name) for callback in self.callbacks]
        idle = getattr(TrainingCallback, name)
        return [method for method in methods if getattr(method, "__func__", None) is not idle]
