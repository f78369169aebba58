"""Small generated tasks, and ways to train on them in shards."""

import itertools
import re
from pathlib import Path

import numpy as np
import pandas as pd

import gpuhist_dist as gh
from gpuhist_dist.model import json_text
from gpuhist_dist.model.ensemble_format import write_ensemble
from gpuhist_dist.training.loop import run
from tests.ranks import on_ranks

SAMPLED = {"max_depth": 3, "subsample": 0.7, "colsample_bynode": 0.7, "seed": 5, "device": "cpu"}


def regression(rows=400, seed=0, noise=1.0):
    """Few distinct values, so that XGBoost has the same bins."""
    rng = np.random.default_rng(seed)
    X = rng.integers(0, 12, (rows, 4)).astype(np.float32)
    y = X[:, 0] / 3 - (X[:, 1] > 5) * X[:, 2] / 4 + rng.normal(0, noise, rows)
    return X, y.astype(np.float32)


def classes(count, rows=400, seed=0):
    X, y = regression(rows, seed)
    return X, np.searchsorted(np.quantile(y, np.arange(1, count) / count), y)


def raw(booster):
    return bytes(booster.save_raw("json"))


def pinned_form(booster):
    """The JSON file as it was when the hashes were pinned, which is before the leaves'
    `base_weights` took the learning rate. They now repeat the leaves' values."""
    document = write_ensemble(booster._ensemble)
    stored = document["learner"]["gradient_booster"]["model"]["trees"]
    for fields, tree in zip(stored, booster._ensemble.trees, strict=True):
        fields["base_weights"] = np.asarray(tree.weight, np.float32).ravel()
    return json_text.encode(document)


def part(arrays, group, ends=None):
    """This rank's rows of (X, y) or (X, y, weight), as a matrix."""
    rows = len(arrays[1])
    ends = ends or [rows * rank // group.size for rank in range(group.size + 1)]
    begin, end = list(itertools.pairwise(ends))[group.rank]
    X, y, *weight = (array[begin:end] for array in arrays)
    return gh.DMatrix(X, y, weight=weight[0] if weight else None)


def sharded(size, params, data, rounds, valid=None, make=lambda group: {}, **options):
    """Every rank's booster. `make` gives the options that ranks must not share."""

    def work(group):
        evals = [(part(valid, group), "valid")] if valid else []
        own = options | make(group)
        return run(params, part(data, group), rounds, group=group, evals=evals, **own)

    return on_ranks(size, work)


def run_script(name, package, **given):
    """The `results` of a script that was written for XGBoost, with `package` in its imports."""
    path = Path(__file__).parents[1] / "scripts" / f"{name}.txt"
    source = re.sub(r"(?m)^(import|from) xgboost", rf"\1 {package}", path.read_text())
    X, y = classes(2, 900)
    names = {"frame": pd.DataFrame(X, columns=list("abcd")), "y": y, **given}
    exec(compile(source, path, "exec"), names)
    return names["results"]
