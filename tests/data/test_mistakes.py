"""Frames that would give a wrong model without a word."""

import numpy as np
import pandas as pd
import pytest

import gpuhist_dist as gh
from gpuhist_dist.errors import DataError, GPUHistWarning

pytestmark = pytest.mark.filterwarnings("error::gpuhist_dist.errors.GPUHistWarning")


@pytest.mark.parametrize("index", [range(4), list("abbc"), [(0, 1), (0, 2), (1, 1), (1, 2)]])
@pytest.mark.parametrize("field", ["label", "weight"])
def test_the_same_index_in_another_order_is_refused(index, field):
    frame = pd.DataFrame({"x": [1.0, 2, 3, 4]}, pd.Index(index))
    with pytest.raises(DataError, match=f"{field} has the same index values as data, in another"):
        gh.DMatrix(frame, **{field: frame["x"][::-1]})
    elsewhere = frame["x"].set_axis([9, 8, 7, 6])
    assert gh.DMatrix(frame, elsewhere).get_label().tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("estimator", ["GPUHistRegressor", "GPUHistClassifier"])
def test_an_estimator_refuses_it_too(estimator):
    frame = pd.DataFrame({"x": [0, 0, 1, 1]})
    with pytest.raises(DataError, match="mispaired"):
        getattr(gh, estimator)(n_estimators=1).fit(frame, frame["x"][::-1])


@pytest.mark.parametrize("last, said", [("lots", ", and 'lots',"), ("0.5", ", and is taken")])
def test_numbers_stored_as_text_are_warned_of(last, said):
    digits = pd.DataFrame({"x": np.arange(20).astype(str)})
    frame = digits.replace("19", last)
    with pytest.warns(GPUHistWarning, match=f"column 'x' holds numbers stored as text{said}"):
        gh.DMatrix(frame)
    for names in (digits, frame.astype("category")):
        assert gh.DMatrix(names).feature_types == ["c"]
