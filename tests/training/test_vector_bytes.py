"""Nothing about where and how the rows are held changes a model with vector leaves."""

import contextlib
from unittest import mock

import numpy as np
import pytest

from gpuhist_dist.tree import memory_budget, node_pool, schedule
from tests.conftest import CUDA
from tests.training.vector_tasks import model_and_scores, several_targets, targets_task
from tests.tree.growing import as_if_large
from tests.tree.test_same_bytes import draw_case


def draw_vector_case(seed, max_rows):
    data, params, placement, sharding = draw_case(seed, max_rows)
    rng = np.random.default_rng([seed, 1])
    n_outputs = int(rng.choice([2, 3, 9, 20]))
    targets, levels = several_targets(data, n_outputs, seed), np.linspace(0.1, 0.9, n_outputs)
    if data.weight is not None:
        data.weight[0] = 1
    tasks = [
        ({}, targets),
        ({"objective": "binary:logistic"}, targets > 0),
        ({"objective": "multi:softprob", "num_class": n_outputs}, targets.argmax(axis=1)),
        ({"objective": "reg:quantileerror", "quantile_alpha": levels}, data.y),
        ({"objective": "reg:expectileerror", "expectile_alpha": levels}, data.y / 100),
        ({"objective": "reg:absoluteerror"}, targets),
        ({"objective": "reg:pseudohubererror"}, targets),
    ]
    task, data.y = tasks[rng.choice([0, 0, 1, 2, 2, 2, 3, 4, 5, 6])]
    params |= task | {"tree_method": "hist", "split_outputs": rng.choice([0, 0, 1, 2, 5])}
    params["num_parallel_tree"] = rng.choice([1, 1, 1, 2])
    if seed % 5 == 1:
        params |= {"one_drop": True}
    return data, params, placement, sharding["splits"]


def check(seed, kind, max_rows):
    data, params, placement, splits = draw_vector_case(seed, max_rows)
    expected = model_and_scores(data, params)
    with contextlib.ExitStack() as patches:
        if seed % 2:
            patches.enter_context(as_if_large())
            patches.enter_context(mock.patch.object(memory_budget, "SCATTER_ABOVE_BYTES", 0))
        assert model_and_scores(data, params | placement, kind, splits) == expected


@pytest.mark.parametrize("seed", range(50))
def test_across_ranks_pages_and_split_modes(seed):
    check(seed, "cpu", 900 if seed % 25 else 30_000)


@pytest.mark.parametrize("seed", range(1000, 1012))
def test_emulated_kernels_too(seed):
    check(seed, "emulated", 300)


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(2000, 2080))
def test_on_the_gpu_too(seed):
    check(seed, "cuda", 900 if seed % 4 else 30_000)


@pytest.mark.parametrize("kind", ["emulated", CUDA])
def test_sums_that_overflow_a_shared_cell(kind):
    data = targets_task(2, rows=20_000, columns=2, levels=2)
    data.weight = np.where(np.arange(20_000) % 400, 1, 1500).astype(np.float32)
    data.y[data.weight > 1] = 30, -30
    params = {"max_depth": 2, "base_score": 0}
    assert model_and_scores(data, params, kind, rounds=1) == model_and_scores(
        data, params, rounds=1
    )


@pytest.mark.parametrize("kind", ["cpu", "emulated", CUDA])
def test_a_pool_of_nodes_that_has_to_grow(kind, monkeypatch):
    data, params = targets_task(3, rows=200, columns=2), {"max_depth": 7}
    expected = model_and_scores(data, params)
    for module in node_pool, schedule:
        monkeypatch.setattr(module, "FIRST_CAPACITY", 8)
    assert model_and_scores(data, params, kind) == expected


@pytest.mark.gpu
@pytest.mark.parametrize(
    "params", [{"max_depth": 8}, {"max_depth": 14, "split_outputs": 2}], ids=["levels", "deep"]
)
def test_many_rows(params):
    data = targets_task(11, rows=300_000, columns=40, levels=None, missing=0.01)
    assert model_and_scores(data, params, "cuda") == model_and_scores(data, params)
