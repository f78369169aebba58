"""In `tune`, each fold's statistics come from its own training rows."""

import numpy as np
import xgboost

import gpuhist_dist as gh
from tests.encoding.tables import TARGET, rmse, shops

QUICK = TARGET | {"eta": 0.3}


def test_held_out_labels_reach_no_prediction_of_their_fold(device):
    frame, y = shops(1200)
    rows = np.arange(1200)
    options = {"trials": 1, "max_trees": 4, "verbose": False, "folds": [(rows[300:], rows[:300])]}
    noisy = y + np.where(rows < 300, np.random.default_rng(0).normal(size=1200), 0)
    first, second = (
        gh.tune(QUICK | {"device": device}, gh.DMatrix(frame, labels), **options)
        for labels in (y, noisy)
    )
    assert first.rounds == second.rounds == 4
    np.testing.assert_array_equal(first.predictions, second.predictions)
    np.testing.assert_array_equal(
        first.predictions[:300], first.booster.inplace_predict(frame[:300])
    )


def test_a_blend_learns_categories_but_no_random_labels(device):
    frame, signal = shops(1500)
    params = {"eta": 0.3, "device": device}
    result = gh.tune(params, gh.DMatrix(frame, signal), 3, max_trees=400, verbose=False)
    new, truth = shops(seed=1)
    predicted = result.booster.inplace_predict(new)
    assert rmse(predicted, truth) < 0.25 * truth.std()
    theirs = xgboost.Booster(model_file=result.booster.save_raw())
    np.testing.assert_allclose(theirs.inplace_predict(new), predicted, atol=1e-4)

    noise = np.random.default_rng(0).normal(size=1500)
    ids = shops(1500, n_shops=500)[0][["shop"]]
    assert gh.tune(params, gh.DMatrix(ids, noise), 1, verbose=False).score > 0.99 * noise.std()
