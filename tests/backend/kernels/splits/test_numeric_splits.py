"""The bound by which numeric_splits.cu skips columns, against its twin, which scans them all."""

import numpy as np
import pytest

from tests.conftest import CUDA
from tests.tree.growing import grow, make_data


@pytest.mark.parametrize("kind", ["emulated", CUDA])
@pytest.mark.parametrize("offset", [0, 3000], ids=["centred", "gains far below the scores"])
@pytest.mark.parametrize(
    "params",
    [
        {"reg_lambda": 0, "min_child_weight": 0},
        {"reg_alpha": 20, "min_child_weight": 30},
        {"max_delta_step": 0.3, "monotone_constraints": (1, -1) * 8},
        {"reg_lambda": 1e4},
    ],
    ids=["no penalty", "alpha", "bounded", "lambda"],
)
def test_columns_that_tie_or_nearly_tie(kind, offset, params):
    """Each of two columns is repeated, mirrored, and repeated with one row changed."""
    data = make_data(rows=1500, columns=2, missing=0.2)
    data.x = np.tile(np.hstack([data.x, -data.x]), 4)
    data.x[np.arange(8), 8 + np.arange(8)] = 0
    data.y += np.float32(offset)
    data.weight = np.random.default_rng(0).lognormal(0, 2, 1500).astype(np.float32)
    params = params | {"max_depth": 5}
    assert grow(data, params, kind).as_bytes() == grow(data, params).as_bytes()
