"""Whatever has to be copied for the kernels is copied in batches of bounded size."""

import numpy as np
import pytest

from gpuhist_dist.data.loading import batch_bytes, load_batches
from tests.conftest import make_backend
from tests.tree.growing import as_sparse, make_data

MAX_BYTES = 600


@pytest.mark.parametrize("missing", [0, 0.7, 0.99, 1])
def test_sparse_rows_count_even_when_empty(missing):
    batch = as_sparse(make_data(missing=missing).x)
    batches = [
        loaded.batch
        for loaded in load_batches([batch], make_backend("emulated"), max_bytes=MAX_BYTES)
    ]
    assert MAX_BYTES - 60 < max(map(batch_bytes, batches)) <= MAX_BYTES
    lengths = np.concatenate([np.diff(loaded.row_start) for loaded in batches])
    np.testing.assert_array_equal(lengths, np.diff(batch.row_start))
    np.testing.assert_array_equal(
        np.concatenate([loaded.values for loaded in batches]), batch.values
    )


def test_views_that_kernels_cannot_step_through(cpu):
    records = np.zeros(600, [("x", np.float32, 6), ("flag", np.uint8)])
    records["x"] = make_data().x
    for view in records["x"], make_data().x[::-1]:
        values = [loaded.rows.values for loaded in load_batches([view], cpu, max_bytes=MAX_BYTES)]
        assert max(part.nbytes for part in values) == MAX_BYTES
        np.testing.assert_array_equal(np.concatenate(values), view.ravel())
