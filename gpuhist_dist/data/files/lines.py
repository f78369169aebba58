"""Text files as blocks of whole lines, which are parsed side by side.

Plain UTF-8 is cut into ranges of bytes, each of which is a piece. Other text can only be read from
its start, and is one piece of many blocks.
"""

import codecs
import contextlib
import functools
import io
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc

from gpuhist_dist.data.files.advice import ReadError
from gpuhist_dist.data.files.compression import open_unpacked
from gpuhist_dist.data.files.data_file import DataFile
from gpuhist_dist.data.files.plan import Decode, RawBatch, ReadOptions
from gpuhist_dist.errors import DataError

SAMPLE_LINES = 500
SAMPLE_CHARACTERS = 2**20
MAX_LINE_CHARACTERS = 2**28
MAX_CELL_BYTES = 2**26
SMALL_READ_BYTES, LARGE_READ_BYTES = 2**16, 2**22
BYTE_ORDER_MARK = "\ufeff"


class SplitInsideCell(DataError):
    """A range of a file ends inside a quoted cell, so the file must be read from its start."""


@dataclass(frozen=True)
class TextBlock:
    file: DataFile
    encoding: str
    utf8: memoryview
    offset: int  # in the file's text, as UTF-8
    n_bytes: int  # of the stored file
    whole: bool  # whether the file has no other block

    def text(self) -> str:
        return str(self.utf8, "utf-8")

    def line_at(self, offset: int) -> int:
        """The line number of an offset in this block. Slow, and meant for errors."""
        line, left = 1, self.offset + offset
        with _open_text(self.file, self.encoding, LARGE_READ_BYTES) as (text, _):
            while left > 0 and (part := (text.read(LARGE_READ_BYTES) + text.readline()).encode()):
                part, left = part[:left], left - len(part)
                line += part.count(b"\n") + part.count(b"\r") - part.count(b"\r\n")
        return line


Parse = Callable[[TextBlock, Sequence[str]], RawBatch]


@dataclass(frozen=True)
class TextPiece:
    """The lines that begin in a range of bytes. Without an `end`, all from `start` on."""

    file: DataFile
    options: ReadOptions
    parse: Parse
    closed_quotes: str | None  # a pattern for text that does not end inside a quoted cell
    start: int
    end: int | None = None

    @property
    def n_bytes(self) -> int:
        return self.file.size if self.end is None else self.end - self.start

    def batches(self, columns: Sequence[str], coded: Collection[str] = ()) -> Iterator[Decode]:
        for block in self._stream() if self.end is None else [self._range(self.end)]:
            yield functools.partial(self.parse, block, columns)

    def _range(self, end: int) -> TextBlock:
        first = max(self.start - 1, 0)  # the byte before shows whether a line begins at `start`
        with self.file.open_stored() as stream:
            stream.seek(first)
            raw = stream.read(end - first + SMALL_READ_BYTES)
            begin = self.start and (raw.find(b"\n", 0, end - first) + 1 or len(raw))
            while not (stop := raw.find(b"\n", end - first - 1) + 1):
                if begin == len(raw) or not (more := stream.read(len(raw))):
                    stop = len(raw)
                    break
                raw += more
                _check_length(self.file, len(raw) - (end - first))
        lines = memoryview(raw)[begin:stop]
        if self._ends_in_quotes(raw, begin, stop):
            raise SplitInsideCell(self.file.path)
        try:
            _as_cell(lines).cast(pa.large_string())
        except pa.ArrowInvalid:
            with _decoding(self.file, "utf-8"):
                str(lines, "utf-8")
        return TextBlock(self.file, "utf-8", lines, first + begin, self.n_bytes, whole=False)

    def _stream(self) -> Iterator[TextBlock]:
        file, encoding, size = self.file, self.options.encoding, self.options.piece_bytes
        with _open_text(file, encoding, LARGE_READ_BYTES) as (text, stored_position):
            offset = position = 0
            while offset < self.start and (line := text.readline()):
                offset += len(line.encode())
            last = False
            while not last:
                lines = text.read(size)
                last = len(lines) < size
                raw = (lines + _read_line(text, file)).encode()
                if self._ends_in_quotes(raw):
                    raw += self._rest_of_row(text, raw)
                before, position = position, file.size if last else stored_position()
                whole = last and offset == self.start
                yield TextBlock(file, encoding, memoryview(raw), offset, position - before, whole)
                offset += len(raw)

    def _rest_of_row(self, text: IO[str], raw: bytes) -> bytes:
        rest = bytearray()
        while len(rest) < MAX_CELL_BYTES and (line := _read_line(text, self.file).encode()):
            rest += line
            if not self._ends_in_quotes(b'"' + line):
                return bytes(rest)
        raise quote_not_closed(self.file, raw.rpartition(b'"')[2][:320].decode(errors="ignore"))

    def _ends_in_quotes(self, raw: bytes, begin: int = 0, stop: int | None = None) -> bool:
        if self.closed_quotes is None or (last := raw.rfind(b'"', begin, stop)) < 0:
            return False

        def closed(lines: bytes | memoryview) -> bool:
            return matches(lines, self.closed_quotes or "")

        # Mostly the last line with a quote ends outside a cell, whether or not it began in one.
        line = raw[max(begin, raw.rfind(b"\n", begin, last) + 1) : last + 1]
        return not ((closed(line) and closed(b'"' + line)) or closed(memoryview(raw)[begin:stop]))


