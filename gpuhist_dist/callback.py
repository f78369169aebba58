"""Callbacks that observe or alter training, with the names and meanings of XGBoost's.

The built-in ones work everything out from the round number and the history, so a run that is
resumed elsewhere needs none of their state.
"""

import functools
import math
import os
import pickle
import re
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from gpuhist_dist.booster import Booster
from gpuhist_dist.collective.context import rank_context
from gpuhist_dist.errors import GPUHistWarning, ParameterError
from gpuhist_dist.metrics.names import FAMILIES
from gpuhist_dist.params import checked_count
from gpuhist_dist.storage import as_storage_errors, local_path, write_atomically

__all__ = [
    "EarlyStopping",
    "EvaluationMonitor",
    "LearningRateScheduler",
    "TrainingCallback",
    "TrainingCheckPoint",
]

# Evaluation set, then metric, then a score for each round: in `cv`, a mean and a deviation.
History: TypeAlias = dict[str, dict[str, list[Any]]]

# The built-in metrics for which higher is better. XGBoost takes any name that begins so as one.
MAXIMISED = ("auc", "aucpr", "pre", "map", "ndcg", "ams", "interval-regression-accuracy")
LOSS_NAME = re.compile(r"error|loss|deviance|(?<![a-z])(err|r?msl?e|mae|s?mape)(?![a-z])")
# The functions of sklearn.metrics for which higher is better: those that are never negative,
# and those that can be.
SKLEARN_SCORE = re.compile(
    r"((balanced_|top_k_)?accuracy|((label_ranking_)?average_)?precision|recall|f1|fbeta|jaccard"
    r"|roc_auc|dcg)_score"
)
SIGNED_SKLEARN_SCORE = re.compile(
    r"(r2|d2_\w+|explained_variance|cohen_kappa)_score|matthews_corrcoef"
)


class TrainingCallback:
    """Subclass this. `epoch` counts the rounds of this call to `train`, from 0.

    On a cluster each rank runs its own copy, and all stop when any of them asks to. With
    `on_client = True` the callback itself runs, at the client. Unless that is set either way, it
    also does so if it cannot be pickled, or holds an object of Optuna, MLflow or a progress bar.
    """

    EvalsLog: TypeAlias = History
    on_client: bool | None = None

    def before_training(self, model: Any) -> Any:
        """Return the model."""
        return model

    def after_training(self, model: Any) -> Any:
        """Return the model that `train` should return."""
        return model

    def before_iteration(self, model: Any, epoch: int, evals_log: History) -> bool:
        """Return True to stop before this round."""
        return False

    def after_iteration(self, model: Any, epoch: int, evals_log: History) -> bool:
        """Return True to make this round the last."""
        return False


class LearningRateScheduler(TrainingCallback):
    """Set the learning rate after each round: as in XGBoost, rate `i` serves round `i + 1`."""

    def __init__(self, learning_rates: Callable[[int], float] | Sequence[float]) -> None:
        if not (callable(learning_rates) or isinstance(learning_rates, Sequence | np.ndarray)):
            raise TypeError(
                f"learning_rates must be a function or a sequence, not {learning_rates!r}"
            )
        self.learning_rates = learning_rates

    def after_iteration(self, model: Any, epoch: int, evals_log: History) -> bool:
        rates = self.learning_rates
        if not callable(rates) and epoch >= len(rates):
            raise ParameterError(f"there are {len(rates)} learning rates; each round needs one")
        rate = rates(epoch) if callable(rates) else rates[epoch]
        boosters = [fold.bst for fold in model.cvfolds] if hasattr(model, "cvfolds") else [model]
        if isinstance(boosters[0], Booster) and _is_plain_rate(rate):
            # Validating all the parameters again would take longer than a small round.
            for booster in boosters:
                booster._params = booster._params.model_copy(update={"eta": float(rate)})
        elif rate is None:
            raise ParameterError(f"the learning rate for epoch {epoch} is None")
        else:
            model.set_param("eta", rate)
        return False

    def _rate_ahead(self, epoch: int) -> float | None:
        """None for a rate that is not plainly valid, which is left to `after_iteration`."""
        rates = self.learning_rates
        try:
            rate = rates(epoch) if callable(rates) else rates[epoch]
        except Exception:  # the fit may stop before this round
            return None
        return float(rate) if _is_plain_rate(rate) else None


