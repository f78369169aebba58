"""The type of a column of text cells, decided over all of its pieces, and their conversion."""

import contextlib
import datetime
import enum
from collections.abc import Iterable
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
EXAMPLES_KEPT = 20
PROBED_CELLS = 200
WHOLE_TYPES = (pa.int64(), pa.uint64())  # exact, as ids and queries must be


class CellPattern(enum.Enum):
    """What a cell looks like, and the pattern for it. The first that matches counts."""

    DASH = r"-+|\.|\x{2013}|\x{2014}|none"  # missing, unless its column is of text
    PADDED = r"0\d+"
    NUMBER = r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)"
    BOOLEAN = r"true|false"
    TIME = r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)? ?(Z|UTC|[+-]\d\d(:?\d\d)?)?)?"
    CLOCK = r"\d\d?:[0-5]\d(:[0-5]\d(\.\d+)?)?"
    ODD_TIME = (
        r"(\d\d?[-/.]\d\d?[-/.]\d\d(\d\d)?|\d{4}[-/.]\d\d?[-/.]\d\d?"
        r"|\d\d?[- ][a-z]{3,9}\.?[- ]\d\d(\d\d)?|[a-z]{3,9}\.? \d\d?,? \d{4})(,?[T ]\d\d?:.*)?"
    )
    ODD_NUMBER = (
        r"[-+(\x{2212}\p{Sc}\p{Zs}]*[.,]?\p{Nd}([\p{Nd}.,'\x{2019}\x{ff0e}\p{Zs}]*)(e[+-]?\d+)?"
        r"[-)%\p{Sc}\p{Zs}]*"
    )
    MEASURE = r"[+-]?[\d.,]*\d\p{Zs}?[\pL°/²³]{1,12}"
    WORD = r"(?s:.*)"


NUMBERS = (CellPattern.NUMBER, CellPattern.PADDED)


class Kind(enum.Enum):
    NUMBER = enum.auto()
    BOOLEAN = enum.auto()
    TIME = enum.auto()
    CLOCK = enum.auto()
    TEXT = enum.auto()


PURE_KINDS = {
    Kind.NUMBER: NUMBERS,
    Kind.BOOLEAN: (CellPattern.BOOLEAN,),
    Kind.TIME: (CellPattern.TIME,),
    Kind.CLOCK: (CellPattern.CLOCK,),
}
ATTEMPTS = {
    Kind.TIME: (CellPattern.TIME, CellPattern.ODD_TIME),
    Kind.CLOCK: (CellPattern.CLOCK,),
    Kind.NUMBER: (*NUMBERS, CellPattern.ODD_NUMBER),
}


@dataclass
class Tally:
    """How many cells have each look, and the first few different ones with their rows."""

    counts: dict[CellPattern, int] = field(default_factory=dict)
    examples: dict[CellPattern, dict[str, int]] = field(default_factory=dict)

    def add(self, later: "Tally", first_row: int) -> None:
        for look, count in later.counts.items():
            self.counts[look] = self.counts.get(look, 0) + count
            known = self.examples.setdefault(look, {})
            for cell, row in later.examples[look].items():
                if len(known) < EXAMPLES_KEPT:
                    known.setdefault(cell, first_row + row)

    def count(self, looks: Iterable[CellPattern]) -> int:
        return sum(self.counts.get(look, 0) for look in looks)

    def different(self, looks: Iterable[CellPattern]) -> int:
        return min(EXAMPLES_KEPT, sum(len(self.examples.get(look, ())) for look in looks))

    def others(self, looks: Iterable[CellPattern]) -> list[CellPattern]:
        return [look for look in self.counts if look not in (*looks, CellPattern.DASH)]

    def first(self, looks: Iterable[CellPattern]) -> tuple[int, str, CellPattern]:
        """The row, text and look of the first such cell."""
        found = (
            (row, cell, look) for look in looks for cell, row in self.examples.get(look, {}).items()
        )
        return min(found, key=lambda example: example[0])

    def pure_kind(self, among: Iterable[Kind]) -> Kind | None:
        return next((kind for kind in among if not self.others(PURE_KINDS[kind])), None)

    def meant_kind(self) -> Kind:
        """What a column of mixed cells was probably meant to be."""
        for kind, looks in ATTEMPTS.items():
            rest = self.others(looks)
            more_varied = self.different(looks) > self.different(rest)
            if more_varied or self.count(looks) >= self.count(rest):
                return kind
        return Kind.TEXT


def tally(cells: pa.ChunkedArray, options: ReadOptions, names: bool = False) -> Tally:
    """With `names`, every number is looked at, since 007 is then not 7."""
    present = _present(cells, options).combine_chunks()
    found = _tally(present[:PROBED_CELLS], options)
    if len(present) <= PROBED_CELLS:
        return found
    # Matching patterns against many different numbers is slow, and parsing them is not.
    many = not names and found.different([CellPattern.NUMBER]) == EXAMPLES_KEPT
    if many and _parsed(present, pa.float64(), options) is not None:
        found.counts[CellPattern.NUMBER] = (
            len(present) - present.null_count - found.count([CellPattern.PADDED])
        )
        return found
    return _tally(present, options)


