"""Whatever has to be copied for the kernels is copied a bounded piece at a time."""

import numpy as np
import pytest

from gpuhist_dist.data.pieces import batch_bytes, cut
from tests.conftest import make_backend
from tests.tree.growing import as_sparse, make_data

ROOM = 600


@pytest.mark.parametrize("missing", [0, 0.7, 0.99, 1])
def test_sparse_rows_count_even_when_empty(missing):
    batch = as_sparse(make_data(missing=missing).x)
    pieces = [piece.batch for piece in cut([batch], make_backend("emulated"), room=ROOM)]
    assert ROOM - 60 < max(map(batch_bytes, pieces)) <= ROOM
    lengths = np.concatenate([np.diff(piece.row_start) for piece in pieces])
    np.testing.assert_array_equal(lengths, np.diff(batch.row_start))
    np.testing.assert_array_equal(np.concatenate([piece.values for piece in pieces]), batch.values)


def test_views_that_kernels_cannot_step_through(cpu):
    records = np.zeros(600, [("x", np.float32, 6), ("flag", np.uint8)])
    records["x"] = make_data().x
    for view in records["x"], make_data().x[::-1]:
        values = [piece.rows.values for piece in cut([view], cpu, room=ROOM)]
        assert max(part.nbytes for part in values) == ROOM
        np.testing.assert_array_equal(np.concatenate(values), view.ravel())