def matches(raw: bytes | memoryview, pattern: str) -> bool:
    return bool(pc.match_substring_regex(_as_cell(raw), pattern).true_count)


def _as_cell(raw: bytes | memoryview) -> pa.Array:
    """Without a copy, for Arrow's functions, which release the GIL."""
    offsets = pa.array([0, len(raw)], pa.int64()).buffers()[1]
    return pa.Array.from_buffers(pa.large_binary(), 1, [None, offsets, pa.py_buffer(raw)])


def text_pieces(
    file: DataFile,
    options: ReadOptions,
    lines: Sequence[str],
    parse: Parse,
    closed_quotes: str | None = None,
    lines_above: int = 0,
) -> tuple[TextPiece, ...]:
    """Pieces for the file below its first `lines_above`. `lines` is its `first_lines`."""
    start, step = len("".join(lines[:lines_above]).encode()), options.piece_bytes
    piece = functools.partial(TextPiece, file, options, parse, closed_quotes)
    plain = not file.compressed and codecs.lookup(options.encoding).name == "utf-8"
    plain &= not any(line.endswith("\r") for line in lines)
    if not (plain and options.split_text) or file.size - start <= step:
        return (piece(start),)
    return tuple(piece(at, min(at + step, file.size)) for at in range(start, file.size, step))


def quote_not_closed(file: DataFile, after: str) -> DataError:
    return DataError(f"{file.path} has a quote that is not closed, before {after[:80]!r}")


def first_lines(file: DataFile, encoding: str) -> list[str]:
    """A sample of whole lines, with their ends and any byte-order mark."""
    lines: list[str] = []
    size = 0
    with _open_text(file, encoding, SMALL_READ_BYTES) as (text, _):
        while len(lines) < SAMPLE_LINES and (size < SAMPLE_CHARACTERS or len(lines) < 10):
            if not (line := _read_line(text, file)):
                break
            lines.append(line)
            size += len(line)
    return lines


def _read_line(text: IO[str], file: DataFile) -> str:
    line = text.readline(MAX_LINE_CHARACTERS)
    _check_length(file, len(line))
    return line


def _check_length(file: DataFile, length: int) -> None:
    if length >= MAX_LINE_CHARACTERS:
        raise DataError(
            f"{file.path} has a line over the limit of {MAX_LINE_CHARACTERS:,} characters"
        )


@contextlib.contextmanager
def _open_text(
    file: DataFile, encoding: str, read_bytes: int
) -> Iterator[tuple[IO[str], Callable[[], int]]]:
    with open_unpacked(file, read_bytes) as (stream, position), _decoding(file, encoding):
        text = io.TextIOWrapper(stream, encoding, newline="")
        # Its reads bypass the stream's buffer, so each 8 KiB would be a request.
        text._CHUNK_SIZE = SMALL_READ_BYTES  # type: ignore[attr-defined]
        yield text, position


@contextlib.contextmanager
def _decoding(file: DataFile, encoding: str) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise ReadError(
            f"{file.path} is neither Parquet nor {encoding} text ({error})",
            "save it as CSV in UTF-8, or name its encoding, as in {encoding} (or utf-16)",
            {"encoding": "cp1252"},
        ) from None
