"""Generated rows for every objective, and ways to run objectives and metrics on any ranks."""

import numpy as np

from gpuhist_dist import metrics, objectives
from gpuhist_dist.collective.group import SingleRank
from gpuhist_dist.data.shard import Shard, Targets
from gpuhist_dist.model.schema import Schema
from gpuhist_dist.params import parse_params
from tests.conftest import make_backend
from tests.ranks import on_ranks

LABEL_KINDS = {
    "reg:squaredlogerror": "positive", "reg:logistic": "share", "reg:gamma": "positive",
    "reg:tweedie": "claims", "count:poisson": "count", "rank:map": "clicks",
    "survival:aft": "intervals", "survival:cox": "times",
    "reg": "real", "binary": "binary", "multi": "class", "rank": "grades",
}  # fmt: skip


def label_kind(objective):
    return LABEL_KINDS.get(objective) or LABEL_KINDS[objective.partition(":")[0]]


def make_targets(kind, signal, seed=0, weighted=False):
    """Keywords for a DMatrix of either library, whose labels follow `signal` with noise."""
    rng, rows = np.random.default_rng(seed), len(signal)
    noisy = signal + rng.normal(size=signal.shape) * 0.7
    times = np.exp(noisy)
    sides = rng.integers(0, 4, signal.shape)
    make = {
        "real": lambda: noisy,
        "positive": lambda: times,
        "share": lambda: times / (1 + times),
        "claims": lambda: times * (sides > 1),
        "count": lambda: rng.poisson(np.exp(signal / 2) * 2),
        "binary": lambda: noisy > 0.4,
        "clicks": lambda: noisy > 0.8,
        "class": lambda: np.digitize(noisy, [-0.5, 1]),
        "grades": lambda: np.digitize(noisy, [0, 0.8, 1.5, 2.2]),
        "times": lambda: np.where(sides, times, -times * rng.random(rows)),
    }
    if kind == "intervals":
        targets = {
            "label_lower_bound": times * np.array([1, 0.7, 0, 0.5])[sides],
            "label_upper_bound": times * np.array([1, np.inf, 1.5, 1.2])[sides],
        }
    else:
        targets = {"label": make[kind]()}
    targets = {name: values.astype(np.float32) for name, values in targets.items()}
    weights = rng.uniform(0.2, 3, rows).astype(np.float32)
    if kind in ("clicks", "grades"):
        sizes = np.resize([45, 1, 12, 2, 70, 20], rows)
        targets["qid"] = np.repeat(np.arange(rows), sizes)[:rows]
        weights = weights[targets["qid"]]
    return targets | ({"weight": weights} if weighted else {})


def xgboost_matrix(features, targets, **more):
    import xgboost

    if "qid" in targets and "weight" in targets:
        _, firsts = np.unique(targets["qid"], return_index=True)
        targets = targets | {"weight": targets["weight"][firsts]}
    return xgboost.DMatrix(features, nthread=1, **targets, **more)


def shard_of(targets, rows=slice(None)):
    fields = {
        name: np.asarray(values, np.int64 if name == "qid" else np.float32)[rows]
        for name, values in targets.items()
    }
    for name in {"label", "base_margin"} & fields.keys():
        fields[name] = fields[name][:, None] if fields[name].ndim == 1 else fields[name]
    return Shard(Schema(1), len(next(iter(fields.values()))), list, Targets(**fields))


def gradients_of(params, targets, margins, backend, group=None, rows=slice(None), rounds=1):
    """The intercept, and the last round's gradients [outputs, rows, 2]."""
    loss = objectives.bind(
        parse_params(params), shard_of(targets, rows), backend, group or SingleRank()
    )
    own = backend.asarray(margins[:, rows].copy())
    out = backend.empty((*own.shape, 2), np.float32)
    intercept = loss.intercept()
    for number in range(rounds):
        loss.gradients(own, out, number)
    return intercept, backend.read(out)


def scores_of(params, targets, margins, backend, group=None, rows=slice(None)):
    params, shard, group = parse_params(params), shard_of(targets, rows), group or SingleRank()
    loss = objectives.bind(params, shard, backend, group, custom=True)
    evaluator = metrics.bind(metrics.names_for(params), loss, shard, backend, group)
    # A first round with other margins would show anything that is not reset.
    evaluator.evaluate(backend.asarray(margins[:, rows] * np.float32(-0.5)))
    return evaluator.evaluate(backend.asarray(margins[:, rows].copy()))


def on_shards(bounds, work, kind="cpu"):
    """`work(backend, group, rows)` on a rank for each range between the bounds."""

    def run(group):
        with make_backend(kind) as backend:
            return work(backend, group, slice(*bounds[group.rank : group.rank + 2]))

    return on_ranks(len(bounds) - 1, run)
