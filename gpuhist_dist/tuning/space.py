"""A user's search space: its checks, and the values that trials take from it."""

import dataclasses
import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from gpuhist_dist.backend.random_keys import random_key
from gpuhist_dist.errors import ParameterError
from gpuhist_dist.objectives import portable
from gpuhist_dist.params import EXECUTION_PARAMS, Params, main_names

# Trials that differed in these could be neither compared nor blended.
SHARED_BY_ALL_TRIALS = frozenset({
    "objective", "num_class", "eval_metric", "disable_default_eval_metric", "quantile_alpha",
    "expectile_alpha", "huber_slope", "ndcg_exp_gain", "booster", "multi_strategy",
    "num_parallel_tree", "rate_drop", "one_drop", "skip_drop", "process_type",
})  # fmt: skip
MAX_CHOICES = 10_000
FORMS = 'a list of values, (low, high), (low, high, "log") or {"low": ..., "high": ...}'


@dataclasses.dataclass(frozen=True)
class Choices:
    values: tuple[Any, ...]

    def at(self, share: float) -> Any:
        return self.values[int(share * len(self.values))]

    def nearest(self, wanted: Any) -> Any:
        numbers = [value for value in self.values if _is_number(value) and _is_number(wanted)]
        if numbers:
            return min(numbers, key=lambda value: abs(value - wanted))
        return wanted if wanted in self.values else self.values[0]


@dataclasses.dataclass(frozen=True)
class Interval:
    """Both ends are included."""

    low: float
    high: float
    log: bool
    whole: bool

    def at(self, share: float) -> float:
        low, high = self.low, self.high + self.whole
        if self.log:
            low, high = portable.log(low), portable.log(high)
        value = low + share * (high - low)
        value = portable.exp(value) if self.log else value
        return self.nearest(math.floor(value) if self.whole else float(f"{value:.4g}"))

    def nearest(self, wanted: Any) -> float:
        value = min(max(wanted if _is_number(wanted) else self.low, self.low), self.high)
        return int(value) if self.whole else value


Space = dict[str, Choices | Interval]


def parse_space(given: Any, fixed: Mapping[str, Any]) -> Space:
    if not isinstance(given, Mapping):
        raise ParameterError(f"space must be a dict that gives each parameter {FORMS}")
    if not given:
        raise ParameterError("space is empty, so there is nothing to search; leave it out")
    space: Space = {}
    for spelling, values in given.items():
        if spelling in ("n_estimators", "num_boost_round"):
            raise ParameterError(f"each trial stops at its best round; leave {spelling} out")
        (name,) = main_names({spelling: 0})
        if name in space:
            raise ParameterError(f"space has {name} twice, once as {spelling}")
        if name in EXECUTION_PARAMS | SHARED_BY_ALL_TRIALS:
            raise ParameterError(f"{spelling} cannot differ between trials; give it in params")
        if name in fixed:
            raise ParameterError(f"{spelling} is fixed by params, so it cannot be in space too")
        space[name] = _dimension(name, values)
    return dict(sorted(space.items()))


def draw_settings(space: Space, first: dict[str, Any], seed: int, number: int) -> dict[str, Any]:
    """The `first` settings but for those in the space, where trial 0 comes as near as it can."""
    if not number:
        wanted = {name: first.get(name, Params.model_fields[name].default) for name in space}
        return first | {name: space[name].nearest(wanted[name]) for name in space}
    shares = {name: random_key(seed, f"value of {name}", number) % 2**53 / 2**53 for name in space}
    return first | {name: space[name].at(shares[name]) for name in space}


def range_as_mapping(given: Any) -> Any:
    """A range in the form that JSON keeps. As a list, its ends would become two choices."""
    if isinstance(given, tuple) and len(given) > 1 and given[2:] in ((), ("log",)):
        return {"low": given[0], "high": given[1], "log": len(given) > 2}
    if isinstance(given, range) and given.step == 1 and given:
        return {"low": given[0], "high": given[-1], "log": False}
    return given


def _dimension(name: str, given: Any) -> Choices | Interval:
    given = range_as_mapping(given)
    if isinstance(given, Mapping) and {"low", "high"} <= given.keys() <= {"low", "high", "log"}:
        return _interval(name, given["low"], given["high"], bool(given.get("log")))
    if not isinstance(given, list | range | np.ndarray):
        raise ParameterError(f"space has {name}={given!r}, but it needs {FORMS}")
    if len(given[: MAX_CHOICES + 1]) > MAX_CHOICES:
        raise ParameterError(f"space has over {MAX_CHOICES:,} values for {name}; give (low, high)")
    if not len(given):
        raise ParameterError(f"space has no values for {name}, so it is empty")
    return Choices(tuple(main_names({name: value}).get(name) for value in given))


def _interval(name: str, low: Any, high: Any, log: bool) -> Interval:
    if not (_is_number(low) and _is_number(high) and -math.inf < low <= high < math.inf):
        raise ParameterError(
            f"space has {name} from {low!r} to {high!r}, but needs two numbers, the lower first; "
            "give single values in a list"
        )
    if log and low <= 0:
        raise ParameterError(f"space has {name} on a log scale, so its low end must be above 0")
    whole = type(Params.model_fields[name].default) is int
    if whole and (low % 1 or high % 1):
        raise ParameterError(f"space has {name} from {low} to {high}, but it is a whole number")
    return Interval(float(low), float(high), log, whole)


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)
