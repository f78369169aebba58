"""Sorts integers in place."""

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.runtime.cpu.jit import helper


@helper
def sort_keys(keys: Array, count: int) -> None:
    """Heapsort, which unlike Numba's own sort needs no memory."""
    start = count >> 1
    while count > 1:
        if start:
            start -= 1
        else:
            count -= 1
            keys[0], keys[count] = keys[count], keys[0]
        at, key = start, keys[start]
        while 2 * at + 1 < count:
            child = 2 * at + 1
            child += child + 1 < count and keys[child + 1] > keys[child]
            if keys[child] <= key:
                break
            keys[at], at = keys[child], child
        keys[at] = key
