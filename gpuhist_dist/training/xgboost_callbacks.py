"""Callbacks that derive from XGBoost's own class, as those of Optuna and other tools do."""

import sys
from collections.abc import Iterator
from typing import Any

from gpuhist_dist.booster import Booster
from gpuhist_dist.callback import EarlyStopping, History, LearningRateScheduler, TrainingCallback


def as_our_callback(callback: Any) -> Any:
    """Anything but one of XGBoost's callbacks is returned as it is."""
    theirs = sys.modules.get("xgboost.callback")
    if theirs is None or isinstance(callback, TrainingCallback):
        return callback
    # Ours of the same names keep no state that a resumed run would lack, and stall no GPU.
    if type(callback) is theirs.LearningRateScheduler:
        return LearningRateScheduler(callback.learning_rates)
    if type(callback) is theirs.EarlyStopping:
        return XGBoostEarlyStopping(callback)
    return XGBoostCallback(callback) if isinstance(callback, theirs.TrainingCallback) else callback


class XGBoostEarlyStopping(EarlyStopping):
    """Ours with the settings of XGBoost's object, whose attributes it fills in."""

    def __init__(self, theirs: Any) -> None:
        names = ("rounds", "metric_name", "data", "maximize", "save_best", "_min_delta")
        self._theirs, self._settings = theirs, tuple(getattr(theirs, name) for name in names)
        super().__init__(*self._settings)

    def after_iteration(self, model: Any, epoch: int, evals_log: History) -> bool:
        stop = super().after_iteration(model, epoch, evals_log)
        for name in ("stopping_history", "best_scores", "current_rounds", "starting_round"):
            setattr(self._theirs, name, getattr(self, name))
        return stop

    def __reduce__(self) -> Any:
        """The workers need not have XGBoost."""
        return EarlyStopping, self._settings


class XGBoostCallback(TrainingCallback):
    def __init__(self, callback: Any) -> None:
        self.callback = callback
        self.on_client = getattr(callback, "on_client", True)

    def before_training(self, model: Any) -> Any:
        return _unwrapped(self.callback.before_training(model=_wrapped(model)))

    def after_training(self, model: Any) -> Any:
        return _unwrapped(self.callback.after_training(model=_wrapped(model)))

    def before_iteration(self, model: Any, epoch: int, evals_log: History) -> bool:
        return self.callback.before_iteration(_wrapped(model), epoch, evals_log)

    def after_iteration(self, model: Any, epoch: int, evals_log: History) -> bool:
        return self.callback.after_iteration(_wrapped(model), epoch, evals_log)


class BoosterProxy:
    """Our Booster, passing for XGBoost's: callbacks tell `train` from `cv` by `isinstance`."""

    _booster: Booster

    def __init__(self, booster: Booster) -> None:
        vars(self)["_booster"] = booster

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return sys.modules["xgboost"].Booster

    def __getattr__(self, name: str) -> Any:
        return getattr(self._booster, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._booster, name, value)

    def __getitem__(self, rounds: Any) -> "BoosterProxy":
        return BoosterProxy(self._booster[rounds])

    def __iter__(self) -> Iterator["BoosterProxy"]:
        return map(BoosterProxy, self._booster)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """A copy or a pickle is a plain Booster."""
        return Booster.copy, (self._booster,)

    def predict(self, data: Any, *arguments: Any, **options: Any) -> Any:
        return self._reader_of(data).predict(data, *arguments, **options)

    def eval(self, data: Any, *arguments: Any, **options: Any) -> str:
        return self._reader_of(data).eval(data, *arguments, **options)

    def eval_set(self, evals: Any, *arguments: Any, **options: Any) -> str:
        return self._reader_of(evals and evals[0][0]).eval_set(evals, *arguments, **options)

    def _reader_of(self, matrix: Any) -> Any:
        """Only XGBoost can read a matrix of its own."""
        if not isinstance(matrix, sys.modules["xgboost"].DMatrix):
            return self._booster
        theirs = self._booster.to_xgboost()
        theirs.set_param([("eval_metric", name) for name in self._booster._params.eval_metric])
        return theirs


def _wrapped(model: Any) -> Any:
    return BoosterProxy(model) if isinstance(model, Booster) else model


def _unwrapped(model: Any) -> Any:
    return model._booster if type(model) is BoosterProxy else model