class EarlyStopping(TrainingCallback):
    """Stop once a metric has not improved by more than `min_delta` for `rounds` rounds.

    It watches the last metric of the last evaluation set, unless they are named. The model gets
    `best_iteration` and `best_score`; with `save_best` it also loses the rounds after the best.
    Without `maximize`, the metric's name decides whether higher is better.

    `stopping_history` has the watched scores, `best_scores` those that improved on all before, and
    `current_rounds` the number of rounds since the best.
    """

    _watched: tuple[str, list[Any]] | None = None  # the metric's name and scores

    def __init__(
        self,
        rounds: int,
        metric_name: str | None = None,
        data_name: str | None = None,
        maximize: bool | None = None,
        save_best: bool | None = False,
        min_delta: float = 0.0,
    ) -> None:
        if not min_delta >= 0:
            raise ParameterError(f"early stopping's min_delta must be 0 or more, not {min_delta}")
        self.rounds = checked_count(rounds, "early stopping's rounds")
        self.metric_name = metric_name
        self.data_name = data_name
        self.maximize = maximize
        self.save_best = save_best
        self.min_delta = min_delta
        self._start(0)

    def _start(self, starting_round: int) -> None:
        self._seen = self._best = self.current_rounds = 0
        self._watched, self.starting_round = None, starting_round
        self.stopping_history: History = {}
        self.best_scores: History = {}

    def before_training(self, model: Any) -> Any:
        self._start(model.num_boosted_rounds())
        return model

    def after_iteration(self, model: Any, epoch: int, evals_log: History) -> bool:
        data, metrics = _choose(evals_log, self.data_name, "evaluation set")
        metric, scores = self._watched = _choose(metrics, self.metric_name, "metric")
        maximize, _ = direction(metric, _mean(scores[0]), self.maximize)
        self.stopping_history = {data: {metric: scores}}
        best_scores = self.best_scores.setdefault(data, {}).setdefault(metric, [])
        for index in range(self._seen, len(scores)):
            new, best = _mean(scores[index]), _mean(scores[self._best])
            better = new - self.min_delta > best if maximize else best - self.min_delta > new
            # Nothing compares better than NaN, so a first score of NaN must not stay the best.
            if better or not index or (math.isnan(best) and not math.isnan(new)):
                self._best = index
                best_scores.append(scores[index])
        self._seen, self.current_rounds = len(scores), len(scores) - 1 - self._best
        if self._best == len(scores) - 1:
            model.set_attr(
                best_iteration=str(model.num_boosted_rounds() - 1),
                best_score=str(_mean(scores[-1])),
            )
            if self.save_best and (model._params.drops_trees or model._ensemble.tree_weights):
                model._ensemble.remember_weights()
        return self.current_rounds >= self.rounds

    def _patience_left(self) -> int:
        return max(1, self.rounds - (self._seen - 1 - self._best)) if self._seen else 1

    def _doubt(self, metric: str, scores: list[Any]) -> str | None:
        """Why the round that was chosen may not be the best."""
        first, last = _mean(scores[0]), _mean(scores[-1])
        maximize, certain = direction(metric, _mean(scores[0]), self.maximize)
        if math.isnan(last):
            count = sum(math.isnan(_mean(score)) for score in scores)
            return (
                f"early stopping watched {metric}, which was NaN in {count} of {len(scores)} "
                f"rounds, so round {self._best} may not be the best; check the evaluation set "
                "and the metric"
            )
        # Boosting improves nearly any metric at first, so this suggests a wrong guess.
        if not certain and len(scores) > 1 and (last <= first if maximize else last >= first):
            return (
                f"early stopping took {'higher' if maximize else 'lower'} {metric} to be better, "
                f"but it went from {first:.5g} to {last:.5g}; if that is the wrong direction, "
                f"pass maximize={not maximize} to train, cv or an EarlyStopping callback"
            )
        return None

    def after_training(self, model: Any) -> Any:
        if self._watched and rank_context.get().rank == 0 and (text := self._doubt(*self._watched)):
            warnings.warn(text, GPUHistWarning, stacklevel=1)
        if not self.save_best or model.attr("best_iteration") is None:
            return model
        best = model[: model.best_iteration + 1]
        best.set_attr(**model.attributes())
        best._ensemble.restore_weights()
        return best


