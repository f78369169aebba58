import numpy as np
import pytest


@pytest.mark.parametrize("rows", [1, 33, 2049, 9000])
def test_rows_are_sorted_by_falling_score_and_their_weights_accumulated(rows, backend):
    rng = np.random.default_rng(rows)
    scores = rng.choice((rng.normal(size=rows // 2 + 1) ** 9).astype(np.float32), rows)
    labels, weights = rng.integers([[2], [9]], size=(2, rows)).astype(np.float32)
    keys, positives, negatives = curve = backend.empty((3, rows), np.int64)
    scratch = backend.empty(1024, np.int64)
    backend.kernels.sort_scores(backend.asarray(scores), keys, positives, scratch)
    given = backend.asarray(labels), 1, backend.asarray(weights), 1.0
    backend.kernels.running_weights(keys, *given, positives, negatives, scratch)

    order, (keys, positives, negatives) = np.argsort(-scores, kind="stable"), backend.read(curve)
    np.testing.assert_array_equal(keys & 0x7FFFFFFF, order)
    np.testing.assert_array_equal(positives, (weights * labels)[order].cumsum())
    np.testing.assert_array_equal(positives + negatives, weights[order].cumsum())
