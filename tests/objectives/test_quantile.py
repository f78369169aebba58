import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpuhist_dist as gh
from gpuhist_dist.collective.group import SingleRank
from gpuhist_dist.objectives.labels import Labels
from gpuhist_dist.objectives.selection import LeafQuantiles
from tests.losses import on_shards, shard_of


def found(targets, leaves, nodes, alpha, backend, group, rows=slice(None)):
    labels = Labels(shard_of(targets, rows), backend, group)
    zeros, own = backend.zeros(labels.n_rows, np.float32), backend.asarray(leaves[rows])
    quantiles = LeafQuantiles(labels, nodes)
    quantiles.queue(labels.columns[0], zeros, own, alpha)
    return quantiles.read()["step"]


def expected(targets, leaves, nodes, alpha):
    quantiles = np.zeros(nodes)
    for leaf in np.unique(leaves):
        own = {name: values[leaves == leaf].astype(float) for name, values in targets.items()}
        if "weight" not in own:
            quantiles[leaf] = np.quantile(own["label"], alpha, method="weibull")
        elif (counted := own["weight"] > 0).any():
            labels, weights = own["label"][counted], own["weight"][counted]
            quantiles[leaf] = np.quantile(labels, alpha, method="inverted_cdf", weights=weights)
    return quantiles


@pytest.mark.parametrize("nodes", [40, 3000])
@pytest.mark.parametrize("weighted", [False, True])
def test_leaves_get_the_exact_quantile_of_all_ranks(nodes, weighted, cpu, gpu):
    rng = np.random.default_rng(0)
    targets = {"label": np.sort(rng.normal(size=2000) ** 3).astype(np.float32)}
    if weighted:
        targets["weight"] = rng.random(2000, np.float32)
    given = (targets, (rng.random(2000) ** 4 * nodes).astype(np.int32), nodes, 0.3)
    whole = found(*given, cpu, SingleRank())
    np.testing.assert_allclose(whole, expected(*given), 1e-12, 1e-15)
    assert found(*given, gpu, SingleRank()).tobytes() == whole.tobytes()
    for part in on_shards([0, 0, 1500, 2000], lambda *rank: found(*given, *rank)):
        assert part.tobytes() == whole.tobytes()


@settings(max_examples=60)
@given(
    st.lists(
        st.tuples(st.floats(-(2.0**60), 2.0**60, width=32), st.integers(0, 3), st.integers(0, 2)),
        max_size=25,
    ),
    st.sampled_from([0, 0.125, 0.5, 0.75, 1]),
    st.booleans(),
)
def test_quantiles_of_any_floats(cpu, rows, alpha, weighted):
    labels, weights, leaves = np.float32([(1, 1, 0), *rows]).T.copy()
    targets = {"label": labels} | ({"weight": weights} if weighted else {})
    given = (targets, leaves.astype(np.int32), 4, alpha)
    np.testing.assert_allclose(found(*given, cpu, SingleRank()), expected(*given), 1e-9)


def test_a_stump_predicts_each_sides_quantiles(device):
    rng = np.random.default_rng(0)
    side = rng.integers(0, 2, 1000)
    labels = (rng.exponential(size=1000) * (1 + side) + side).astype(np.float32)
    params = {"objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.9], "eta": 1}
    model = gh.train(params | {"device": device}, gh.DMatrix(side[:, None], labels), 1)
    wanted = [np.quantile(labels[side == k], [0.2, 0.9], method="weibull") for k in (0, 1)]
    np.testing.assert_allclose(model.inplace_predict(np.float32([[0], [1]])), wanted, 1e-5)


@pytest.mark.parametrize("constraints", [(1,), {0: 1}])
def test_refitted_leaves_keep_monotone_constraints(constraints, device):
    rng = np.random.default_rng(0)
    x = np.sort(rng.uniform(0, 4, 2000))[:, None]
    labels = 1000 * (x[:, 0] + 0.3 * np.sin(9 * x[:, 0]) + rng.normal(size=2000) * 0.3)
    params = {"objective": "reg:absoluteerror", "monotone_constraints": constraints}
    predicted = gh.train(params | {"device": device}, gh.DMatrix(x, labels), 30).inplace_predict(x)
    assert (np.diff(predicted) >= 0).all()
    assert np.abs(predicted - labels).mean() < np.abs(1000 * x[:, 0] - labels).mean()


@pytest.mark.filterwarnings("ignore:no tree has a split")
@pytest.mark.parametrize("scale", [0, 2.0**-40, 2.0**40])
def test_the_absolute_error_does_not_care_for_the_labels_unit(scale, device):
    x = np.random.default_rng(0).normal(size=(500, 2))
    params = {"objective": "reg:absoluteerror", "device": device}
    plain, scaled = (
        gh.train(params, gh.DMatrix(x, x.prod(axis=1) * unit), 5).inplace_predict(x)
        for unit in (1, scale)
    )
    np.testing.assert_array_equal(scaled, plain * np.float32(scale))
