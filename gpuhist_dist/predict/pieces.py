"""Cuts batches of any size and place into pieces that a kernel can take."""

from collections.abc import Iterable, Iterator

from gpuhist_dist.backend import Backend, on_device
from gpuhist_dist.backend.records import Rows
from gpuhist_dist.data.pieces import as_rows, slice_rows
from gpuhist_dist.data.shard import Batch, SparseBatch

PIECE_BYTES = 2**28


def _is_on_device(batch: Batch) -> bool:
    return on_device(batch.values if isinstance(batch, SparseBatch) else batch)


def pieces(
    batches: Iterable[Batch], backend: Backend, work_bytes: int = 0
) -> Iterator[tuple[int, Rows]]:
    """Each piece's first row, and its rows in the back end's memory.

    Neither what is copied nor the caller's `work_bytes` for each row go beyond PIECE_BYTES.
    """
    offset = 0
    for batch in batches:
        copied = _is_on_device(batch) != (backend.name == "cuda")
        begin = 0
        while begin < len(batch):
            end = min(len(batch), begin + PIECE_BYTES // work_bytes) if work_bytes else len(batch)
            end = max(begin + 1, min(end, _fitting(batch, begin)) if copied else end)
            piece = batch if end - begin == len(batch) else slice_rows(batch, begin, end)
            yield offset + begin, as_rows(backend, _moved(piece, backend))
            begin = end
        offset += len(batch)


def _fitting(batch: Batch, begin: int) -> int:
    """The end of the rows that fit into a piece."""
    if not isinstance(batch, SparseBatch):
        return begin + PIECE_BYTES // (4 * batch.shape[1])
    starts = batch.row_start
    return int(starts.searchsorted(starts[begin : begin + 1] + PIECE_BYTES // 8, "right")[0]) - 1


def _moved(batch: Batch, backend: Backend) -> Batch:
    if isinstance(batch, SparseBatch):
        starts, features, values = map(
            backend.asarray, (batch.row_start, batch.features, batch.values)
        )
        return SparseBatch(starts, features, values, batch.n_features)
    backwards = not on_device(batch) and min(batch.strides) < 0
    return backend.asarray(batch.copy() if backwards else batch)
