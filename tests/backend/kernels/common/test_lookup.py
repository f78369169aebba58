"""Searches of sparse rows on the CPU, whose last step compares a window of entries at once."""

import numpy as np
import pytest

from gpuhist_dist.backend.kernels.common.lookup_cpu import find_entry
from gpuhist_dist.backend.runtime.cpu.jit import bare


@bare
def find_all(row_start, features, found):
    for row in range(found.shape[0]):
        for feature in range(found.shape[1]):
            found[row, feature] = find_entry(row_start, features, row, feature)


@pytest.mark.parametrize(
    "lengths", [[0], [1, 0, 30], [32], [0, 33, 0], [5, 64, 65, 0, 200, 31, 2, 1, 0]], ids=str
)
def test_every_entry_is_found_and_no_neighbour_is(lengths):
    rng = np.random.default_rng(0)
    present = np.array([rng.permutation(200) < length for length in lengths])
    found = np.empty(present.shape, np.int64)
    find_all(np.cumsum([0, *lengths]), np.nonzero(present)[1].astype(np.int32), found)
    expected = np.where(present, present.cumsum().reshape(present.shape) - 1, -1)
    np.testing.assert_array_equal(found, expected)
