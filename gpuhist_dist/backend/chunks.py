"""Consecutive cells of a column, in the buffers that Arrow, pandas or NumPy keeps them in."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuhist_dist.backend.arrays import Array


class Chunk(NamedTuple):
    """`values` are numbers of any real dtype and stride or, if there is a `table`, indices into it.

    A table ends with the entry for a missing cell, which the index -1 reads. `validity` is Arrow's
    bitmap: cell i is null unless bit `first_bit + i` is set, and its value is then arbitrary.
    """

    values: Array
    validity: NDArray[np.uint8] | None = None
    first_bit: int = 0  # from 0 to 7
    table: NDArray[np.float32] | None = None

    def slice(self, begin: int, end: int) -> "Chunk":
        values = self.values[begin:end]
        if self.validity is None:
            return Chunk(values, None, 0, self.table)
        byte, bit = divmod(self.first_bit + begin, 8)
        return Chunk(values, self.validity[byte:][: (bit + len(values) + 7) // 8], bit, self.table)

    def split(self, max_cells: int) -> list["Chunk"]:
        return [self.slice(at, at + max_cells) for at in range(0, len(self.values), max_cells)]

    def nulls(self) -> NDArray[np.bool_]:
        assert self.validity is not None
        bits = np.unpackbits(~self.validity, bitorder="little")
        return bits[self.first_bit :][: len(self.values)].view(np.bool_)

    def filled(self, null: float, dtype: type) -> Array:
        """The values, with `null` in the null cells. They are cast only if there can be any."""
        if self.validity is None:
            return self.values
        with np.errstate(invalid="ignore"):
            values = self.values.astype(dtype)
        np.putmask(values, self.nulls(), null)
        return values
