"""Stand-ins with what cuDF 26.10's source shows it to lack. No test has cuDF itself."""

from types import SimpleNamespace

import narwhals as nw
import numpy as np
import pandas as pd
import pytest

from gpuhist_dist.data.convert.columns import read_column
from gpuhist_dist.data.convert.targets import read_targets
from gpuhist_dist.errors import DataError


class CudfIndex:
    """It has no `value_counts`, and equals only its own kind."""

    def __init__(self, values):
        self.to_pandas = lambda: pd.Index(values)

    def equals(self, other):
        return isinstance(other, CudfIndex) and self.to_pandas().equals(other.to_pandas())


def test_cudf_features_are_paired_with_a_pandas_label():
    def label(index):
        data = SimpleNamespace(iloc=None, index=CudfIndex([5, 6, 7]))
        return read_targets({"data": data, "label": pd.Series([1, 2, 3], index)}, 3).label

    for index in [5, 6, 7], [0, 1, 2]:
        assert label(index).ravel().tolist() == [1, 2, 3]
    with pytest.raises(DataError, match="same index values as data, in another order"):
        label([7, 5, 6])


@pytest.mark.parametrize("dtype", ["int8", "Int64", "boolean", "Float32", "int32[pyarrow]"])
def test_a_column_without_nulls_is_read_through_the_array_interface(dtype):
    cells = pd.Series([1, 0, 1], dtype=dtype)
    # Its `to_cupy` gives the dtype to NumPy's `can_cast`, which refuses all but the first.
    native = SimpleNamespace(null_count=0, values=np.array(cells.tolist()))
    series = SimpleNamespace(
        implementation=nw.Implementation.CUDF,
        dtype=nw.from_native(cells, series_only=True).dtype,
        to_native=lambda: native,
    )
    assert read_column(series, "x").numbers().tolist() == [1, 0, 1]
