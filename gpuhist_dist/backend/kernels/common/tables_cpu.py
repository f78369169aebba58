"""Copies between a few arrays and the next row of a table: see backend/tables.py."""

from collections.abc import Sequence

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.runtime.cpu.launcher import CpuLauncher


def copy_next_row(cpu: CpuLauncher, table: Array, arrays: Sequence[Array], to_table: bool) -> None:
    at = 1 + int(table[0]) * sum(map(len, arrays))
    table[0] += 1
    for array in arrays:
        cells = table[at : (at := at + len(array))]
        target, source = (cells, array) if to_table else (array, cells)
        target[:] = source
