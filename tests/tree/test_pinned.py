"""The bytes of saved models, pinned so that a machine without a GPU is held to the GPU's results.

A change that moves a hash changes users' models. If that is meant, pin the new one.
"""

import hashlib

import numpy as np
import pytest

import gpuhist_dist as gh
from gpuhist_dist.training.loop import run
from tests.ranks import on_ranks
from tests.training.tasks import pinned_form

COLUMNS = {f"colsample_by{unit}": 0.8 for unit in ("tree", "level", "node")}
BY_GRADIENT = {"subsample": 0.4, "sampling_method": "gradient_based"}
CONSTRAINTS = {"monotone_constraints": (1, -1), "interaction_constraints": [[0, 1, 2], [2, 4, 5]]}
PARAMS = {
    "plain": {},
    "sampled": {"objective": "binary:logistic", "subsample": 0.6} | COLUMNS,
    "classes": {"num_class": 3, "tree_method": "approx"} | BY_GRADIENT,
    "bound": {"grow_policy": "lossguide", "max_leaves": 20, "max_bin": 1000} | CONSTRAINTS,
    "exact": {"tree_method": "exact", "alpha": 1, "num_parallel_tree": 2, "subsample": 0.5},
}
PINNED = {
    "plain": "4eaea6eaa5bf08bee1ab11db4457ed4e00693cbfd03bde0a33cd2f758a2e26d6",
    "sampled": "f0f25d6c0483c19e7b9fba09138ad2efb9bd7f13cbff38b6b0555ff32f95ab18",
    "classes": "3356534056711af93756b93c9b0c81bc97ae072d4811db203257d1f79e41da8d",
    "bound": "5f69f9657048b6c56579e01ddbba313fdea0823502c1c35ff126eb0ae4238e2d",
    "exact": "b134f94a65f83e6a2a1a7d37c770c8caa7bb39a03d8d14553ee039131cefb159",
}


def matrix(params, rows):
    """Made in integers, which no version of NumPy can change."""
    cells = np.arange(40_000 * 6).reshape(-1, 6)[rows]
    cells = (cells * cells % 1_000_003 * 48_271 + cells) % 65_537
    whole = cells % [5000, 700, 256, 9, 3, 40]
    y = (
        whole[:, 0] // 50
        - whole[:, 1] // 9
        + whole[:, 2] * whole[:, 4] // 8
        + whole[:, 5] ** 2 % 37
    )
    y = y // 40 % 3 if "num_class" in params else y > 60 if "objective" in params else y / 8
    types = ["q"] * 5 + ["q" if params.get("tree_method") == "exact" else "c"]
    x, weight = np.where(cells % 11, whole, np.nan), cells[:, 0] % 7 / 4
    return gh.DMatrix(x, y, weight=weight, feature_types=types, feature_weights=[1, 2, 3, 4, 5, 6])


def digest(booster):
    return hashlib.sha256(pinned_form(booster)).hexdigest()


@pytest.mark.parametrize("name", PINNED)
def test_in_one_process(device, name):
    params, expected = PARAMS[name], PINNED[name]
    assert digest(gh.train(params | {"device": device}, matrix(params, slice(None)), 3)) == expected


@pytest.mark.parametrize("name", ["sampled", "classes"])
def test_on_three_ranks(device, name):
    params, expected = PARAMS[name], PINNED[name]
    shards = [slice(0, 999), slice(0, 0), slice(999, None)]

    def work(group):
        return digest(
            run(params | {"device": device}, matrix(params, shards[group.rank]), 3, group=group)
        )

    assert on_ranks(3, work) == [expected] * 3
