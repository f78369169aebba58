"""A cluster grows the vector leaves of one process, also when it loses a worker."""

import numpy as np
import pytest

import gpuhist_dist as gh
from gpuhist_dist import dask as dgh
from tests.dask.clusters import SendSignal, chunked, table, train_locally, train_on_cluster

X, FIRST = table()
Y = np.c_[FIRST, np.nan_to_num(X) ** 2]
VECTOR = {"multi_strategy": "multi_output_tree", "debug_synchronize": True}


@pytest.mark.parametrize("params", [{}, {"split_outputs": 2, "data_split_mode": "col"}], ids=str)
def test_a_killed_rank_changes_nothing(client, params, tmp_path):
    matrix = dgh.DaskDMatrix(client, chunked(X, 90), chunked(Y, 110))
    with pytest.warns(gh.GPUHistWarning):
        kill = [SendSignal(tmp_path, 1, 4)]
        found = train_on_cluster(client, matrix, VECTOR | params, callbacks=kill)
    assert found == train_locally(X, Y, VECTOR | params)
    booster = gh.Booster(model_file=found[0])
    predicted = dgh.predict(client, booster, chunked(X, 90)).compute(scheduler=client)
    np.testing.assert_array_equal(predicted, booster.inplace_predict(X))
