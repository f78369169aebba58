"""A shard's batches in a temporary file, for rows that are read often and need not fit memory."""

import mmap
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import IO, Any

import numpy as np

from gpuhist_dist.backend import Array, to_host
from gpuhist_dist.data.shard import Batch, Shard, SparseBatch
from gpuhist_dist.storage import as_storage_errors

ALIGNMENT = 8


def cache_on_disk(shard: Shard) -> Callable[[], Iterator[Batch]]:
    """Read the shard once, and return a replacement for its `batches`.

    The file has no name, so it goes away with its mapping, however the process ends.
    """
    folder = shard.page_folder
    with _writing(folder):
        file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
    with file.raw:  # closing the buffered file would repeat a write that has failed
        stored = [[_append(file, folder, one) for one in _arrays(rows)] for rows in shard.batches()]
        _append(file, folder, np.zeros(1, np.uint8))  # an empty file cannot be mapped
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

    def batches() -> Iterator[Batch]:
        for locations in stored:
            arrays = [np.ndarray(shape, dtype, mapped, start) for shape, dtype, start in locations]
            if len(arrays) == 1:
                yield arrays[0]
            else:
                yield SparseBatch(arrays[0], arrays[1], arrays[2], shard.schema.n_features)

    return batches


def _arrays(batch: Batch) -> list[Array]:
    if isinstance(batch, SparseBatch):
        return [batch.row_start, batch.features, batch.values]
    return [batch]


def _append(file: IO[bytes], folder: str | None, array: Array) -> tuple[Any, Any, int]:
    """Returns the array's shape, type and position in the file."""
    host, start = np.ascontiguousarray(to_host(array)), file.tell()
    with _writing(folder):
        file.write(host.data)
        file.write(bytes(-host.nbytes % ALIGNMENT))
        file.flush()
    return host.shape, host.dtype, start


def _writing(folder: str | None) -> AbstractContextManager[None]:
    return as_storage_errors(
        f"cannot keep the iterator's rows in {folder or 'the temporary folder'}",
        "give it a cache_prefix in a folder with room, or set TMPDIR",
    )
