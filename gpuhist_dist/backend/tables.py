"""Tables through which many replays of a CUDA graph get their inputs and leave their results.

A graph always reads and writes the same arrays. So it begins by copying the next row of one table
into its inputs, and ends by copying its results to the next row of another. The host then needs
only one upload and one download for many replays.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.base import Backend, as_words


class _Table:
    """Word 0 is the cursor of tables.cu. A row is the words of `arrays`, one after another."""

    def __init__(self, backend: Backend, arrays: Sequence[Array], max_rows: int) -> None:
        self._backend, self._arrays = backend, [as_words(array) for array in arrays]
        self._ends = list(itertools.accumulate(map(len, self._arrays)))
        self._words = backend.zeros(1 + max_rows * self._ends[-1], np.int64)

    def _rows(self, count: int) -> Array:
        assert count * self._ends[-1] < len(self._words), "more rows than the table holds"
        return self._words[: 1 + count * self._ends[-1]]


class InputTable(_Table):
    def upload(self, values: Sequence[NDArray[Any]]) -> None:
        """Replace the rows, after the work so far. Each array's `values` are [row, ...]."""
        rows = np.hstack(
            [as_words(each).reshape(len(each), each[0].nbytes // 8) for each in values]
        )
        self._backend.start_write(self._rows(len(rows)), np.append(0, rows))

    def load_row(self) -> None:
        self._backend.kernels.copy_next_row(self._words, self._arrays, False)


class ResultTable(_Table):
    def store_row(self) -> None:
        self._backend.kernels.copy_next_row(self._words, self._arrays, True)

    def take_rows(self, count: int) -> list[Array]:
        """Each array's part [row, word] of the `count` rows, valid until another is stored."""
        self._backend.clear(self._words[:1])
        rows = self._rows(count)[1:].reshape(count, self._ends[-1])
        return [rows[:, begin:end] for begin, end in itertools.pairwise([0, *self._ends])]
