"""An error that an earlier release pickled, as joblib and experiment trackers do, still opens."""

import pickle
from pathlib import Path

from gpuhist_dist.errors import DataError


def test_a_pickled_error_of_the_first_release_opens():
    error = pickle.loads(Path(__file__).with_name("label-error-1.pickle").read_bytes())
    assert isinstance(error, DataError)
    assert str(error) == "label is 2.0 in row 1; for binary:logistic it must be between 0 and 1"
