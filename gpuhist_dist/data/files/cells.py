"""The type of a column of text cells, decided over all of its pieces, and their conversion."""

import contextlib
import datetime
import enum
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuhist_dist.data.convert.categories import tidy
from gpuhist_dist.data.files.plan import ReadOptions

_SPELLINGS = ("NA", "N/A", "#N/A", "#NA", "<NA>", "NaN", "-NaN", "NULL", "NaT")
MISSING = (
    *("", "?", "\\N", "None", "__HIVE_DEFAULT_PARTITION__"),
    *sorted({case(word) for word in _SPELLINGS for case in (str, str.lower, str.upper, str.title)}),
)
MAX_EXAMPLES = 20
PROBED_CELLS = 200
INTEGER_TYPES = (pa.int64(), pa.uint64())  # exact, as ids and queries must be


class CellPattern(enum.Enum):
    """A cell has the first of these patterns that it matches."""

    DASH = r"-+|\.|\x{2013}|\x{2014}|none"  # missing, unless its column is of text
    ZERO_PADDED = r"0\d+"
    NUMBER = r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)"
    BOOLEAN = r"true|false"
    TIME = r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)? ?(Z|UTC|[+-]\d\d(:?\d\d)?)?)?"
    CLOCK = r"\d\d?:[0-5]\d(:[0-5]\d(\.\d+)?)?"
    NONSTANDARD_TIME = (
        r"(\d\d?[-/.]\d\d?[-/.]\d\d(\d\d)?|\d{4}[-/.]\d\d?[-/.]\d\d?"
        r"|\d\d?[- ][a-z]{3,9}\.?[- ]\d\d(\d\d)?|[a-z]{3,9}\.? \d\d?,? \d{4})(,?[T ]\d\d?:.*)?"
    )
    FORMATTED_NUMBER = (
        r"[-+(\x{2212}\p{Sc}\p{Zs}]*[.,]?\p{Nd}([\p{Nd}.,'\x{2019}\x{ff0e}\p{Zs}]*)(e[+-]?\d+)?"
        r"[-)%\p{Sc}\p{Zs}]*"
    )
    NUMBER_WITH_UNIT = r"[+-]?[\d.,]*\d\p{Zs}?[\pL°/²³]{1,12}"
    WORD = r"(?s:.*)"


NUMBERS = (CellPattern.NUMBER, CellPattern.ZERO_PADDED)


class CellType(enum.Enum):
    NUMBER = enum.auto()
    BOOLEAN = enum.auto()
    TIME = enum.auto()
    CLOCK = enum.auto()
    TEXT = enum.auto()


STRICT_PATTERNS = {
    CellType.NUMBER: NUMBERS,
    CellType.BOOLEAN: (CellPattern.BOOLEAN,),
    CellType.TIME: (CellPattern.TIME,),
    CellType.CLOCK: (CellPattern.CLOCK,),
}
# These include the forms that are not read, but that show what a column was meant to hold.
LOOSE_PATTERNS = {
    CellType.TIME: (CellPattern.TIME, CellPattern.NONSTANDARD_TIME),
    CellType.CLOCK: (CellPattern.CLOCK,),
    CellType.NUMBER: (*NUMBERS, CellPattern.FORMATTED_NUMBER),
}


@dataclass
class PatternCounts:
    """How many cells match each pattern, and the first few distinct ones with their rows."""

    counts: dict[CellPattern, int] = field(default_factory=dict)
    examples: dict[CellPattern, dict[str, int]] = field(default_factory=dict)
    marks: set[str] = field(default_factory=set)  # the spellings of missing that occur

    def add(self, later: "PatternCounts", first_row: int) -> None:
        self.marks |= later.marks
        for pattern, count in later.counts.items():
            self.counts[pattern] = self.counts.get(pattern, 0) + count
            known = self.examples.setdefault(pattern, {})
            for cell, row in later.examples[pattern].items():
                if len(known) < MAX_EXAMPLES:
                    known.setdefault(cell, first_row + row)

    def count(self, patterns: Iterable[CellPattern]) -> int:
        return sum(self.counts.get(pattern, 0) for pattern in patterns)

    def distinct(self, patterns: Iterable[CellPattern]) -> int:
        return min(MAX_EXAMPLES, sum(len(self.examples.get(pattern, ())) for pattern in patterns))

    def others(self, patterns: Iterable[CellPattern]) -> list[CellPattern]:
        return [pattern for pattern in self.counts if pattern not in (*patterns, CellPattern.DASH)]

    def first(self, patterns: Iterable[CellPattern]) -> tuple[int, str, CellPattern]:
        """The row, text and pattern of the first such cell."""
        found = (
            (row, cell, pattern)
            for pattern in patterns
            for cell, row in self.examples.get(pattern, {}).items()
        )
        return min(found, key=lambda example: example[0])

    def exact_type(self, among: Iterable[CellType]) -> CellType | None:
        return next(
            (cell_type for cell_type in among if not self.others(STRICT_PATTERNS[cell_type])), None
        )

    def intended_type(self) -> CellType:
        """What a column of mixed cells was probably meant to be."""
        for cell_type, patterns in LOOSE_PATTERNS.items():
            rest = self.others(patterns)
            more_varied = self.distinct(patterns) > self.distinct(rest)
            if more_varied or self.count(patterns) >= self.count(rest):
                return cell_type
        return CellType.TEXT


