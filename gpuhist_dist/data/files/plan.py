"""How a file is to be read, and the pieces into which it is cut for that."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import pyarrow as pa

Format = Literal["parquet", "csv", "libsvm"]

PIECE_BYTES = 32 * 2**20
ENTRIES = "entries"  # the column that lists the indices and values in each row of a LIBSVM file
TOTAL_ROW = b"total row"  # in a piece's metadata: why its last row looks like a total


@dataclass(frozen=True)
class ReadOptions:
    """What the user said about the files. None means: find out."""

    format: Format | None = None
    header: bool | None = None
    delimiter: str | None = None
    encoding: str = "utf-8"
    decimal_comma: bool = False
    date_format: str | None = None
    missing: tuple[str, ...] = ()
    expected_columns: tuple[str, ...] = ()  # names that the header is known to hold
    piece_bytes: int | None = PIECE_BYTES  # None reads each file whole
    verbatim: bool = False  # cells are not trimmed, and only those in `missing` are missing

    def for_folder_keys(self) -> "ReadOptions":
        """A program wrote these: in region=NA, NA is a name, and in rate=1.250 that is a point."""
        return dataclasses.replace(self, verbatim=True, decimal_comma=False)


# Reads the named columns of some rows. It pickles, and can run on any worker.
Piece = Callable[[Sequence[str]], pa.Table]


@dataclass(frozen=True)
class FilePlan:
    format: Format
    columns: tuple[str, ...]
    pieces: tuple[Piece, ...]
    named: bool = True  # False if the columns are only numbered
    notes: tuple[str, ...] = ()
    keys: tuple[str, ...] = ()  # the columns that come from the names of folders
    blank: tuple[str, ...] = ()  # numbered columns that only trailing separators make

    def is_text(self, column: str) -> bool:
        """Whether a column is read as text that has yet to be given a type."""
        if self.format == "libsvm":
            return column != ENTRIES
        return self.format == "csv" or column in self.keys
