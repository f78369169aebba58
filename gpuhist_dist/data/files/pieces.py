"""A piece of a file with what is to be read from it, as it is sent to a worker."""

import dataclasses
import functools
import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from gpuhist_dist.data.files.conversion import BatchOrigin, ColumnTypes, TypedBatch
from gpuhist_dist.data.files.data_file import CHANGED
from gpuhist_dist.data.files.plan import Decode, Piece, ReadOptions
from gpuhist_dist.errors import DataError

_importing = threading.Lock()


def _settle_pandas(needed: bool) -> None:
    """Narwhals fails on finding pandas half imported by another thread. So whatever would import
    it does so here, before any batch is converted: Arrow, and this package if `needed`."""
    with _importing:
        pa.array([0]).to_numpy()
        if needed:
            import pandas  # noqa: F401


@dataclass(frozen=True)
class FileColumnMap:
    """Where one file has the columns that are wanted."""

    names: Mapping[str, str]  # the file's own name for each
    stored: Sequence[str]  # the own names to read
    coded: Collection[str]  # those of them that are to keep their dictionaries
    keys: Mapping[str, str | None]  # the own names that folders give, and their values
    text: Mapping[str, ReadOptions]  # the wanted columns that are text yet to be given a type


@dataclass(frozen=True)
class SourcePiece:
    path: str
    number: int
    piece: Piece
    columns: FileColumnMap
    origins: tuple[BatchOrigin, ...] = ()  # of its batches, once it has been surveyed

    def calls(
        self,
        function: Callable[[TypedBatch], Any],
        types: ColumnTypes,
        wanted: Callable[[BatchOrigin], bool] = lambda origin: True,
    ) -> Iterator[Callable[[], Any]]:
        """Read the piece, and yield for each wanted batch a call that gives it to the function."""
        _settle_pandas(types.options.needs_pandas)
        count = 0
        for count, decode in enumerate(
            self.piece.batches(self.columns.stored, self.columns.coded), 1
        ):
            origin = BatchOrigin(self.path, (self.number, count - 1))
            if self.origins:
                self._check_unchanged(count <= len(self.origins))
                origin = self.origins[count - 1]
            if wanted(origin):
                yield functools.partial(self._call, function, types, decode, origin)
        self._check_unchanged(count >= len(self.origins))

    def _call(
        self,
        function: Callable[[TypedBatch], Any],
        types: ColumnTypes,
        decode: Decode,
        origin: BatchOrigin,
    ) -> Any:
        try:
            raw, columns = decode(), self.columns
            table = raw.table
            self._check_unchanged(not self.origins or len(table) == origin.n_rows)
            for name, key in columns.keys.items():
                table = table.append_column(
                    name, pa.repeat(pa.scalar(key, pa.string()), len(table))
                )
            table = table.select(list(columns.names.values())).rename_columns(list(columns.names))
            raw = dataclasses.replace(raw, table=table, text=columns.text)
            return function(TypedBatch(raw, origin, types))
        except MemoryError:  # Arrow's is also one of its own exceptions
            raise
        except (pa.ArrowException, UnicodeError) as error:
            raise DataError(f"cannot read {self.path}: {error}") from None

    def _check_unchanged(self, same: bool) -> None:
        """Not every file system gives a file a version."""
        if not same:
            raise DataError(f"cannot read {self.path}: {CHANGED}")
