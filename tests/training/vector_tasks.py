"""Small tasks with several outputs, and training on them with any back end and sharding."""

import numpy as np
import scipy.sparse

import gpuhist_dist as gh
from gpuhist_dist.training import loop
from tests.conftest import make_backend
from tests.ranks import on_ranks
from tests.tree.growing import make_data

VECTOR = {"multi_strategy": "multi_output_tree", "max_depth": 3}


def several_targets(data, n_outputs, seed=0):
    """Each target has its own share of the data's label, and its own effect of each column."""
    rng = np.random.default_rng(seed)
    effects = np.sin(2 * np.nan_to_num(data.x, nan=0.7)) @ rng.normal(
        size=(data.x.shape[1], n_outputs)
    )
    noise = rng.normal(0, 0.3, effects.shape)
    return np.float32(effects + data.y[:, None] * rng.normal(size=n_outputs) + noise)


def targets_task(n_outputs, **shape):
    """With few distinct values, so that XGBoost has the same bins."""
    data = make_data(**{"levels": 12} | shape)
    data.y = several_targets(data, n_outputs)
    return data


def matrix_of(data, library=gh, begin=0, end=None):
    x, weight = data.x[begin:end], None if data.weight is None else data.weight[begin:end]
    if data.sparse:
        rows, columns = np.nonzero(~np.isnan(x))
        x = scipy.sparse.csr_matrix((x[rows, columns], (rows, columns)), x.shape)
    types = ["c" if f in data.categorical else "q" for f in range(data.x.shape[1])]
    more = {"feature_weights": data.feature_weights, "enable_categorical": True}
    return library.DMatrix(x, data.y[begin:end], weight=weight, feature_types=types, **more)


def model_and_scores(data, params, kind="cpu", splits=(), rounds=2):
    """The model's bytes and its scores on the training rows, on which all ranks must agree."""
    ends = [0, *splits, len(data.y)]

    def work(group):
        dtrain, scores = matrix_of(data, gh, *ends[group.rank : group.rank + 2]), {}
        options = {"evals": [(dtrain, "train")], "backend": make_backend(kind), "group": group}
        keep = KeepScores(scores)
        booster = loop.run(VECTOR | params, dtrain, rounds, callbacks=[keep], **options)
        return bytes(booster.save_raw()), scores

    first, *others = on_ranks(len(ends) - 1, work)
    assert all(other == first for other in others), "the ranks disagree"
    return first


class KeepScores(gh.callback.TrainingCallback):
    def __init__(self, scores):
        self.scores = scores

    def after_iteration(self, model, epoch, evals_log):
        self.scores.update(evals_log["train"])
