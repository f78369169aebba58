"""Models with vector leaves: files, prediction and dumps, beside XGBoost's."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest

from gpuhist_dist import Booster, DMatrix, ModelError, ParameterError
from tests.forests import as_sparse, run
from tests.model.save_with_xgboost import rows
from tests.model.test_saved_models import RELEASES, saved_by

xgboost = pytest.importorskip("xgboost", minversion="3.4")

RNG = np.random.default_rng(0)
X = np.c_[RNG.normal(size=(200, 3)), RNG.integers(9, size=200)].astype(np.float32)
Y = np.float32(X @ RNG.normal(size=(4, 5)) + X[:, 3:] % 3)
X[RNG.random(X.shape) < 0.1] = np.nan
KINDS = {"feature_types": ["q", "q", "q", "c"], "enable_categorical": True}
VECTOR = {"multi_strategy": "multi_output_tree", "max_depth": 3}


def their_matrix():
    return xgboost.DMatrix(X, Y, **KINDS)


@pytest.fixture(scope="module", params=["plain", "dart", "mixed"])
def theirs(request):
    booster = xgboost.train(
        VECTOR | {"rate_drop": 0.5 * (request.param == "dart")}, their_matrix(), 4
    )
    for strategy in ["one_output_per_tree", "multi_output_tree"] * (request.param == "mixed"):
        booster = xgboost.train({"multi_strategy": strategy}, their_matrix(), 1, xgb_model=booster)
    return booster


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"iteration_range": (1, 3)},
        {"pred_leaf": True},
        {"pred_contribs": True},
        {"pred_interactions": True},
    ],
)
def test_predictions_are_xgboosts(theirs, options):
    found = Booster(model_file=theirs.save_raw()).predict(DMatrix(X, **KINDS), **options)
    expected = theirs.predict(their_matrix(), **options)
    np.testing.assert_allclose(found, expected, atol=2e-5, strict=True)


def test_the_gpu_adds_the_same_bits(theirs, cpu, gpu):
    ensemble = Booster(model_file=theirs.save_raw())._ensemble
    expected = run(cpu, ensemble, X)
    np.testing.assert_array_equal(run(gpu, ensemble, X[:70], X[70:]), expected)
    np.testing.assert_array_equal(run(gpu, ensemble, as_sparse(X)), expected)


def test_what_xgboost_does_not_predict():
    ours = Booster(model_file=xgboost.train(VECTOR, their_matrix(), 4).save_raw())
    data = DMatrix(X, **KINDS)
    terms = ours.predict(data, pred_contribs=True, approx_contribs=True)
    np.testing.assert_allclose(terms.sum(axis=2), ours.predict(data), atol=1e-5)
    assert ours.predict(data, pred_leaf=True, strict_shape=True).shape == (200, 4, 1, 1)


@pytest.mark.parametrize("raw_format", ["json", "ubj"])
def test_xgboost_reads_slices_that_we_write(theirs, raw_format):
    part = pickle.loads(pickle.dumps(Booster(model_file=theirs.save_raw())[0:4:2]))
    back, expected = xgboost.Booster(model_file=part.save_raw(raw_format)), theirs[0:4:2]
    for options in {}, {"pred_contribs": True}:
        np.testing.assert_array_equal(
            back.predict(their_matrix(), **options), expected.predict(their_matrix(), **options)
        )
    assert back.get_dump(with_stats=True) == expected.get_dump(with_stats=True)


def test_dumps_and_importances_are_xgboosts(theirs):
    ours = Booster(model_file=theirs.save_raw())
    assert ours.get_dump(with_stats=True) == theirs.get_dump(with_stats=True)
    dumps = (each.get_dump(with_stats=True, dump_format="json") for each in (ours, theirs))
    for found, expected in zip(*dumps, strict=True):
        assert json.loads(found) == json.loads(expected)
    for kind in "weight", "gain", "total_cover":
        expected = theirs.get_score(importance_type=kind)
        assert ours.get_score(importance_type=kind) == pytest.approx(expected, rel=1e-5)
    columns = ["Tree", "Target", "Node", "Gain", "Cover"]
    tables = (each.trees_to_dataframe()[columns].astype(float) for each in (ours, theirs))
    pd.testing.assert_frame_equal(*tables, rtol=1e-5)


@pytest.mark.parametrize("release", RELEASES[1:])
def test_each_releases_layout_is_read(release):
    booster = Booster(model_file=saved_by(release)["refused-vector.ubj"])
    found = booster.inplace_predict(rows())
    again = xgboost.Booster(model_file=booster.save_raw()).inplace_predict(rows())
    np.testing.assert_allclose(found, again, atol=1e-6)
    first_leaf = booster._ensemble.trees[0].vectors[1]
    expected = [-0.718, -1.068] if release < "3.1" else [-1.681, -0.104]
    np.testing.assert_allclose(first_leaf, expected, atol=1e-3)
    if release < "3.2":
        with pytest.raises(ModelError, match="no covers"):
            booster.predict(DMatrix(rows()), pred_contribs=True)


@pytest.mark.parametrize(
    ("key", "damage"),
    [
        ("leaf_weights", lambda values: values[:-1]),
        ("leaf_weights", lambda values: [float("nan"), *values[1:]]),
        ("right_children", lambda values: [*values[:-1], 99]),
        ("right_children", lambda values: [*values[:-1], -1]),
        ("right_children", lambda values: [*values[:-1], values[-2]]),
        ("base_weights", lambda values: values[:-1]),
        ("tree_param", lambda sizes: sizes | {"size_leaf_vector": "4"}),
    ],
)
def test_damaged_vectors_are_refused(theirs, key, damage):
    document = json.loads(theirs.save_raw("json"))
    tree = document["learner"]["gradient_booster"]["model"]["trees"][0]
    tree[key] = damage(tree[key])
    with pytest.raises(ModelError, match=key):
        Booster(model_file=json.dumps(document).encode())


def test_leaves_of_unlike_rounds_have_no_strict_shape():
    booster = xgboost.train(VECTOR, their_matrix(), 1, xgb_model=xgboost.train({}, their_matrix()))
    with pytest.raises(ParameterError, match="same number of trees"):
        Booster(model_file=booster.save_raw()).predict(
            DMatrix(X, **KINDS), pred_leaf=True, strict_shape=True
        )