class TextColumn:
    """A batch's cells of one column. Plain numbers are parsed once, to be counted and converted."""

    def __init__(self, cells: pa.ChunkedArray, options: ReadOptions) -> None:
        self._options, self._marks = options, set[str]()
        self._trimmed = self._present = (
            cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()
        )
        self._floats = None if options.missing else _parsed(self._present, pa.float64(), options)
        if self._floats is None or pc.is_nan(self._floats).true_count:
            self._trimmed = _trimmed(self._trimmed, options)
            self._present = self._without_marks()
            self._floats = _parsed(self._present, pa.float64(), options)

    def _without_marks(self, keep: Collection[str] = ()) -> pa.Array:
        usual = () if self._options.verbatim else (word for word in MISSING if word not in keep)
        marks = pa.array([*usual, *self._options.missing], self._trimmed.type)
        missing = pc.is_in(self._trimmed, marks)
        if not missing.true_count:
            return self._trimmed
        self._marks.update(self._trimmed.filter(missing).unique().to_pylist())
        return pc.if_else(missing, None, self._trimmed)

    def count_patterns(self, names: bool = False) -> PatternCounts:
        """For a categorical column (`names`) every cell is matched, so that one 007 is seen."""
        present, first_rows = self._present, dict[str, int]()
        if self._floats is not None and not names:
            for row, cell in enumerate(present[:PROBED_CELLS].to_pylist()):
                if cell is not None and len(first_rows) < MAX_EXAMPLES:
                    first_rows.setdefault(cell, row)
        # Matching patterns against many different numbers is slow, and parsing them is not.
        if len(first_rows) < MAX_EXAMPLES:
            found = _count_all(present, self._options)
        else:
            count = len(present) - present.null_count
            found = PatternCounts({CellPattern.NUMBER: count}, {CellPattern.NUMBER: first_rows})
        found.marks = self._marks
        return found

    def convert(self, cell_type: CellType, keep: Collection[str] = ()) -> pa.Array:
        """Text becomes a dictionary. `keep` lists marks of missing that are words here."""
        options, kept = self._options, self._marks.intersection(keep)
        cells = self._without_marks(kept) if kept else self._present
        if cell_type is CellType.NUMBER and self._floats is not None:
            fraction = len(cells) and "." in (self._present[0].as_py() or "")
            integers = () if fraction else INTEGER_TYPES
            exact = (_parsed(self._present, dtype, options) for dtype in integers)
            return next((numbers for numbers in exact if numbers is not None), self._floats)
        coded = cells.dictionary_encode()
        if cell_type is not CellType.TEXT:
            distinct = standard_forms(coded.dictionary, options)
            distinct = pc.if_else(_matching(distinct, CellPattern.DASH), None, distinct)
            return CONVERTERS[cell_type](distinct).take(coded.indices)
        if options.verbatim or not pc.string_is_ascii(coded.dictionary).false_count:
            return coded
        names = pa.array(map(tidy, coded.dictionary.to_pylist()), cells.type).dictionary_encode()
        return names.take(coded.indices)


def _parsed(cells: pa.Array, dtype: pa.DataType, options: ReadOptions) -> pa.Array | None:
    """The cells as numbers of this type, if all are written in the plainest way."""
    if options.decimal_comma or options.date_format:
        return None
    try:
        cells[:PROBED_CELLS].cast(dtype)  # a cast that fails still goes over all its cells
        return cells.cast(dtype)
    except pa.ArrowInvalid:
        return None


