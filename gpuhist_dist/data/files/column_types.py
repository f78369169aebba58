"""From the patterns of a column's cells to its type, or to an error that shows a bad cell."""

import enum
import re
from collections.abc import Callable

from gpuhist_dist.data.files.advice import ReadError
from gpuhist_dist.data.files.cells import (
    LOOSE_PATTERNS,
    STRICT_PATTERNS,
    CellPattern,
    CellType,
    PatternCounts,
)
from gpuhist_dist.model.schema import Schema, TimeKind


class ExpectedType(enum.Enum):
    """What is known of a column before it is read."""

    NONE = enum.auto()
    CATEGORY = enum.auto()  # its values are names, even if they are numbers
    TEXT = enum.auto()  # names, exactly as they are written
    NUMBER = enum.auto()
    DATE = enum.auto()
    DURATION = enum.auto()


NUMERIC_TYPES: dict[TimeKind | None, ExpectedType] = {
    None: ExpectedType.NUMBER,
    "date": ExpectedType.DATE,
    "duration": ExpectedType.DURATION,
}
PLAIN_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]*[1-9])?")
ACCEPTED = {
    ExpectedType.NONE: tuple(STRICT_PATTERNS),
    ExpectedType.NUMBER: (CellType.NUMBER, CellType.BOOLEAN),
    ExpectedType.DATE: (CellType.TIME,),
    ExpectedType.DURATION: (CellType.CLOCK,),
}
NOUNS = {
    CellType.NUMBER: "a number",
    CellType.BOOLEAN: "true or false",
    CellType.TIME: "a date",
    CellType.CLOCK: "a time such as 13:45:00",
}


def expected_by_model(schema: Schema, feature: int) -> ExpectedType:
    names = schema.categories.get(feature)
    if names is None:
        return NUMERIC_TYPES[schema.times.get(feature)]
    numbers = all(PLAIN_NUMBER.fullmatch(str(name)) for name in names)
    return ExpectedType.CATEGORY if numbers else ExpectedType.TEXT


def decide_type(
    name: str, found: PatternCounts, expected: ExpectedType, describe_row: Callable[[int], str]
) -> CellType:
    if expected is ExpectedType.TEXT:
        return CellType.TEXT
    if expected is ExpectedType.CATEGORY:
        return CellType.NUMBER if set(found.counts) == {CellPattern.NUMBER} else CellType.TEXT
    if exact := found.exact_type(ACCEPTED[expected]):
        return exact
    if expected is not ExpectedType.NONE:
        intended = max(
            ACCEPTED[expected], key=lambda cell_type: found.count(STRICT_PATTERNS[cell_type])
        )
    elif (intended := found.intended_type()) is CellType.TEXT:
        return CellType.TEXT
    row, cell, pattern = found.first(found.others(STRICT_PATTERNS[intended]))
    fault, advice = _explain(cell[:80], pattern, intended)
    if expected is ExpectedType.NONE:
        advice += "; if the column holds names, list it in {categorical}"
    form = "%d/%m/%Y" if pattern is CellPattern.NONSTANDARD_TIME else "%Y%m%d"
    raise ReadError(
        f"{describe_row(row)}: column {name!r} has {cell[:80]!r}, which {fault}",
        advice,
        {"missing": cell[:80], "date_format": form},
    )


def _explain(cell: str, pattern: CellPattern, intended: CellType) -> tuple[str, str]:
    """What is wrong with a cell, and the advice."""
    noun = NOUNS[intended]
    if intended is CellType.TIME and pattern is CellPattern.NONSTANDARD_TIME:
        return "is not a date in a known form", "give its form, as in {date_format}"
    if intended in (CellType.TIME, CellType.CLOCK) and pattern in LOOSE_PATTERNS[CellType.NUMBER]:
        form = ", or give its form, as in {date_format}" * (intended is CellType.TIME)
        serial = "if it is a spreadsheet's serial number, format the column there and save it again"
        return f"is a number and not {noun}", serial + form
    if pattern is CellPattern.FORMATTED_NUMBER:
        if re.fullmatch(CellPattern.NUMBER.value, cell, re.IGNORECASE | re.ASCII):
            return "has a decimal point", "write all numbers alike, or leave out {decimal_comma}"
        comma = "use {decimal_comma} if that is one, or " * ("," in cell)
        return "is not a plain number", f"{comma}remove its signs and separators"
    if pattern in (CellPattern.TIME, CellPattern.NONSTANDARD_TIME, CellPattern.CLOCK):
        return f"is a date or a time, where {noun} is needed", "correct it"
    return f"is not {noun}", "correct it, or use {missing} if it means missing"


def first_with_unit(found: PatternCounts) -> tuple[int, str] | None:
    """The row and text of a number with a unit, if most of a column's cells are such."""
    with_unit = [CellPattern.NUMBER_WITH_UNIT]
    most = found.count(with_unit) > found.count(found.others(with_unit))
    return found.first(with_unit)[:2] if most else None