class EvaluationMonitor(TrainingCallback):
    """Print the scores of every `period`-th round and of the last, at the client on a cluster.

    A `logger` is called instead with each line, in the process of the given `rank`.
    """

    def __init__(
        self,
        rank: int = 0,
        period: int = 1,
        show_stdv: bool = False,
        logger: Callable[[str], None] | None = None,
    ) -> None:
        self.rank = rank
        self.period = checked_count(period, "the period of the evaluation log", least=1)
        self.show_stdv = show_stdv
        self.logger = logger
        self._unprinted: tuple[int, History] | None = None

    def after_iteration(self, model: Any, epoch: int, evals_log: History) -> bool:
        self._unprinted = (epoch, evals_log)
        if epoch % self.period == 0:
            self._print()
        return False

    def after_training(self, model: Any) -> Any:
        self._print()
        return model

    def _print(self) -> None:
        if self._unprinted is None:
            return
        (epoch, history), self._unprinted = self._unprinted, None
        line = f"[{epoch}]" + "".join(
            f"\t{name}-{metric}:{self._text(scores[-1])}"
            for name, metrics in history.items()
            for metric, scores in metrics.items()
        )
        if history and self.logger is None:
            rank_context.get().log(line)
        elif history and self.logger and rank_context.get().rank == self.rank:
            self.logger(line + "\n")

    def _text(self, score: Any) -> str:
        spread = f"+{score[1]:.5f}" if self.show_stdv and isinstance(score, tuple) else ""
        return f"{_mean(score):.5f}{spread}"


class TrainingCheckPoint(TrainingCallback):
    """Save the model as `directory/name_ROUND.ubj` every `interval` rounds, from rank 0.

    To resume a run, use the `checkpoint_dir` parameter instead.
    """

    default_format = "ubj"

    def __init__(
        self,
        directory: str | os.PathLike[str],
        name: str = "model",
        as_pickle: bool = False,
        interval: int = 100,
    ) -> None:
        self.directory = local_path(directory) or os.fspath(directory).rstrip("/")  # or a URL
        self.name = name
        self.as_pickle = as_pickle
        self.interval = checked_count(interval, "the interval between models", least=1)

    def before_training(self, model: Any) -> Any:
        if rank_context.get().rank == 0 and isinstance(self.directory, Path):
            with as_storage_errors(f"cannot make the folder {self.directory}"):
                self.directory.mkdir(parents=True, exist_ok=True)
        return model

    def after_iteration(self, model: Any, epoch: int, evals_log: History) -> bool:
        if epoch and epoch % self.interval == 0 and rank_context.get().rank == 0:
            stem = f"{self.directory}/{self.name}_{model.num_boosted_rounds() - 1}"
            if self.as_pickle:
                write_atomically(f"{stem}.pkl", pickle.dumps(model))
            else:
                model.save_model(f"{stem}.{self.default_format}")
        return False


def direction(metric: str, first_score: float, maximize: bool | None) -> tuple[bool, bool]:
    """Whether higher is better, and whether that is certain."""
    by_name, certain = _direction_by_name(metric, first_score < 0)
    if maximize is None:
        return by_name, certain
    # A `maximize` against a known direction was probably meant for another of the metrics.
    return bool(maximize), not certain or bool(maximize) == by_name


@functools.lru_cache(maxsize=256)
def _direction_by_name(metric: str, negative: bool) -> tuple[bool, bool]:
    if (family := metric.partition("@")[0].removesuffix("-")) in FAMILIES:
        return family in MAXIMISED, True
    # Scripts for XGBoost negate a score to have it minimised, and may keep its name.
    if SIGNED_SKLEARN_SCORE.fullmatch(metric) or (SKLEARN_SCORE.fullmatch(metric) and not negative):
        return True, False
    if LOSS_NAME.search(metric.lower()):
        return False, not (negative or metric.startswith(MAXIMISED))
    return metric.startswith(MAXIMISED), False


def _is_plain_rate(rate: Any) -> bool:
    return bool(isinstance(rate, float) and 0 <= rate <= 1)


def _mean(score: Any) -> float:
    return float(score[0] if isinstance(score, tuple) else score)


def _choose(choices: dict[str, Any], name: str | None, kind: str) -> tuple[str, Any]:
    """The named entry, or else the last."""
    if not choices:
        raise ParameterError("early stopping needs an evaluation set and a metric")
    name = name or next(reversed(choices))
    if name not in choices:
        raise ParameterError(f"early stopping finds no {kind} {name!r} among {list(choices)}")
    return name, choices[name]
