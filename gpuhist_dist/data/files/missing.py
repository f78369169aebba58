"""The user's own marks of missing, found by value in a typed column, however either is written."""

import contextlib
import decimal
import functools

import pyarrow as pa
import pyarrow.compute as pc

from gpuhist_dist.data.files.cells import CellType, TextColumn, standard_forms
from gpuhist_dist.data.files.plan import ReadOptions

ZONE = r"(?i)(:\d\d(\.\d+)?) ?(Z|UTC|[+-]\d\d(:?\d\d)?) *$"


def without_marks(
    cells: pa.ChunkedArray, options: ReadOptions, text: pa.ChunkedArray | None = None
) -> pa.ChunkedArray:
    """The cells, with null for each mark. `text` is what they were converted from, if anything.

    A time without a zone marks that time in UTC, and also in each cell's own zone.
    """
    if not options.missing:
        return cells
    if pa.types.is_string_view(cells.type):
        cells = cells.cast(pa.large_string())
    values = cells.cast(cells.type.value_type) if pa.types.is_dictionary(cells.type) else cells
    if pa.types.is_date(values.type):
        values = values.cast(pa.timestamp("ms"))
    compared = [(values, options.missing)]
    if getattr(values.type, "tz", None):
        unzoned = pc.replace_substring_regex(pa.array(options.missing), ZONE, r"\1").to_pylist()
        marks = tuple(set(unzoned).intersection(options.missing))
        if text is None:
            local = pc.local_timestamp(values)
        else:
            as_written = pc.replace_substring_regex(text, ZONE, r"\1")
            local = TextColumn(as_written, options).convert(CellType.TIME)
        compared.append((local, marks))
    for values, marks in compared:
        for mark in marks:
            for value in _values_of(mark, values.type, options):
                half = pa.types.is_float16(values.type)  # which Arrow cannot compare
                pair = (one.cast(pa.float32()) if half else one for one in (values, value))
                cells = pc.if_else(pc.equal(*pair), None, cells)
    return cells


@functools.lru_cache(maxsize=256)
def _values_of(mark: str, dtype: pa.DataType, options: ReadOptions) -> list[pa.Scalar]:
    """The values of this type that a mark stands for: none, if the type cannot hold it."""
    forms = [pa.scalar(mark)]
    plain = ReadOptions(decimal_comma=options.decimal_comma, date_format=options.date_format)
    cell = TextColumn(pa.chunked_array([[mark]]), plain)
    if pa.types.is_temporal(dtype):
        cell_type = CellType.TIME if pa.types.is_timestamp(dtype) else CellType.CLOCK
        if cell.count_patterns().exact_type([cell_type]):
            with contextlib.suppress(pa.ArrowInvalid):
                time = cell.convert(cell_type)[0]
                is_clock = pa.types.is_time(dtype)
                forms.append(time.cast(pa.int64()).cast(pa.time64("us")) if is_clock else time)
    elif pa.types.is_primitive(dtype) or pa.types.is_decimal(dtype):
        with contextlib.suppress(decimal.DecimalException):
            standard = standard_forms(pa.array([mark.strip()]), plain)[0]
            forms.append(standard)
            number = decimal.Decimal(standard.as_py())
            if abs(number) < 2**64 and number == int(number):
                forms.append(pa.scalar(str(int(number))))
    values = []
    for form in forms if dtype != pa.null() else ():
        with contextlib.suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            if (value := form.cast(dtype)).is_valid and value not in values:
                values.append(value)
    return values
