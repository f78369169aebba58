"""Text files as runs of whole lines, which workers can read side by side."""

import codecs
import io
import itertools
import re
from dataclasses import dataclass

from gpuhist_dist.data.files.data_file import DataFile
from gpuhist_dist.data.files.plan import ReadOptions
from gpuhist_dist.errors import DataError

SAMPLE_LINES = 500
SAMPLE_CHARACTERS = 2**20
MAX_LINE_CHARACTERS = 2**28
BYTE_ORDER_MARK = "\ufeff"
LINE_END = re.compile(rb"\r\n?|\n")


@dataclass(frozen=True)
class LineRange:
    """The lines that begin in a range of bytes. An end of None is the end of the file."""

    file: DataFile
    encoding: str
    start: int
    end: int | None
    whole: bool  # whether the file has no other range

    def read(self) -> bytes:
        """As UTF-8."""
        with self.file.open() as stream:
            if self.whole:
                return _as_utf8(stream.read(), self.file, self.encoding)[self.start :]
            if self.start:
                stream.seek(self.start - 1)
                if stream.read(1) != b"\n":
                    stream.readline()
            raw = stream.read(-1 if self.end is None else max(0, self.end - stream.tell()))
            if raw and not raw.endswith(b"\n"):
                raw += stream.readline()
            return _as_utf8(raw, self.file, self.encoding)

    def line_of(self, raw: bytes, offset: int) -> int:
        """The line number of an offset in what `read` gave. Slow, and meant for errors."""
        with self.file.open() as stream:
            if self.whole:
                text = _as_utf8(stream.read(), self.file, self.encoding)
                above = len(LINE_END.findall(text, 0, self.start))
            else:
                ends = itertools.accumulate(map(len, stream), initial=0)
                above = sum(1 for _ in itertools.takewhile(lambda end: end < self.start, ends))
        return above + len(LINE_END.findall(raw, 0, offset)) + 1


def line_ranges(file: DataFile, options: ReadOptions, above: str = "") -> list[LineRange]:
    """Ranges that cover the file after `above`, which is its title and header."""
    start, step = len(above.encode()), options.piece_bytes
    plain = not file.compressed and codecs.lookup(options.encoding).name == "utf-8"
    plain &= above[-1:] in ("", "\n")
    if not (step and plain) or file.size - start <= step:
        return [LineRange(file, options.encoding, start, None, whole=True)]
    bounds = itertools.pairwise([*range(start, file.size, step), None])
    return [
        LineRange(file, options.encoding, begin or 0, end, whole=False) for begin, end in bounds
    ]


def first_lines(file: DataFile, encoding: str) -> list[str]:
    """A sample of whole lines, with their ends and any byte-order mark."""
    lines: list[str] = []
    size = 0
    with file.open() as stream:
        text = io.TextIOWrapper(stream, encoding, newline="")
        try:
            while len(lines) < SAMPLE_LINES and (size < SAMPLE_CHARACTERS or len(lines) < 10):
                if not (line := text.readline(MAX_LINE_CHARACTERS)):
                    break
                if len(line) == MAX_LINE_CHARACTERS:
                    raise DataError(
                        f"{file.path} has a line over the limit of {len(line):,} characters"
                    )
                lines.append(line)
                size += len(line)
        except UnicodeError as error:
            raise _not_text(file, encoding, error) from None
    return lines


def _as_utf8(raw: bytes, file: DataFile, encoding: str) -> bytes:
    try:
        return raw.decode(encoding).encode()
    except UnicodeError as error:
        raise _not_text(file, encoding, error) from None


def _not_text(file: DataFile, encoding: str, error: UnicodeError) -> DataError:
    return DataError(
        f"{file.path} is neither Parquet nor {encoding} text ({error}); save it as CSV in UTF-8, "
        "or name its encoding, as in --encoding cp1252 or --encoding utf-16"
    )
