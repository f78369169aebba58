"""Which metrics there are, and how their names are written."""

import difflib
import math
import re
import warnings
from collections.abc import Callable
from typing import NamedTuple

from gpuhist_dist.errors import GPUHistWarning, ParameterError
from gpuhist_dist.metrics.curves import Ams, CurveArea
from gpuhist_dist.metrics.means import FORMULAS, ClassMean, PointwiseMean
from gpuhist_dist.metrics.metric import Metric, MetricName, Workspace
from gpuhist_dist.metrics.ranking import QueryArea, QueryMean
from gpuhist_dist.metrics.survival import CoxLikelihood, IntervalMean
from gpuhist_dist.objectives import objective_for
from gpuhist_dist.objectives.queries import DEFAULT_TOP
from gpuhist_dist.params import Params


def _area(name: MetricName, workspace: Workspace) -> Metric:
    return (QueryArea if "qid" in workspace.labels.widths else CurveArea)(name, workspace)


FAMILIES: dict[str, Callable[[MetricName, Workspace], Metric]] = {
    **dict.fromkeys(FORMULAS, PointwiseMean),
    "mlogloss": ClassMean,
    "merror": ClassMean,
    "auc": _area,
    "aucpr": _area,
    "ams": Ams,
    "ndcg": QueryMean,
    "map": QueryMean,
    "pre": QueryMean,
    "aft-nloglik": IntervalMean,
    "interval-regression-accuracy": IntervalMean,
    "cox-nloglik": CoxLikelihood,
}


class Argument(NamedTuple):
    """What may follow a family's "@"."""

    description: str
    allows: Callable[[float], bool]
    required: bool = False


CUT_OFF = Argument("a whole number above 0", lambda k: 1 <= k < 2**31 and k.is_integer())
ARGUMENTS = {
    "error": Argument("a threshold", math.isfinite),
    "tweedie-nloglik": Argument("a power from 1 to 2", lambda power: 1 <= power <= 2, True),
    "ams": Argument("a share from 0 to 1", lambda share: 0 <= share <= 1, True),
    "ndcg": CUT_OFF,
    "map": CUT_OFF,
    "pre": CUT_OFF,
}
NAME = re.compile(r"(.*?)(?:@([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?))?(-)?", re.DOTALL)


def names_for(params: Params) -> tuple[str, ...]:
    """The built-in metrics that the parameters ask for, as the history names them."""
    names = params.eval_metric
    if not (names or params.disable_default_eval_metric):
        names = (_default(params),)
    texts = [parse(name).text for name in names]
    distinct = tuple(dict.fromkeys(texts))
    if texts and texts[-1] != distinct[-1]:
        warnings.warn(
            f"eval_metric names {texts[-1]} twice and the first counts, so the last metric, "
            f"which early stopping watches, is {distinct[-1]}",
            GPUHistWarning,
            stacklevel=1,
        )
    return distinct


def _default(params: Params) -> str:
    family = objective_for(params.objective, vars(params)).metric
    if family == "tweedie-nloglik":
        return f"{family}@{params.tweedie_variance_power:g}"
    if family in ("ndcg", "map") and params.lambdarank_pair_method == "topk":
        return f"{family}@{params.lambdarank_num_pair_per_sample or DEFAULT_TOP}"
    return family


def parse(text: str) -> MetricName:
    family, number, minus = NAME.fullmatch(text).groups()  # type: ignore[union-attr]
    stem = family.partition("@")[0]
    if stem not in FAMILIES:
        nearest = difflib.get_close_matches(stem.lower(), FAMILIES, n=1)
        hint = f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(FAMILIES)}"
        raise ParameterError(f"eval_metric={text!r}: unknown metric; {hint}")
    argument, value = ARGUMENTS.get(stem), None if number is None else float(number)
    if argument is None and text != stem:
        raise ParameterError(f"eval_metric={text!r}: nothing may follow {stem!r}")
    if argument is not None and (
        stem != family
        or (minus and argument is not CUT_OFF)
        or (argument.required if value is None else not argument.allows(value))
    ):
        raise ParameterError(f"eval_metric={text!r}: write {stem}@ and then {argument.description}")
    if value is not None and argument is not CUT_OFF:
        text = "error" if (stem, value) == ("error", 0.5) else f"{stem}@{value:g}"
    return MetricName(text, stem, value, bool(minus))