def _parsed(cells: pa.Array, kind: pa.DataType, options: ReadOptions) -> pa.Array | None:
    """The cells as numbers of this type, if all are written in the plainest way."""
    if options.decimal_comma or options.date_format:
        return None
    try:
        cells[:PROBED_CELLS].cast(kind)  # a cast that fails still goes over all its cells
        return cells.cast(kind)
    except pa.ArrowInvalid:
        return None


def _tally(present: pa.Array, options: ReadOptions) -> Tally:
    coded = present.dictionary_encode()
    different = _standard(coded.dictionary, options)
    positions = coded.indices.fill_null(len(different)).to_numpy()
    counts = np.bincount(positions, minlength=len(different) + 1)
    # Cells are numbered as they first occur, so a running maximum finds their first rows.
    newest = np.maximum.accumulate(np.where(positions < len(different), positions, -1))
    found, left = Tally(), np.arange(len(different))
    for look in CellPattern:
        matches = _matching(different.take(left), look).to_numpy(zero_copy_only=False)
        if len(chosen := left[matches]):
            found.counts[look] = int(counts[chosen].sum())
            shown = chosen[:EXAMPLES_KEPT]
            rows = np.searchsorted(newest, shown).tolist()
            found.examples[look] = dict(
                zip(coded.dictionary.take(shown).to_pylist(), rows, strict=True)
            )
        if not len(left := left[~matches]):
            break
    return found


def convert(
    cells: pa.ChunkedArray, kind: Kind, options: ReadOptions, keep: Iterable[str] = ()
) -> pa.Array:
    """`keep` lists spellings of missing that are ordinary words in this column."""
    cells = _present(cells, options, keep).combine_chunks()
    if kind is Kind.TEXT and pc.all(pc.string_is_ascii(cells), min_count=0).as_py():
        return cells
    for plain in (*WHOLE_TYPES, pa.float64()) if kind is Kind.NUMBER else ():
        if (numbers := _parsed(cells, plain, options)) is not None:
            return numbers
    coded = cells.dictionary_encode()
    if kind is Kind.TEXT:
        names = pa.array(map(tidy, coded.dictionary.to_pylist()), cells.type)
        return names.take(coded.indices)
    different = _standard(coded.dictionary, options)
    different = pc.if_else(_matching(different, CellPattern.DASH), None, different)
    return CONVERTERS[kind](different).take(coded.indices)


def _matching(cells: pa.Array, look: CellPattern) -> pa.Array:
    return pc.match_substring_regex(cells, f"(?i)^({look.value})$")


def _present(
    cells: pa.ChunkedArray, options: ReadOptions, keep: Iterable[str] = ()
) -> pa.ChunkedArray:
    """Trimmed, with null for every spelling of missing."""
    if pc.any(pc.starts_with(cells, ' "')).as_py():  # quoted, after a separator and a space
        cells = pc.replace_substring_regex(cells, r'^ +"(.*)" *$', r"\1")
    cells = pc.utf8_trim_whitespace(cells).cast(pa.large_string())
    spellings = [*(word for word in MISSING if word not in keep), *options.missing]
    return pc.if_else(pc.is_in(cells, pa.array(spellings, pa.large_string())), None, cells)


def _standard(cells: pa.Array, options: ReadOptions) -> pa.Array:
    """Numbers and dates in the forms that the options name, rewritten in the usual ones."""
    if options.date_format:
        cells = pc.coalesce(_dates(cells, options.date_format).cast(cells.type), cells)
    if options.decimal_comma:
        pattern = r"(?i)^[+-]?([1-9]\d{0,2}(\.\d{3})+|\d*)(,\d+)?(e[+-]?\d+)?$"
        plain = pc.replace_substring(pc.replace_substring(cells, ".", ""), ",", ".")
        # A decimal point must now look as odd as a decimal comma otherwise does.
        odd = pc.if_else(
            _matching(cells, CellPattern.NUMBER), pc.replace_substring(cells, ".", ","), cells
        )
        cells = pc.if_else(pc.match_substring_regex(cells, pattern), plain, odd)
    return cells


def _dates(cells: pa.Array, form: str) -> pa.Array:
    """Null where a cell has another form. To strptime, 24 is a year and 2024111 a %Y%m%d."""
    times = pc.strptime(cells, form, "s", error_is_null=True).cast(pa.timestamp("s"))
    short = pc.less(pc.utf8_length(cells), len(datetime.date(2000, 1, 1).strftime(form)))
    wrong = pc.or_(pc.less(pc.year(times), 1000), pc.and_(pc.utf8_is_digit(cells), short))
    return pc.if_else(wrong, None, times)


def _numbers(cells: pa.Array) -> pa.Array:
    for kind in WHOLE_TYPES:
        with contextlib.suppress(pa.ArrowInvalid):
            return cells.cast(kind)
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
    Kind.NUMBER: _numbers,
    Kind.BOOLEAN: lambda cells: pc.equal(pc.utf8_lower(cells), "true"),
    Kind.TIME: _times,
    Kind.CLOCK: _clock,
}
