"""Any changed value changes a partition's checksum, and nothing else does."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from gpuhist_dist.dask.matrix import checksum as checksums
from gpuhist_dist.dask.matrix.checksum import checksum, weighted_sums


def words(values, dtype):
    return pd.DataFrame({"word": values[:, 1].astype(str), "n": values[:, 0]}).astype(
        {"word": dtype}
    )


KINDS = {
    "array": lambda values: values.astype(np.float32),
    "column-major": np.asfortranarray,
    "strided": lambda values: values.copy()[:, 1],
    "objects": lambda values: values.astype(object),
    "sparse": scipy.sparse.csc_matrix,
    "frame": pd.DataFrame,
    "series": lambda values: pd.Series(values[:, 1]),
    "nullable": lambda values: pd.DataFrame(values, dtype="Int32"),
    "arrow": lambda values: pd.DataFrame(values, dtype="int64[pyarrow]"),
    "dates": lambda values: pd.Series(values[:, 1].astype("datetime64[s]")),
    "zoned": lambda values: pd.Series(pd.to_datetime(values[:, 1], utc=True)),
    "text": lambda values: words(values, "string[pyarrow]"),
    "python text": lambda values: words(values, object),
    "category": lambda values: words(values, "category"),
}


def assert_every_change_shows(make):
    rng = np.random.default_rng(0)
    values = rng.integers(1, 50, size=(1000, 3))
    expected = checksum(make(values.copy()))
    assert checksum(pickle.loads(pickle.dumps(make(values)))) == expected
    for row in (0, 501, 999):
        changed = values.copy()
        changed[row, 1] += 1
        assert checksum(make(changed)) != expected
    assert checksum(make(values[[1, 0, *range(2, 1000)]])) != expected
    assert checksum(make(values[:0])) != expected


@pytest.mark.parametrize("kind", KINDS)
def test_one_changed_value_or_two_swapped_rows(kind, monkeypatch):
    monkeypatch.setattr(checksums, "BLOCK_CELLS", 256)
    assert_every_change_shows(KINDS[kind])


def test_text_is_hashed_by_its_values_and_not_its_buffers():
    def text(*cells):
        return pd.Series(cells, dtype="string[pyarrow]")

    whole = text("ab", None, "", "c")
    joined = pd.concat([text("x", "ab")[1:], text(None, "", "c")])
    assert checksum(joined) == checksum(text("x", "ab", None, "", "c")[1:]) == checksum(whole)
    assert checksum(text("x", "ab", "c")[1:]) == checksum(text("ab", "c"))
    for other in text("a", None, "", "bc"), text("ab", "", None, "c"), text("ab", "", "", "c"):
        assert checksum(other) != checksum(whole)
    assert checksum(text("")) != checksum(text(None))


def test_the_sums_for_a_device_see_two_flipped_signs():
    labels = np.ones(100)
    flipped = np.where(np.arange(100) < 2, -labels, labels)
    assert weighted_sums([labels]) != weighted_sums([flipped])


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_on_a_gpu(dtype):
    import cupy
    import cupyx.scipy.sparse

    assert_every_change_shows(lambda values: cupy.asarray(values.astype(dtype), order="F"))
    assert_every_change_shows(
        lambda values: cupyx.scipy.sparse.csr_matrix(KINDS["sparse"](1.0 * values))
    )
