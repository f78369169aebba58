import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuhist_dist.backend import to_host
from gpuhist_dist.data import loading
from gpuhist_dist.errors import DataError, ParameterError
from gpuhist_dist.params import Params
from gpuhist_dist.predict import forest, predictor
from gpuhist_dist.predict.cache import cached_model
from gpuhist_dist.predict.margins import add_tree_margins
from gpuhist_dist.predict.predictor import PredictOptions, Predictor
from tests.forests import (
    as_sparse,
    naive_leaves,
    naive_margins,
    random_ensemble,
    random_rows,
    random_tree,
    run,
    shard_of,
)


def check(backend, ensemble, x, *batches):
    margins = run(backend, ensemble, *batches, strict_shape=True)
    assert margins.tobytes() == naive_margins(ensemble, x).tobytes()
    assert_array_equal(run(backend, ensemble, *batches, kind="leaf"), naive_leaves(ensemble, x))


@pytest.mark.parametrize(
    ("rows", "shape"),
    [
        (1, {"rounds": 9}),
        (70, {"outputs": 3, "parallel": 2}),
        (2100, {"rounds": 5, "categorical": 0}),  # a row for each thread
        (600, {"rounds": 21, "depth": 3}),  # teams that need several passes
        (40, {"features": 3000, "rounds": 30, "depth": 6}),  # a few rows fill the tile
        (20, {"features": 9000, "rounds": 2, "depth": 12}),  # rows are read in place
        (9, {"depth": 0}),
    ],
)
def test_margins_and_leaves_are_those_of_a_naive_walk(backend, rows, shape):
    ensemble = random_ensemble(**shape)
    x = random_rows(ensemble.schema, rows)
    check(backend, ensemble, x, x)


def test_any_strides(backend):
    ensemble = random_ensemble()
    x = random_rows(ensemble.schema, 50)
    on = backend.asarray
    spaced = on(np.repeat(np.repeat(x, 2, axis=0), 3, axis=1))[::2, ::3]
    for view in on(np.asfortranarray(x)), spaced, on(x[::-1, ::-1].copy())[::-1, ::-1]:
        check(backend, ensemble, x, view)
    check(backend, ensemble, np.tile(x[0], (5, 1)), np.broadcast_to(x[0], (5, 6)))


@pytest.mark.parametrize("layout", [np.asarray, as_sparse])
def test_loaded_batches_have_a_bounded_size(backend, layout, monkeypatch):
    monkeypatch.setattr(loading, "MAX_BATCH_BYTES", 600)
    ensemble = random_ensemble(features=12, rounds=2, depth=2)
    x = random_rows(ensemble.schema, 150)
    x[[0, 70, 149]] = np.nan
    check(backend, ensemble, x, layout(x[:100]), layout(x[:0]), layout(x[100:]))
    if backend.name == "cuda":
        sizes = [one.rows.values.nbytes for one in loading.load_batches([layout(x)], backend)]
        assert len(sizes) > 5 and max(sizes) <= 600


@pytest.mark.parametrize("limit", ["NARROW_SLOTS", "NARROW_JUMP"])
def test_wide_nodes(backend, limit, monkeypatch):
    monkeypatch.setattr(forest, limit, 3)
    ensemble = random_ensemble()
    x = random_rows(ensemble.schema, 40)
    check(backend, ensemble, x, x)
    assert cached_model(ensemble).forest(ensemble.tree_span(), backend).forest.wide


def test_a_tree_too_large_for_narrow_nodes(cpu):
    ensemble = random_ensemble(rounds=1, categorical=0)
    ensemble.add_round([random_tree(np.random.default_rng(0), ensemble.schema, 17, stop=0)], [0])
    x = random_rows(ensemble.schema, 100)
    x[0] = 3  # the last leaf, which is the farthest from its parent
    check(cpu, ensemble, x, x)


def test_rounds_added_in_parts_give_the_same_bits(backend):
    ensemble = random_ensemble(outputs=2, rounds=5)
    x = random_rows(ensemble.schema, 90)
    margins = backend.asarray(np.tile(np.float32(ensemble.base_score)[:, None], 90))
    for rounds in (0, 2), (2, 2), (2, None):
        add_tree_margins(
            ensemble, shard_of(ensemble.schema, x[:7], x[7:]), backend, margins, *rounds
        )
    assert to_host(margins).T.tobytes() == naive_margins(ensemble, x).tobytes()


