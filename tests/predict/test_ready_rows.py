"""A few rows of plain numbers skip the shard, and must give what a matrix gives."""

import numpy as np
import pytest

import gpuhist_dist as gh

X = np.random.default_rng(0).integers(4, size=(200, 5)).astype(np.float32)


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"objective": "multi:softprob", "num_class": 4},
        {"objective": "multi:softmax", "num_class": 4},
    ],
    ids=str,
)
def test_the_same_as_from_a_matrix(params):
    booster = gh.train(params | {"device": "cpu", "max_depth": 2}, gh.DMatrix(X, X[:, 0]), 3)
    layouts = X[:1], X[9::-3], np.asfortranarray(X[:7]), X[:3].astype(">f8"), X[:2].astype("f2")
    for number, rows in enumerate(layouts):
        options = {"strict_shape": number % 2, "iteration_range": (0, number % 3)}
        for missing, kind in [(np.nan, "value"), (2, "margin")]:
            matrix = gh.DMatrix(rows, missing=missing)
            expected = booster.predict(matrix, output_margin=kind == "margin", **options)
            found = booster.inplace_predict(rows, predict_type=kind, missing=missing, **options)
            np.testing.assert_array_equal(found, expected, strict=True)
            assert found.flags.c_contiguous and not np.isnan(rows).any()
