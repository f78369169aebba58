"""How a file is to be read, and the pieces into which it is cut for that."""

import dataclasses
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

import pyarrow as pa

Format = Literal["parquet", "csv", "libsvm"]

PIECE_BYTES = 64 * 2**20  # smaller ones spend more of their time in Python, one thread at a time
ENTRIES = "entries"  # the column that lists the indices and values in each row of a LIBSVM file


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
    piece_bytes: int = PIECE_BYTES
    split_text: bool = True  # False reads each text file from its start, as one piece
    needs_pandas: bool = False  # to hash query ids, or to convert periods
    verbatim: bool = False  # cells are not trimmed, and only those in `missing` are missing

    def for_folder_keys(self) -> "ReadOptions":
        """A program wrote these: in region=NA, NA is a name, and in rate=1.250 that is a point."""
        return dataclasses.replace(self, verbatim=True, decimal_comma=False)


@dataclass(frozen=True)
class RawBatch:
    """Consecutive rows of a file, as it stores them."""

    table: pa.Table
    n_bytes: int  # of the file that they account for
    total_row: str | None = None  # why the last row looks like a spreadsheet's total
    text: Mapping[str, ReadOptions] = field(default_factory=dict)  # columns yet to be given a type
    sparse: bool = False  # whether it has LIBSVM's entries


Decode = Callable[[], RawBatch]


class Piece(Protocol):
    """A range of a file that one task reads. It pickles, and can be read on any worker."""

    @property
    def n_bytes(self) -> int: ...

    def batches(self, columns: Sequence[str], coded: Collection[str]) -> Iterator[Decode]:
        """At least one, and the same each time. Iterating does what must be done in order, such
        as unpacking; the calls do the rest, and may run side by side.

        Text in the `coded` columns may come as dictionaries.
        """


@dataclass(frozen=True)
class FilePlan:
    format: Format
    columns: tuple[str, ...]
    pieces: tuple[Piece, ...]
    named: bool = True  # False if the columns are only numbered
    notes: tuple[str, ...] = ()
    keys: Mapping[str, str | None] = field(default_factory=dict)  # columns from names of folders
    blank: tuple[str, ...] = ()  # numbered columns that only trailing separators make
    plain_text: Collection[str] = ()  # Parquet's text columns, less those typed as dictionaries
    has_periods: bool = False
    n_rows: int | None = None  # if the file tells
