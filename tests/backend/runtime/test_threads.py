import multiprocessing

import numpy as np
import pytest

import gpuhist_dist as gh
from tests.tree.growing import make_data


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_process_forked_after_a_fit_trains_and_predicts(monkeypatch):
    monkeypatch.setattr("gpuhist_dist.backend.runtime.cpu.launcher.MIN_STEPS_PER_THREAD", 1)
    data = make_data()

    def predictions():
        booster = gh.train({"device": "cpu", "nthread": 2}, gh.DMatrix(data.x, data.y), 2)
        return booster.inplace_predict(data.x)

    expected = predictions()
    child = multiprocessing.get_context("fork").Process(
        target=lambda: np.testing.assert_array_equal(predictions(), expected)
    )
    child.start()
    try:
        child.join(60)
        assert child.exitcode == 0
    finally:
        child.kill()
