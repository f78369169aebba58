"""Some rows of a shard, such as a fold's, as a shard that holds no copy of their values."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from gpuhist_dist.backend import Array, Backend, streams
from gpuhist_dist.data.convert.targets import take_targets
from gpuhist_dist.data.rows import take_from_batch
from gpuhist_dist.data.shard import Batch, Shard, converted, values_of


class RowSubset:
    """Serves as a shard's `batches`, and gathers the rows from those of `source` in each pass.

    If there is a `binned_with`, training makes no such pass. It reads that shard's bins, which are
    those of all rows, through a mask.
    """

    def __init__(
        self,
        source: Callable[[], Iterable[Batch]],
        chosen: NDArray[np.bool_],
        binned_with: Shard | None,
    ) -> None:
        self._source, self.binned_with = source, binned_with
        self._bits = np.packbits(chosen, bitorder="little")
        self._masks: dict[str, Array] = {}  # by device

    def __call__(self) -> Iterator[Batch]:
        chosen, start = np.unpackbits(self._bits, bitorder="little"), 0
        for batch in map(converted, self._source()):
            if len(rows := np.flatnonzero(chosen[start : start + len(batch)])):
                taken = take_from_batch(batch, rows)
                streams.finish(values_of(taken))
                yield taken
            start += len(batch)

    def mask(self, backend: Backend) -> Array:
        """The words that row_mask.cu describes, in the back end's memory."""
        if backend.device_name not in self._masks:
            bits = np.pad(self._bits, (0, -len(self._bits) % 4)).view(np.uint32)
            counts = np.bitwise_count(bits).astype(np.int64)
            words = (np.cumsum(counts) - counts) << 32 | bits
            self._masks[backend.device_name] = backend.asarray(words)
        return self._masks[backend.device_name]


def subset_shard(source: Shard, chosen: NDArray[np.bool_], binned_with: Shard | None) -> Shard:
    """The chosen rows, in their order, with targets of their own."""
    rows = np.flatnonzero(chosen)
    return dataclasses.replace(
        source,
        n_rows=len(rows),
        batches=RowSubset(source.batches, chosen, binned_with),
        targets=take_targets(source.targets, rows),
        binned=None,
    )


def shared_bins(shard: Shard) -> Shard | None:
    """The shard of which this one is a subset, if it uses that one's bins."""
    whole = shard.batches.binned_with if isinstance(shard.batches, RowSubset) else None
    # A setter may have changed which columns are categorical.
    return whole if whole and whole.schema.types == shard.schema.types else None