def test_a_base_margin_replaces_the_intercept(backend):
    ensemble = random_ensemble(outputs=2)
    x = random_rows(ensemble.schema, 30)
    start = np.float32(np.random.default_rng(0).normal(size=(30, 2)))
    found = run(backend, ensemble, x[:9], x[9:], base_margin=start)
    np.testing.assert_allclose(
        found, naive_margins(ensemble, x) - ensemble.base_score + start, atol=1e-5
    )
    with pytest.raises(DataError, match="base_margin has 1 columns, for a model of 2 outputs"):
        run(backend, ensemble, x, base_margin=start[:, :1])


def test_no_rounds_and_no_rows(backend):
    ensemble = random_ensemble(rounds=0, outputs=2)
    x = random_rows(ensemble.schema, 3)
    assert_array_equal(run(backend, ensemble, x), np.float32([ensemble.base_score] * 3))
    assert run(backend, ensemble, x, kind="leaf").shape == (3, 0)
    assert run(backend, random_ensemble(outputs=2), x[:0]).shape == (0, 2)


def test_a_plan_is_kept_until_the_trees_change(cpu):
    ensemble = random_ensemble()
    x = random_rows(ensemble.schema, 20)
    first, second = (cached_model(ensemble).forest(slice(None), cpu) for _ in range(2))
    assert first is second
    ensemble.add_round(random_ensemble(seed=5, rounds=1).trees, [0])
    check(cpu, ensemble, x, x)
    ensemble.trees[0] = ensemble.trees[-1]
    check(cpu, ensemble, x, x)


def test_the_cache_follows_the_objective_and_the_intercept(cpu):
    ensemble = random_ensemble(outputs=2)
    x = random_rows(ensemble.schema, 20)
    for change in (
        lambda: setattr(ensemble, "base_score", (2.0, 3.0)),
        lambda: setattr(ensemble, "objective", "count:poisson"),
        lambda: setattr(ensemble, "objective", "reg:quantileerror"),
        lambda: ensemble.objective_params.update(quantile_alpha=(0.1, 0.9)),
        lambda: ensemble.tree_outputs.reverse(),
    ):
        before = run(cpu, ensemble, x, kind="value")
        change()
        after = run(cpu, ensemble, x, kind="value")
        assert_array_equal(after, run(cpu, ensemble.copy(), x, kind="value"))
        assert (after != before).any()


@pytest.mark.parametrize("n_rows", [1, 2, 3, 10, 32, 33, 65])
def test_few_rows_go_down_several_trees_at_once(cpu, n_rows):
    ensemble = random_ensemble(rounds=70, outputs=2)
    x = random_rows(ensemble.schema, n_rows)
    check(cpu, ensemble, x, x)
    check(cpu, ensemble, x, as_sparse(x))


@pytest.mark.parametrize(
    ("device", "n_rows", "copies", "kind", "chosen"),
    [
        ("auto", 128, 1, "value", "cpu"),
        ("auto", 129, 1, "value", "auto"),
        ("auto", 128, 200, "value", "auto"),
        ("auto", 1, 1, "contributions", "auto"),
        ("cuda", 1, 1, "value", "cuda"),
    ],
)
def test_few_host_rows_stay_on_the_cpu(cpu, monkeypatch, device, n_rows, copies, kind, chosen):
    asked = []
    monkeypatch.setattr(predictor, "open_backend", lambda name, _: asked.append(name) or cpu)
    ensemble = random_ensemble(rounds=3)
    ensemble.add_round(ensemble.trees * copies, ensemble.tree_outputs * copies)
    shard = shard_of(ensemble.schema, random_rows(ensemble.schema, n_rows))
    predictor.predict(ensemble, shard, Params(device=device), PredictOptions(kind))
    assert asked == [chosen]


@pytest.mark.parametrize("rounds", [(0, 4), (2, 1), (-1, 2), (1,), (0, 1.5), None])
def test_a_bad_iteration_range_is_refused(cpu, rounds):
    with pytest.raises(ParameterError, match="iteration_range"):
        Predictor(random_ensemble(), cpu, PredictOptions(iteration_range=rounds))
