"""What each objective is, apart from any data."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuhist_dist.backend import Array, Backend
from gpuhist_dist.model.objective_format import BLOCKS, UNSET_PAIRS
from gpuhist_dist.objectives import links
from gpuhist_dist.objectives.expectile import ExpectileLoss
from gpuhist_dist.objectives.labels import (
    ABOVE_MINUS_ONE,
    FINITE,
    NOT_NEGATIVE,
    POSITIVE,
    PROBABILITY,
    ValueRange,
)
from gpuhist_dist.objectives.links import IDENTITY, Link
from gpuhist_dist.objectives.loss import Loss
from gpuhist_dist.objectives.multiclass import SoftmaxLoss
from gpuhist_dist.objectives.pointwise import HingeLoss, LogLinkLoss, MeanLoss, SquaredLogLoss
from gpuhist_dist.objectives.quantile import QuantileLoss
from gpuhist_dist.objectives.ranking import RankingLoss
from gpuhist_dist.objectives.robust import AbsoluteLoss, PseudoHuberLoss
from gpuhist_dist.objectives.survival import AftLoss, CoxLoss


@dataclasses.dataclass(frozen=True)
class Objective:
    name: str
    loss: type[Loss]
    metric: str
    formula: str = ""  # the name of its function in the kernels
    link: Link = IDENTITY
    label_range: ValueRange = FINITE
    # Its own parameters, under their names in Params: a model's `objective_params`.
    params: dict[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def alphas(self) -> tuple[float, ...]:
        """The level of each output, for quantiles and expectiles."""
        return tuple(self.params.get("quantile_alpha") or self.params.get("expectile_alpha") or ())

    def base_margins(self, base_score: Sequence[float]) -> NDArray[np.float32]:
        """The margin that each output starts from."""
        return np.array(self.link.margins(np.array(base_score, np.float32)), np.float32)

    def predictions(self, backend: Backend, margins: Array) -> Array:
        """What `predict` gives for contiguous float32 margins [outputs, rows], in that layout.

        It may be `margins` itself. `multi:softmax` gives [1, rows].
        """
        if self.link is IDENTITY:
            return margins
        if self.name == "multi:softmax":
            classes = backend.empty((1, margins.shape[1]), np.float32)
            backend.kernels.best_class(margins, classes[0])
            return classes
        out = backend.empty(margins.shape, np.float32)
        self.link.apply(backend, margins, out)
        return out

    @property
    def metric_link(self) -> Link:
        """From margins to what built-in metrics are given."""
        return IDENTITY if self.name == "survival:aft" else self.link


LOGIT, LOG, SOFTMAX = links.Logit(), links.Log(), links.Softmax()
_OBJECTIVES = {objective.name: objective for objective in (
    Objective("reg:squarederror", MeanLoss, "rmse", "squared"),
    Objective("reg:squaredlogerror", SquaredLogLoss, "rmsle", "squared_log",
              label_range=ABOVE_MINUS_ONE),
    Objective("reg:logistic", MeanLoss, "rmse", "logistic", LOGIT, PROBABILITY),
    Objective("reg:pseudohubererror", PseudoHuberLoss, "mphe", "pseudo_huber"),
    Objective("reg:absoluteerror", AbsoluteLoss, "mae", "absolute"),
    Objective("reg:quantileerror", QuantileLoss, "quantile", "pinball", links.Sorted()),
    Objective("reg:expectileerror", ExpectileLoss, "expectile", "asymmetric_squared",
              links.CumulativeSoftplus()),
    Objective("reg:gamma", LogLinkLoss, "gamma-deviance", "gamma_deviance", LOG, POSITIVE),
    Objective("reg:tweedie", LogLinkLoss, "tweedie-nloglik", "tweedie", LOG, NOT_NEGATIVE),
    Objective("count:poisson", LogLinkLoss, "poisson-nloglik", "poisson", LOG, NOT_NEGATIVE),
    Objective("binary:logistic", MeanLoss, "logloss", "logistic", LOGIT, PROBABILITY),
    Objective("binary:logitraw", MeanLoss, "logloss", "logistic", label_range=PROBABILITY),
    Objective("binary:hinge", HingeLoss, "error", "hinge", links.UnitStep(), PROBABILITY),
    Objective("multi:softmax", SoftmaxLoss, "mlogloss", link=SOFTMAX),
    Objective("multi:softprob", SoftmaxLoss, "mlogloss", link=SOFTMAX),
    Objective("rank:pairwise", RankingLoss, "ndcg", "pairwise"),
    Objective("rank:ndcg", RankingLoss, "ndcg", "ndcg"),
    Objective("rank:map", RankingLoss, "map", "average_precision"),
    Objective("survival:aft", AftLoss, "aft-nloglik", link=LOG),
    Objective("survival:cox", CoxLoss, "cox-nloglik", link=LOG),
)}  # fmt: skip


def objective_for(name: str, objective_params: Mapping[str, Any]) -> Objective:
    """`objective_params` may lack some of the objective's parameters, and hold others."""
    _, defaults = BLOCKS[name]
    own = {key: objective_params.get(key) for key in defaults}
    own |= {key: default for key, default in defaults.items() if own[key] is None}
    own = {key: value for key, value in own.items() if value != UNSET_PAIRS}
    objective = dataclasses.replace(_OBJECTIVES[name], params=own)
    # One quantile cannot cross itself, and older files may list theirs in any order.
    alphas = list(objective.alphas)
    if name == "reg:quantileerror" and (len(alphas) == 1 or alphas != sorted(alphas)):
        return dataclasses.replace(objective, link=IDENTITY)
    return objective
