"""A call of `tune`: its checked arguments, and the settings of its trials."""

import dataclasses
import itertools
import math
import types
from numbers import Real
from typing import Any

from gpuhist_dist import metrics
from gpuhist_dist.errors import ParameterError
from gpuhist_dist.params import Params, checked_count, parse_params
from gpuhist_dist.training.custom import CustomMetric
from gpuhist_dist.training.folds import FoldRule
from gpuhist_dist.tuning import MAX_TRIALS, recipe
from gpuhist_dist.tuning.space import Space, draw_settings, parse_space

# So many draws in a row that repeat earlier trials are taken to mean that none is left.
MAX_REPEATS = 200


@dataclasses.dataclass(frozen=True)
class SearchPlan:
    """All but the rows. It pickles if a custom metric does."""

    params: Params  # what the user fixes
    n_trials: int
    rule: FoldRule
    space: Space | None
    custom_metric: CustomMetric | None
    maximize: bool | None
    time_budget: float
    max_trees: int | None
    verbose: bool

    @classmethod
    def of_arguments(cls, arguments: dict[str, Any]) -> "SearchPlan":
        call = types.SimpleNamespace(**arguments)
        params, metric = parse_params(call.params), call.metric
        if isinstance(metric, str):
            params = params.updated({"eval_metric": metric})
        elif not (metric is None or callable(metric)):
            raise TypeError(f"metric must be a metric's name or a function, not {metric!r}")
        if not (metrics.names_for(params) or callable(metric)):
            raise ParameterError("tune needs a metric, and disable_default_eval_metric leaves none")
        if params.drops_trees or params.process_type == "update":
            raise ParameterError(
                "tune cuts each model back to its best round, so it cannot work with "
                "DART or process_type='update', which change earlier trees"
            )
        if (n_trials := checked_count(call.trials, "trials", least=1)) > MAX_TRIALS:
            raise ParameterError(f"trials={n_trials:,}; the limit is {MAX_TRIALS:,}")
        budget, limit = call.time_budget, call.max_trees
        if not (budget is None or (isinstance(budget, Real) and float(budget) > 0)):
            raise ParameterError(f"time_budget must be a number of seconds above 0, not {budget!r}")
        ways = {way: arguments[way] for way in ("stratified", "folds", "groups", "time")}
        return cls(
            params,
            n_trials,
            FoldRule.checked(call.nfold, params.seed % 2**32, **ways),
            None if call.space is None else parse_space(call.space, params.given()),
            metric if callable(metric) else None,
            call.maximize,
            math.inf if budget is None else float(budget),
            None if limit is None else checked_count(limit, "max_trees", least=1),
            bool(call.verbose),
        )

    def max_rounds(self, n_folds: int, trees_in_round: int) -> int:
        least = n_folds * trees_in_round
        if self.max_trees is not None and self.max_trees < least:
            raise ParameterError(
                f"max_trees={self.max_trees}, but a round of {n_folds} folds has {least} trees"
            )
        return min(recipe.MAX_ROUNDS, (self.max_trees or recipe.MAX_ROUNDS * least) // least)

    def recipe_settings(self, number: int, shape: recipe.TableShape) -> dict[str, Any]:
        fixed = self.params.model_fields_set
        settings = recipe.trial_settings(number, shape, self.params.seed)
        return {name: value for name, value in settings.items() if name not in fixed}

    def all_settings(self, shape: recipe.TableShape) -> list[dict[str, Any]]:
        """Each trial's. They are fewer than `n_trials` if the space has no more distinct ones."""
        distinct: dict[str, dict[str, Any]] = {}
        first, repeats = self.recipe_settings(0, shape), 0
        for number in itertools.count():
            if self.space is None:
                settings = self.recipe_settings(number, shape)
            else:
                settings = draw_settings(self.space, first, self.params.seed, number)
            key = repr(sorted(settings.items()))
            repeats = repeats + 1 if key in distinct else 0
            distinct.setdefault(key, settings)
            if len(distinct) == self.n_trials or repeats == MAX_REPEATS:
                break
        if self.space is None and len(distinct) == 1 < self.n_trials:
            raise ParameterError(
                "params fixes all that tune would search, so the space is empty; leave some out, "
                "give a space, or ask for trials=1"
            )
        return list(distinct.values())

    def trial_params(self, settings: dict[str, Any]) -> Params:
        """What a trial's folds train with. They are scored by the one metric that counts."""
        scoring = {
            "eval_metric": () if self.custom_metric else metrics.names_for(self.params)[-1:],
            "disable_default_eval_metric": True,
            "verbosity": min(self.params.verbosity, 1),
        }
        return self.params.updated(settings | scoring)
