"""Models whose trees have weights, as DART gives them."""

import json
import pickle

import numpy as np
import pytest

from gpuhist_dist import Booster, DMatrix, ModelError
from tests.model.save_with_xgboost import rows
from tests.model.test_saved_models import RELEASES, saved_by

xgboost = pytest.importorskip("xgboost", minversion="3.4")

X = np.random.default_rng(0).normal(size=(200, 4)).astype(np.float32)


@pytest.fixture(scope="module")
def theirs():
    params = {"rate_drop": 0.4, "max_depth": 3, "objective": "multi:softprob", "num_class": 3}
    return xgboost.train(params, xgboost.DMatrix(X, X[:, :3].argmax(axis=1)), 6)


@pytest.mark.filterwarnings("ignore:.*booster=dart")
@pytest.mark.parametrize("release", RELEASES)
def test_each_releases_layout_is_read(release):
    raw = saved_by(release)["refused-DART.json"]
    expected = xgboost.Booster(model_file=bytearray(raw)).inplace_predict(rows())
    ours = Booster(model_file=raw)
    assert list(ours._ensemble.tree_weights.values()) == pytest.approx([1 / 1.3] * 2)
    np.testing.assert_allclose(ours.inplace_predict(rows()), expected, rtol=1e-6)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"iteration_range": (2, 5)},
        {"pred_leaf": True},
        {"pred_contribs": True},
        {"pred_contribs": True, "approx_contribs": True},
        {"pred_interactions": True},
    ],
)
def test_predictions_use_the_weights(theirs, options):
    found = Booster(model_file=theirs.save_raw()).predict(DMatrix(X), **options)
    np.testing.assert_allclose(found, theirs.predict(xgboost.DMatrix(X), **options), atol=2e-6)


@pytest.mark.parametrize("raw_format", ["json", "ubj"])
def test_weights_survive_slices_pickles_and_files(theirs, raw_format):
    part = pickle.loads(pickle.dumps(Booster(model_file=theirs.save_raw())[1:5:2]))
    back = xgboost.Booster(model_file=part.save_raw(raw_format))
    np.testing.assert_array_equal(back.inplace_predict(X), theirs[1:5:2].inplace_predict(X))


@pytest.mark.parametrize("weights", [[1.0], [1.0, -1.0], [1.0, float("nan")], [1.0, 3e38], "1"])
def test_damaged_weights_are_refused(weights):
    document = json.loads(saved_by("3.4")["refused-DART.json"])
    model = document["learner"]["gradient_booster"]["model"]
    model["weight_drop"], model["trees"][1]["split_conditions"][-1] = weights, 2.0
    with pytest.raises(ModelError, match="weight_drop"):
        Booster(model_file=json.dumps(document).encode())
