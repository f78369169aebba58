"""A column of text or categories as indices into its distinct values."""

import itertools
import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gpuhist_dist.backend import Array, on_device, to_host
from gpuhist_dist.backend.chunks import Chunk
from gpuhist_dist.data.convert.arrays import array_module, concatenate
from gpuhist_dist.data.convert.arrow import ROWS_PER_TASK, arrow_chunks, to_arrow, to_numpy
from gpuhist_dist.model.schema import Categories
from gpuhist_dist.threads import parallel_map

# Chunks that share a dictionary, and the position in the whole column's `values` of each of its
# entries. The position of a null is -1, and a last -1 follows for the index -1 to read.
Run = tuple[NDArray[np.intp], list[Chunk]]


class DictionaryEncoded:
    """`values` is a pandas index or an Arrow array. It may list values that no row has."""

    def __init__(self, values: Any, runs: list[Run]) -> None:
        self.values, self._runs = values, runs
        self._used: list[int] | None = None

    @classmethod
    def of_indices(cls, values: Any, indices: Array) -> "DictionaryEncoded":
        return cls(values, [(np.append(np.arange(len(values)), -1), [Chunk(indices)])])

    def integer_type(self) -> str | None:
        """NumPy's name for the type of the values, if they are integers."""
        kind = self.values.type if isinstance(self.values, pa.Array) else self.values.dtype
        found = re.match(r"u?int\d+", str(kind).lower())
        return found[0] if found else None

    def used(self) -> list[int]:
        """The positions that occur. A dtype may list more, which must not change a model."""
        if self._used is None:
            tasks = [
                (positions, part)
                for positions, chunks in self._runs
                for chunk in chunks
                for part in chunk.split(max(ROWS_PER_TASK, len(positions)))
            ]
            seen = np.zeros(len(self.values) + 1, np.bool_)
            # Other threads would not be on the stream of a cuDF column.
            on_gpu = any(on_device(chunk.values) for _, chunk in tasks[:1])
            for found in (map if on_gpu else parallel_map)(_positions_in, tasks):
                seen[found] = True
            self._used = np.flatnonzero(seen[:-1]).tolist()
        return self._used

    def objects(self, positions: list[int]) -> list[Any]:
        """Only these become Python objects, so that millions of ids are refused quickly."""
        chosen = np.array(positions, np.int64)
        if isinstance(self.values, pa.Array):
            return self.values.take(to_arrow(chosen)).to_pylist()
        return (self.values if len(chosen) == len(self.values) else self.values[chosen]).tolist()

    def names(self, positions: list[int]) -> Categories:
        return category_names(self.objects(positions))

    @property
    def indices(self) -> NDArray[np.intp]:
        """Each row's position in `values`, or -1, on the host."""
        parts = [
            positions[to_host(chunk.filled(-1, np.intp))]
            for positions, chunks in self._runs
            for chunk in chunks
        ]
        return concatenate(parts or [np.empty(0, np.intp)])

    def recoded(self, codes: NDArray[np.float32]) -> list[Chunk]:
        """Chunks in which `values[i]` reads as `codes[i]`, and a missing cell as `codes[-1]`."""
        tables = [(codes[positions], chunks) for positions, chunks in self._runs]
        return [chunk._replace(table=table) for table, chunks in tables for chunk in chunks]


def _positions_in(task: tuple[NDArray[np.intp], Chunk]) -> NDArray[np.intp]:
    positions, chunk = task
    seen = array_module(chunk.values).zeros(len(positions), np.bool_)
    seen[chunk.filled(-1, np.intp)] = True
    return positions[to_host(seen)]


def encode(cells: pa.ChunkedArray) -> DictionaryEncoded:
    """Arrow's dictionaries are kept. Other cells are hashed in parts, each with its own."""
    if pa.types.is_dictionary(cells.type):
        parts, kind = cells.chunks, cells.type.value_type
    else:
        slices = [cells[at : at + ROWS_PER_TASK] for at in range(0, len(cells), ROWS_PER_TASK)]
        encoded = parallel_map(lambda part: _hashable(part).dictionary_encode().chunks, slices)
        parts, kind = list(itertools.chain(*encoded)), cells.type
    dictionaries, indices = [], []
    for dictionary, sharing in itertools.groupby(parts, lambda part: part.dictionary):
        dictionaries.append(_hashable(dictionary))
        indices.append(arrow_chunks(pa.chunked_array([part.indices for part in sharing])))

    values = pa.concat_arrays(dictionaries or [_hashable(pa.nulls(0, kind))])
    positions = np.arange(len(values))
    if len(dictionaries) > 1:
        merged = values.dictionary_encode(null_encoding="encode")
        values, positions = merged.dictionary, to_numpy(merged.indices).astype(np.intp)
    blank = to_numpy(pc.is_null(values, nan_is_null=True).cast(pa.uint8()))
    positions[blank[positions] != 0] = -1
    ends = itertools.pairwise([0, *itertools.accumulate(map(len, dictionaries))])
    each = [np.append(positions[begin:end], -1) for begin, end in ends]
    return DictionaryEncoded(values, list(zip(each, indices, strict=True)))


def _hashable(cells: Any) -> Any:
    return cells.cast(pa.large_string()) if pa.types.is_string_view(cells.type) else cells


def category_names(values: list[Any]) -> Categories:
    """Integers if all are whole numbers, and otherwise text: what a model file can hold."""
    if set(map(type, values)) == {str}:
        return tuple(values)
    names = [_category_name(value) for value in values]
    if all(isinstance(name, int) for name in names):
        return tuple(names)
    return tuple(map(str, names))


def _category_name(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    whole = isinstance(value, int) or (isinstance(value, float) and value.is_integer())
    return int(value) if whole and -(2**63) <= value < 2**63 else str(value)
