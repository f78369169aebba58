import numpy as np
import pytest
import scipy.sparse

import gpuhist_dist as gh
from gpuhist_dist.backend.runtime.cpu import launcher


@pytest.mark.parametrize(("sparse", "max_bin"), [(False, 64), (False, 400), (True, 16)])
def test_threads_that_share_nodes_and_columns_give_the_same_model(monkeypatch, sparse, max_bin):
    monkeypatch.setattr(launcher, "MIN_STEPS_PER_THREAD", 100)
    rng = np.random.default_rng(0)
    x = rng.normal(size=(7000, 11)) * (rng.random((7000, 11)) < 0.4)
    y = x[:, 0] + x[:, 5] * x[:, 10] + rng.normal(size=7000)
    data = scipy.sparse.csr_matrix(x) if sparse else np.where(x == 0, np.nan, x)
    params = {"device": "cpu", "max_bin": max_bin, "colsample_bytree": 0.7}
    one, three = (
        gh.train(params | {"nthread": threads}, gh.DMatrix(data, y), 3).save_raw()
        for threads in (1, 3)
    )
    assert one == three
