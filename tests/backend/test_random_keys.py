import numpy as np
import pytest

from gpuhist_dist.backend.random_keys import sample_features


@pytest.mark.parametrize("weights", [[1, 2], [1, 3, 6], [1, 100], [1] * 9 + [11]])
def test_the_chances_over_many_draws(weights):
    allowed = np.ones((100_000, len(weights)), bool)
    drawn = sample_features(allowed, np.arange(len(allowed)), np.float32(weights), 1)
    np.testing.assert_allclose(drawn.mean(axis=0), np.divide(weights, sum(weights)), atol=0.005)
