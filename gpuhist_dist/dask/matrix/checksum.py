"""A hash of all of a partition's values, to tell if Dask has recomputed it with other rows.

That happens after a shuffle, with unseeded random numbers, or when the files have changed.
"""

import functools
import hashlib
import math
import weakref
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from gpuhist_dist.backend import Array, on_device, streams, to_host
from gpuhist_dist.data.convert.arrays import array_module
from gpuhist_dist.data.convert.sparse import is_sparse
from gpuhist_dist.threads import parallel_map

BLOCK_CELLS = 1 << 20

# By the id of each partition that lives, so that one which has not moved is read only once.
_known: dict[int, bytes] = {}


def checksum(partition: Any) -> bytes:
    if (known := _known.get(id(partition))) is not None:
        return known
    streams.wait_for_writers(partition)  # this is the first read of it
    parts = parallel_map(_hash_array, [partition] if partition.ndim == 1 else _columns(partition))
    found = hashlib.sha256(b"%d " % partition.shape[0] + b"".join(parts)).digest()[:16]
    weakref.finalize(partition, _known.pop, id(partition), None)
    _known[id(partition)] = found
    return found


def _columns(partition: Any) -> list[Any]:
    """A pandas frame's columns. Anything else is hashed whole."""
    if isinstance(partition, pd.DataFrame):
        return [column for _, column in partition.items()]
    return [partition]


def _hash_array(values: Any) -> bytes:
    return b"".join(map(_hash_numbers, _as_numbers(values)))


def _as_numbers(values: Any) -> Iterator[Array]:
    """Arrays that depend only on the values, and not on how these are laid out in memory."""
    if is_sparse(values):
        rows = values.tocsr()
        yield from (rows.indptr, rows.indices, rows.data)
    elif hasattr(values, "hash_values"):  # cuDF
        yield values.hash_values().values
    elif not isinstance(values, pd.Series):
        yield values.astype(str) if values.dtype.hasobject else values
    elif isinstance(values.dtype, np.dtype) and not values.dtype.hasobject:
        yield values.to_numpy()
    elif values.dtype.kind in "biuf":
        yield values.to_numpy(np.float64, na_value=np.nan)
    elif isinstance(values.dtype, pd.StringDtype):  # as Dask keeps text
        yield from _text_buffers(pa.array(values, pa.large_string()))
    else:
        codes, names = values.factorize()  # in the order of first appearance
        yield from (codes, pd.util.hash_pandas_object(names).to_numpy())


def _text_buffers(text: Any) -> Iterator[Array]:
    """The nulls, lengths and characters, which are much quicker to hash than to factorise."""
    if text.null_count:
        yield np.asarray(text.is_null())
        text = text.fill_null("")
    if len(text):
        text = text.combine_chunks() if isinstance(text, pa.ChunkedArray) else text
        _, ends, characters = text.buffers()
        offsets = np.frombuffer(ends, np.int64, len(text) + 1, 8 * text.offset)
        yield offsets - offsets[0] if offsets[0] else offsets
        yield np.frombuffer(characters or b"", np.uint8)[offsets[0] : offsets[-1]]


def _hash_numbers(array: Array) -> bytes:
    step = max(1, BLOCK_CELLS // max(1, math.prod(array.shape[1:])))
    blocks = [array[begin : begin + step] for begin in range(0, len(array), step)]
    if on_device(array):
        return weighted_sums(blocks).tobytes() if array.size else b""
    return np.array(parallel_map(_crc, blocks), np.uint32).tobytes()


def _crc(block: Array) -> int:
    return zlib.crc32(np.ascontiguousarray(block).reshape(-1).view(np.uint8))


def weighted_sums(blocks: list[Array]) -> Array:
    """Each block's words times random weights, modulo 2^64. Only the sums leave the device."""
    xp = array_module(blocks[0])
    weights, sums = xp.asarray(_weights()), []
    for block in blocks:
        # A word has at most 32 bits: two changes in the top bits of longer ones would cancel.
        words = xp.ascontiguousarray(block).reshape(-1).view(f"u{min(block.itemsize, 4)}")
        for begin in range(0, len(words), BLOCK_CELLS):
            part = words[begin : begin + BLOCK_CELLS]
            sums.append((part * weights[: len(part)]).sum(keepdims=True))
    return to_host(xp.concatenate(sums))


@functools.cache
def _weights() -> Array:
    return np.random.PCG64(0).random_raw(BLOCK_CELLS) | np.uint64(1)