def _count_all(present: pa.Array, options: ReadOptions) -> PatternCounts:
    coded = present.dictionary_encode()
    distinct = standard_forms(coded.dictionary, options)
    positions = coded.indices.fill_null(len(distinct)).to_numpy()
    counts = np.bincount(positions, minlength=len(distinct) + 1)
    # Cells are numbered as they first occur, so a running maximum finds their first rows.
    newest = np.maximum.accumulate(np.where(positions < len(distinct), positions, -1))
    found, left = PatternCounts(), np.arange(len(distinct))
    for pattern in CellPattern:
        if pattern is CellPattern.DASH and options.verbatim:
            continue
        matches = _matching(distinct.take(left), pattern).to_numpy(zero_copy_only=False)
        if len(chosen := left[matches]):
            found.counts[pattern] = int(counts[chosen].sum())
            shown = chosen[:MAX_EXAMPLES]
            rows = np.searchsorted(newest, shown).tolist()
            found.examples[pattern] = dict(
                zip(coded.dictionary.take(shown).to_pylist(), rows, strict=True)
            )
        if not len(left := left[~matches]):
            break
    return found


def _matching(cells: pa.Array, pattern: CellPattern) -> pa.Array:
    return pc.match_substring_regex(cells, f"(?i)^({pattern.value})$")


def _trimmed(cells: pa.Array, options: ReadOptions) -> pa.Array:
    if options.verbatim:
        return cells
    if pc.starts_with(cells, ' "').true_count:  # quoted, after a separator and a space
        cells = pc.replace_substring_regex(cells, r'^ +"(.*)" *$', r"\1")
    return pc.utf8_trim_whitespace(cells)


def standard_forms(cells: pa.Array, options: ReadOptions) -> pa.Array:
    """Numbers and dates in the forms that the options name, rewritten in the usual ones."""
    if options.date_format:
        cells = pc.coalesce(_dates(cells, options.date_format).cast(cells.type), cells)
    if options.decimal_comma:
        pattern = r"(?i)^[+-]?([1-9]\d{0,2}(\.\d{3})+|\d*)(,\d+)?(e[+-]?\d+)?$"
        plain = pc.replace_substring(pc.replace_substring(cells, ".", ""), ",", ".")
        # Other numbers get a comma for their point, so that 1.5 is refused and not read as 1.5.
        others = pc.if_else(
            _matching(cells, CellPattern.NUMBER), pc.replace_substring(cells, ".", ","), cells
        )
        cells = pc.if_else(pc.match_substring_regex(cells, pattern), plain, others)
    return cells


def _dates(cells: pa.Array, form: str) -> pa.Array:
    """Null where a cell has another form.

    strptime alone is too lenient: it takes 24 for a %Y, and 2024111 for a %Y%m%d.
    """
    times = pc.strptime(cells, form, "s", error_is_null=True).cast(pa.timestamp("s"))
    short = pc.less(pc.utf8_length(cells), len(datetime.date(2000, 1, 1).strftime(form)))
    wrong = pc.or_(pc.less(pc.year(times), 1000), pc.and_(pc.utf8_is_digit(cells), short))
    return pc.if_else(wrong, None, times)


def _numbers(cells: pa.Array) -> pa.Array:
    for dtype in INTEGER_TYPES:
        with contextlib.suppress(pa.ArrowInvalid):
            return cells.cast(dtype)
    return cells.cast(pa.float64())


def _times(cells: pa.Array) -> pa.Array:
    for pattern, standard in (
        (r"^(.{10})$", r"\1 00:00"),
        (r"(\.\d{6})\d+", r"\1"),
        (r" ?(Z|UTC)$", ""),
        (r" ([+-])", r"\1"),
        (r"^(.{11}[^+-]*)$", r"\1Z"),  # a time with no zone counts as UTC
    ):
        cells = pc.replace_substring_regex(pc.utf8_upper(cells), pattern, standard)
    return cells.cast(pa.timestamp("us", "UTC"))


def _clock(cells: pa.Array) -> pa.Array:
    fields = pc.extract_regex(cells, r"(?P<h>\d+):(?P<m>\d+):?(?P<s>.*)").flatten()
    hours, minutes, seconds = (pc.utf8_lpad(part, 1, "0").cast(pa.float64()) for part in fields)
    seconds = pc.add(pc.add(pc.multiply(hours, 3600), pc.multiply(minutes, 60)), seconds)
    return pc.round(pc.multiply(seconds, 1e6)).cast(pa.int64()).cast(pa.duration("us"))


CONVERTERS = {
    CellType.NUMBER: _numbers,
    CellType.BOOLEAN: lambda cells: pc.equal(pc.utf8_lower(cells), "true"),
    CellType.TIME: _times,
    CellType.CLOCK: _clock,
}
